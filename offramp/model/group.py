"""NodeGroup, the desired size and version of a set of Nodes. The CRD is generated from this."""

import json
import re
from datetime import datetime, timedelta
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    StrictInt,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from offramp.model.base import LenientEnum, Model, UserInput, digest
from offramp.model.duration import Duration
from offramp.model.kubernetes import Role
from offramp.model.limits import Limits
from offramp.model.selector import NodeSelector
from offramp.model.version import VersionText

API_GROUP = "offramp.dev"
API_VERSION = "v1alpha1"
_AMOUNT = r"^[0-9]{1,5}%?$"


def _amount(given: object) -> int | str:
    if not re.fullmatch(_AMOUNT, text := str(given)):
        raise ValueError("should be a whole number or a percentage, like 2 or 25%")
    return text if text.endswith("%") else int(text)


Amount = Annotated[
    int | str,
    BeforeValidator(_amount),
    WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": _AMOUNT, "minimum": 0}),
]


class Strategy(UserInput):
    max_surge: Amount = Field(1, description="Machines allowed above replicas. Default 1.")
    max_unavailable: Amount = Field(0, description="Machines allowed below replicas. Default 0.")
    min_ready: Duration = Field(
        timedelta(0), description="How long a new Node must stay Ready before it counts."
    )
    join_timeout: Duration = Field(
        timedelta(minutes=30),
        description="How long a new machine has to join before it is rolled back. Default 30m.",
    )


class Deletion(Limits):
    on_node_delete: bool = Field(
        False, description="Make `kubectl delete node` a safe removal, through a finalizer."
    )


class Reboots(UserInput):
    on_annotation: bool = Field(
        False, description="Reboot a Node that has the annotation offramp.dev/reboot."
    )


class RepairStep(LenientEnum):
    REBOOT = "Reboot"
    REPLACE = "Replace"


class UnhealthyCondition(UserInput):
    type: str = Field(description="A Node condition, such as KernelDeadlock.")
    status: str = Field("True", description="The status that is bad, in quotes. Default True.")
    lasts: Duration = Field(
        timedelta(minutes=1), alias="for", description="How long it must last. Default 1m."
    )


class Repair(UserInput):
    after: Duration = Field(
        timedelta(minutes=5), description="How long a Node must not be Ready. Default 5m."
    )
    conditions: list[UnhealthyCondition] = Field(
        default_factory=list, description="Other conditions that make a Node unhealthy."
    )
    steps: list[RepairStep] = Field(
        default_factory=lambda: list(RepairStep),
        min_length=1,
        description="What to try before asking a person. Default: Reboot, then Replace.",
    )
    reboot_timeout: Duration = Field(
        timedelta(minutes=10), description="How long a reboot has to cure a Node. Default 10m."
    )
    max_unhealthy: Amount = Field(
        "33%", description="Above this, in the group or the cluster, nothing is repaired."
    )

    @model_validator(mode="after")
    def _is_patient(self) -> Self:
        if not (self.after and self.reboot_timeout):
            raise ValueError("after and rebootTimeout must be above zero")
        if self.steps != [step for step in RepairStep if step in self.steps]:
            raise ValueError("steps can be [Reboot], [Replace] or [Reboot, Replace]")
        return self


class GroupSpec(UserInput):
    role: Role = Field(description="Whether the group's Nodes are control plane or workers.")
    selector: NodeSelector = Field(description="Which Nodes belong to the group.")
    replicas: StrictInt = Field(ge=0, le=5000, description="How many Nodes there should be.")
    version: VersionText | None = Field(
        None, description="A Node with another kubelet version is outdated."
    )
    provider: str | None = Field(None, description="A provider's name in offramp.yaml.")
    template: dict[str, Any] = Field(
        default_factory=dict, description="Handed to the provider. A change outdates every Node."
    )
    zones: list[str] = Field(default_factory=list, description="Zones to spread machines over.")
    paused: bool = Field(False, description="Start nothing new; running steps finish.")
    rollout: Strategy = Field(Strategy(), description="How fast machines are replaced.")
    deletion: Deletion = Field(Deletion(), description="Limits for the group's removals.")
    reboot: Reboots = Field(Reboots(), description="When the group reboots its machines.")
    repair: Repair | None = Field(None, description="If given, unhealthy Nodes are repaired.")

    @field_validator("template")
    @classmethod
    def _fits_in_group_record(cls, template: dict[str, Any]) -> dict[str, Any]:
        if len(json.dumps(template)) > 1 << 15:
            raise ValueError("is over 32 KiB; keep large data with the provider, and name it here")
        return template

    @property
    def template_hash(self) -> str:
        return digest(self.template)


class Condition(Model):
    type: str
    status: str
    reason: str
    message: str
    last_transition_time: datetime
    observed_generation: int = 0


class GroupStatus(Model):
    observed_generation: int = 0
    replicas: int = 0
    ready_replicas: int = 0
    updated_replicas: int = 0
    selector: str = ""
    conditions: list[Condition] = Field(default_factory=list)


class NodeGroup(Model):
    """A group declared by a NodeGroup object, which gives it a UID, or by `offramp rollout`."""

    name: str
    spec: GroupSpec | None = None
    fault: str = ""
    """Why `spec` could not be read."""
    uid: str = ""
    generation: int = 0
    deleting: bool = False
    held: bool = False
    """True if the object has Offramp's finalizer."""
