"""Who stops a removed machine's API server, and the messages about that.

It keeps running without its etcd member, and requests to it hang. Its kubelets stay connected,
so their Nodes go NotReady in about a minute and lose their pods five minutes later.
"""

import re

from offramp.model.blocker import Blocker
from offramp.model.config import Config
from offramp.model.distribution import DistributionFacts
from offramp.model.errors import Refused
from offramp.model.kubernetes import Node
from offramp.model.node import Victim
from offramp.rules.etcd.quorum import why_member_must_run
from offramp.rules.node.hooks import release_command
from offramp.rules.topology import Topology

SHUTDOWN = "shutdown"

_HARMLESS = re.compile(r"(offramp\.dev|wrangler\.cattle\.io)/")  # The latter are k3s's own.
_CONSEQUENCE = "Nodes that are connected to it go NotReady within a minute"


def how_to_stop(name: str, distribution: DistributionFacts) -> str:
    return distribution.how_to_stop.format(name=name)


def is_left_hanging(victim: Victim, topology: Topology) -> bool:
    """Whether removing its member would leave an API server that works now without an etcd."""
    member = topology.member(victim.member_id)
    if victim.owner or member is None or not member.healthy:
        return False
    if topology.distribution.api_servers_use_every_member:
        return False
    return not stops_by_leaving(victim, topology)


def stops_by_leaving(victim: Victim, topology: Topology) -> bool:
    """Whether k0s is to remove the member, and stops the controller when it does.

    Stopping first needs quorum without the member, so that is only for where nothing else would
    stop the controller, or where there is no way to etcd.
    """
    view, member = topology.etcd, topology.member(victim.member_id)
    if not (view and member and member.healthy and member.name in topology.stop_on_leave):
        return False
    return not (view.probed and victim.provider) and not why_member_must_run(view, member)


def why_no_pod_can_stop_it(victim: Victim, topology: Topology) -> str | None:
    if (node := topology.node_of(victim)) is None or not node.has_kubelet:
        return "it has no Node on which a pod could do that"
    if topology.distribution.api_server_unit is None:
        where = topology.distribution.name.replace("unknown", "this host")
        return f"it knows no way to do that on {where}"
    return None if node.ready else "its Node is not Ready, so no pod could do that"


def needs_somebody(victim: Victim, topology: Topology, config: Config) -> bool:
    """Whether other Nodes would be hurt, unless a pod or a person stops the API server."""
    provider = config.providers.get(victim.provider or "")
    is_destroyed = provider is not None and not provider.is_manual
    has_others = any(node.name != victim.name and node.has_kubelet for node in topology.nodes)
    return has_others and not is_destroyed and is_left_hanging(victim, topology)


def nobody_would_stop_it(victim: Victim, why: str, lacks_a_right: bool = False) -> Refused:
    grant = "Allow that pod, as deploy/host-pods does, name" if lacks_a_right else "Name"
    return Refused(
        f"the API server of {victim.name} would hang without its etcd member, and {_CONSEQUENCE}. "
        f"Offramp cannot stop it: {why}",
        f"{grant} a provider that destroys the machine, or confirm the plan at a terminal and "
        "stop it yourself. If your script stops it, set awaitShutdown: false.",
    )


def planned_shutdown(victim: Victim, topology: Topology, await_shutdown: bool | None) -> str:
    """For a control-plane machine that no provider destroys."""
    stays, stop = (
        "it has no provider, so the machine stays on",
        how_to_stop(victim.name, topology.distribution),
    )
    if stops_by_leaving(victim, topology):
        return (
            f"{stays}. k0s stops its controller as it leaves etcd. To clean it afterwards, {stop}"
        )
    if await_shutdown is not False and is_stopped_by_a_pod(victim, topology):
        otherwise = f"be ready to stop it: {stop}" if await_shutdown else "the removal is refused"
        return (
            f"{stays}. A privileged pod on it stops its API server once its etcd member has gone. "
            f"If Offramp may not create that pod, {otherwise}"
        )
    then = {
        True: "The removal waits until you have",
        False: "The removal does not wait for that",
        None: "Offramp cannot do that here",
    }[await_shutdown]
    return (
        f"{stays}, and its API server hangs once its etcd member has gone. {_CONSEQUENCE}, so be "
        f"ready to stop it. {then}. After step delete-node, {stop}"
    )


def is_stopped_by_a_pod(victim: Victim, topology: Topology) -> bool:
    return is_left_hanging(victim, topology) and not why_no_pod_can_stop_it(victim, topology)


def pod_blocker(victim: Victim, distribution: DistributionFacts, why: str) -> Blocker:
    return Blocker(
        kind=SHUTDOWN,
        name=SHUTDOWN,
        message=f"its etcd member stays, since nothing would stop its API server afterwards: {why}",
        remedy=f"To do that yourself: {release_command(victim.target, SHUTDOWN)}. "
        f"Then at once, {how_to_stop(victim.name, distribution)}",
    )


def without_provider(victim: Victim, node: Node | None) -> str:
    """Says what becomes of a worker node's machine."""
    if victim.terminated_by:
        return f"{victim.terminated_by} destroys the machine as soon as its Node is deleted"
    if others := [f for f in (node.finalizers if node else ()) if not _HARMLESS.match(f)]:
        return (
            f"it has no provider, but the controller behind the finalizer {others[0]} "
            "may destroy the machine when its Node is deleted"
        )
    kubelet = "; stop its kubelet, or a restart registers the Node again" if node else ""
    return f"it has no provider, so the machine stays on{kubelet}"


def left_running(victim: Victim, distribution: DistributionFacts) -> str:
    return (
        f"the API server of {victim.name} may still run without etcd, and {_CONSEQUENCE}. "
        f"Now, {how_to_stop(victim.name, distribution)}"
    )


def not_seen(victim: Victim, distribution: DistributionFacts) -> str:
    return (
        f"the API server of {victim.name} was told to stop, but Offramp cannot reach its address "
        f"to see that. To be sure, {how_to_stop(victim.name, distribution)}"
    )


def shutdown_blocker(victim: Victim, distribution: DistributionFacts, seen: bool) -> Blocker:
    """`seen` is False if Offramp has no way to tell whether the server runs."""
    stop = how_to_stop(victim.name, distribution)
    if seen:
        message = f"the API server of {victim.name} still runs without etcd, and {_CONSEQUENCE}"
        return Blocker(kind=SHUTDOWN, name=SHUTDOWN, message=message, remedy=f"Now, {stop}")
    return Blocker(
        kind=SHUTDOWN,
        name=SHUTDOWN,
        message=f"Offramp cannot reach the control plane's own addresses, so it cannot tell "
        f"whether the API server of {victim.name} still runs. If it does, {_CONSEQUENCE}",
        remedy=f"Now, {stop}. Then confirm: {release_command(victim.target, SHUTDOWN)}",
    )


def may_rejoin(victim: Victim, distribution: DistributionFacts) -> str:
    return (
        f"if {distribution} restarts on {victim.name} after its member is removed, it joins etcd "
        "again as a new member. Offramp looks for that before each later step and waits, but "
        "no pod can disable it there. To be safe, disable the service there first, without "
        "stopping it"
    )
