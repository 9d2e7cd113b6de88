"""What to do about a reboot or an action that has been started, given its command's reply."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto

from offramp.model.blocker import Blocker, Need
from offramp.model.duration import format_duration
from offramp.model.maintenance import HostWork
from offramp.rules.node.availability import is_recent
from offramp.rules.node.hooks import give_up_command, release_command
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


@dataclass(frozen=True)
class AwaitedWork:
    """A reboot or an action, and what its operation says while it waits for it."""

    node: str
    name: str
    what: str
    limit: timedelta
    in_batch: bool = False

    @property
    def give_up(self) -> str:
        return give_up_command(self.node, self.in_batch)

    def is_overdue(self, work: HostWork, now: datetime) -> bool:
        return bool(self.limit) and now - work.started_at > self.limit

    def overdue(self, blocker: Blocker) -> Blocker:
        message = f"{blocker.message}, past {format_duration(self.limit)}"
        return blocker.but(kind="overdue", needs=Need.DECISION, message=message)

    def blockers(self, work: HostWork, outcome: str, now: datetime) -> list[Blocker]:
        """`outcome` is a reply's, or "elsewhere" if another Offramp service started the command."""
        release, kind = release_command(self.node, self.name), "host-work"
        if outcome == "cut-short":
            message = f"{work.result}, and may still be running on {self.node}"
            remedy = f"If it has done its work: {release}"
            return [Blocker(kind="action", name=self.name, message=message, remedy=remedy)]
        message, remedy = f"{self.what} is running", ""
        if work.failed:  # This stays while the command is repeated, so that its batch stays halted.
            kind, message = "action", work.result
            remedy = f"Offramp tries it again. To give up now: {self.give_up}"
        elif now - work.started_at < _SHOW_AFTER:
            return []
        elif outcome == "elsewhere":
            host = work.location.partition("/")[0]
            remedy = (
                f"Only the service on {host} can see it end. If that service is lost: {release}"
            )
        elif self.is_overdue(work, now):
            remedy = f"Offramp never stops it. See what it does: offramp logs {self.node}"
        blocker = Blocker(kind=kind, name=self.name, message=message, remedy=remedy)
        return [self.overdue(blocker) if self.is_overdue(work, now) else blocker]


def out_of_reach(name: str, message: str, give_up: str) -> Blocker:
    remedy = f"Offramp keeps trying. To give up: {give_up}"
    return Blocker(kind="action", name=name, message=message, remedy=remedy)
