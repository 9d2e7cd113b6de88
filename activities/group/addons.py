"""Upgrading CoreDNS and kube-proxy at the end of a rollout, as an upgrade in place would."""

import time

from activities.runtime import ActivityLoop
from offramp.cluster.cluster import Cluster
from offramp.hosts.pod import HostPod
from offramp.hosts.script import Answer
from offramp.kube.pods import static_pods
from offramp.kube.records import GROUP_RECORDS
from offramp.model.blocker import ADDONS, Blocker
from offramp.model.host_provider import HostProviderConfig
from offramp.model.kubernetes import Node, Role
from offramp.model.node import Machine
from offramp.model.reply import Reply
from offramp.rules.group.decision import GroupDecision, GroupObservation
from offramp.rules.group.inventory import provider_of
from offramp.rules.node.hooks import release_command

_RETRY_SECONDS = 30


class _Failure:
    reply: Reply | None = None
    at = 0.0


async def upgrade_addons(
    cluster: Cluster, seen: GroupObservation, decision: GroupDecision, loop: ActivityLoop
) -> None:
    """Call this when the group has met its spec. It is not done until the addons are."""
    if (blocker := await _why_not_upgraded(cluster, seen, decision, loop)) is None:
        decision.record.addons_due = False
        return
    decision.done, decision.blockers = False, [blocker]
    decision.record.spec = seen.record.spec  # A spec from a file is kept until the end.


async def _why_not_upgraded(
    cluster: Cluster, seen: GroupObservation, decision: GroupDecision, loop: ActivityLoop
) -> Blocker | None:
    assert decision.inventory is not None
    distribution, nodes = cluster.distribution_of(seen.topology), decision.inventory.nodes
    if not (nodes and (outdated := await distribution.outdated_addons(nodes[0].version))):
        return None
    # The addons are skipped while an old API server shows, even as a removed Node's pod.
    servers = [pod for pod in await static_pods(cluster.kube) if pod.component == "kube-apiserver"]
    if any(seen.topology.node(pod.node) is None for pod in servers):
        return _under_way("the addons are upgraded once the old machines' pods have been deleted")
    failure = loop.keep(_Failure, _Failure)
    if failure.reply is None or time.monotonic() - failure.at > _RETRY_SECONDS:
        await loop.confirm()
        reply = await _run_on_host(cluster, seen, nodes[0])
        if reply.outcome == "running":
            return _under_way("the addons are being upgraded")
        if reply.done:  # A disabled addon stays as it is.
            return None
        failure.reply, failure.at = reply, time.monotonic()
    release = release_command(f"group/{seen.record.name}", ADDONS)
    return Blocker(
        kind=ADDONS,
        name=ADDONS,
        message=f"{' and '.join(outdated)} must still be upgraded: {failure.reply.message}",
        remedy=f"{distribution.facts.how_to_upgrade_addons}. "
        f"If that does not end this wait: {release}",
    )


async def _run_on_host(cluster: Cluster, seen: GroupObservation, node: Node) -> Reply:
    name = provider_of(cluster.config, seen.group) or ""
    if name in cluster.config.providers:
        machine = Machine.of(node, Role.CONTROL_PLANE)
        if reply := await cluster.provider(name, seen.record.run).upgrade_addons(machine):
            return reply
    pod = HostPod(cluster.kube, f"{node.uid}-addons", "the addons' upgrade")
    manifest = await pod.manifest(
        node.name, (await cluster.host_steps(HostProviderConfig())).upgrade_addons()
    )
    if why := await pod.why_it_is_denied(manifest):
        return Reply("failed", why)
    if (found := await pod.read()) is None:
        await pod.create(manifest, GROUP_RECORDS.lease_name(seen.record.name))
        return Reply("running")
    if not isinstance(found, Answer):
        return found
    await pod.delete()
    if found["exit"] == "0":
        return Reply("done")
    return Reply("failed", found.reason or f"pod {pod.name} ended with status {found['exit']}")


def _under_way(message: str) -> Blocker:
    return Blocker(kind="settling", name="Addons", message=message)
