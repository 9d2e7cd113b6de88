"""Whether a control-plane machine may go out of service, given what else is out."""

from collections.abc import Collection

from offramp.model.blocker import Blocker
from offramp.model.claim import Claim
from offramp.model.errors import Refused
from offramp.model.node import Victim
from offramp.model.wording import count, join_some
from offramp.rules.etcd.alarms import why_stale_alarm_blocks
from offramp.rules.etcd.quorum import why_member_must_run
from offramp.rules.node.admission import why_etcd_is_unreachable
from offramp.rules.node.availability import IN_MAINTENANCE, other_tool
from offramp.rules.node.control_plane import (
    why_components_need,
    why_kubelets_need,
    working_api_servers,
)
from offramp.rules.node.hooks import release_command
from offramp.rules.topology import Topology

CORDON = "cordon"


def why_it_is_an_outage(victim: Victim, topology: Topology) -> str | None:
    """Returns why the cluster is down whenever this machine is, however healthy it is now."""
    view, member = topology.etcd, topology.member(victim.member_id)
    if view and member and not member.learner and len(view.voters) <= 2:
        return (
            f"etcd has {count(len(view.voters), 'voter')}, so it stops while {victim.name} is down"
        )
    if working_api_servers(topology) == {victim.name} and len(topology.control_plane) == 1:
        return f"{victim.name} runs the only API server"
    endpoint = topology.control_plane_endpoint
    if endpoint and endpoint.leads_only_to({victim.name, *victim.machine.addresses}):
        return (
            f"the cluster's controlPlaneEndpoint is {victim.name}, so every kubelet loses the API"
        )
    return why_kubelets_need(victim, topology)


def why_outage_is_refused(victim: Victim, topology: Topology, accepted: bool) -> Refused | None:
    if victim.control_plane and not accepted and (why := why_it_is_an_outage(victim, topology)):
        return Refused(why, "If the cluster may be down for that time, pass --accept-outage.")
    return None


def why_it_must_not_stop(victim: Victim, topology: Topology, accept_outage: bool) -> Refused | None:
    """An accepted outage excuses a control plane that is too small, and never an unhealthy one."""
    if not victim.control_plane:
        return None
    if refusal := why_etcd_is_unreachable(topology):
        return refusal
    if refusal := why_outage_is_refused(victim, topology, accept_outage):
        return refusal
    view, member = topology.etcd, topology.member(victim.member_id)
    if view and not view.confirmed:
        return Refused("etcd has no quorum now", "Bring its members back first.")
    if view and (refusal := why_stale_alarm_blocks(view)):
        return refusal
    if (
        view
        and not member
        and (found := [m for m in view.members if topology.matcher.names(m, victim.name)])
    ):
        member = found[0]  # It has joined again under another ID.
    is_small = view is not None and len(view.voters) <= 2 and all(m.healthy for m in view.members)
    if (
        view
        and member
        and not (is_small and accept_outage)
        and (why := why_member_must_run(view, member))
    ):
        return Refused(
            why, "Mend or remove the unhealthy members first. To see them: offramp doctor"
        )
    if accept_outage and len(topology.control_plane) == 1:
        return None
    return why_components_need(victim, topology)


def why_another_is_out(
    victim: Victim, topology: Topology, claims: Collection[Claim], heed_cordons: bool
) -> Blocker | None:
    """A machine that is about to go down still passes its probes, so its cordon must count."""
    others = [c for c in claims if c.victim.control_plane and c.victim.name != victim.name]
    own = next((claim for claim in claims if claim.victim.name == victim.name), None)
    for claim in others:
        name = claim.victim.name
        is_away = is_out(claim) or _has_revived(claim, topology)
        if is_away and not (own and _goes_first(own, claim)):
            state = IN_MAINTENANCE if claim.is_maintenance else "being removed"
            message = f"{name} is {state}, and one control-plane node is out at a time"
            remedy = f"See how it goes: offramp status {name}"
            if not claim.run:  # Its maintenance was aborted, so only a person can put it back.
                remedy = f"Put it back first: offramp return {name}"
            return Blocker(
                kind="turn" if claim.run else "availability",
                name=name,
                message=message,
                remedy=remedy,
            )
    if heed_cordons and (names := cordoned_by_others(victim, topology, claims)):
        return Blocker(
            kind=CORDON,
            name=CORDON,
            message=f"somebody else has cordoned {join_some(names)}, which may be about to go down",
            remedy=f"Wait for that to end, or: {release_command(victim.target, CORDON)}",
        )
    return None


def is_out(claim: Claim) -> bool:
    """A removal that has taken over from a maintenance may wait for days with its node out."""
    state = claim.maintenance if claim.is_maintenance or not claim.committed else None
    return bool(state and (claim.cordoned_at or state.out_since) and not state.uncordoned_at)


def _has_revived(claim: Claim, topology: Topology) -> bool:
    """The removal of a dead member takes no turn, and its node stays cordoned if it revives."""
    member = topology.member(claim.victim.member_id)
    is_drained = claim.run and claim.cordoned_at and not (claim.is_maintenance or claim.committed)
    return bool(is_drained and member and member.healthy)


def _goes_first(own: Claim, other: Claim) -> bool:
    """Two are cordoned only if one was dead and has revived. Neither may wait for the other."""
    if other.committed or not (own.cordoned_at and other.cordoned_at):
        return False
    earlier = (own.cordoned_at, own.victim.name) < (other.cordoned_at, other.victim.name)
    return own.committed or earlier


def cordoned_by_others(victim: Victim, topology: Topology, claims: Collection[Claim]) -> list[str]:
    """Returns the other control-plane nodes that a person or another tool has taken out."""
    ours = {victim.name, *(claim.victim.name for claim in claims)}
    nodes = (topology.node(name) for name in sorted(topology.control_plane - ours))
    return [node.name for node in nodes if node and (node.cordoned or other_tool(node))]
