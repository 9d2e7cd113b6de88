"""What a group remembers in the cluster about its unhealthy Nodes and their repairs."""

from datetime import datetime

from pydantic import Field

from offramp.model.base import Model
from offramp.model.group import RepairStep


class Episode(Model):
    """A time for which Offramp has seen a Node to be unhealthy."""

    start: datetime
    end: datetime | None = None


class Attempt(Model):
    step: RepairStep
    node: str
    node_uid: str
    at: datetime


class RepairMemory(Model):
    episodes: dict[str, list[Episode]] = Field(default_factory=dict)
    """These are keyed by Node UID."""
    attempts: list[Attempt] = Field(default_factory=list)
    in_storm: bool = False
    storm_ended_at: datetime | None = None
    has_given_up: bool = False
