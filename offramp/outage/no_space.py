"""Getting etcd out of the alarm NOSPACE, under which the API takes no write and so no Lease."""

from contextlib import AsyncExitStack

from offramp.cluster.cluster import Cluster
from offramp.cluster.defragmenter import defragment
from offramp.cluster.planning import refuse
from offramp.etcd.client import Route
from offramp.etcd.errors import EtcdError, EtcdErrorKind, EtcdRequestError
from offramp.kube.errors import ApiError
from offramp.model.control_plane import DEFRAGMENT
from offramp.model.errors import Refused
from offramp.model.etcd import Member
from offramp.model.names import Target
from offramp.model.node import Victim
from offramp.model.plan import Finding, Plan
from offramp.model.status import State
from offramp.model.wording import in_bytes, join_some
from offramp.outage.lock import locked
from offramp.outage.own_run import OwnRun
from offramp.rules.node.admission import identify
from offramp.rules.topology import Topology


async def plan_no_space(cluster: Cluster, topology: Topology) -> Plan:
    view = topology.etcd
    assert view is not None
    plan = Plan(
        kind="etcd",
        cluster=cluster.name,
        cluster_uid=cluster.uid,
        distribution=topology.distribution.name,
        summary="Compact and defragment etcd, and clear its alarm NOSPACE",
        runs_here=DEFRAGMENT,
    )
    try:
        for member, victim in await _in_order(cluster, topology):
            plan.hosts.append(victim.machine)
            plan.order.append(victim.name)
            sizes = f"{in_bytes(member.sizes.in_use)} in use, of {in_bytes(member.sizes.file)}"
            plan.details.append(Finding(kind=DEFRAGMENT, name=victim.name, message=sizes))
    except Refused as refusal:
        refuse(plan, DEFRAGMENT, refusal)
    lost = "old revisions of objects. Every client that watches the API reads it again"
    plan.details.append(Finding(kind=DEFRAGMENT, name="Lost", message=lost))
    return plan


async def _in_order(cluster: Cluster, topology: Topology) -> list[tuple[Member, Victim]]:
    if not (view := topology.etcd) or topology.etcd_error:
        raise Refused(topology.etcd_error.cause if topology.etcd_error else "etcd is external")
    if silent := [each.label for each in view.members if not each.answers]:
        raise Refused(f"{join_some(silent)} does not answer", "Start it first.")
    found = []
    for member in sorted(view.voters, key=lambda each: each.id == view.leader):
        node = topology.matcher.node_of(member)
        victims = await cluster.victims([node.name], topology) if node else []
        found.append(
            (member, victims[0] if victims else identify(Target("member", member.id), topology))
        )
    return found


async def make_space(cluster: Cluster, plan: Plan, run: OwnRun) -> None:
    async with AsyncExitStack() as cleanup:
        if ssh := cluster.ssh():
            hosts = {each.node: await ssh.reach(each) for each in plan.hosts}
            await cleanup.enter_async_context(locked(hosts, run.by))
        topology = await cluster.with_etcd(await cluster.topology())
        members = await _in_order(cluster, topology)
        run.enter("compact")
        async with (await _route_to(cluster, topology, members[-1][0])).open() as client:
            try:
                await client.compact((await client.status()).revision)
            except EtcdRequestError as error:
                if error.fault is not EtcdErrorKind.GONE:
                    raise
        run.enter(DEFRAGMENT)
        for member, victim in members:
            await _in_order(cluster, topology := await cluster.with_etcd(topology))
            await _move_leadership(cluster, topology, member, run)
            # No pod can be created now, so only ssh can look at the disk.
            own = victim if cluster.ssh() else victim.but(provider=None)
            run.note(f"{victim.name}: {await defragment(cluster, own, topology, False)}")
        run.enter("disarm")
        async with (await _route_to(cluster, topology, members[0][0])).open() as client:
            await client.disarm()
    await _prove(cluster, run)


async def _route_to(cluster: Cluster, topology: Topology, member: Member) -> Route:
    probed = (await cluster.etcd.observe(topology)).probed
    if not (probed and member.id in probed.routes):
        raise EtcdError(f"{member.label} does not answer")
    return probed.routes[member.id]


async def _move_leadership(
    cluster: Cluster, topology: Topology, member: Member, run: OwnRun
) -> None:
    observation = await cluster.etcd.observe(topology)
    others = observation.view.without(member.id).voters
    if observation.view.leader == member.id and others:
        await observation.move_leader(others[0].id)
        run.note(f"moved etcd leadership from {member.label} to {others[0].label}")


async def _prove(cluster: Cluster, run: OwnRun) -> None:
    """A member that is still too large raises the alarm again at the next write."""
    run.end(State.SUCCEEDED, "etcd has no alarm, and the API takes writes")
    try:
        await run.store(cluster)
        view = (await cluster.with_etcd(await cluster.topology())).etcd
    except ApiError:
        view = None
    if view is None or view.alarms:
        cause = "what etcd has in use does not fit its quota"
        raise EtcdError(cause, "Delete objects, or raise --quota-backend-bytes, and do this again.")
