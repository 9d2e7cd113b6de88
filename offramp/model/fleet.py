"""A fleet's file, the request for a run through it, and the plan for that."""

from datetime import timedelta

from pydantic import Field

from offramp.model.base import Model, Record, Request, UserInput, digest
from offramp.model.config_values import Name
from offramp.model.controls import Control
from offramp.model.duration import Duration
from offramp.model.fleet_progress import Baseline, ClusterRow, StageRow
from offramp.model.kinds import FLEET
from offramp.model.maintenance import Work
from offramp.model.maintenance_input import MaintenanceInput
from offramp.model.plan import Plan

MAX_CLUSTERS = 1000


class Stage(UserInput):
    name: Name = Field(description="The name that status shows.")
    clusters: list[str] = Field(
        description="Each cluster's offramp.yaml, relative to this file. A * matches any name."
    )
    soak: Duration = Field(
        timedelta(0), description="How long all clusters so far must then be well."
    )
    max_parallel: int = Field(1, ge=1, le=100, description="How many clusters are done at once.")
    approval: bool = Field(False, description="Whether a second person must approve its start.")


class FleetFile(UserInput):
    stages: list[Stage] = Field(description="The stages, in their order.")


class FleetWork(Model):
    """What each cluster is asked for. Without `maintenance`, that is a backup."""

    maintenance: MaintenanceInput | None = None
    backup_to: str | None = None
    by: str = ""
    reason: str = ""
    waived: dict[str, Control] = Field(default_factory=dict)


class FleetCluster(Model):
    name: str
    uid: str
    stage: str
    file: str
    work: str = ""
    """A digest of the work as the plan showed it."""
    grant: str = ""
    done_before: ClusterRow | None = None
    """This is set if an earlier run of the same work has done it."""
    earlier_baseline: Baseline | None = None
    goes_on: bool = False
    """True if its plan left out nodes that an earlier batch has done."""


def identity_of(work: Work | None) -> str:
    """The version is left out, since it depends on how far a cluster has got."""
    fields = ("action", "reboot", "command", "drains", "is_built_in")
    return digest([getattr(work, name) for name in fields]) if work else ""


class FleetRequest(Request):
    """Its `cluster` is empty, since any service can run its workflow."""

    kind = FLEET

    name: str
    what: str
    work: FleetWork
    stages: list[StageRow]
    clusters: list[FleetCluster]

    @property
    def requester(self) -> str:
        return self.work.by

    @property
    def timeout_factor(self) -> int:
        return 1 + len(self.clusters) // 100

    @property
    def workflow_id(self) -> str:
        return self.kind.workflow_id("", self.name)

    @property
    def summary(self) -> str:
        return self.what + (f": {self.work.reason}" if self.work.reason else "")


class Turn(Model):
    """One cluster's part of a run. A grant in that cluster is for exactly this."""

    fleet: str
    cluster: str
    uid: str
    identity: str
    work: FleetWork
    goes_on: bool = False

    @staticmethod
    def of(fleet: str, cluster: FleetCluster, work: FleetWork) -> "Turn":
        about = {"cluster": cluster.name, "uid": cluster.uid, "identity": cluster.work}
        return Turn(fleet=fleet, work=work, goes_on=cluster.goes_on, **about)


class TurnRecord(Record):
    """Under `authorization: Cluster`, it shows that a fleet's grant covers one operation."""

    fleet: str
    grant: str
    request: str
    """The digest of that operation's request."""
    run: str = ""


class ClusterPlan(Model):
    file: str
    stage: str
    plan: Plan | None = None
    error: str = ""
    done_before: ClusterRow | None = None
    earlier_baseline: Baseline | None = None
    """From an unfinished run of the same work. The Nodes that were Ready then must be so again."""

    @property
    def refusal(self) -> str:
        refusals = self.plan.refusals if self.plan and not self.done_before else []
        return self.error or next((each.message for each in refusals), "")


class FleetPlan(Model):
    name: str
    summary: str
    work: FleetWork
    stages: list[StageRow]
    clusters: list[ClusterPlan]
    is_running: bool = False
    """True if a run of this name and this work is open, to which a command attaches."""

    @property
    def refusals(self) -> list[ClusterPlan]:
        return [each for each in self.clusters if each.refusal]
