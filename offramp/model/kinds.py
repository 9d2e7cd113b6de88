"""The kinds of operation, with the facts about each that code outside its workflow needs."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

KindName = Literal["removal", "addition", "rollout", "maintenance", "batch", "etcd", "fleet"]


@dataclass(frozen=True)
class Kind:
    name: KindName
    workflow_type: str
    id_prefix: str
    first_step: str
    target_prefix: str = ""
    """This is empty for an operation on one node."""

    def workflow_id(self, cluster: str, name: str) -> str:
        """A fleet's run belongs to no cluster."""
        return "/".join([self.id_prefix, *[cluster] * (self.name != "fleet"), name])


REMOVAL = Kind("removal", "Removal", "remove", "admit")
ADDITION = Kind("addition", "Addition", "add", "create-machine")
ROLLOUT = Kind("rollout", "Rollout", "rollout", "select-victim", "group/")
MAINTENANCE = Kind("maintenance", "Maintenance", "maintain", "admit")
BATCH = Kind("batch", "Batch", "batch", "select-nodes", "batch/")
ETCD = Kind("etcd", "Backup", "etcd", "backup", "etcd/")
FLEET = Kind("fleet", "Fleet", "fleet", "admit", "fleet/")
KINDS = {k.name: k for k in (REMOVAL, ADDITION, ROLLOUT, MAINTENANCE, BATCH, ETCD, FLEET)}


class WorkflowId(NamedTuple):
    kind: Kind
    cluster: str
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Anyone can start a workflow with any ID, so this accepts any text."""
        prefix, cluster, name, *_ = [*text.split("/", 2), "", ""]
        kind = next((kind for kind in KINDS.values() if kind.id_prefix == prefix), REMOVAL)
        return cls(kind, "", cluster) if kind is FLEET else cls(kind, cluster, name)

    @property
    def target(self) -> str:
        return self.kind.target_prefix + self.name
