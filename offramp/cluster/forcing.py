"""Which pods a person's command would delete past their budgets."""

from collections.abc import Sequence
from datetime import timedelta

from offramp.cluster.cluster import Cluster
from offramp.kube.pods import pods_on
from offramp.kube.records import BATCH_RECORDS, NODE_CLAIMS
from offramp.model.controls import SetTimeouts
from offramp.model.errors import BadInput
from offramp.model.limits import OnDrainTimeout
from offramp.model.node import Step
from offramp.model.status import Status
from offramp.model.wording import join_some
from offramp.rules.drain.pods import DrainContext, PodAction, classify


async def leaving_pods(cluster: Cluster, node: str) -> dict[str, str]:
    """Returns the UIDs of the pods that a drain waits for, by NAMESPACE/NAME."""
    context, pods = DrainContext(cluster.kube.now()), await cluster.fresh(pods_on(node))
    return {p.key: p.uid for p in pods if classify(p, context).action is not PodAction.SKIP}


async def named_pods(cluster: Cluster, node: str, names: Sequence[str]) -> dict[str, str]:
    leaving = await leaving_pods(cluster, node)
    if missing := [name for name in names if name not in leaving]:
        remedy = f"It has: {join_some(leaving, 8) or 'none'}."
        raise BadInput(f"{node} has no pod {missing[0]} that a drain would evict", remedy)
    return {name: leaving[name] for name in names}


async def batch_that_awaits(cluster: Cluster, node: str) -> str | None:
    batches = await BATCH_RECORDS.readable(cluster.kube)
    return next((f"batch/{b.name}" for b in batches if b.run and node in b.pending.values()), None)


async def batches_that_can_skip(cluster: Cluster, node: str) -> list[str]:
    """If one of them is working on the node, only that one."""
    batches = [b for b in await BATCH_RECORDS.readable(cluster.kube) if b.run]
    batches = [each for each in batches if each.uid_to_skip(node)]
    working = [each for each in batches if each.uid_to_skip(node) in each.running]
    return [f"batch/{each.name}" for each in working or batches]


async def deleted_at_once(cluster: Cluster, status: Status, given: SetTimeouts) -> list[str]:
    """Returns the pods that a node's drain would delete as soon as it had these limits."""
    if status.step != Step.DRAIN or status.state.is_final or status.limits is None:
        return []
    limits = status.limits.but(**{k: v for k, v in given.changes().items() if v is not None})
    is_cleared = given.changes().get("drain_timeout", True) is None
    stored = await NODE_CLAIMS.read(cluster.kube, status.target)
    drain = stored.value.drain if stored else None
    if not (drain and drain.timeout_start) or is_cleared:
        return []
    elapsed = (drain.paused_at or cluster.kube.now()) - drain.timeout_start
    is_held = (
        given.changes().get("on_drain_timeout", limits.on_drain_timeout) is OnDrainTimeout.HOLD
    )
    if is_held or not timedelta(0) < limits.drain_timeout <= elapsed + timedelta(seconds=1):
        return []
    return sorted(await leaving_pods(cluster, status.target))
