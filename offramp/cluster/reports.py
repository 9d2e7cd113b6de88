"""The state of etcd and of the control plane's certificates. Nothing here changes anything."""

import asyncio
import ssl
from collections.abc import Sequence
from urllib.parse import urlsplit

from offramp.cluster.cluster import Cluster
from offramp.hosts.certificates import expiry_of, host_certificates
from offramp.hosts.script import HostError
from offramp.kube.records import last_backup
from offramp.local.concurrency import gather_some
from offramp.model.control_plane import (
    DEFRAGMENT,
    RENEW,
    Certificate,
    CertificateReport,
    EtcdReport,
    HostCertificates,
    MemberReport,
)
from offramp.model.errors import OfframpError, Refused
from offramp.model.etcd import Member
from offramp.model.node import Victim
from offramp.rules.etcd.alarms import describe_alarm
from offramp.rules.topology import Topology

_USUAL_QUOTA = 2 << 30
_HANDSHAKE_SECONDS = 3


async def etcd_report(cluster: Cluster) -> EtcdReport:
    topology = await cluster.with_etcd(await cluster.topology())
    if topology.etcd_error:
        raise topology.etcd_error
    if (view := topology.etcd) is None:
        external = Refused("etcd.access is external, so Offramp leaves etcd alone")
        raise topology.distribution.why_it_cannot(DEFRAGMENT) or external
    members = [
        MemberReport(
            name=each.label,
            id=each.id,
            is_leader=each.id == view.leader,
            fault=each.fault or "does not answer" * (not each.answers),
            version=each.version,
            size_bytes=each.sizes.file,
            unused_bytes=each.sizes.unused,
            quota_bytes=each.sizes.quota or _quota_of(each, topology),
        )
        for each in view.members
    ]
    return EtcdReport(
        cluster=cluster.name,
        members=members,
        has_quorum=view.confirmed,
        alarms=[describe_alarm(view, each) for each in view.alarms],
        last_backup=await last_backup(cluster.kube),
    )


def _quota_of(member: Member, topology: Topology) -> int | None:
    for pod in topology.static_pods:
        if pod.component == "etcd" and pod.flags.get("name") == member.name:
            given = pod.flags.get("quota-backend-bytes", "0")
            return (int(given) or _USUAL_QUOTA) if given.isdigit() else None
    return None


async def certificate_report(cluster: Cluster, may_start_pod: bool) -> CertificateReport:
    """Where no host can be asked, it has the one that the API's address presents."""
    topology, hosts = await cluster.topology(), list[HostCertificates]()
    has_way = any(each.runs_host_steps for each in cluster.config.providers.values())
    if has_way and not topology.distribution.why_it_cannot(RENEW):
        names = sorted(topology.control_plane)
        hosts = await read_certificates(cluster, topology, names, may_start_pod)
    credentials = await cluster.kube.credentials()
    if not (credentials.proxy or any(each.certificates for each in hosts)):
        hosts.append(await _on_the_wire(credentials.server))
    return CertificateReport(cluster=cluster.name, hosts=hosts)


async def read_certificates(
    cluster: Cluster, topology: Topology, names: Sequence[str], may_start_pod: bool
) -> list[HostCertificates]:
    async def read(victim: Victim) -> HostCertificates:
        try:
            if (run := cluster.reader(victim, may_start_pod)) is None:
                raise HostError("no provider of type ssh or pod reaches it")
            script = (await cluster.steps_for(victim)).certificates("certificates")
            return host_certificates(victim.name, await run(script))
        except OfframpError as error:
            return HostCertificates(host=victim.name, error=error.cause)

    return await gather_some(map(read, await cluster.victims(names, topology)))


async def _on_the_wire(server: str) -> HostCertificates:
    url = urlsplit(server)
    found = HostCertificates(host=url.hostname or "")
    try:
        address = found.host, url.port or 443
        pem = await asyncio.to_thread(
            ssl.get_server_certificate, address, timeout=_HANDSHAKE_SECONDS
        )
    except OSError:
        return found.but(error="it cannot be reached directly")
    return found.but(
        certificates=[Certificate(name="apiserver", expires_at=expiry_of(pem.encode()))]
    )
