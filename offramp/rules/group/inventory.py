"""A group's inventory: which Nodes belong to it, what has changed, and whether it may act."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from offramp.model.blocker import Blocker
from offramp.model.claim import Claim
from offramp.model.config import Config
from offramp.model.group import GroupSpec, NodeGroup
from offramp.model.kubernetes import Node, Role
from offramp.model.names import FINALIZER, REBOOT_ANNOTATION
from offramp.model.node import Machine, Victim
from offramp.model.provider import REBOOT
from offramp.model.rollout import Confirmation, GroupRecord, RecordedNode
from offramp.model.wording import count, join_some
from offramp.rules.group.moves import GroupState
from offramp.rules.group.version_skew import runs_another_version
from offramp.rules.group.victims import GroupMachine
from offramp.rules.group.waiting import why_deletions_wait, why_group_waits
from offramp.rules.node.availability import assess
from offramp.rules.node.control_plane import missing_controller
from offramp.rules.repair.health import problem_of, why_left_alone
from offramp.rules.topology import Topology


@dataclass(frozen=True)
class Inventory:
    record: GroupRecord
    state: GroupState
    nodes: Sequence[Node]
    blocker: Blocker | None
    """If set, the reason why the group may start nothing now."""


def selected(spec: GroupSpec, nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if spec.selector.matches(node.labels)]


def confirmation(spec: GroupSpec, nodes: Iterable[Node]) -> Confirmation:
    mine = selected(spec, nodes)
    return Confirmation(
        selector=str(spec.selector),
        nodes=[node.uid for node in mine],
        deleted=[node.uid for node in mine if node.deletion_timestamp],
    )


def resume(
    record: GroupRecord, spec: GroupSpec, nodes: Sequence[Node], now: datetime
) -> GroupRecord:
    """Clears only the blocker that status shows. A blocker behind it needs another `resume`."""
    if record.stopped or record.paused or spec.paused:
        unpaused = record.spec.but(paused=False) if record.spec else None
        return record.but(paused=False, stopped="", spec=unpaused)
    if record.repair.has_given_up:
        return record.but(repair=record.repair.but(attempts=[], has_given_up=False))
    seen, mine = confirmation(spec, nodes), selected(spec, nodes)
    deleted = [node for node in mine if node.deletion_timestamp and FINALIZER in node.finalizers]
    hold = why_deletions_wait(deleted, len(mine), record.confirmed_deletions, now)
    if hold and hold.kind == "resume":
        return record.but(confirmed_deletions=seen.deleted)
    return record if hold else record.but(confirmation=seen.but(deleted=[]))


def group_of(node: Node, role: Role, groups: Iterable[NodeGroup]) -> NodeGroup | None:
    """A Node that two groups select belongs to neither."""
    matches = [g for g in groups if g.spec and g.spec.selector.matches(node.labels)]
    if len(matches) == 1 and matches[0].spec and matches[0].spec.role is role:
        return matches[0]
    return None


def provider_of(config: Config, group: NodeGroup | None) -> str | None:
    return (group.spec.provider if group and group.spec else None) or config.default_provider


def take_inventory(
    group: NodeGroup,
    record: GroupRecord,
    topology: Topology,
    removals: Collection[Victim],
    can_create: bool,
    now: datetime,
    voters_promised: int = 0,
    maintenances: Collection[Claim] = (),
    waiting: Collection[str] = (),
) -> Inventory:
    """`removals` and `maintenances` hold all that are in the cluster, whoever started them."""
    spec = group.spec
    assert spec is not None
    joiners = {joining.node for joining in record.joining.values()}
    mine = _without_joiners(selected(spec, topology.nodes), joiners, record)
    record = _adopt(group, spec, record, mine, topology)

    going = {uid: entry.request.target for uid, entry in record.leaving.items()}
    member_uids = {known.member_id: uid for uid, known in record.nodes.items() if known.member_id}
    for victim in removals:
        uid = victim.node_uid or member_uids.get(victim.member_id or "")
        if uid in record.nodes or (victim.group == group.name and victim.name not in joiners):
            going[uid or victim.target] = victim.target
    machines = [
        group_machine(spec, node, record.nodes[node.uid], topology, now)
        for node in mine
        if node.uid not in going
    ]
    machines = _with_maintenances(machines, group.name, record, maintenances, topology)
    present = {machine.node.uid for machine in machines}
    gone = {uid: k for uid, k in record.nodes.items() if uid not in present and uid not in going}
    lost, nodeless = _lost_members(gone, topology)
    state = GroupState(
        spec,
        machines,
        sorted(set(going.values())),
        [joining.request.machine.zone for joining in record.joining.values()],
        lost,
        topology.etcd,
        record.size_before or len(mine),
        can_create,
        voters_promised,
        missing_controller(topology) if spec.role is Role.CONTROL_PLANE else None,
        [entry.request.target for entry in record.rebooting.values()],
        _ailing(group, mine, record, topology, maintenances),
        bool(going) and set(going.values()) <= set(waiting),
    )
    if state.at_rest:
        nodes = {uid: known.but(newcomer=False) for uid, known in record.nodes.items()}
        record = record.but(nodes=nodes, size_before=len(machines)).after_hooks_passed()
    else:
        record = record.but(size_before=state.size_before)
    if not state.wants_change:
        record = record.but(unconfirmed="")
    blocker = why_group_waits(record, state, mine, nodeless, topology, now)
    return Inventory(record, state, mine, blocker)


def _ailing(
    group: NodeGroup,
    mine: Sequence[Node],
    record: GroupRecord,
    topology: Topology,
    maintenances: Collection[Claim],
) -> list[str]:
    claims, names = {claim.victim.name: claim for claim in maintenances}, []
    if (repair := group.spec.repair if group.spec else None) is None:
        return []
    for node in mine:
        claim, member = claims.get(node.name), topology.member(record.nodes[node.uid].member_id)
        is_unhealthy = problem_of(repair, node, member) and not why_left_alone(node, claim)
        if is_unhealthy or (claim and claim.is_repair):
            names.append(node.name)
    own = (c.victim.name for c in maintenances if c.is_repair and c.victim.group == group.name)
    return names + [name for name in own if topology.node(name) is None]


def _without_joiners(nodes: list[Node], names: set[str], record: GroupRecord) -> list[Node]:
    # Until `create` returns, any unknown Node may be the new machine under another name.
    creating = any(not joining.created for joining in record.joining.values())
    # A recorded Node stays in the group whatever a provider prints, so no rollback can remove it.
    return [n for n in nodes if n.uid in record.nodes or not (creating or n.name in names)]


def _adopt(
    group: NodeGroup, spec: GroupSpec, record: GroupRecord, mine: list[Node], topology: Topology
) -> GroupRecord:
    selector, seen = str(spec.selector), record.confirmation
    seen = seen if seen and seen.selector == selector else None
    present = {node.uid for node in mine}
    elsewhere = {node.uid for node in topology.nodes} - present
    expected = set(seen.nodes) if seen else set(record.nodes)
    joined = [n.name for n in mine if n.uid not in expected and n.uid not in record.nodes]
    left = [k.name for uid, k in record.nodes.items() if uid in elsewhere and uid in expected]

    unconfirmed = "" if seen else record.unconfirmed
    if not seen and (record.selector is None or record.object_uid != group.uid):
        unconfirmed = f"the group has just adopted {count(len(mine), 'Node')}"
        if not mine:
            unconfirmed = f"the selector {selector} matches no Node"
    elif not seen and record.selector != selector:
        unconfirmed = f"the selector was edited, and now matches {count(len(mine), 'Node')}"
    elif joined:
        unconfirmed = f"{join_some(joined)} joined from outside"
    elif left:
        unconfirmed = f"{join_some(left)} no longer matches the selector"

    view = topology.etcd
    nodes = {
        uid: known
        for uid, known in record.nodes.items()
        # A deleted Node stays in the record for as long as its member may still be in etcd.
        if uid not in elsewhere
        and known.member_id
        and (view is None or not view.confirmed or view.member(known.member_id))
    }
    vanished = record.nodes.keys() - present - elsewhere - nodes.keys()
    # A Node that registered again is the same machine, so it keeps its template hash.
    template_hashes = {known.member_id: known.template_hash for known in nodes.values()}
    for node in mine:
        member = topology.matcher.member_of(node) if view else None
        member_id = member.id if member else None
        template_hash = template_hashes.get(member_id or "", spec.template_hash)
        known = record.nodes.get(node.uid)
        known = known or RecordedNode(name=node.name, template_hash=template_hash)
        if view is not None:
            known = known.but(member_id=member_id, machine=Machine.of(node, spec.role))
        nodes[node.uid] = known
    members = {nodes[uid].member_id for uid in present}
    nodes = {u: k for u, k in nodes.items() if u in present or k.member_id not in members}
    deleted = {*record.confirmed_deletions, *(seen.deleted if seen else ())}
    return record.but(
        nodes=nodes,
        selector=selector,
        object_uid=group.uid,
        unconfirmed=unconfirmed,
        confirmation=None,
        confirmed_deletions=sorted(deleted & present),
        hooks_due=record.hooks_due or bool(vanished),
        departures=record.departures + len(vanished),
    )


def group_machine(
    spec: GroupSpec, node: Node, known: RecordedNode, topology: Topology, now: datetime
) -> GroupMachine:
    outdated = ""
    if runs_another_version(spec, node):
        outdated = f"runs {node.version}, not {spec.version}"
    elif known.template_hash != spec.template_hash:
        outdated = "made from an older template"
    # An outdated Node that accepts no new pods still runs its current ones, so it is available.
    health = assess(node, known.member_id, topology, must_take_pods=not outdated)
    min_ready = spec.rollout.min_ready
    too_new = known.newcomer and bool(min_ready) and now - node.ready_since < min_ready
    takes_no_pods = (
        node.cordoned and spec.role is Role.WORKER and not (outdated or node.deletion_timestamp)
    )
    guarded = FINALIZER in node.finalizers and spec.deletion.on_node_delete
    return GroupMachine(
        node,
        outdated,
        health.problem,
        health.member_is_dead,
        known.member_id,
        available=not (health.problem or takes_no_pods or too_new),
        newcomer=known.newcomer,
        node_deleted=bool(node.deletion_timestamp and guarded),
        wants_reboot=spec.reboot.on_annotation and REBOOT_ANNOTATION in node.annotations,
        has_local_data=node.name in topology.local_data,
    )


def _with_maintenances(
    machines: list[GroupMachine],
    group: str,
    record: GroupRecord,
    maintenances: Collection[Claim],
    topology: Topology,
) -> list[GroupMachine]:
    claims = {claim.victim.name: claim for claim in maintenances}
    rebooting = {entry.request.target for entry in record.rebooting.values()}
    # A Node may be deleted while its machine is down. That machine must not be replaced.
    machines = machines + [
        GroupMachine(Node(name, claim.victim.node_uid or name, ready=False))
        for name, claim in claims.items()
        if claim.victim.group == group
        and topology.node(name) is None
        and claim.victim.node_uid not in record.leaving
    ]

    def in_maintenance(machine: GroupMachine) -> GroupMachine:
        claim = claims.get(machine.node.name)
        state = claim.maintenance if claim else None
        # After an abort nothing runs its reboot, and `resume` may take that up again.
        is_left = bool(claim and state and not claim.run and state.work.action == REBOOT)
        return replace(
            machine,
            unhealthy=machine.unhealthy if claim and claim.is_waiting else "",
            member_is_dead=False,
            available=False,
            in_maintenance=True,
            wants_reboot=machine.wants_reboot and is_left and machine.node.name not in rebooting,
        )

    busy = claims.keys() | rebooting
    return [in_maintenance(each) if each.node.name in busy else each for each in machines]


def _lost_members(
    gone: dict[str, RecordedNode], topology: Topology
) -> tuple[list[GroupMachine], list[str]]:
    """Returns the dead members whose Node is gone, and the IDs of the healthy ones."""
    lost, alive = [], []
    for uid, known in gone.items():
        member = topology.member(known.member_id)
        if member and member.healthy:
            alive.append(member.id)
        elif member:
            why = "its Node is gone and its etcd member is dead"
            node = Node(known.name, uid, ready=False)
            machine = GroupMachine(
                node, unhealthy=why, member_is_dead=True, member_id=member.id, available=False
            )
            lost.append(machine)
    return lost, alive
