"""Finding out which of a policy's nodes are due. No workflow has a part in it."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from offramp.cluster.cluster import Cluster
from offramp.cluster.reports import read_certificates
from offramp.hosts.script import HostError, program
from offramp.kube.groups import read_groups
from offramp.kube.policies import ALL_POLICIES
from offramp.local.concurrency import gather_some
from offramp.model.batch import BatchSpec
from offramp.model.errors import OfframpError, Refused
from offramp.model.kubernetes import Node
from offramp.model.maintenance_policy import PolicyRecord, PolicySpec
from offramp.model.node import Machine
from offramp.providers.provider import PLAN, Provider
from offramp.rules.node.providers import identify_for_maintenance
from offramp.rules.objects.due import is_fragmented, why_policies_call_off
from offramp.rules.topology import Topology
from offramp.work.upgrade.versions import has_reached

_AT_ONCE = 32


async def why_called_off(cluster: Cluster, spec: BatchSpec) -> str | None:
    if spec.policy is None:
        return None
    policies = await ALL_POLICIES.fetch(cluster.kube)
    return why_policies_call_off(spec, policies, cluster.config, cluster.kube.now())


async def ask_nodes(
    cluster: Cluster,
    spec: PolicySpec,
    record: PolicyRecord,
    nodes: Sequence[Node],
    topology: Topology,
    may_start_pod: bool,
) -> dict[str, bool | str]:
    """Returns for each node whether it is due, or else why that is unknown."""
    if version := spec.when.version:
        return {node.name: not has_reached(node, topology, version) for node in nodes}
    if limit := spec.when.unused_space:
        return await _fragmented(cluster, nodes, topology, limit)
    if within := spec.when.certificates_expire_in:
        hosts = await read_certificates(cluster, topology, [n.name for n in nodes], may_start_pod)
        soon = cluster.kube.now() + within
        return {h.host: h.error or any(c.is_renewable for c in h.expiring(soon)) for h in hosts}
    groups = list((await read_groups(cluster.kube)).values())

    async def ask(node: Node) -> bool | str:
        try:
            victim = identify_for_maintenance(cluster.config, node.name, topology, None, groups)
            if not victim.provider:
                return "offramp.yaml has no provider for it"
            if not node.ready:
                return "it is not Ready"
            provider = cluster.provider(victim.provider, PLAN)
            if limit := spec.when.max_uptime:
                done = datetime.fromtimestamp(record.tried.get(node.name, 0), UTC)
                uptime = await _uptime(cluster, provider, node, victim.machine, may_start_pod)
                return min(uptime, cluster.kube.now() - done) > limit
            answer = await provider.ask(victim.machine, program("needs-reboot"), may_start_pod)
            reply = (
                answer.needs_reboot_reply(node.name)
                if answer
                else await provider.needs_reboot(victim.machine)
            )
        except OfframpError as error:
            return error.cause
        return bool(reply.fields["needed"]) if reply.done else reply.message

    answers = await gather_some(map(ask, nodes), _AT_ONCE)
    return {node.name: answer for node, answer in zip(nodes, answers, strict=True)}


async def _uptime(
    cluster: Cluster, provider: Provider, node: Node, machine: Machine, may_start_pod: bool
) -> timedelta:
    """Where the host cannot be asked, it has been up for at least as long as it has been Ready."""
    if (answer := await provider.ask(machine, program("uptime"), may_start_pod)) is None:
        return cluster.kube.now() - node.ready_since
    if not answer["uptime"].isdigit():
        raise HostError(f"{node.name} did not say how long it has been up")
    return timedelta(seconds=int(answer["uptime"]))


async def _fragmented(
    cluster: Cluster, nodes: Sequence[Node], topology: Topology, limit: str
) -> dict[str, bool | str]:
    topology, answers = await cluster.with_etcd(topology), dict[str, bool | str]()
    for node in nodes:
        try:
            member = topology.matcher.member_of(node)
        except Refused as refusal:
            answers[node.name] = refusal.cause
            continue
        why = topology.etcd_error.cause if topology.etcd_error else "its member does not answer"
        answers[node.name] = (
            is_fragmented(member.sizes, limit) if member and member.answers else why
        )
    return answers
