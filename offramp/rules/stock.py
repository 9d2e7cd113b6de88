"""Taking stock of a group: which Nodes are its own, what has changed, and whether it may act."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from offramp.model.cluster import Node, Role
from offramp.model.config import Config
from offramp.model.group import GroupSpec, NodeGroup
from offramp.model.names import CLUSTER_API_MACHINE, FINALIZER
from offramp.model.plan import Finding
from offramp.model.removal import Machine, Victim
from offramp.model.rollout import Confirmation, GroupRecord, Known
from offramp.model.status import Blocker
from offramp.model.version import Version
from offramp.model.wording import count, some
from offramp.rules.rollout import Standing, surge_and_unavailable
from offramp.rules.skew import why_version_is_unsafe, why_workers_wait
from offramp.rules.topology import Topology
from offramp.rules.victim import Seat

# `kubectl delete node --all` deletes one by one. Acting on the first would miss the pattern.
DELETIONS_SETTLE = timedelta(seconds=4)


@dataclass(frozen=True)
class Stock:
    record: GroupRecord
    standing: Standing
    nodes: Sequence[Node]
    hold: Blocker | None
    """Why nothing may start now."""


def selected(spec: GroupSpec, nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if spec.selector.matches(node.labels)]


def confirmation(spec: GroupSpec, nodes: Iterable[Node]) -> Confirmation:
    mine = selected(spec, nodes)
    return Confirmation(
        selector=str(spec.selector),
        nodes=[node.uid for node in mine],
        deleted=[node.uid for node in mine if node.deleted],
    )


def group_of(node: Node, role: Role, groups: Iterable[NodeGroup]) -> NodeGroup | None:
    """A Node that two groups claim belongs to neither."""
    claims = [g for g in groups if g.spec and g.spec.selector.matches(node.labels)]
    return (
        claims[0] if len(claims) == 1 and claims[0].spec and claims[0].spec.role is role else None
    )


def why_group_is_invalid(
    group: NodeGroup, others: Iterable[NodeGroup], topology: Topology, config: Config
) -> Finding | None:
    def invalid(reason: str, message: str) -> Finding:
        return Finding(kind=reason, name=group.name, message=message)

    if (spec := group.spec) is None:
        return invalid("InvalidSpec", group.fault)
    mine = selected(spec, topology.nodes)
    if spec.provider and spec.provider not in config.providers:
        known = some(config.providers) or "none"
        return invalid(
            "UnknownProvider",
            f"provider {spec.provider[:80]!r} is not in offramp.yaml, which has: {known}",
        )
    if owned := [node.name for node in mine if CLUSTER_API_MACHINE in node.annotations]:
        marks = topology.node(owned[0]).annotations  # type: ignore[union-attr]
        owner = [marks.get(f"cluster.x-k8s.io/owner-{key}", "") for key in ("kind", "name")]
        where = " ".join(owner).strip()[:150] or f"Machine {marks[CLUSTER_API_MACHINE][:100]}"
        return invalid("OwnedByClusterAPI", f"Cluster API owns {some(owned)}; change {where}")
    if wrong := [
        node.name
        for node in mine
        if topology.may_be_control_plane(node) != (spec.role is Role.CONTROL_PLANE)
    ]:
        return invalid("WrongRole", f"the selector takes {some(wrong)}, not of role {spec.role}")
    for other in others:
        if other.name != group.name and other.spec and (both := selected(other.spec, mine)):
            names = some(node.name for node in both)
            return invalid("Overlapping", f"group {other.name} also selects {names}; narrow one")
    if spec.role is Role.CONTROL_PLANE and (
        why := _why_not_a_control_plane(spec, mine, topology, config)
    ):
        return invalid(*why)
    if (wanted := Version.read(spec.version or "")) and (servers := api_server_versions(topology)):
        uids = {node.uid for node in mine}
        kubelets = _versions(node.version for node in topology.nodes if node.uid not in uids)
        outdated = len(mine) < spec.replicas or any(_outdated(spec, node) for node in mine)
        if outdated and (skew := why_version_is_unsafe(spec.role, wanted, servers, kubelets)):
            return invalid("VersionSkew", skew)
    return None


def _why_not_a_control_plane(
    spec: GroupSpec, mine: Sequence[Node], topology: Topology, config: Config
) -> tuple[str, str] | None:
    if spec.replicas == 0:
        return "InvalidReplicas", "a control plane needs at least one machine; raise replicas"
    if not mine:
        return "NoNodesSelected", f"the selector {spec.selector} matches no Node; check it"
    if spec.replicas % 2 == 0 and config.etcd.access != "external":
        return "InvalidReplicas", (
            f"{spec.replicas} etcd voters tolerate no more failures than {spec.replicas - 1}; "
            "choose an odd number"
        )
    if surge_and_unavailable(spec)[0] == 0 and spec.replicas < 3:
        return "InvalidRollout", "maxSurge: 0 removes first, which needs at least 3 replicas"
    if spec.deletion.on_node_delete and topology.distribution.node_deletion_removes_member:
        return "InvalidDeletion", (
            f"{topology.distribution} removes a server's etcd member as soon as its Node is "
            "deleted, so no finalizer can make that safe; switch onNodeDelete off"
        )
    return None


def api_server_versions(topology: Topology) -> set[Version]:
    """Their images tell. Where they are no pods, their machines' kubelets are the same release."""
    pods = [pod for pod in topology.static_pods if pod.component == "kube-apiserver"]
    tags = _versions(pod.image.partition("@")[0].rpartition(":")[2] for pod in pods)
    kubelets = _versions(n.version for n in topology.nodes if n.name in topology.control_plane)
    return (tags or kubelets) | _versions([topology.server_version])


def _versions(texts: Iterable[str]) -> set[Version]:
    return {version for text in set(texts) if (version := Version.read(text))}


def _outdated(spec: GroupSpec, node: Node) -> bool:
    return spec.version is not None and Version.read(node.version) != Version.read(spec.version)


def take_stock(
    group: NodeGroup,
    record: GroupRecord,
    topology: Topology,
    removals: Collection[Victim],
    can_create: bool,
    now: datetime,
) -> Stock:
    """`removals` are all that are under way in the cluster, whoever started them."""
    spec = group.spec
    assert spec is not None
    mine = _without_joiners(selected(spec, topology.nodes), record)
    record = _adopt(group, spec, record, mine, topology)

    going = {uid: entry.request.target for uid, entry in record.leaving.items()}
    member_uids = {known.member_id: uid for uid, known in record.fleet.items() if known.member_id}
    for victim in removals:
        uid = victim.node_uid or member_uids.get(victim.member_id or "")
        if victim.name not in {j.node for j in record.joining.values()} and (
            victim.group == group.name or uid in record.fleet
        ):
            going[uid or victim.target] = victim.target
    seats = [
        _seat(spec, node, record.fleet[node.uid], topology, now)
        for node in mine
        if node.uid not in going
    ]
    present = {node.uid for node in mine}
    gone = {uid: k for uid, k in record.fleet.items() if uid not in present and uid not in going}
    lost, nodeless = _lost_members(gone, topology)
    standing = Standing(
        spec,
        seats,
        sorted(going.values()),
        [joining.request.machine.zone for joining in record.joining.values()],
        lost,
        topology.etcd,
        max(record.size_before, len(mine)) if record.size_before == 0 else record.size_before,
        can_create,
    )
    if standing.at_rest:
        fleet = {uid: known.but(newcomer=False) for uid, known in record.fleet.items()}
        record = record.but(fleet=fleet, size_before=len(seats), gate_due=False, released=[])
    else:
        record = record.but(size_before=standing.size_before)
    if not standing.wants_change:
        record = record.but(unconfirmed="")
    return Stock(record, standing, mine, _hold(record, standing, mine, nodeless, topology, now))


def _without_joiners(nodes: list[Node], record: GroupRecord) -> list[Node]:
    names = {joining.node for joining in record.joining.values()}
    # Until `create` has answered, a stranger may be its machine under another name.
    unsure = any(not joining.created for joining in record.joining.values())
    return [n for n in nodes if n.name not in names and (n.uid in record.fleet or not unsure)]


def _adopt(
    group: NodeGroup, spec: GroupSpec, record: GroupRecord, mine: list[Node], topology: Topology
) -> GroupRecord:
    selector, seen = str(spec.selector), record.confirmation
    seen = seen if seen and seen.selector == selector else None
    present = {node.uid for node in mine}
    elsewhere = {node.uid for node in topology.nodes} - present
    expected = set(seen.nodes) if seen else set(record.fleet)
    joined = [n.name for n in mine if n.uid not in expected and n.uid not in record.fleet]
    left = [k.name for uid, k in record.fleet.items() if uid in elsewhere and uid in expected]

    unconfirmed = "" if seen else record.unconfirmed
    if not seen and (record.selector is None or record.object_uid != group.uid):
        unconfirmed = f"the group has just adopted {count(len(mine), 'Node')}"
        if not mine:
            unconfirmed = f"the selector {selector} matches no Node"
    elif not seen and record.selector != selector:
        unconfirmed = f"the selector was edited, and now matches {count(len(mine), 'Node')}"
    elif joined:
        unconfirmed = f"{some(joined)} joined from outside"
    elif left:
        unconfirmed = f"{some(left)} no longer matches the selector"

    view = topology.etcd
    fleet = {
        uid: known
        for uid, known in record.fleet.items()
        # A vanished Node is remembered for as long as its member may be in etcd.
        if uid not in elsewhere
        and known.member_id
        and (view is None or not view.confirmed or view.member(known.member_id))
    }
    vanished = record.fleet.keys() - present - elsewhere - fleet.keys()
    # A Node that registered again is the same machine: neither lost nor newly made.
    stamps = {known.member_id: known.stamp for known in fleet.values()}
    for node in mine:
        member = topology.links.member_of(node) if view else None
        known = record.fleet.get(node.uid) or Known(
            name=node.name, stamp=stamps.get(member.id if member else "", spec.stamp)
        )
        if view is not None:
            known = known.but(
                member_id=member.id if member else None, machine=Machine.of(node, spec.role)
            )
        fleet[node.uid] = known
    members = {fleet[uid].member_id for uid in present}
    fleet = {u: k for u, k in fleet.items() if u in present or k.member_id not in members}
    deleted = {*record.confirmed_deletions, *(seen.deleted if seen else ())}
    return record.but(
        fleet=fleet,
        selector=selector,
        object_uid=group.uid,
        unconfirmed=unconfirmed,
        confirmation=None,
        confirmed_deletions=sorted(deleted & present),
        gate_due=record.gate_due or bool(vanished),
    )


def _seat(spec: GroupSpec, node: Node, known: Known, topology: Topology, now: datetime) -> Seat:
    outdated = ""
    if _outdated(spec, node):
        outdated = f"runs {node.version}, not {spec.version}"
    elif known.stamp != spec.stamp:
        outdated = "made from an older template"
    member = topology.etcd.member(known.member_id) if topology.etcd else None
    dead = member is not None and not member.healthy
    down = [p.component for p in topology.static_pods if p.node == node.name and not p.ready]
    sick = ""
    if member and dead:
        sick = f"its etcd member {member.fault or 'does not answer'}"
    elif not node.ready:
        sick = "not Ready"
    elif down:
        sick = f"its {down[0]} is not Ready"
    elif topology.etcd and member is None and node.name in topology.hosts_etcd:
        sick, dead = "its etcd member is gone", True
    soaked = not known.newcomer or now - node.ready_since >= spec.rollout.min_ready
    return Seat(
        node,
        outdated,
        sick,
        dead,
        known.member_id,
        available=not sick and (soaked or not spec.rollout.min_ready),
        newcomer=known.newcomer,
        evicted=bool(
            node.deleted and FINALIZER in node.finalizers and spec.deletion.on_node_delete
        ),
    )


def _lost_members(gone: dict[str, Known], topology: Topology) -> tuple[list[Seat], list[str]]:
    """Members whose Node has vanished: the dead ones, and the IDs of those still alive."""
    lost, alive = [], []
    for uid, known in gone.items():
        member = topology.etcd.member(known.member_id) if topology.etcd else None
        if member and member.healthy:
            alive.append(member.id)
        elif member:
            why = "its Node is gone and its etcd member is dead"
            node = Node(known.name, uid, ready=False)
            lost.append(Seat(node, sick=why, dead=True, member_id=member.id, available=False))
    return lost, alive


def _hold(
    record: GroupRecord,
    standing: Standing,
    mine: Sequence[Node],
    nodeless: Sequence[str],
    topology: Topology,
    now: datetime,
) -> Blocker | None:
    spec, resume = standing.spec, f"offramp resume group/{record.name}"
    if standing.at_rest:
        return None
    if record.stopped:
        return Blocker(kind="resume", name="Stopped", message=record.stopped, remedy=resume)
    if spec.paused or record.paused:
        remedy = "Set spec.paused to false." if spec.paused else resume
        return Blocker(kind="pause", name="Paused", message="the group is paused", remedy=remedy)
    if not standing.wants_change:
        return None
    deleted = [node for node in mine if node.deleted and FINALIZER in node.finalizers]
    if deletions := why_deletions_wait(deleted, len(mine), record.confirmed_deletions, now):
        return deletions.but(remedy=resume if deletions.kind == "resume" else "")
    if record.unconfirmed:
        outdated = sum(seat.must_go for seat in standing.seats)
        message = (
            f"{record.unconfirmed}; meeting the spec would take it from {len(standing.seats)} "
            f"to {count(spec.replicas, 'machine')}, and {outdated} outdated would go"
        )
        return Blocker(kind="resume", name="AwaitingConfirmation", message=message, remedy=resume)
    if topology.etcd_trouble:
        return Blocker.of(topology.etcd_trouble)
    if nodeless:
        return Blocker(
            kind="etcd",
            name=f"member/{nodeless[0]}",
            message=f"member/{nodeless[0]} is alive, but its Node is gone",
            remedy=f"Restart its kubelet, or: offramp remove member/{nodeless[0]}",
        )
    wanted, servers = Version.read(spec.version or ""), api_server_versions(topology)
    needs_new = sum(not seat.must_go for seat in standing.seats) < spec.replicas
    if (
        spec.role is Role.WORKER
        and needs_new
        and wanted
        and servers
        and (why := why_workers_wait(wanted, servers))
    ):
        remedy = "Upgrade the control plane first."
        return Blocker(kind="version", name="AwaitingControlPlane", message=why, remedy=remedy)
    return None


def why_deletions_wait(
    deleted: Sequence[Node], size: int, confirmed: Collection[str], now: datetime
) -> Blocker | None:
    """The guard against a slip such as `kubectl delete node --all`."""
    if not (new := [node for node in deleted if node.uid not in confirmed]):
        return None
    if len(deleted) > 1 and len(deleted) * 3 > size:
        names = some(node.name for node in deleted)
        message = f"{len(deleted)} of {size} Nodes were deleted at once ({names})"
        return Blocker(kind="resume", name="MassDeletion", message=message)
    if any(node.deleted and now - node.deleted < DELETIONS_SETTLE for node in new):
        message = "a Node was just deleted; watching for a few seconds in case more are"
        return Blocker(kind="settling", name="Settling", message=message)
    return None
