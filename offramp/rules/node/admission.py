"""Which machine a removal targets, and whether the removal may begin."""

from collections.abc import Collection, Iterable

from offramp.model.config import Config
from offramp.model.errors import BadInput, NoSuchTarget, Refused
from offramp.model.etcd import Member
from offramp.model.kubernetes import Node, Pod, Role
from offramp.model.names import CLUSTER_API_MACHINE, Target
from offramp.model.node import Expected, Machine, NodeRequest, Victim
from offramp.model.provider import BUILT_IN, ON_HOST, OTHER_NAMES
from offramp.model.wording import join_some
from offramp.rules.etcd.alarms import why_stale_alarm_blocks
from offramp.rules.etcd.quorum import why_member_must_run, why_member_must_stay
from offramp.rules.node.control_plane import why_clients_need, why_components_need
from offramp.rules.topology import Topology


def identify(target: Target, topology: Topology) -> Victim:
    """Resolves a target to a Node UID, an etcd member ID and a machine."""
    node, member = _find(target, topology)
    if node is None:
        assert member is not None
        name = member.name or f"member-{member.id}"
        machine = Machine(node=name, role=Role.CONTROL_PLANE, addresses=list(member.hosts))
        return Victim(target=str(target), machine=machine, member_id=member.id)
    control_plane = member is not None or topology.may_be_control_plane(node)
    return Victim(
        target=node.name,
        machine=Machine.of(node, Role.CONTROL_PLANE if control_plane else Role.WORKER),
        node_uid=node.uid,
        member_id=member.id if member else None,
        terminated_by=node.terminated_by,
    )


def _find(target: Target, topology: Topology) -> tuple[Node | None, Member | None]:
    view, matcher = topology.etcd, topology.matcher
    target.must_be_a_machine()
    if target.kind == "node":
        if node := topology.node(target.name):
            return node, matcher.member_of(node) if view else None
        known = join_some((node.name for node in topology.nodes), 5) or "none"
        remedy = f"The cluster has: {known}."
        if same_name := [m for m in matcher.members if matcher.names(m, target.name)]:
            remedy = f"An etcd member has that name: use member/{same_name[0].id}."
        raise NoSuchTarget(str(target), f"there is no Node named {target.name}", remedy)
    if view is None:
        cause = "etcd is external, so Offramp leaves its members alone"
        raise why_etcd_is_unreachable(topology) or BadInput(cause, "Name a Node instead.")
    if (member := view.member(target.name)) is None:
        listed = join_some((f"{m.id} ({m.name or 'unstarted'})" for m in view.members), 7)
        raise NoSuchTarget(str(target), f"etcd has no member {target.name}", f"It has: {listed}.")
    return matcher.node_of(member), member


def why_etcd_is_unreachable(topology: Topology) -> Refused | None:
    problem = topology.etcd_error
    return Refused(problem.cause, problem.remedy) if problem else None


def why_not_this_worker(
    expected: Expected, cluster: str, cluster_uid: str, hooks: Iterable[Collection[str]]
) -> Refused | None:
    """The client that made the plan may have another configuration than the Offramp service."""
    if expected.cluster_uid not in (None, cluster_uid):
        return Refused(
            f"the worker for {cluster} is connected to another cluster than the plan was",
            "Give each cluster its own name in offramp.yaml.",
        )
    if missing := set(expected.hooks).difference(*hooks):
        return Refused(
            f"the plan showed hook {min(missing)}, which the worker's configuration lacks",
            "Give the worker the same offramp.yaml, and restart it.",
        )
    return None


def why_provider_cannot(
    config: Config, name: str | None, actions: Iterable[str]
) -> BadInput | None:
    for action in actions:
        if not name:
            remedy = "Name one with --provider, or set defaultProvider in offramp.yaml."
            return BadInput(f"there is no provider for the {action}", remedy)
        if action == ON_HOST and not config.provider(name).can(action):
            remedy = (
                "Use a provider that reaches hosts by ssh or a pod, or give the action a command."
            )
            return BadInput(f"provider {name} cannot run an action on its hosts", remedy)
        if not config.provider(name).can(action):
            other = "--provider '' to leave the machine on" if action == "destroy" else "--provider"
            if (kind := config.provider(name).type) not in (*BUILT_IN, *OTHER_NAMES):
                cause = f"provider {name}, of type {kind}, cannot do {action}"
                return BadInput(cause, f"Pass {other}.")
            remedy = f"Add one in offramp.yaml, or pass {other}."
            return BadInput(f"provider {name} has no {action} command", remedy)
    return None


def why_refused_outright(
    victim: Victim, request: NodeRequest, topology: Topology
) -> Refused | None:
    """Returns a refusal that ends the request instead of making it wait."""
    if victim.target != request.target:
        return Refused(f"{request.target} runs on Node {victim.name}", "Remove that Node instead.")
    if not topology.etcd_error:  # Members can be compared with the plan only if etcd is reachable.
        return why_not_as_planned(victim, request.expected)
    is_watched = victim.control_plane and not request.is_unattended
    return why_etcd_is_unreachable(topology) if is_watched else None


def why_not_as_planned(victim: Victim, expected: Expected) -> Refused | None:
    if expected.node_uid and expected.node_uid != victim.node_uid:
        changed = "Node"
    elif expected.member_id and expected.member_id != victim.member_id:
        changed = "etcd member"
    else:
        return None
    cause = f"{victim.target} no longer has the {changed} that the plan showed"
    return Refused(cause, "Run the command again to see a new plan.")


def why_not_ours(victim: Victim, topology: Topology) -> Refused | None:
    if victim.owner or (node := topology.node_of(victim)) is None:
        return None
    if CLUSTER_API_MACHINE in node.annotations:
        return Refused(
            f"Cluster API owns {node.name}, and would not know that it had gone",
            "Delete its Machine, or configure a provider of type cluster-api.",
        )
    if victim.provider and len(claimants := topology.claimants(node)) > 1:
        return Refused(
            f"{join_some(claimants)} claim the same machine, {node.identity}",
            "Delete the stale Node, or give each machine its own provider ID.",
        )
    return None


def why_control_plane_needs(victim: Victim, topology: Topology) -> Refused | None:
    """Returns why the control plane cannot lose the victim now. The reason may be temporary."""
    if not victim.control_plane:
        return None
    if refusal := why_etcd_is_unreachable(topology):
        return refusal
    view = topology.etcd
    member = topology.member(victim.member_id)
    if view and not member and not view.confirmed:
        return Refused("etcd has no quorum now", "Bring its members back first.")
    if view and not view.probed and not victim.member_id and victim.name not in topology.declared:
        return Refused(
            f"{topology.distribution} lists no etcd member for {victim.name}, which proves nothing",
            f"Configure a way to etcd, or set etcd.members: {{{victim.name}: none}}.",
        )
    if view and (refusal := why_stale_alarm_blocks(view)):
        return refusal
    if view and member and (why := why_member_must_stay(view, member)):
        last = len(view.voters) == 1
        mend = "Mend or remove the unhealthy members first. To see them: offramp doctor"
        return Refused(why, "Add another control-plane machine first." if last else mend)
    return (
        why_leaving_is_unsafe(victim, topology)
        or why_components_need(victim, topology)
        or why_clients_need(victim, topology)
    )


def why_leaving_is_unsafe(victim: Victim, topology: Topology) -> Refused | None:
    """Asked to remove a member, k0s may stop it first. The others must have quorum without it."""
    view, member = topology.etcd, topology.member(victim.member_id)
    if not topology.distribution.may_stop_before_leaving or not (view and member) or view.probed:
        return None
    if why := why_member_must_run(view, member):
        return Refused(
            f"{topology.distribution} may stop a controller before it removes its member, "
            f"and {why}",
            "Add a provider of type ssh, or set etcd.command, so that Offramp can remove the "
            "member itself.",
        )
    return None


def why_it_hosts_offramp(
    node: Node, worker_boots: Collection[str], temporal_boot: str, temporal_pods: Iterable[Pod]
) -> Refused | None:
    """The kernel's boot ID shows which Node a process runs on, whether or not it is in a pod."""
    hosts: dict[str, set[str]] = {}
    for pod in temporal_pods:
        if pod.ready:
            component = pod.labels.get("app.kubernetes.io/component", "")
            hosts.setdefault(component, set()).add(pod.node)
    if (node.boot_id and node.boot_id == temporal_boot) or {node.name} in hosts.values():
        return Refused(
            f"{node.name} carries the Temporal server that would run its removal",
            "Run Offramp and Temporal on another machine. If they are in a pod, cordon this node "
            "and delete that pod.",
        )
    if node.boot_id and set(worker_boots) == {node.boot_id}:
        cause = f"{node.name} carries Offramp's only worker"
        return Refused(cause, "Start a worker on another machine.")
    return None
