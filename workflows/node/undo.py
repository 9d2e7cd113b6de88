"""Undoing a node operation that is aborted, refused or fails before its point of no return."""

from collections.abc import Awaitable, Callable

from activities.node.closing import UndoInput, undo
from offramp.model.node import Step
from offramp.model.status import State
from offramp.rules.display import describe_kind
from workflows.node.operation import MustWait, NodeOperation
from workflows.node.permission import ask_permission, give_back
from workflows.runtime.activities import Unsuccessful
from workflows.runtime.operation import Aborted, ApprovalLapsed
from workflows.runtime.steps import execute


async def run_or_undo(op: NodeOperation, runbook: Callable[[], Awaitable[str]]) -> str:
    state = op.state
    while True:
        try:
            if state.undoing is None:
                if state.giving_back:
                    await give_back(op)
                if state.must_ask:
                    await ask_permission(op)
                    state.must_ask = False
                if op.must_ask_again():
                    await ask_permission(op, only_approval=True)
                return await runbook()
        except MustWait:
            continue
        except ApprovalLapsed:
            op.log.note("its limits have changed, so its approval has lapsed")
            continue
        except Aborted:
            by = state.abort.by if state.abort else None
            state.undoing = State.ABORTED, f"aborted by {by}" if by else "aborted"
        except Unsuccessful as ended:
            if state.victim is None:
                raise
            state.undoing = ended.state, str(ended)
        outcome, why = state.undoing
        message = await _undo(op, why)
        if outcome is not State.ABORTED:
            raise Unsuccessful(outcome, why)
        if message:
            raise Unsuccessful(outcome, message)
        state.undoing = None  # The abort came too late, so the runbook goes on.


async def _undo(op: NodeOperation, why: str) -> str | None:
    """Returns the final message, or None if an earlier run has passed the point of no return."""
    op.begin_cleanup()
    await op.wait_for_unfinished()
    request, admitted = op.request, op.state.victim is not None
    params = UndoInput(
        target=request.target, why=why, owner_uid=request.owner_uid, admitted=admitted
    )
    result = await execute(op, undo, "Undo the cordon, labels and locks", params)
    if result.too_late:
        op.cleaning_up = False
        op.pass_point_of_no_return()
        return None
    if result.left:
        return f"{why}; {result.left}"
    if result.not_ours:
        return (
            f"{why} before it took up an earlier {describe_kind(op.status)}, whose changes remain"
        )
    lasting = ["evictions"] if result.had_drained else []
    if op.state.started_hooks:
        lasting.append(f"hooks {', '.join(op.state.started_hooks)}")
    if any(
        each.step == Step.TRANSFER_LEADERSHIP and not each.skipped for each in op.status.timeline
    ):
        lasting.append("the move of etcd leadership")
    return f"{why}; not undone: {', '.join(lasting)}" if lasting else f"{why}; nothing was changed"
