"""Finding and reaching the control plane's hosts without the API."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from offramp.cluster.cluster import Cluster
from offramp.cluster.control_plane_hosts import known_from
from offramp.distributions.distribution import Distribution
from offramp.etcd.through_ssh import ThroughSsh, keys_from
from offramp.hosts.script import Answer, HostError
from offramp.hosts.steps import HostSteps
from offramp.model.errors import BadInput, RetryableError
from offramp.model.kubernetes import Role
from offramp.model.node import Machine
from offramp.model.recovery import KnownControlPlane
from offramp.model.wording import one_line
from offramp.providers.ssh.host import Host, kubelet_name
from offramp.providers.ssh.provider import SshProvider

_API_SECONDS = 5
_BY_FILE = {"/k0s/": "k0s", "/rancher/k3s/": "k3s", "/rancher/rke2/": "rke2", "/etc/kub": "kubeadm"}


@dataclass(frozen=True)
class Hosts:
    ssh: SshProvider
    distribution: Distribution

    @staticmethod
    def of(cluster: Cluster, distribution: str) -> "Hosts":
        return Hosts(require_ssh(cluster), cluster.distribution_named(distribution))

    @property
    def steps(self) -> HostSteps:
        return self.distribution.host_steps(self.ssh.config)

    async def run(
        self, machine: Machine, script: str, timeout: timedelta = timedelta(minutes=30)
    ) -> Answer:
        answer = await (await self.ssh.reach(machine)).run(script, timeout)
        if answer.reason:
            raise HostError(f"{machine.node}: {answer.reason}")
        return answer

    async def etcd(self, machine: Machine) -> ThroughSsh:
        host = await self.ssh.reach(machine)
        keys = await keys_from(host.run, self.steps.etcd_keys(), machine.node)
        return ThroughSsh(machine.node, host, keys)


def require_ssh(cluster: Cluster) -> SshProvider:
    if (ssh := cluster.ssh()) is None:
        cause = (
            "with the API down, only ssh reaches the hosts, and offramp.yaml has no such provider"
        )
        raise BadInput(cause, "Add one: providers: {hosts: {type: ssh}}")
    return ssh


async def known_control_plane(cluster: Cluster) -> tuple[KnownControlPlane, bool]:
    """Also returns whether the API has answered. If not, it is as it was last seen from here."""
    with suppress(RetryableError, BadInput, TimeoutError):
        async with asyncio.timeout(_API_SECONDS):
            await cluster.identify()
            return known_from(await cluster.topology(), cluster.uid), True
    known = await cluster.diagnosis.control_plane.recall()
    pinned = cluster.config.cluster_uid
    if pinned and known.cluster_uid != pinned:
        return KnownControlPlane(cluster_uid=pinned), False
    return known, False


async def meet(ssh: SshProvider, destination: str) -> tuple[Machine, str]:
    """Returns who answers there, and the distribution that its files show, if it has any."""
    facts = await Host(destination, ssh.config.user).facts()
    name = kubelet_name(facts["certificate"]) or one_line(facts["hostname"].lower(), 253)
    ssh.destinations[name] = destination
    machine = Machine(node=name, role=Role.CONTROL_PLANE, addresses=[destination])
    return machine, next((d for part, d in _BY_FILE.items() if part in facts["file"]), "")


async def with_named_hosts(
    ssh: SshProvider, known: KnownControlPlane, destinations: Sequence[str]
) -> KnownControlPlane:
    met = await asyncio.gather(*(meet(ssh, each) for each in destinations))
    machines = {m.node: m for m, _ in met} | {m.node: m for m in known.machines}
    distribution = known.distribution or next(filter(None, (d for _, d in met)), "")
    return known.but(machines=list(machines.values()), distribution=distribution)
