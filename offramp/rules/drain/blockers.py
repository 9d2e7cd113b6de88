"""What a drain says that it waits for, and the narrowest way past it first."""

from collections.abc import Mapping, Sequence

from offramp.model.blocker import Blocker, Need
from offramp.model.wording import join_some
from offramp.rules.drain.surge import SURGE
from offramp.rules.node.hooks import release_command

Cause = tuple[str, str, str]
"""A blocker's kind, name and reason."""
_MAX_BLOCKERS = 10


def force_all(target: str) -> str:
    """It names Force, because a limit alone would only stop the evictions under Hold."""
    return f"offramp set {target} --drain-timeout 1s --on-drain-timeout force"


def force_one(target: str, pod: str) -> str:
    return f"offramp force {target} --pod {pod} --reason <why>"


def drain_blockers(
    target: str, causes: Mapping[Cause, Sequence[str]], is_held: bool
) -> list[Blocker]:
    blockers = [_blocker(target, *cause, pods, is_held) for cause, pods in sorted(causes.items())]
    if (hidden := len(blockers) - _MAX_BLOCKERS) > 0:
        more = Blocker(kind="pod", name="others", message=f"and {hidden} more causes")
        blockers[_MAX_BLOCKERS:] = [more]
    return blockers


def _blocker(
    target: str, kind: str, name: str, why: str, pods: Sequence[str], is_held: bool
) -> Blocker:
    names = join_some(pods)
    if kind == "terminating":
        remedy = "Offramp goes on when they have stopped. Even a forced drain waits for that."
        return Blocker(
            kind=kind,
            name=name,
            needs=Need.TIME,
            message=f"these pods are stopping, {why}: {names}",
            remedy=remedy,
        )
    if kind == SURGE:
        remedy = f"Make room for it, or evict without waiting: {release_command(target, SURGE)}"
        return Blocker(
            kind=kind, name=SURGE, message=f"pod {name} stays, because {why}", remedy=remedy
        )
    message, first = {
        "budget": (f"budget {name} {why} of {names}", "Add replicas or relax the budget"),
        "budget-overlap": (f"budgets {name} {why}: {names}", "Narrow one budget's selector"),
        "eviction": (f"the request to remove pod {name} {why}", "Mend the cause"),
        "returning-pod": (f"a pod of {name} {why}", "Stop it tolerating the cordon"),
        "pod": (f"pod {name} {why}", "See to the pod"),
    }[kind]
    if is_held and kind in ("budget", "budget-overlap", "eviction"):
        first += ", and raise the limit"
    remedy = f"{first}. To force one pod: {force_one(target, min(pods))}. "
    remedy += f"To force all: {force_all(target)}"
    return Blocker(kind=kind, name=name, message=message, remedy=remedy, pod=min(pods))


def limit_reached(target: str) -> Blocker:
    return Blocker(
        kind="limit",
        name="drainTimeout",
        message="the drain reached its limit and, as Hold asks, has stopped evicting",
        remedy=f"Raise it: offramp set {target} --drain-timeout <longer>. "
        f"Force it: offramp set {target} --on-drain-timeout force. Or: offramp abort {target}",
    )


def node_is_dead(target: str, machine: str) -> Blocker:
    return Blocker(
        kind="node",
        name=target,
        message=f"{target} is unreachable, and {machine}; its pods' budgets still hold",
        remedy=f"If it is not coming back: {force_all(target)}",
    )
