"""What an operation does with a claim that another operation has left, or still holds."""

from datetime import datetime

from offramp.model.claim import Claim, Permit
from offramp.model.config import Config
from offramp.model.errors import Refused
from offramp.model.kubernetes import Node
from offramp.model.maintenance import RETURN, Work
from offramp.model.names import EXCLUDE_FROM_LOAD_BALANCERS
from offramp.model.node import NodeRequest, Victim
from offramp.model.provider import REBOOT
from offramp.rules.node.availability import describe_claim
from offramp.rules.node.protections import configured_protections
from offramp.work.kinds import kind_of

# These keep other tools from repairing or removing a node that is down on purpose.
LEAVE_ALONE_LABELS = {"remediation.medik8s.io/exclude-from-remediation": "true"}
LEAVE_ALONE_ANNOTATIONS = {
    "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true",
    "karpenter.sh/do-not-disrupt": "true",
}
SKIP_REMEDIATION = "cluster.x-k8s.io/skip-remediation"


def taken_by(claim: Claim, run: str, by: str, config: Config, now: datetime) -> Claim:
    """Nothing that an earlier run was allowed counts for this one."""
    if claim.run != run:
        protections = configured_protections(config, claim.victim.machine.role)
        claim = claim.but(protections=protections, permit=Permit(asked_at=now), any_time=False)
    # What cannot be undone any more, or rolls back a failed join, has its place already.
    must_ask = not (claim.committed or claim.is_rollback)
    return claim.but(run=run, by=by, aborting=False, awaits_permission=must_ask)


def what_is_left(node: Node) -> str | None:
    """Says which of Offramp's marks a Node has that no claim accounts for, and what to do."""
    is_out = node.labels.get(EXCLUDE_FROM_LOAD_BALANCERS) == "offramp"
    is_marked = (LEAVE_ALONE_LABELS.items() <= node.labels.items()) and (
        LEAVE_ALONE_ANNOTATIONS.items() <= node.annotations.items()
    )
    if not (is_out or is_marked):
        return None
    labels = [EXCLUDE_FROM_LOAD_BALANCERS] * is_out + [*LEAVE_ALONE_LABELS] * is_marked
    commands = [f"kubectl uncordon {node.name}"] * node.cordoned
    commands.append(f"kubectl label node {node.name} {'- '.join(labels)}-")
    if is_marked:
        commands.append(f"kubectl annotate node {node.name} {'- '.join(LEAVE_ALONE_ANNOTATIONS)}-")
    state = "is cordoned, and has" if node.cordoned else "has"
    return (
        f"{node.name} {state} Offramp's marks, and work on its host may still be running. "
        f"Once you have seen that it is well: {'; '.join(commands)}"
    )


def why_not_maintained(
    victim: Victim, node: Node | None, claim: Claim | None, work: Work
) -> Refused | None:
    name = victim.name
    if claim and not claim.is_maintenance:
        return Refused(f"{name} is being removed", f"Let that finish, or: offramp abort {name}")
    if claim is None and kind_of(work).only_returns:
        if node and node.cordoned and (left := what_is_left(node)):
            return Refused(f"the record of the operation that took {name} out is gone", left)
        if node and node.cordoned:
            cause = f"Offramp did not cordon {name}, so it does not put it back"
            return Refused(cause, f"To lift that cordon: kubectl uncordon {name}")
        return None
    earlier = claim.maintenance.work if claim and claim.maintenance else work
    if work.action not in (earlier.action, RETURN):
        assert claim is not None
        cause = f"{name} is taken: {describe_claim(claim)}"
        return Refused(cause, f"End that first: offramp return {name}")
    if claim and claim.run and work.version not in ("", earlier.version):
        cause = f"{name} is being upgraded to {earlier.version}"
        return Refused(cause, f"Finish that first, or: offramp return {name}")
    if node and REBOOT in kind_of(work).provider_actions and not node.boot_id:
        cause = f"{name} reports no boot ID, so a reboot could not be proved"
        return Refused(cause, "Use offramp drain and offramp return around your own reboot.")
    return None


def may_take_over(request: NodeRequest, maintenance: Claim) -> bool:
    """Only a person takes a node from its maintenance, or a repair from its own reboot."""
    return not request.is_unattended or (request.is_repair and maintenance.is_repair)


def as_removal(claim: Claim, new: Claim) -> Claim:
    """The removal keeps the operation ID, and with it the control plane's turn."""
    kept = (
        "operation_id",
        "cordoned",
        "left_load_balancers",
        "cordoned_at",
        "maintenance",
        "is_fenced",
        "local_data",
        "workloads",
    )
    return new.but(**{name: getattr(claim, name) for name in kept})


def back_to_maintenance(claim: Claim) -> Claim | None:
    """An aborted removal must not uncordon a node that its maintenance never proved well."""
    state = claim.maintenance
    if claim.is_maintenance or state is None or not state.is_unproved:
        return None
    return claim.but(purpose="maintenance", run="", committed=True, drained=True, aborting=False)
