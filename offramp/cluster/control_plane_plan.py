"""The parts of a plan that a defragmentation, a renewal or a reconfiguration adds."""

from collections.abc import Sequence

from offramp.cluster.cluster import Cluster
from offramp.cluster.defragmenter import has_room
from offramp.cluster.planning import PlanOptions, refuse
from offramp.cluster.reports import read_certificates
from offramp.cluster.snapshots import choose_place
from offramp.distributions.kubeadm.objects import cluster_settings, kubelet_settings
from offramp.distributions.kubeadm.reconfiguration import (
    host_difference,
    is_outdated,
    reconfiguration,
)
from offramp.etcd.snapshot import ANY_NAME, snapshot_name
from offramp.hosts.script import HostError
from offramp.local.concurrency import gather_some
from offramp.model.control_plane import BACKUP, DEFRAGMENT, RECONFIGURE, RENEW, Reconfiguration
from offramp.model.errors import Refused
from offramp.model.maintenance import Work
from offramp.model.maintenance_input import MaintenanceInput
from offramp.model.node import Victim
from offramp.model.plan import Finding, Plan, PlannedDrain
from offramp.model.upgrade import UpgradeCheck
from offramp.model.wording import count, in_bytes, join_some
from offramp.rules.certificates import renewal_warnings, why_not_renewable
from offramp.rules.topology import Topology


async def choose_work(
    cluster: Cluster, given: MaintenanceInput, work: Work, names: list[str], topology: Topology
) -> tuple[Work, list[str], Reconfiguration | None]:
    """Returns the work, its nodes, and the configuration that the cluster has stored."""
    if refusal := topology.distribution.why_it_cannot(work.action):
        raise refusal
    control_plane = [name for name in names if name in topology.control_plane]
    if work.action != RECONFIGURE:
        return work, control_plane, None
    stored, kubelet = await cluster_settings(cluster.kube), await kubelet_settings(cluster.kube)
    if not (stored and kubelet):
        cause = "the ConfigMaps kubeadm-config and kubelet-config cannot be read"
        raise Refused(cause, "The Role in deploy/kubeadm grants that.")
    new, old = reconfiguration(given.documents, stored, kubelet)
    work = work.but(configuration=new, drains=bool(new.kubelet))
    return work, names if new.kubelet else control_plane, old


async def why_outdated(cluster: Cluster, planned: Reconfiguration) -> str | None:
    stored, kubelet = await cluster_settings(cluster.kube), await kubelet_settings(cluster.kube)
    if is_outdated(planned, stored, kubelet):
        return "the cluster's stored configuration has changed since the plan was made"
    return None


async def compare_hosts(
    cluster: Cluster, plan: Plan, victims: Sequence[Victim], old: Reconfiguration
) -> dict[str, list[str]]:
    """Returns the changes on each host that has some. One is kept while the ConfigMaps differ."""
    assert plan.work is not None and plan.work.configuration is not None
    work, new = plan.work, plan.work.configuration

    async def compare(victim: Victim) -> list[str]:
        try:
            if (run := cluster.reader(victim, may_start_pod=False)) is None:
                raise HostError("no provider of type ssh or pod reaches it")
            steps = await cluster.steps_for(victim)
            answer = await run(steps.configuration("compare", victim.machine, new, old))
            if answer.reason:
                raise HostError(answer.reason)
        except HostError as error:
            refuse(plan, victim.name, Refused(f"{victim.name}: {error.cause}", error.remedy))
            return []
        found = host_difference(answer)
        if found.hand_edits:
            lost = (
                f"hand edits on {victim.name} would be lost: {join_some(set(found.hand_edits), 8)}"
            )
            if UpgradeCheck.HAND_EDITS in work.ignored_checks:
                plan.warnings.append(Finding(kind="hand-edits", name=victim.name, message=lost))
            else:
                remedy = "Move them to this file or to patches, or pass --ignore-check hand-edits."
                refuse(plan, victim.name, Refused(lost, remedy))
        return found.lines

    changes = dict(
        zip((v.name for v in victims), await gather_some(map(compare, victims)), strict=True)
    )
    is_stored = new.cluster == old.cluster and new.kubelet in ("", old.kubelet)
    only_stores = {} if is_stored or not victims else {victims[0].name: ["nothing on the host"]}
    return {name: lines for name, lines in changes.items() if lines} or only_stores


async def check_control_plane_work(
    cluster: Cluster, plan: Plan, topology: Topology, options: PlanOptions
) -> None:
    assert plan.work is not None
    for each in () if plan.work.drains else plan.maintenances:
        each.reason = each.reason.replace("goes before the workers", "it does not lead etcd")
    if plan.work.action == DEFRAGMENT:
        for each in plan.maintenances:
            await _check_room(cluster, plan, each, topology)
    elif plan.work.action == RENEW:
        await _check_certificates(cluster, plan, topology)
    elif plan.maintenances and UpgradeCheck.SNAPSHOT not in plan.work.ignored_checks:
        first = plan.maintenances[0].victim.name
        place = (
            ""
            if cluster.etcd.external
            else await choose_place(cluster, topology, first, options.has_own_disk)
        )
        plan.work.snapshot_place, plan.snapshot = (
            place,
            place.replace(ANY_NAME, snapshot_name(cluster.name, RECONFIGURE)),
        )
        if not (place or cluster.etcd.external):
            remedy = "Set backups.to; or take one yourself, and pass --ignore-check snapshot."
            refuse(plan, BACKUP, Refused("there is no place for a backup of etcd", remedy))


async def _check_room(
    cluster: Cluster, plan: Plan, planned: PlannedDrain, topology: Topology
) -> None:
    victim = planned.victim
    if (member := topology.member(victim.member_id)) is None:
        return
    planned.changes = [
        f"frees about {in_bytes(member.sizes.unused)} of {in_bytes(member.sizes.file)}"
    ]
    try:
        why = (
            "" if await has_room(cluster, victim, member, False) else "no provider reaches its host"
        )
    except Refused as refusal:
        refuse(plan, victim.name, refusal)
        return
    except HostError as error:
        why = error.cause
    if why:
        message = f"whether {victim.name} has {in_bytes(member.sizes.in_use)} free for etcd: {why}"
        plan.unknown.append(Finding(kind="disk", name=victim.name, message=message))


async def _check_certificates(cluster: Cluster, plan: Plan, topology: Topology) -> None:
    names, now = [each.victim.name for each in plan.maintenances], cluster.kube.now()
    hosts = await read_certificates(cluster, topology, names, may_start_pod=False)
    for planned, host in zip(plan.maintenances, hosts, strict=True):
        if leaves := [each.expires_at for each in host.certificates if each.is_renewable]:
            first = f"the first expires on {min(leaves):%F}"
            planned.changes = [f"renews {count(len(leaves), 'certificate')}, of which {first}"]
        if refusal := why_not_renewable(host, now):
            refuse(plan, host.host, refusal)
        if host.error:
            message = f"the certificates of {host.host}: {host.error}"
            plan.unknown.append(Finding(kind=RENEW, name=host.host, message=message))
    plan.warnings += [
        Finding(kind=RENEW, name=n, message=m) for n, m in renewal_warnings(hosts, now)
    ]
