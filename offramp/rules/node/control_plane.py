"""What the control plane must keep, besides etcd quorum, when one of its machines leaves."""

from collections.abc import Iterator

from offramp.model.errors import Refused
from offramp.model.etcd import address_url
from offramp.model.node import Victim
from offramp.model.wording import join_some
from offramp.rules.topology import Topology

CONTROLLERS = ("kube-controller-manager", "kube-scheduler")


def working_api_servers(topology: Topology) -> set[str]:
    members = topology.matcher.members
    if topology.distribution.members_are_api_servers and members:
        return {member.name for member in members if member.healthy}
    pods = [pod for pod in topology.static_pods if pod.component == "kube-apiserver"]
    serving = {pod.node for pod in pods if pod.ready}
    if not pods:
        serving = {node.name for node in topology.nodes if node.labelled_api_server}
    # With stacked etcd, an API server fails with its local member, long before its pod is unready.
    return {
        node.name
        for node in topology.nodes
        if node.name in serving
        and node.ready
        and not any(topology.matcher.names(m, node.name) and not m.healthy for m in members)
    }


def unseen_controllers(topology: Topology) -> list[str]:
    """Returns the controllers that are not static pods, so Offramp cannot tell where they run."""
    visible = {pod.component for pod in topology.static_pods}
    return [component for component in CONTROLLERS if component not in visible]


def missing_controller(topology: Topology, without: str = "") -> str | None:
    """Returns a controller that works on no other machine. Each needs its local API server."""
    hosts = working_api_servers(topology) - {without}
    working = {pod.component for pod in topology.static_pods if pod.ready and pod.node in hosts}
    unseen = unseen_controllers(topology)
    return next((c for c in CONTROLLERS if c not in working and c not in unseen), None)


def why_components_need(victim: Victim, topology: Topology) -> Refused | None:
    missing = None if working_api_servers(topology) - {victim.name} else "API server"
    if not missing and not _is_dead(victim, topology):
        missing = missing_controller(topology, without=victim.name)
    if not missing:
        return None
    cause = f"no other working {missing} would remain without {victim.name}"
    return Refused(cause, "Add or mend another control-plane machine first.")


def why_clients_need(victim: Victim, topology: Topology) -> Refused | None:
    """Refuses if some client reaches the API only through the victim, and would lose access."""
    if not victim.control_plane:
        return None
    own = {victim.name, *victim.machine.addresses}
    if (server := topology.own_server) and server.leads_only_to(own):
        survivor = next(api_server_urls(topology, without=victim.name), "https://<survivor>:6443")
        return Refused(
            f"the kubeconfig's server, {server.host}, is {victim.name} itself, "
            "so Offramp would lose the API halfway through",
            f"Point the kubeconfig at a load balancer or at a survivor, such as {survivor}.",
        )
    endpoint = topology.control_plane_endpoint
    if endpoint and endpoint.leads_only_to(own) and not _is_dead(victim, topology):
        others = join_some(node.name for node in topology.nodes if node.name != victim.name)
        return Refused(
            f"the cluster's controlPlaneEndpoint, {endpoint.host}, is {victim.name} itself, "
            f"so the kubelets that use it would lose the API ({others})",
            topology.distribution.how_to_move_endpoint,
        )
    if not _is_dead(victim, topology) and (why := why_kubelets_need(victim, topology)):
        return Refused(why, topology.distribution.how_to_move_kubelets)
    return None


def why_kubelets_need(victim: Victim, topology: Topology) -> str | None:
    own = {victim.name, *victim.machine.addresses}
    servers = {name: each for name, each in topology.kubelet_servers.items() if name != victim.name}
    servers = {name: each for name, each in servers.items() if topology.node(name)}
    if names := [name for name, each in servers.items() if each and each.leads_only_to(own)]:
        return f"the kubelets of {join_some(names)} reach the API only through {victim.name}"
    if names := [name for name, each in servers.items() if each is None]:
        return (
            f"the kubelets of {join_some(names)} may reach the API only through {victim.name}: "
            "no load balancer is seen, and they cannot be asked"
        )
    return None


def unknowns(victim: Victim, topology: Topology) -> dict[str, str]:
    """Returns a message for each thing that could not be checked, keyed by its name."""
    if not victim.control_plane:
        return {}
    messages = {
        component: f"whether a working {component} remains is unknown: it runs as no static pod"
        for component in unseen_controllers(topology)
    }
    if hidden := topology.installation.hidden:
        messages["controlPlaneEndpoint"] = (
            f"whether controlPlaneEndpoint is {victim.name} is unknown: "
            f"these credentials may not read {hidden}"
        )
    return messages


def api_server_port(topology: Topology) -> int:
    pods = [pod for pod in topology.static_pods if pod.component == "kube-apiserver"]
    ports = (pod.flags.get("secure-port", "") for pod in pods)
    return next((int(port) for port in ports if port.isdigit()), 6443)


def api_server_urls(topology: Topology, without: str) -> Iterator[str]:
    """Yields the direct URL of each working API server."""
    for name in sorted(working_api_servers(topology) - {without}):
        node = topology.node(name)
        hosts = [host for m in topology.matcher.members if m.name == name for host in m.hosts]
        for address in [*(node.addresses if node else ()), *hosts][:1]:
            yield address_url(address, api_server_port(topology))


def _is_dead(victim: Victim, topology: Topology) -> bool:
    """Removing a dead member's machine loses nothing that works, so it waits for no repair."""
    member = topology.member(victim.member_id)
    return member is not None and not member.healthy
