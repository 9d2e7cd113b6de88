"""What a policy's status says. Argo CD and Flux go by Ready, Reconciling and Stalled."""

from dataclasses import dataclass
from datetime import UTC, datetime

from offramp.model.blocker import Blocker
from offramp.model.maintenance_policy import MaintenancePolicy, PolicyRecord, PolicyStatus
from offramp.model.status import Status
from offramp.model.wording import join_some, one_line
from offramp.rules.display import is_progress
from offramp.rules.objects.conditions import new_condition, with_transition_times
from offramp.rules.objects.due import next_check, rests_until


@dataclass(frozen=True)
class Standing:
    """What the controller has found, beside the record."""

    nodes: int = 0
    invalid: str = ""
    running: Status | None = None
    refused: str = ""
    window: Blocker | None = None


def policy_status(
    policy: MaintenancePolicy, record: PolicyRecord, standing: Standing, now: datetime
) -> PolicyStatus:
    reason, message = _reason(policy, record, standing, now)
    resume = f"To go on: offramp resume policy/{policy.name}"
    stall, why = (reason, message) if reason in ("Invalid", "Stopped", "Refused") else ("", "")
    if record.stopped_nodes and not stall:
        first = min(record.stopped_nodes)
        others = f"it leaves out {join_some(record.stopped_nodes)}"
        stall, why = "NodesStopped", f"{others}. {first}: {record.stopped_nodes[first]}. {resume}"
    # A reboot may wait a week for its window, and that must not fail a deployment's health check.
    is_converging = bool(policy.spec and policy.spec.when.version and record.due) and not stall
    conditions = [
        ("Ready", not (stall or is_converging), stall or reason, why or message),
        ("Reconciling", is_converging, reason, message),
        ("Stalled", bool(stall), stall or reason, why),
    ]
    new = [new_condition(*each, policy.generation, now) for each in conditions]
    return PolicyStatus(
        observed_generation=policy.generation,
        nodes=standing.nodes,
        due=len(record.due),
        last_run=record.last_run,
        next_run=_next_run(policy, record, standing, now)
        if reason not in ("Invalid", "Stopped", "Paused")
        else "",
        waiting_for=one_line(message if reason == "Running" else why or message, 500),
        stopped_nodes=sorted(record.stopped_nodes),
        conditions=with_transition_times(new, policy.status.conditions),
    )


def _reason(
    policy: MaintenancePolicy, record: PolicyRecord, standing: Standing, now: datetime
) -> tuple[str, str]:
    if standing.invalid or policy.spec is None:
        return "Invalid", standing.invalid
    if running := standing.running:
        waits = [f"{b.message}. {b.remedy}" for b in running.blockers if not is_progress(b)]
        progress = running.progress.but(seconds_left=None).describe() if running.progress else ""
        return "Running", f"{running.target}: {waits[0] if waits else progress or 'starting'}"
    if record.run:
        return "Running", "its run is starting"
    if record.stopped:
        return (
            "Stopped",
            f"{record.stopped.rstrip('.')}. To go on: offramp resume policy/{policy.name}",
        )
    if policy.spec.paused:
        return "Paused", "spec.paused is true"
    if not (due := record.due.keys() - record.stopped_nodes.keys()):
        return ("HostsSilent" if record.unanswered else "Idle"), record.unanswered
    if standing.window:
        return "Waiting", standing.window.message
    if standing.refused:
        return "Refused", standing.refused
    if all((rests_until(policy.spec, record, name) or now) > now for name in due):
        return "Waiting", f"minInterval has not passed for {join_some(due)}"
    return "Waiting", f"other operations have {join_some(due)}"


def _next_run(
    policy: MaintenancePolicy, record: PolicyRecord, standing: Standing, now: datetime
) -> str:
    assert policy.spec is not None
    if record.run:
        return "now"
    times = [
        rests_until(policy.spec, record, name) or now
        for name in record.due.keys() - record.stopped_nodes.keys()
    ]
    at = min(times) if times else next_check(policy.spec, record, now)
    if at and times and standing.window and standing.window.until:
        at = max(at, standing.window.until)
    if at is None or at <= now:
        return "when it may" if times else ""
    return f"{at.astimezone(UTC):%F %H:%M} UTC" + ", if due" * (
        not times and policy.spec.when.asks_hosts
    )
