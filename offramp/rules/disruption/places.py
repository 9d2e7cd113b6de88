"""Whether there is a place for one more node among those that are out.

A node is bound by the limit of its own batch, group or command, and by that of every operation
that has a node out now. The nodes of a batch are also bound by every other batch that is active.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from offramp.model.blocker import AVAILABILITY, MAX_UNAVAILABLE, Blocker, Need
from offramp.model.claim import Claim, Place, Places
from offramp.model.group import GroupSpec
from offramp.model.rollout import GroupRecord
from offramp.model.wording import join_some
from offramp.rules.disruption.exemptions import why_it_is_broken
from offramp.rules.disruption.situation import Others, Situation
from offramp.rules.group.inventory import group_machine, selected
from offramp.rules.group.moves import surge_and_unavailable
from offramp.rules.group.reboots import most_rebooting
from offramp.rules.node.availability import unavailable_nodes
from offramp.rules.node.hooks import release_command
from offramp.rules.topology import Topology
from offramp.work.kinds import kind_of


@dataclass(frozen=True)
class Limit:
    owner: str
    most: int
    nodes: Collection[str]
    """The nodes that it is about."""
    available: Collection[str]

    def out_besides(self, name: str) -> list[str]:
        return sorted(each for each in self.nodes if each != name and each not in self.available)


def has_limit(claim: Claim) -> bool:
    is_limited = claim.batch or claim.chosen_by_group or claim.max_unavailable
    return bool(is_limited and not claim.is_repair)


def must_look_at_others(claim: Claim, places: Places) -> bool:
    return has_limit(claim) or any(place.has_limit for place in places.taken.values())


def with_place(places: Places, claim: Claim) -> Places:
    place = Place(operation_id=claim.operation_id, has_limit=has_limit(claim))
    return places.but(taken=places.taken | {claim.victim.target: place})


def without_place(places: Places, operation_id: str) -> Places:
    kept = {k: place for k, place in places.taken.items() if place.operation_id != operation_id}
    return places.but(taken=kept)


def why_there_is_no_place(seen: Situation, others: Others) -> Blocker | None:
    claim, name = seen.claim, seen.claim.victim.name
    if seen.node is None or claim.is_unproved or why_it_is_broken(seen, confirmed=False):
        return None  # It is out already.
    holders = _holders(claim, others)
    # A node that has only just failed counts as it was, and so does one that Offramp has cordoned.
    node = replace(seen.node, cordoned=seen.node.cordoned and not claim.cordoned)
    node = replace(node, ready=True, unusable="") if not node.ready else node
    nodes = [node if each.name == name else each for each in others.topology.nodes]
    view = others.topology.etcd
    view = view.with_health(claim.victim.member_id, answers=True) if view else None
    others = replace(others, topology=replace(others.topology, nodes=nodes, etcd=view))
    out_now = [c.but(awaits_permission=False) if c.is_waiting else c for c in holders]
    reasons = unavailable_nodes(others.topology, out_now)

    binding = [claim, *(() if seen.permit.beyond_limits else holders)]
    limits = {each.owner: each for each in _limits(binding, holders, reasons, seen, others)}
    for limit in limits.values():
        if name in limit.available and len(out := limit.out_besides(name)) >= limit.most:
            return _blocker(seen, limit, {n: reasons.get(n, "not available") for n in out}, holders)
    return None


def _holders(claim: Claim, others: Others) -> list[Claim]:
    """A place is taken before its claim says so. One that has outlived its claim is void."""

    def has_place(other: Claim) -> bool:
        place = others.places.taken.get(other.victim.target)
        return not other.is_waiting or bool(place and place.operation_id == other.operation_id)

    return [c for c in others.claims if c.operation_id != claim.operation_id and has_place(c)]


def _limits(
    binding: Sequence[Claim],
    holders: Sequence[Claim],
    unavailable: Collection[str],
    seen: Situation,
    others: Others,
) -> Iterator[Limit]:
    topology, own, held = others.topology, seen.claim, {c.victim.name for c in holders}
    planes = {c.victim.name for c in (own, *holders) if c.victim.control_plane}
    workers = {n.name for n in topology.nodes if not topology.may_be_control_plane(n)}
    workers = (workers | held) - planes
    limited = [each for each in binding if has_limit(each) and each.run]

    names = [each.batch.name for each in limited if each.batch]
    names += others.active_batches if own.batch and not seen.permit.beyond_limits else ()
    for name in dict.fromkeys(names):
        if batch := others.batches.get(name):
            is_own = own.batch is not None and own.batch.name == name
            counted = workers - batch.excused if is_own else workers
            yield Limit(f"batch/{name}", batch.limit, counted, counted.difference(unavailable))
    # One removal has a stricter limit than any reboot, so it comes last and stays.
    kinds = {(c.chosen_by_group or "", c.is_maintenance) for c in limited}
    for name, is_reboot in sorted(kinds, reverse=True):
        if name in others.groups:
            yield _group_limit(*others.groups[name], is_reboot, held, topology, seen.now)
    owners = {each.max_unavailable: each.victim.name for each in reversed(limited)}
    for most, name in reversed(owners.items()):
        if most:
            yield Limit(f"the removal of {name}", most, workers, workers - held)


def _group_limit(
    spec: GroupSpec,
    record: GroupRecord,
    is_reboot: bool,
    held: Collection[str],
    topology: Topology,
    now: datetime,
) -> Limit:
    """A machine that is still joining is not yet in the record, and counts for nothing."""
    nodes = [node for node in selected(spec, topology.nodes) if node.uid in record.nodes]
    available = {
        node.name
        for node in nodes
        if node.name not in held
        and group_machine(spec, node, record.nodes[node.uid], topology, now).available
    }
    may_lack = most_rebooting(spec) if is_reboot else surge_and_unavailable(spec)[1]
    most = len(nodes) - max(spec.replicas - may_lack, 0)
    return Limit(f"group/{record.name}", most, [node.name for node in nodes], available)


def _blocker(
    seen: Situation, limit: Limit, out: Mapping[str, str], holders: Sequence[Claim]
) -> Blocker:
    claim, owner = seen.claim, limit.owner
    down = join_some(f"{name} ({why})" for name, why in out.items())
    message = f"{owner} lets no more nodes be unavailable"
    message += f"; already out: {down}" if out else ", as it has too few machines"
    name, remedy = owner, "Mend those Nodes, replace them, or raise the group's maxUnavailable."
    if claim.batch and owner == f"batch/{claim.batch.name}":
        remedy = f"Put those back, or: offramp set {owner} --max-unavailable {len(out) + 1}"
    elif owner != f"group/{claim.chosen_by_group}":
        name, release = MAX_UNAVAILABLE, release_command(claim.victim.target, MAX_UNAVAILABLE)
        remedy = f"Wait for those, or go ahead: {release} --reason <why>"
    # An operation that is working on its node reports its own troubles.
    working = {c.victim.name for c in holders if c.run and not _stays_out(c)}
    needs = Need.TIME if out and working.issuperset(out) else Need.ATTENTION
    return Blocker(kind=AVAILABILITY, name=name, needs=needs, message=message, remedy=remedy)


def _stays_out(claim: Claim) -> bool:
    state = claim.maintenance
    return bool(claim.is_maintenance and state and kind_of(state.work).stays_out)
