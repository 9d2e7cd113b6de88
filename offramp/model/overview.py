"""A row of `offramp status --fleet`."""

from datetime import datetime

from pydantic import Field

from offramp.model.base import Model


class Overview(Model):
    """One cluster at a glance. What could not be read in time is None."""

    cluster: str
    file: str = ""
    stage: str = ""
    error: str = ""
    versions: list[str] = Field(default_factory=list)
    nodes: int | None = None
    not_ready: int | None = None
    reboots_due: int | None = None
    certificate_expires_at: datetime | None = None
    last_backup_at: datetime | None = None
    operations: list[str] = Field(default_factory=list)
