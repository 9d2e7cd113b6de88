"""NodeGroup, the desired size and version of a set of Nodes. The CRD is generated from this."""

import json
import re
from datetime import datetime, timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictInt, WithJsonSchema, field_validator

from offramp.model.base import Model, UserInput, digest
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


class GroupSpec(UserInput):
    role: Role = Field(description="Whether the group's Nodes are control plane or workers.")
    selector: NodeSelector = Field(description="Which Nodes belong to the group.")
    replicas: StrictInt = Field(ge=0, le=1000, description="How many Nodes there should be.")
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
