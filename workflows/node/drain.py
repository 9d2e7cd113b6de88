"""The steps that empty a node, and the limits that may cut them short."""

from datetime import timedelta
from functools import partial

from temporalio import workflow

from activities.node.drain import DrainInput, DrainResult, DrainStepInput, drain, end_draining
from activities.node.volumes import detach_volumes
from offramp.model.base import Json
from offramp.model.duration import format_duration
from offramp.model.limits import OnDrainTimeout
from offramp.model.node import Step
from offramp.model.wording import count, join_some
from offramp.rules.drain.decision import DrainMode
from offramp.rules.node.limits import responsible_for
from workflows.node.operation import NodeOperation, step
from workflows.runtime.steps import always, execute, execute_while


async def drain_and_detach_volumes(op: NodeOperation) -> None:
    done = op.state.done
    while Step.DETACH_VOLUMES not in done:
        await _drain(op)
        await _detach_volumes(op)
        if Step.DRAIN not in done:  # A pod has landed, so both steps run again.
            done.remove(Step.DETACH_VOLUMES)


@step(Step.DRAIN)
async def _drain(op: NodeOperation) -> str:
    state, result = op.state, None
    if not op.victim.node_uid:
        return "no Node"
    state.timeout_start = state.timeout_start or state.drain_timeout_start or workflow.now()
    while result is None or not (result.done or result.skipped):
        result = await execute_while(
            op,
            drain,
            "Cordon, and evict the pods",
            partial(_drain_input, op),
            partial(_note_result, op),
            may_overlap=lambda: state.mode is DrainMode.FORCE,
        )
    state.machine_is_off = result.machine_is_off
    state.drain_timeout_start, state.timeout_start = state.timeout_start, None
    if state.evicted:
        op.log.note(f"evicted {count(state.evicted, 'pod')}")
    return result.skipped


def _drain_input(op: NodeOperation) -> DrainInput:
    limits, mode = op.limits, DrainMode.EVICT
    if op.state.has_exceeded(limits.drain_timeout):
        mode = DrainMode.HOLD if limits.on_drain_timeout is OnDrainTimeout.HOLD else DrainMode.FORCE
    if mode is DrainMode.FORCE and op.state.mode is not DrainMode.FORCE:
        _record_override(op, "drainTimeout", limits.drain_timeout, "forced the drain")
    op.state.mode = mode
    return _input(op)


@step(Step.DETACH_VOLUMES)
async def _detach_volumes(op: NodeOperation) -> str:
    state = op.state
    state.timeout_start = state.timeout_start or workflow.now()
    attached: list[str] = []

    def current_input() -> DrainStepInput | None:
        attached[:] = [blocker.name for blocker in op.status.blockers if blocker.kind == "volume"]
        # The limit overrides only volumes that status has shown.
        if attached and state.has_exceeded(op.limits.volume_detach_timeout):
            return None
        return DrainStepInput(**_common_input(op), **op.releases_since_drain)

    while op.victim.node_uid:
        summary, on_result = "Wait for volumes to detach", partial(_note_result, op)
        result = await execute_while(op, detach_volumes, summary, current_input, on_result, always)
        if result is None:
            what = f"went on with {join_some(attached)} attached"
            _record_override(op, "volumeDetachTimeout", op.limits.volume_detach_timeout, what)
        if result is None or result.done:
            break
    state.timeout_start = None
    params = _input(op).but(machine_is_off=state.machine_is_off)
    ended = await execute(op, end_draining, "Look once more for pods", params)
    _note_result(op, ended)
    if ended.again:
        op.log.note("a pod landed after the drain, so it begins again")
        state.done.remove(Step.DRAIN)
    return "" if op.log.was_blocked else "none attached"


def _input(op: NodeOperation) -> DrainInput:
    state = op.state
    return DrainInput(
        **_common_input(op),
        mode=state.mode,
        surge=op.request.surge,
        forced=state.forced,
        evicted_owners=state.evicted_owners,
        **op.releases_since_drain,
    )


def _common_input(op: NodeOperation) -> Json:
    return op.victim_input | {
        "inherited": op.state.inherited,
        "recreated_at": op.state.recreated_at,
    }


def _note_result(op: NodeOperation, result: DrainResult) -> None:
    op.state.evicted += result.evicted
    # A group waits by itself, so that it can add a machine meanwhile.
    op.state.awaits_recovery |= result.has_workloads and not op.victim.group
    op.state.evicted_owners = sorted({*op.state.evicted_owners, *result.evicted_owners})
    op.state.recreated_at = op.state.recreated_at | result.recreated_at
    if result.inherited:
        before, op.state.inherited = op.limits, result.inherited
        op.update_limits()
        if op.limits != before:
            op.log.note(f"limits are now: {op.limits.describe()}")


def _record_override(op: NodeOperation, key: str, limit: timedelta, what: str) -> None:
    who = responsible_for(key, op.limits, op.state.set_by)
    is_inherited = who not in op.state.set_by.values()
    claimed = op.status.by_claimed and not is_inherited
    op.log.override(f"{what} at its limit of {format_duration(limit)}", who, claimed)
