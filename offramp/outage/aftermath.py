"""After a restore: putting right Offramp's own records, and proving that the cluster works."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from functools import partial
from typing import TypeVar

from offramp.cluster.cluster import Cluster
from offramp.kube.nodes import ALL_NODES, last_heartbeat
from offramp.kube.records import BATCH_RECORDS, LOCKS, NODE_CLAIMS
from offramp.kube.resources import LEASES, SYSTEM
from offramp.local.concurrency import gather_some
from offramp.model.base import Record
from offramp.model.claim import Holder
from offramp.model.errors import Refused, RetryableError
from offramp.model.etcd import Member
from offramp.model.kubernetes import Node
from offramp.model.recovery import RecoveryRecord, SurveyedHost
from offramp.model.status import State
from offramp.model.wording import count, join_some
from offramp.outage.own_run import OwnRun, until
from offramp.rules.etcd.recovery import member_of

R = TypeVar("R", bound=Record)
_API_SECONDS, _WELL_SECONDS = 240, 180
_LEADERS = ("kube-controller-manager", "kube-scheduler")
NEWER_NODES = (
    "a node that joined after the backup is not in it, so Offramp cannot find it. "
    "Restart its kubelet, and it registers again"
)


async def await_api(cluster: Cluster, record: RecoveryRecord) -> None:
    async def answers() -> str:
        cluster.kube.reconnect()
        return await cluster.identify()

    await until(f"your kubeconfig's address to lead to {record.target.node}", answers, _API_SECONDS)
    if record.cluster_uid not in ("", cluster.uid):
        raise Refused("your kubeconfig leads to another cluster than the one that was restored")


async def end_runs(run: OwnRun, end_operations: Callable[[], Awaitable[list[str]]]) -> None:
    for target in await end_operations():
        run.warn(f"{target} was ended, as its records went back in time. Repeat its command")


def as_holder(record: RecoveryRecord, run: OwnRun) -> Holder:
    return Holder(
        server=f"the command of {record.by}",
        workflow_id=run.status.workflow_id,
        run=record.id,
        operation_id=record.id,
        target=run.status.target,
    )


async def free_records(cluster: Cluster, record: RecoveryRecord, run: OwnRun) -> None:
    """No run owns a record any more. The recovery has the locks until its members have joined."""
    kube = cluster.kube
    run.enter("records")
    holder = as_holder(record, run)

    async def free() -> bool:
        for lock in (cluster.control_plane_lock, cluster.membership_lock):
            await LOCKS.update(kube, lock.name, lambda _: holder)
        for claim in await NODE_CLAIMS.readable(kube):
            await NODE_CLAIMS.update(kube, claim.victim.target, partial(_changed, claim, run=""))
        for batch in await BATCH_RECORDS.readable(kube):
            await BATCH_RECORDS.update(kube, batch.name, partial(_changed, batch, run=""))
        return True

    await until("the API to take a write", free, _API_SECONDS)


def _changed(seen: R, now: R | None, /, **changes: object) -> R:
    return (now or seen).but(**changes)


async def conclude(
    cluster: Cluster,
    record: RecoveryRecord,
    members: Sequence[Member],
    stale: list[str],
    run: OwnRun,
) -> tuple[State, str]:
    """`stale` has the nodes whose kubelets could not be restarted."""
    kube = cluster.kube

    async def controllers_work() -> bool:
        leases = [await kube.get(LEASES, name, SYSTEM) for name in _LEADERS]
        times = [(lease or {}).get("spec", {}).get("renewTime") for lease in leases]
        return all(each and datetime.fromisoformat(each) > since for each in times)

    async def now() -> datetime:
        await cluster.identify()
        return kube.now()

    since = await until("the API", now, _API_SECONDS)
    await until("the controller manager and the scheduler", controllers_work, _WELL_SECONDS)
    silent = await await_nodes(cluster, since, [*record.lost, *stale])
    await until("the API", partial(_follow_members, cluster, record, members, run), _API_SECONDS)
    for name in record.lost:
        if name != record.target.node:
            run.warn(f"{name} has no member any more. To delete its Node: offramp remove {name}")
    if record.backup:
        run.warn(NEWER_NODES)
    if len(members) < 3:
        voters = count(len(members), "member")
        run.warn(f"etcd has {voters}. To add one: offramp add HOST --role control-plane")
    message = f"etcd has quorum with {join_some((each.label for each in members), 7)}"
    faults = [f"ssh could not restart the kubelet on {join_some(stale)}; do that"] * bool(stale)
    faults += [f"{join_some(silent)} did not become Ready"] * bool(silent)
    if faults:
        return State.INCOMPLETE, f"{message}, but {', and '.join(faults)}"
    return State.SUCCEEDED, f"{message}, and the controllers and kubelets are at work"


async def await_nodes(cluster: Cluster, since: datetime, left_out: Sequence[str]) -> list[str]:
    """Returns those that are not Ready with a new heartbeat. An old status proves nothing."""
    kube, proved, silent = cluster.kube, set(left_out), list[str]()

    async def is_back(node: Node) -> None:
        if node.ready and await last_heartbeat(kube, node.name) > since:
            proved.add(node.name)

    async def all_are_back() -> bool:
        nodes = [node for node in await ALL_NODES.fetch(kube) if node.name not in proved]
        await gather_some(map(is_back, nodes))
        silent[:] = [node.name for node in nodes if node.name not in proved]
        return not silent

    try:
        await until("the Nodes", all_are_back, _WELL_SECONDS)
    except RetryableError:
        if not silent:
            raise
    return silent


async def _follow_members(
    cluster: Cluster, record: RecoveryRecord, members: Sequence[Member], run: OwnRun
) -> bool:
    """Every member has a new ID, and an operation that is taken up again must know its own."""
    for claim in await NODE_CLAIMS.readable(cluster.kube):
        victim = claim.victim
        if victim.control_plane and not claim.run:
            member = member_of(SurveyedHost(victim.machine), members)
            now = victim.but(member_id=member.id if member else None)
            changes = {"victim": now, "member_gone": claim.member_gone and not member}
            await NODE_CLAIMS.update(
                cluster.kube, victim.target, partial(_changed, claim, **changes)
            )
        if not claim.run:
            verb = "return" if claim.is_maintenance else "remove"
            run.warn(
                f"an operation had {victim.name}. To finish it: offramp {verb} {victim.target}"
            )
    for lock in (cluster.control_plane_lock, cluster.membership_lock):
        await lock.release(record.id)
    return True
