"""The kind NodeRequest: one piece of work on one node. The CRD is generated from this."""

from datetime import datetime

from pydantic import Field

from offramp.model.base import Model, UserInput
from offramp.model.config_values import Name
from offramp.model.group import Condition
from offramp.model.kinds import MAINTENANCE, REMOVAL, Kind
from offramp.model.kubernetes import LONG_AGO
from offramp.model.maintenance import REMOVE
from offramp.model.names import OBJECT_NAME

ADMITTED, DRAINED, SUCCEEDED = "Admitted", "Drained", "Succeeded"


class RequestSpec(UserInput):
    node: str = Field(pattern=OBJECT_NAME, max_length=253, description="The Node's name.")
    action: Name = Field(description="drain, reboot, remove, or an action in offramp.yaml.")
    reason: str = Field("", max_length=300, description="It is shown, and recorded.")


class RequestStatus(Model):
    observed_generation: int = 0
    node_uid: str = ""
    started_at: datetime | None = None
    """It is written before the operation starts, and `runId` after."""
    run_id: str = ""
    earlier_run: str = ""
    """The latest run with the same workflow ID at that time."""
    conditions: list[Condition] = Field(default_factory=list)


class RequestObject(Model):
    name: str
    uid: str = ""
    revision: str = ""
    generation: int = 0
    created: datetime = LONG_AGO
    spec: RequestSpec
    deleting: bool = False
    held: bool = False
    """True if the object has Offramp's finalizer."""
    status: RequestStatus = RequestStatus()

    def condition(self, kind: str) -> str:
        return next(
            (each.status for each in self.status.conditions if each.type == kind), "Unknown"
        )

    @property
    def is_finished(self) -> bool:
        return self.condition(SUCCEEDED) != "Unknown"

    @property
    def kind(self) -> Kind:
        return REMOVAL if self.spec.action == REMOVE else MAINTENANCE
