"""The checks that an admitted removal must pass around removing its etcd member and machine."""

from offramp.model.blocker import Blocker
from offramp.model.claim import Claim
from offramp.model.errors import Refused
from offramp.model.node import MachineState, Victim
from offramp.model.rollout import GroupRecord
from offramp.rules.etcd.quorum import why_plan_no_longer_holds
from offramp.rules.node.admission import why_control_plane_needs
from offramp.rules.topology import Topology

# A quorum check older than this is not acted on.
FRESH_SECONDS = 5.0
# The longest time between renewing the lock and a membership change reaching etcd. It covers
# FRESH_SECONDS, starting etcdctl, etcdctl's own timeout, and stopping it.
ATTEMPT_SECONDS = 20.0


def why_it_must_wait(victim: Victim, claim: Claim, topology: Topology) -> Blocker | None:
    if refusal := why_control_plane_needs(victim, topology):
        return quorum_blocker(victim, refusal)
    view = topology.etcd
    member = topology.member(victim.member_id)
    if view and member and (why := why_plan_no_longer_holds(view, member, claim.voters_after)):
        command = f"offramp remove {victim.target}"
        remedy = f"Add a member. Or, for a new plan, abort it and then: {command}"
        if victim.group:
            remedy = f"Its group adds a member first. See: offramp status group/{victim.group}"
        return Blocker(kind="quorum", name=victim.name, message=why, remedy=remedy)
    return None


def why_it_waits_for_a_join(
    victim: Victim, group: GroupRecord | None, topology: Topology
) -> Blocker | None:
    """A new member counts only once it has been Ready for minReady, which ends its join."""
    joining = [each.node for each in group.joining.values() if not each.failed] if group else []
    if not joining or victim.name in joining or may_overtake(victim, topology):
        return None
    message, remedy = f"{joining[0]} joins first", f"See how it goes: offramp status {joining[0]}"
    return Blocker(kind="turn", name=joining[0], message=message, remedy=remedy)


def quorum_blocker(victim: Victim, refusal: Refused) -> Blocker:
    return Blocker(kind="quorum", name=victim.name, message=refusal.cause, remedy=refusal.remedy)


def other_member_of_that_name(victim: Victim, topology: Topology) -> Blocker | None:
    """A member that joined from this machine after admission would be lost with the machine."""
    if victim.node_uid is None and not victim.provider:
        return None
    for member in topology.matcher.members:
        if member.id != victim.member_id and topology.matcher.names(member, victim.name):
            return Blocker(
                kind="etcd",
                name=f"member/{member.id}",
                message=f"etcd has another member named {member.name} than the one admitted",
                remedy="Remove that one with etcdctl, or abort and remove again.",
            )
    return None


def rejoined(victim: Victim, topology: Topology) -> Blocker | None:
    """Destroying a machine whose server has joined etcd again could cost quorum."""
    if topology.etcd_error:
        return Blocker.of(topology.etcd_error)
    if (blocker := other_member_of_that_name(victim, topology)) is None:
        return None
    name = topology.distribution
    annotate = f"kubectl annotate node {victim.name} {name.removal_annotation}=true --overwrite"
    return blocker.but(
        message=f"{name} has restarted on {victim.name} and joined etcd again",
        remedy=f"Disable its service so that it cannot restart, and remove the member: {annotate}",
    )


def may_overtake(victim: Victim, topology: Topology) -> bool:
    """An unhealthy member skips the queue, so that a stuck drain never blocks a repair."""
    member = topology.member(victim.member_id)
    return member is not None and not member.healthy


def may_withdraw(asked_ago: float | None, still_listed: bool) -> bool:
    """Returns False while an unanswered request to remove the member could still take effect."""
    if asked_ago is None:  # No request is unanswered.
        return True
    return still_listed and asked_ago > ATTEMPT_SECONDS


def machine_is_gone(destroyed: bool, power: MachineState | None, kubelet_is_alive: bool) -> bool:
    """`destroyed` comes from the provider's `destroy`, and `power` from its optional `status`."""
    if power is None:
        return destroyed
    # After a failed destroy, "absent" is not believed while the kubelet still sends heartbeats.
    return power is MachineState.ABSENT and (destroyed or not kubelet_is_alive)
