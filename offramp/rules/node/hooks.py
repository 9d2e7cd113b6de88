"""Hook annotations, which block a removal while they are present, whatever their value."""

import shlex
from collections.abc import Mapping

from offramp.model.blocker import Blocker, Need
from offramp.model.config import Phase


def holding_annotations(annotations: Mapping[str, str], phase: Phase) -> dict[str, str]:
    """Returns the names of the phase's hooks, keyed by annotation."""
    prefixes = (f"{phase}.hook.offramp.dev", f"{phase}.delete.hook.machine.cluster.x-k8s.io")
    keys = [key for key in sorted(annotations) if key.partition("/")[0] in prefixes]
    return {key: key.rpartition("/")[2] for key in keys}


def release_command(target: str, hook: str) -> str:
    return shlex.join(["offramp", "release", target, hook])


def skip_command(node: str) -> str:
    return f"offramp skip {node} --reason <why>"


def give_up_command(node: str, in_batch: bool) -> str:
    """An abort would end the node's whole batch."""
    return skip_command(node) if in_batch else f"offramp abort {node}"


def still_running(kind: str, name: str, target: str) -> Blocker:
    """Returns the blocker for a hook, or a provider's `create` or `destroy`, that still runs."""
    what = f"hook {name}" if kind == "hook" else f"the provider's {name} command"
    first = "To go on without it" if kind == "hook" else "If it has done its work"
    remedy = f"{first}: {release_command(target, name)}"
    # Destroying a machine may take minutes, and a command that hangs fails at its timeout.
    message = f"{what} is still running"
    return Blocker(kind=kind, name=name, needs=Need.TIME, message=message, remedy=remedy)
