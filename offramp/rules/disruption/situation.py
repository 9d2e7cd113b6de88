"""Everything that the check before a disruption looks at, as it has just been read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from offramp.model.batch import BatchRecord
from offramp.model.claim import Claim, Permit, Places
from offramp.model.config import Config
from offramp.model.controls import Control
from offramp.model.etcd import Member
from offramp.model.group import GroupSpec, NodeGroup
from offramp.model.kubernetes import Node
from offramp.model.rollout import GroupRecord
from offramp.rules.topology import Topology


class ParentWord(StrEnum):
    """What a node's batch or rollout says, with every signal that Temporal has stored for it."""

    GO = "go"
    PAUSED = "paused"
    ABORTING = "aborting"


@dataclass(frozen=True)
class Others:
    """What else is out of service, and the limits of whoever has it out."""

    topology: Topology
    places: Places
    claims: Sequence[Claim] = ()
    batches: Mapping[str, BatchRecord] = field(default_factory=dict)
    active_batches: Collection[str] = ()
    """The names of those that are running, and are not paused."""
    groups: Mapping[str, tuple[GroupSpec, GroupRecord]] = field(default_factory=dict)


@dataclass(frozen=True)
class Situation:
    now: datetime
    config: Config
    claim: Claim
    node: Node | None
    member: Member | None = None
    batch: BatchRecord | None = None
    """The batch that has chosen the node."""
    group: NodeGroup | None = None
    group_record: GroupRecord | None = None
    """These two are of the node's group, whoever has chosen the node."""
    parent_word: ParentWord = ParentWord.GO

    @property
    def permit(self) -> Permit:
        assert self.claim.permit is not None
        return self.claim.permit

    @property
    def spec(self) -> GroupSpec | None:
        return self.group.spec if self.group else None

    @property
    def parent_group(self) -> GroupRecord | None:
        return self.group_record if self.claim.chosen_by_group else None

    @property
    def waived_by_group(self) -> dict[str, Control]:
        return self.parent_group.waived if self.parent_group else {}
