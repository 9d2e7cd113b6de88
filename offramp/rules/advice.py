"""The command that fits an operation now, for whoever has sent it another."""

from offramp.model.node import Step
from offramp.model.status import State, Status
from offramp.rules.display import is_progress


def what_fits(status: Status) -> str:
    target = status.target
    if status.state.is_final:
        is_left_out = status.kind == "maintenance" and not status.reversible
        is_left_out &= status.state in (State.ABORTED, State.FAILED) and status.step != Step.SOAK
        return f"If it is still out of service: offramp return {target}" if is_left_out else ""
    if status.state is State.PAUSED:
        return f"It is paused. To go on: offramp resume {target}"
    for blocker in status.blockers:
        if blocker.remedy and not is_progress(blocker):
            return f"Now, {blocker.message}. {blocker.remedy}"
    return f"It needs nothing from you. To follow it: offramp status {target} --watch"
