"""What a recovery of etcd is asked for, what it finds on the hosts, and what it keeps there."""

from dataclasses import dataclass, field
from datetime import datetime

from pydantic import Field

from offramp.model.backup import BackupInfo
from offramp.model.base import Model, Record, UserInput
from offramp.model.config_values import Destination, File
from offramp.model.etcd import Member
from offramp.model.node import Machine


class KnownControlPlane(Model):
    machines: list[Machine] = Field(default_factory=list)
    has_stacked_etcd: bool = False
    distribution: str = ""
    cluster_uid: str = ""


class RecoveryInput(UserInput):
    backup: str | None = Field(None, min_length=1)
    lost: list[Destination] = Field(default_factory=list)
    hosts: list[Destination] = Field(default_factory=list)
    onto: Destination | None = None
    identity: File | None = None


class RecoveryRecord(Record):
    """Each host has a copy, since nothing else outlasts the command while the API is down."""

    id: str
    started_at: datetime
    cluster_uid: str
    distribution: str
    target: Machine
    """The machine on which etcd is restored."""
    onto: str = ""
    """If that is a blank host, how ssh reaches it."""
    backup: BackupInfo | None = None
    """None means that the target's own data is restored."""
    revision: int
    highest_revision: int
    """The highest that any member or backup is known to have reached."""
    machines: list[Machine]
    lost: list[str]
    by: str = ""
    reason: str = ""
    done: list[str] = Field(default_factory=list)
    """The steps for the whole cluster that need not be repeated."""


@dataclass(frozen=True)
class Database:
    """What a member's file shows, whether or not the member runs."""

    revision: int
    index: int
    members: tuple[Member, ...] = ()
    corrupt: tuple[str, ...] = ()
    """The IDs of the members that have the alarm CORRUPT."""


@dataclass(frozen=True)
class SurveyedHost:
    machine: Machine
    silence: str = ""
    """If it does not answer, why."""
    is_control_plane: bool = False
    authority: str = ""
    peer_url: str = ""
    member_name: str = ""
    database: Database | None = None
    fault: str = ""
    """Why its etcd does not run, or why its data is of no use."""
    runs_etcd: bool = False
    has_quorum: bool = False
    members: tuple[Member, ...] = ()
    """As its member lists them, if that serves clients."""
    open_record: RecoveryRecord | None = None
    last_record: RecoveryRecord | None = None
    set_aside: tuple[str, ...] = field(default=())
    """The recoveries that have set its data aside."""

    @property
    def name(self) -> str:
        return self.machine.node

    @property
    def answers(self) -> bool:
        return not self.silence

    def is_named(self, text: str) -> bool:
        return text in (self.name, *self.machine.addresses)
