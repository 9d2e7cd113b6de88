"""Taking a backup of etcd: from which member, by which way, and with which of its host's files."""

import asyncio
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from offramp.backups.places import BackupError
from offramp.backups.writing import prune, write_backup
from offramp.cluster.cluster import Cluster
from offramp.cluster.control_plane_hosts import control_plane_machines
from offramp.distributions.kubeadm.objects import cluster_configuration
from offramp.etcd.client import Route
from offramp.etcd.snapshot import has_lasting_disk, local_folder
from offramp.kube.errors import ApiError
from offramp.kube.records import BACKUPS
from offramp.model.backup import BackupInfo
from offramp.model.config import Config
from offramp.model.control_plane import BACKUP
from offramp.model.errors import Refused
from offramp.model.etcd import EtcdView, Member
from offramp.model.etcd_config import Access
from offramp.model.node import Victim
from offramp.model.wording import in_bytes, join_some
from offramp.providers.provider import PLAN
from offramp.rules.node.admission import why_etcd_is_unreachable
from offramp.rules.topology import Topology

if TYPE_CHECKING:
    from offramp.etcd.direct import Direct, Forwarded
    from offramp.etcd.through_ssh import ThroughSsh

NO_FILES = (
    "the backup has no certificates or manifests, as no ssh or pod provider reaches a host. "
    "Keep a copy of those yourself"
)


@dataclass(frozen=True)
class Taken:
    info: BackupInfo
    notes: list[str]
    warnings: list[str]


def usual_place(config: Config, has_own_disk: bool) -> str:
    """It is empty if nothing is configured, and the service has no disk that would last."""
    return config.backups.to or (str(local_folder()) if has_own_disk and has_lasting_disk() else "")


async def why_no_backup(cluster: Cluster, topology: Topology) -> Refused | None:
    """`topology` must have etcd's state."""
    if refusal := topology.distribution.why_it_cannot(BACKUP) or why_etcd_is_unreachable(topology):
        return refusal
    if not (view := topology.etcd) or not view.probed:
        return Refused("Offramp has no way to etcd", "Configure one in offramp.yaml.")
    if not _fit(view):
        return Refused("no member of etcd is healthy", "See: offramp etcd status")
    if topology.etcd_access in (Access.EXEC, Access.COMMAND):
        host = await _host_of(cluster, topology, _fit(view)[0])
        if not (host and cluster.reader(host, False) and topology.etcd_access == Access.EXEC):
            cause = "etcd is reached only with etcdctl, which cannot hand a snapshot over"
            return Refused(cause, "Add a provider of type ssh or pod, or give etcd a certificate.")
    return None


async def take_backup(cluster: Cluster, place: str, name: str = "") -> Taken:
    config, kube = cluster.config, cluster.kube
    topology = await cluster.with_etcd(await cluster.topology())
    if refusal := await why_no_backup(cluster, topology):
        raise BackupError(refusal.cause, refusal.remedy)
    probed = (await cluster.etcd.observe(topology)).probed
    if not (probed and (fit := _fit(probed.view))):
        raise BackupError("no member of etcd is healthy")
    host, now = await _host_of(cluster, topology, member := fit[0]), kube.now()
    files = await _files(cluster, host) if host else None
    route = await _streaming(cluster, topology, probed.routes[member.id], host)
    async with route.open() as client:
        info = BackupInfo(
            place=place,
            name=name or f"offramp-{cluster.name}-{now:%Y%m%dT%H%M%SZ}.db",
            cluster=cluster.name,
            cluster_uid=cluster.uid,
            taken_at=now,
            revision=(await client.status()).revision,
            member=member.label,
            member_ids=[each.id for each in probed.view.members],
            etcd_version=member.version,
            distribution=topology.distribution.name,
            machines=control_plane_machines(topology),
        )
        info = await write_backup(info, client.snapshot(), files, config.backups.encrypt_to)
    notes = [
        f"saved {in_bytes(info.size_bytes)} from {member.label} as {info.path}, and read it back"
    ]
    warnings = [] if files else [NO_FILES]
    with suppress(ApiError):  # etcd may be out of space, and the backup is good all the same.
        await BACKUPS.update(kube, "last", lambda _: info.but(machines=[]))
    if place == usual_place(config, True):
        try:
            pruned = await asyncio.to_thread(prune, info, config.backups.keep)
            notes += [f"deleted {join_some(pruned)}, as backups.keep says"] if pruned else []
        except BackupError as error:
            warnings.append(f"older backups were not deleted: {error}")
    return Taken(info, notes, warnings)


def _fit(view: EtcdView) -> list[Member]:
    """Each has just served a linearizable read. A follower comes first, to spare the leader."""
    is_full = view.confirmed and view.is_out_of_space
    members = [m for m in view.voters if m.healthy or (is_full and m.has_alarm)]
    return sorted(members, key=lambda member: member.id == view.leader)


async def _host_of(cluster: Cluster, topology: Topology, member: Member) -> Victim | None:
    with suppress(Refused):
        if node := topology.matcher.node_of(member):
            return (await cluster.victims([node.name], topology))[0]
    return None


async def _files(cluster: Cluster, host: Victim) -> bytes | None:
    if (run := cluster.reader(host, may_start_pod=True)) is None:
        return None
    steps = await cluster.steps_for(host)
    if (script := steps.backup_files(await cluster_configuration(cluster.kube) or "")) is None:
        return None
    if not (answer := await run(script))["archive"]:
        raise BackupError(f"{host.name} gave no certificates: {answer.reason or 'it said nothing'}")
    return b64decode(answer["archive"])


async def _streaming(
    cluster: Cluster, topology: Topology, route: Route, host: Victim | None
) -> "Direct | Forwarded | ThroughSsh":
    """Where only etcdctl in a pod reaches etcd, the member's host has the keys for a better way."""
    from offramp.etcd.direct import Direct, Forwarded
    from offramp.etcd.through_ssh import ThroughSsh, keys_from
    from offramp.providers.ssh.provider import SshProvider

    if isinstance(route, Direct | Forwarded | ThroughSsh):
        return route
    if not (host and (run := cluster.reader(host, may_start_pod=True))):
        raise BackupError("no provider reaches the host of a healthy member")
    keys = await keys_from(run, (await cluster.steps_for(host)).etcd_keys(), host.name)
    if isinstance(provider := cluster.provider(host.provider or "", PLAN), SshProvider):
        return ThroughSsh(host.name, await provider.reach(host.machine), keys)
    return Forwarded(cluster.kube, f"etcd-{host.name}", 2379, keys)
