"""Where backups of etcd go, what is known of one, and the request for one."""

import re
from datetime import datetime
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationInfo

from offramp.model.base import Record, Request, UserInput
from offramp.model.config_values import relative_to_config
from offramp.model.kinds import ETCD
from offramp.model.node import Machine

S3 = "s3://"


def _place(given: str, info: ValidationInfo) -> str:
    if re.fullmatch(r"(?i)s3://[a-z0-9][a-z0-9.-]+(/[^\s?#@]*)?", given := given.strip()):
        return S3 + given[len(S3) :].rstrip("/")
    if "://" in given or given.lower().startswith("s3:") or not given:
        raise ValueError("should be a folder, or like s3://bucket/prefix")
    return str(relative_to_config(Path(given), info).absolute())


def _recipient(given: str) -> str:
    from pyrage import RecipientError, x25519

    try:
        return str(x25519.Recipient.from_str(given.strip()))
    except RecipientError:
        raise ValueError("should be a public key of age, which begins with age1") from None


BackupPlace = Annotated[str, AfterValidator(_place)]


class BackupsConfig(UserInput):
    to: BackupPlace | None = Field(
        None, description="A folder, or s3://bucket/prefix. By default, Offramp's state folder."
    )
    keep: int = Field(14, ge=1, description="How many of this cluster's backups are kept there.")
    encrypt_to: list[Annotated[str, AfterValidator(_recipient)]] = Field(
        default_factory=list, description="Public keys of age. Any of their owners can restore."
    )


class BackupInput(UserInput):
    to: BackupPlace | None = None


class BackupInfo(Record):
    """It is written beside a backup once that has been read back, and holds no secret."""

    place: str
    name: str
    cluster: str = ""
    cluster_uid: str
    """A cluster that was restored from another's backup has that one's UID, and its own name."""
    taken_at: datetime
    revision: int
    member: str
    member_ids: list[str] = Field(default_factory=list)
    """A restore gives new IDs, and revisions from before and after it cannot be compared."""
    etcd_version: str
    size_bytes: int = 0
    distribution: str = ""
    machines: list[Machine] = Field(default_factory=list)
    """The control plane at that time."""
    files: str = ""
    """The name of the archive with a host's certificates and manifests, if there is one."""
    checksums: dict[str, str] = Field(default_factory=dict)
    """The SHA-256 of each file as it is stored, by its name."""

    @property
    def path(self) -> str:
        return f"{self.place}/{self.name}"


class BackupRequest(Request):
    kind = ETCD

    to: str
    cluster_uid: str = ""
    by: str = ""
    reason: str = ""

    @property
    def requester(self) -> str:
        return self.by

    @property
    def workflow_id(self) -> str:
        return self.kind.workflow_id(self.cluster, "backup")

    @property
    def summary(self) -> str:
        return f"Back up etcd to {self.to}" + (f": {self.reason}" if self.reason else "")
