"""Steps that every node operation shares: admission, the move of leadership, and hooks."""

from typing import TypeVar

from temporalio import workflow

from activities.node import admission, etcd, hooks, local_data, turn
from offramp.model.blocker import Blocker
from offramp.model.claim import Claim, DrainState
from offramp.model.config import Phase
from offramp.model.node import RemovalRequest, Step
from offramp.model.status import HostRef, InvolvedObject
from offramp.rules.drain.workloads import WORKLOADS
from offramp.rules.node.hooks import still_running
from workflows.node.operation import NodeOperation, step
from workflows.node.permission import ask_permission
from workflows.runtime.steps import always, execute, execute_while

Admission = TypeVar("Admission", bound=admission.AdmissionInput)


@step(Step.ADMIT)
async def admit(op: NodeOperation) -> None:
    assert isinstance(op.request, RemovalRequest)
    params = admission.AdmitInput(request=op.request)
    summary = "Identify the node, and check that it may go"
    result = await execute_while(op, admission.admit, summary, lambda: with_releases(op, params))
    assert result is not None
    claim = adopt_claim(op, result)
    if op.request.hold and not claim.committed:
        await _await_resume(op)
    if result.holds_local_data and not claim.committed:
        summary = "Wait until its local data is given up, if it has any"
        await execute_while(
            op, local_data.hold_local_data, summary, op.input_with_releases, may_overlap=always
        )
    # A group waits by itself, so that it can add a machine meanwhile.
    op.state.awaits_recovery = bool(claim.workloads) and not claim.victim.group
    # A run that was terminated may have got further than this one.
    if claim.drained:
        op.state.done += [Step.PRE_DRAIN_HOOKS, Step.DRAIN, Step.DETACH_VOLUMES]
    if claim.committed:
        op.state.done += [Step.TRANSFER_LEADERSHIP, Step.PRE_TERMINATE_HOOKS]
        op.pass_point_of_no_return()
    else:
        await wait_until_it_may_begin(op, claim)


def with_releases(op: NodeOperation, params: Admission) -> Admission:
    return params.but(skips_recovery=WORKLOADS in op.released_in_step())


def adopt_claim(op: NodeOperation, result: admission.AdmitResult) -> Claim:
    state, request, claim = op.state, op.request, result.claim
    assert claim is not None
    state.victim = victim = claim.victim
    state.operation_id, state.machine = claim.operation_id, victim.machine
    state.pending_hooks, state.inherited = result.hooks, result.inherited
    op.status.group = victim.group
    op.status.host = HostRef(
        operation_id=claim.operation_id, provider=victim.provider, machine=victim.machine
    )
    if result.is_verified:
        op.log.verify_requester()
    if victim.node_uid:
        state.subject = InvolvedObject(kind="Node", name=victim.name, uid=victim.node_uid)
    if request.chosen_because:
        chooser = f"group {request.group}" if request.group else "its batch"
        op.log.note(f"chosen by {chooser}: {request.chosen_because}")
    if claim.drain:
        _restore_drain_state(op, claim.drain)
    op.update_limits()
    return claim


async def wait_until_it_may_begin(op: NodeOperation, claim: Claim) -> None:
    """A window may close, or a gate fail, while another control-plane node has the turn."""
    while True:
        if claim.awaits_permission:
            await ask_permission(op)
        if not (await _take_turn(op) and claim.awaits_permission):
            return


async def _take_turn(op: NodeOperation) -> bool:
    """Returns True if it had to wait."""
    began = workflow.now()
    if op.victim.control_plane:
        summary = "Wait until no other control-plane node is out"
        await execute_while(op, turn.take_turn, summary, op.input_with_releases)
    return op.log.changed_at is not None and op.log.changed_at > began


def _restore_drain_state(op: NodeOperation, earlier: DrainState) -> None:
    """Limits that this run was given win over those of the earlier run."""
    state = op.state
    state.limits = earlier.limits.but(**{k: v for k, v in state.limits if v is not None})
    state.set_by = {k: v for k, v in earlier.set_by.items() if k not in state.set_by} | state.set_by
    if earlier.timeout_start:
        now = state.paused_at or workflow.now()
        state.drain_timeout_start = earlier.timeout_start + (now - (earlier.paused_at or now))


async def _await_resume(op: NodeOperation) -> None:
    message, remedy = op.request.hold, f"To go on: offramp resume {op.request.target}"
    op.log.set_blockers(
        [Blocker(kind="resume", name="MassDeletion", message=message, remedy=remedy)]
    )
    await op.wait(lambda: op.state.hold_confirmed or op.state.abort is not None)
    await op.handle_interruptions()
    op.clear_blockers()


@step(Step.TRANSFER_LEADERSHIP)
async def transfer_leadership(op: NodeOperation) -> str:
    return await move_leader(op)


async def move_leader(op: NodeOperation) -> str:
    if not op.victim.member_id:
        return "no etcd member"
    params = etcd.MemberInput(**op.victim_input, successors=op.request.successors)
    return (
        await execute(op, etcd.transfer_leadership, "Move etcd leadership away", params)
    ).skipped


@step(Step.PRE_DRAIN_HOOKS)
async def run_pre_drain_hooks(op: NodeOperation) -> str:
    return await run_hooks(op, Phase.PRE_DRAIN)


@step(Step.PRE_TERMINATE_HOOKS)
async def run_pre_terminate_hooks(op: NodeOperation) -> str:
    return await run_hooks(op, Phase.PRE_TERMINATE)


async def run_hooks(op: NodeOperation, phase: Phase) -> str:
    def annotations_input() -> hooks.AnnotationsInput:
        return hooks.AnnotationsInput(
            **op.victim_input, phase=phase, released_hooks=op.released_in_step(hooks=True)
        )

    pending = op.state.pending_hooks.get(phase, [])
    had_commands = bool(pending)
    while pending:
        await _run_hook(op, phase, pending[0])
        pending.pop(0)
    if op.victim.node_uid:
        summary = f"Wait for {phase} hook annotations"
        await execute_while(
            op, hooks.await_annotations, summary, annotations_input, may_overlap=always
        )
    return "" if had_commands or op.log.was_blocked else "none"


async def _run_hook(op: NodeOperation, phase: Phase, name: str) -> None:
    op.running_hook, op.state.started_hooks = name, sorted({*op.state.started_hooks, name})
    params = hooks.HookInput(**op.victim_input, phase=phase, name=name)
    await execute_while(
        op,
        hooks.run_hook,
        f"Run hook {name}",
        lambda: None if name in op.released_in_step(hooks=True) else params,
        may_overlap=always,
        if_slow=still_running("hook", name, op.request.target),
    )
    op.running_hook = ""
