"""MaintenancePolicy, the standing wish for work on nodes. The CRD is generated from this."""

from datetime import datetime, timedelta
from typing import Self

from pydantic import Field, model_validator
from pydantic.alias_generators import to_camel

from offramp.model.base import Model, Record, UserInput, digest
from offramp.model.batch import PolicyRef
from offramp.model.config_values import Name
from offramp.model.duration import Duration
from offramp.model.group import Amount, Condition
from offramp.model.maintenance import DRAIN, REMOVE, RETURN
from offramp.model.policy import Schedule, TimeZone
from offramp.model.provider import UPGRADE
from offramp.model.selector import AnyNodeSelector
from offramp.model.version import VersionText

RESUME_ANNOTATION = "offramp.dev/resume"
"""A person gives this a new value, to reset a policy that has stopped."""
_USUAL_INTERVAL = timedelta(days=1)
TRIGGERS = (
    "reboot_needed",
    "schedule",
    "max_uptime",
    "version",
    "certificates_expire_in",
    "unused_space",
)


class Trigger(UserInput):
    reboot_needed: bool | None = Field(
        None, description="With true, a host that needs a reboot is due."
    )
    schedule: Schedule | None = Field(
        None, description="Every node is due at each match of this cron schedule."
    )
    time_zone: TimeZone | None = Field(
        None, description="The schedule's time zone, such as Europe/Zurich."
    )
    max_uptime: Duration | None = Field(
        None, description="A host that has been up for longer is due."
    )
    version: VersionText | None = Field(
        None, description="A node that runs an older version is due."
    )

    certificates_expire_in: Duration | None = Field(
        None, description="A control-plane machine with a certificate that expires sooner is due."
    )
    unused_space: str | None = Field(
        None,
        pattern=r"^[1-9][0-9]?%$",
        description="An etcd member is due if so much of its file is unused, and that is 100 MiB "
        "or larger.",
    )

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if sum(bool(getattr(self, name)) for name in TRIGGERS) != 1:
            raise ValueError(f"give one of {', '.join(map(to_camel, TRIGGERS))}")
        if bool(self.schedule) != bool(self.time_zone):
            raise ValueError("schedule and timeZone go together")
        return self

    @property
    def asks_hosts(self) -> bool:
        return not (self.schedule or self.version)


class PolicySpec(UserInput):
    selector: AnyNodeSelector = Field(
        AnyNodeSelector(), description="Which Nodes it covers. By default, every one."
    )
    action: Name = Field(
        description="reboot, upgrade, backup, defragment, renew-certificates, or an action in "
        "offramp.yaml."
    )
    when: Trigger = Field(description="What makes a node due.")
    check_every: Duration = Field(
        timedelta(hours=1), description="How often hosts are asked. Default 1h."
    )
    min_interval: Duration | None = Field(
        None,
        description="How long a node is left alone after its work. It is a day, unless a "
        "schedule or a version makes the node due.",
    )
    max_unavailable: Amount = Field(
        1, description="How many worker nodes may be out at once. Default 1."
    )
    paused: bool = Field(False, description="Start no node; those that have begun finish.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.action == UPGRADE) != bool(self.when.version):
            raise ValueError("action: upgrade and when.version go together")
        if self.action in (DRAIN, RETURN, REMOVE):
            raise ValueError(f"a policy does not {self.action} nodes; use a NodeRequest")
        if not self.check_every or not int(str(self.max_unavailable).rstrip("%")):
            raise ValueError("checkEvery and maxUnavailable must be above zero")
        return self

    @property
    def interval(self) -> timedelta:
        usual = _USUAL_INTERVAL if self.when.asks_hosts else timedelta(0)
        return usual if self.min_interval is None else self.min_interval

    @property
    def key(self) -> str:
        return digest(
            [str(self.selector), self.action, self.when.model_dump(mode="json", exclude_none=True)]
        )


class PolicyStatus(Model):
    observed_generation: int = 0
    nodes: int = 0
    due: int = 0
    last_run: str = ""
    next_run: str = ""
    waiting_for: str = ""
    stopped_nodes: list[str] = Field(default_factory=list)
    conditions: list[Condition] = Field(default_factory=list)


class MaintenancePolicy(Model):
    name: str
    uid: str = ""
    generation: int = 0
    created: datetime | None = None
    spec: PolicySpec | None = None
    fault: str = ""
    """Why `spec` could not be read."""
    resumed: str = ""
    status: PolicyStatus = PolicyStatus()

    @property
    def ref(self) -> PolicyRef:
        return PolicyRef(name=self.name, uid=self.uid, key=self.spec.key if self.spec else "")

    @property
    def batch_name(self) -> str:
        return f"policy-{self.name}"


class PolicyRun(Model):
    """It is stored before its batch starts, so that no run goes unrecorded."""

    batch: str
    started_at: datetime
    earlier_run: str = ""
    """An earlier run with the same workflow ID, which must not be mistaken for this one."""


class PolicyRecord(Record):
    """Nodes go by their names, and times in seconds, so that 5,000 nodes fit in a Lease."""

    name: str
    uid: str
    key: str = ""
    scheduled: str = ""
    """The action, if a schedule makes it due."""
    due: dict[str, int] = Field(default_factory=dict)
    """Since when each node has waited."""
    tried: dict[str, int] = Field(default_factory=dict)
    """When each node was last done."""
    just_done: list[str] = Field(default_factory=list)
    """If one of these is due again at the next check, the work does not help."""
    stopped_nodes: dict[str, str] = Field(default_factory=dict)
    stopped: str = ""
    """These two give the reason, and only a person resets them."""
    resumed: str = ""
    checked_at: datetime | None = None
    """When hosts were last asked, or the schedule was last looked at."""
    unanswered: str = ""
    run: PolicyRun | None = None
    last_run: str = ""
