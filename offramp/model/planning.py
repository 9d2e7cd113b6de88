"""What a plan is asked for, and how the answer travels from the service."""

from pydantic import Field

from offramp.model.backup import BackupInput
from offramp.model.base import Model, UserInput
from offramp.model.config import Phase
from offramp.model.config_values import Destination
from offramp.model.duration import Duration
from offramp.model.errors import BadInput, NoSuchTarget, OfframpError, Refused, RetryableError
from offramp.model.group import NodeGroup
from offramp.model.kubernetes import Role
from offramp.model.limits import Limits
from offramp.model.maintenance_input import MaintenanceInput, NodesAtOnce
from offramp.model.maintenance_policy import MaintenancePolicy
from offramp.model.node_request import RequestSpec
from offramp.model.overview import Overview
from offramp.model.plan import Plan
from offramp.model.rollout import Confirmation

PLANNING = "Planning"
"""The type of the workflow in which the service makes a plan. It is no operation."""
IS_SERVED = "is_served"


class RemovalInput(Limits, NodesAtOnce):
    targets: list[str]
    provider: str | None = None


class NewHost(UserInput):
    host: Destination
    role: Role
    name: str | None = None
    provider: str | None = None


class FileSummary(Model):
    """What a command's own offramp.yaml would do, with none of its commands' arguments."""

    hooks: dict[Phase, list[str]] = Field(default_factory=dict)
    actions: dict[str, str] = Field(default_factory=dict)
    restrictions: dict[str, str] = Field(default_factory=dict)


class PlanRequest(Model):
    """It has one of the first eight fields."""

    removal: RemovalInput | None = None
    maintenance: MaintenanceInput | None = None
    addition: NewHost | None = None
    policy: MaintenancePolicy | None = None
    request: RequestSpec | None = None
    group: NodeGroup | None = None
    backup: BackupInput | None = None
    overview: bool = False
    await_shutdown: bool | None = None
    surge: bool = False


class Planned(Model):
    plan: Plan
    confirmation: Confirmation | None = None
    """For a rollout, the Nodes that the plan has seen."""
    overview: Overview | None = None
    needs_grants: bool = False


class Question(Model):
    request: PlanRequest
    cluster: str
    cluster_uid: str
    own_file: FileSummary
    begin_within: Duration | None = None
    """If set, the cluster counts as having no service after this long."""


class Failure(Model):
    """An error of the service's, which the command raises as its own."""

    exit_status: int
    cause: str
    remedy: str = ""
    missing_target: str = ""

    @staticmethod
    def of(error: OfframpError) -> "Failure":
        return Failure(
            exit_status=error.exit_status,
            cause=error.cause,
            remedy=error.remedy,
            missing_target=error.target if isinstance(error, NoSuchTarget) else "",
        )

    def error(self) -> OfframpError:
        if self.missing_target:
            return NoSuchTarget(self.missing_target, self.cause, self.remedy)
        kinds = {each.exit_status: each for each in (BadInput, Refused)}
        return kinds.get(self.exit_status, RetryableError)(self.cause, self.remedy)


class PlanAnswer(Model):
    packed: str = ""
    """`Planned`, compressed, since Temporal takes no payload over 2 MB."""
    failure: Failure | None = None
    is_unserved: bool = False
