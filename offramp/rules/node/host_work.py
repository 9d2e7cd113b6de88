"""What to do about a reboot or an action that has been started, given its command's reply."""

from datetime import datetime, timedelta
from enum import Enum, auto

from offramp.model.blocker import Blocker
from offramp.model.duration import format_duration
from offramp.model.maintenance import HostWork
from offramp.rules.node.availability import is_recent
from offramp.rules.node.hooks import release_command
from offramp.work.kind import RETRY_AFTER

_NOT_YET_AFTER = timedelta(seconds=2)
_SHOW_AFTER = timedelta(seconds=5)


class NextStep(Enum):
    WAIT = auto()
    START_AGAIN = auto()
    GO_ON = auto()


def after_action(
    outcome: str, ended_ago: timedelta, retry_after: timedelta = RETRY_AFTER
) -> NextStep:
    """An action that was cut off may still run on the node, so only a person can go on."""
    if outcome == "done":
        return NextStep.GO_ON
    if outcome in ("running", "cut-short", "unreachable"):
        return NextStep.WAIT
    delay = _NOT_YET_AFTER if outcome == "not-yet" else retry_after
    return NextStep.START_AGAIN if ended_ago >= delay else NextStep.WAIT


def after_reboot(outcome: str, ended_at: datetime, heartbeat: datetime, now: datetime) -> NextStep:
    """The caller has seen that the boot ID is unchanged.

    A reboot drops its own ssh connection, so a failed command may well have worked. It is repeated
    only if the kubelet has kept running, on the same boot, for some time since the failure.
    """
    if outcome in ("running", "not-yet", "not-started"):
        return after_action(outcome, now - ended_at)
    if outcome not in ("failed", "unreachable") or not is_recent(heartbeat, now):
        return NextStep.GO_ON
    return NextStep.START_AGAIN if heartbeat - ended_at >= RETRY_AFTER else NextStep.WAIT


def work_blockers(
    node: str, name: str, what: str, work: HostWork, outcome: str, limit: timedelta, now: datetime
) -> list[Blocker]:
    """`outcome` is a reply's, or "elsewhere" if another Offramp service started the command."""
    release, took = release_command(node, name), now - work.started_at
    if outcome == "cut-short":
        message = f"{work.result}, and may still be running on {node}"
        remedy = f"If it has done its work: {release}. Otherwise abort, and run the command again."
        return [Blocker(kind="action", name=name, message=message, remedy=remedy)]
    is_overdue = bool(limit) and took > limit
    if work.failed:  # This stays while the command is repeated, so that its batch stays halted.
        remedy = (
            f"Offramp repeats it. To go on without it: {release}. To stop: offramp abort {node}"
        )
        return [Blocker(kind="action", name=name, message=work.result, remedy=remedy)]
    if took < _SHOW_AFTER:
        return []
    message = f"{what} is running" + (f", past {format_duration(limit)}" if is_overdue else "")
    remedy = "Offramp never stops it. It goes on when the command has ended."
    if outcome == "elsewhere":
        host = work.location.partition("/")[0]
        remedy = f"Only the service on {host} can see it end. If that service is lost: {release}"
    kind = "overdue" if is_overdue else "host-work"
    return [Blocker(kind=kind, name=name, message=message, remedy=remedy)]


def out_of_reach(node: str, name: str, message: str) -> Blocker:
    remedy = f"Offramp keeps trying. To stop: offramp abort {node}"
    return Blocker(kind="action", name=name, message=message, remedy=remedy)
