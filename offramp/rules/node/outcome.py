"""Whether a maintenance has done its work. That a node is back in service does not show it."""

from offramp.model.config import RebootPolicy
from offramp.model.kubernetes import Node
from offramp.model.maintenance import MaintenanceState
from offramp.rules.node.proof import has_rebooted
from offramp.work.kinds import kind_of


def why_work_was_not_done(
    state: MaintenanceState, node: Node | None, needs_no_reboot: bool
) -> str | None:
    """`needs_no_reboot` is true only if the provider has said so."""
    work = state.work
    for name in kind_of(work).steps:
        if (tried := state.host_work.get(name)) is None:
            return f"{name} did not run"
        if tried.released:
            return f"{name} was released, and had not succeeded"
        if not tried.done:
            return tried.result if tried.failed else f"{name} did not run to its end"
    is_wanted = work.reboot is not RebootPolicy.NEVER and not needs_no_reboot
    if (is_wanted or state.must_reboot) and not has_rebooted(state, node):
        return "it was not rebooted"
    return None
