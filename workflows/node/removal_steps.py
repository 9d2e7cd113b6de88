"""The steps that only a removal has. None of them can be undone."""

from collections.abc import Awaitable, Callable
from functools import partial

from activities.node import cluster_api, etcd, machine, recovery, shutdown
from activities.node.closing import close_removal
from activities.node.cordon import check_drained
from activities.runtime.messages import ActivityResult, VictimInput
from offramp.model.node import RemovalRequest, Step
from offramp.model.provider import DESTROY
from offramp.rules.node.hooks import still_running
from offramp.rules.node.shutdown import SHUTDOWN
from workflows.node.operation import NodeOperation, step
from workflows.node.steps import move_leader
from workflows.runtime.steps import always, execute, execute_while


@step(Step.REMOVE_ETCD_MEMBER)
async def remove_etcd_member(op: NodeOperation) -> str:
    if not op.victim.control_plane:
        return "it is a worker node"
    while True:
        if not op.state.removing_member and (skipped := await _prepare_member_removal(op)):
            return skipped
        op.state.removing_member = True
        summary = "Remove the etcd member (point of no return)"
        result = await execute(op, etcd.remove_member, summary, _input(op), interruptible=False)
        op.state.removing_member = False
        if not result.reversible_again:
            return ""
        op.status.reversible = op.victim.owner is None  # Deleting a Machine cannot be undone.


async def _prepare_member_removal(op: NodeOperation) -> str:
    """Waits until the member can go. Returns a reason if Offramp is not to remove it."""
    owner, params = op.victim.owner, partial(_input, op)
    result = await execute_while(
        op, etcd.check_member, "Check quorum again", params, may_overlap=always
    )
    if result and result.skipped:
        return result.skipped
    if owner and not owner.member_is_ours:
        await move_leader(op)  # Leadership may have come back since it was first moved.
        return "its control plane provider removes the member"
    await _last_chance_to_abort(op)
    if owner is None:
        return ""
    summary = "Let Cluster API drain, and wait for its other hooks"
    result = await execute(op, cluster_api.await_last_hook, summary, VictimInput(**op.victim_input))
    return result.skipped


@step(Step.DESTROY_MACHINE)
async def destroy_machine(op: NodeOperation) -> str:
    def is_released() -> bool:
        return DESTROY in op.released_in_step()

    if not (provider := op.victim.provider):
        other = op.victim.terminated_by
        return (
            f"{other} does it, once the Node is deleted"
            if other
            else "no provider: the machine stays on"
        )
    if owner := op.victim.owner:
        await _last_chance_to_abort(op)
        summary = f"Delete Machine {owner.name}, and follow it"
        await execute(op, cluster_api.delete_machine, summary, VictimInput(**op.victim_input))
        return ""
    destroy = partial(
        execute_while,
        op,
        machine.destroy_machine,
        f"Destroy the machine through provider {provider}",
        lambda: None if is_released() else _input(op),
        may_overlap=is_released,
        if_slow=still_running("provider", DESTROY, op.request.target),
    )
    await _once_node_is_empty(op, destroy)
    return ""


@step(Step.DELETE_NODE)
async def delete_node(op: NodeOperation) -> str:
    if not op.victim.node_uid:
        return "no Node"
    delete = partial(execute_while, op, machine.delete_node, "Delete the Node", lambda: _input(op))
    await _once_node_is_empty(op, delete)
    return ""


@step(Step.AWAIT_SHUTDOWN)
async def await_shutdown(op: NodeOperation) -> str:
    assert isinstance(op.request, RemovalRequest)
    params = shutdown.ShutdownInput(**op.victim_input, wait=op.request.await_shutdown)
    result = await execute_while(
        op,
        shutdown.await_shutdown,
        "Wait until its API server has stopped",
        lambda: None if SHUTDOWN in op.released_in_step() else params,
        may_overlap=always,
    )
    return result.skipped if result else ""


@step(Step.AWAIT_RECOVERY)
async def await_recovery(op: NodeOperation) -> None:
    summary = "Wait until the evicted workloads have recovered"
    await execute_while(
        op, recovery.await_recovery, summary, op.input_with_releases, may_overlap=always
    )


async def release_claim(op: NodeOperation) -> None:
    op.begin_cleanup()
    await execute(op, close_removal, "Release locks and records", VictimInput(**op.victim_input))


async def _once_node_is_empty(
    op: NodeOperation, action: Callable[[], Awaitable[ActivityResult | None]]
) -> None:
    """If the action finds new pods and does nothing, this waits where an abort still works."""
    while True:
        await _last_chance_to_abort(op)
        if (result := await action()) is None or not result.reversible_again:
            return
        op.status.reversible = True
        summary = "Wait until the node is empty again"
        await execute_while(op, check_drained, summary, lambda: _input(op))


async def _last_chance_to_abort(op: NodeOperation) -> None:
    await op.handle_interruptions()
    op.pass_point_of_no_return()


def _input(op: NodeOperation) -> etcd.MemberInput:
    return etcd.MemberInput(
        **op.victim_input, successors=op.request.successors, **op.releases_since_drain
    )
