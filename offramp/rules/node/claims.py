"""What an operation does with a claim that another operation has left, or still holds."""

from offramp.model.claim import Claim
from offramp.model.config import Config
from offramp.model.errors import Refused
from offramp.model.kubernetes import Node
from offramp.model.maintenance import (
    POWER_OFF,
    POWER_ON,
    REBOOT,
    RETURN,
    HostWork,
    MaintenanceRequest,
    MaintenanceState,
    Work,
)
from offramp.model.node import NodeRequest, Victim
from offramp.rules.node.proof import has_rebooted

# These keep other tools from repairing or removing a node that is down on purpose.
LEAVE_ALONE_LABELS = {"remediation.medik8s.io/exclude-from-remediation": "true"}
LEAVE_ALONE_ANNOTATIONS = {
    "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true",
    "karpenter.sh/do-not-disrupt": "true",
}
SKIP_REMEDIATION = "cluster.x-k8s.io/skip-remediation"


def must_ask(config: Config, claim: Claim) -> bool:
    """What has gone too far to be undone, or rolls back a failed join, must finish in any case."""
    return config.restricts_nodes and not (claim.committed or claim.is_rollback)


def why_not_maintained(
    victim: Victim, node: Node | None, claim: Claim | None, work: Work
) -> Refused | None:
    name = victim.name
    if claim and not claim.is_maintenance:
        return Refused(f"{name} is being removed", f"Let that finish, or: offramp abort {name}")
    if claim is None and work.action == RETURN:
        if node and node.cordoned:
            cause = f"Offramp did not cordon {name}, so it does not put it back"
            return Refused(cause, f"To lift that cordon: kubectl uncordon {name}")
        return None
    earlier = claim.maintenance.work if claim and claim.maintenance else work
    if work.action not in (earlier.action, RETURN):
        cause = f"{name} is in another maintenance, {earlier.action}"
        return Refused(cause, f"End that first: offramp return {name}")
    if claim and claim.run and work.version not in ("", earlier.version):
        cause = f"{name} is being upgraded to {earlier.version}"
        return Refused(cause, f"Finish that first, or: offramp return {name}")
    if node and REBOOT in work.provider_actions and not node.boot_id:
        cause = f"{name} reports no boot ID, so a reboot could not be proved"
        return Refused(cause, "Use offramp drain and offramp return around your own reboot.")
    return None


def taken_up(claim: Claim, request: MaintenanceRequest, node: Node | None) -> Claim:
    """Returns the claim with which a new run of a maintenance goes on.

    After a terminated run it is the same request, so nothing is repeated. After an abort it is a
    new one, and what did not happen then is tried again.
    """
    state, work = claim.maintenance, request.work
    assert state is not None
    if work.action == RETURN:
        return claim.but(maintenance=state.but(work=state.work.but(min_ready=work.min_ready)))
    # An upgrade that ran to its end and was never proved has not done its work.
    all_again = bool(work.version) and (state.is_complete or work.version != state.work.version)
    state = state.but(work=work, batch=request.batch or state.batch)
    if not claim.run:
        state = _with_unfinished_work_due(state, node, all_again)
    provider = claim.victim.provider if request.provider is None else request.provider or None
    return claim.but(maintenance=state, victim=claim.victim.but(provider=provider))


def _with_unfinished_work_due(
    state: MaintenanceState, node: Node | None, all_again: bool
) -> MaintenanceState:
    host_work = dict(state.host_work)
    for name, each in state.host_work.items():
        happened = has_rebooted(state, node) if name in (REBOOT, POWER_OFF, POWER_ON) else each.done
        if all_again or not happened:
            host_work[name] = HostWork(attempt=each.attempt + 1, started_at=each.started_at)
    return state.but(host_work=host_work, expected_since=None, heartbeat=None)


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
    )
    return new.but(**{name: getattr(claim, name) for name in kept})


def back_to_maintenance(claim: Claim) -> Claim | None:
    """An aborted removal must not uncordon a node that its maintenance never proved well."""
    state = claim.maintenance
    if claim.is_maintenance or state is None or not state.out_since or state.uncordoned_at:
        return None
    return claim.but(purpose="maintenance", run="", committed=True, drained=True, aborting=False)
