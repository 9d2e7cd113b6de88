"""Waiting until a node may be disrupted, and giving it back if it no longer may."""

from activities.node import closing
from activities.node.permission import PermissionInput, PermissionResult, await_permission
from activities.runtime.messages import VictimInput
from offramp.model.grant import releasing
from offramp.model.node import Step
from offramp.rules.drain.decision import DrainMode
from workflows.node.operation import NodeOperation
from workflows.runtime.steps import execute, execute_while


async def ask_permission(op: NodeOperation, only_approval: bool = False) -> None:
    state, noted = op.state, set[str]()

    def current_input() -> PermissionInput | None:
        if op.has_given_up and state.must_ask:
            return None
        return PermissionInput(
            **op.victim_input,
            **op.releases_since_drain,
            limits=op.limits,
            approvals=state.approvals,
            only_approval=only_approval,
        )

    def note_result(result: PermissionResult) -> None:
        """A blocker leaves no trace once it has gone, and history must tell of the wait."""
        state.requesters = result.requesters or state.requesters
        for blocker in result.blockers:
            if blocker.kind != "settling" and blocker.name not in noted:
                noted.add(blocker.name)
                op.log.note(f"waited, as {blocker.message}")

    op.is_asking, result, limits = True, None, None
    try:
        while limits != op.limits.key:  # They may change while the result is on its way.
            limits, summary = op.limits.key, "Wait until it may be disrupted"
            result = await execute_while(op, await_permission, summary, current_input, note_result)
    finally:
        op.is_asking = False
    if result is None:
        return
    state.approved_limits = limits if result.is_approved else None
    for name, waiver in result.waived.items():
        if all(each.what != releasing(name) for each in op.status.overrides):
            op.log.override(releasing(name), waiver)


async def give_back(op: NodeOperation) -> None:
    """The runbook then starts again, and waits until the node may begin."""
    state = op.state
    op.log.enter_step(Step.GIVE_BACK)
    op.clear_blockers()
    op.status.reversible, state.removing_member = True, False
    state.timeout_start = state.drain_timeout_start = state.approved_limits = None
    await op.wait_for_unfinished()
    params = VictimInput(**op.victim_input)
    if not (
        await execute(op, closing.give_back, "Uncordon it until it may go on", params)
    ).too_late:
        state.mode, state.evicted, state.recreated_at = DrainMode.EVICT, 0, {}
    state.done, state.giving_back, state.must_ask = [], False, False
