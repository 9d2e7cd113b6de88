"""Pods and volumes that reached a node after its drain, and would be lost with the machine."""

from collections.abc import Iterable
from datetime import datetime

from offramp.model.blocker import Blocker
from offramp.model.claim import Claim
from offramp.model.kubernetes import Node, Pod
from offramp.model.wording import join_some
from offramp.rules.drain.pods import DrainContext, PodAction, classify
from offramp.rules.node.hooks import release_command

NEW_PODS = "new-pods"


def why_drain_no_longer_holds(
    claim: Claim, node: Node, pods: Iterable[Pod], now: datetime
) -> Blocker | None:
    """The drain is not repeated once pre-terminate hooks have begun, so a user must decide."""
    context = DrainContext(now, give_up=True)
    landed = [
        pod.key
        for pod in pods
        if classify(pod, context).action is not PodAction.SKIP
        and not pod.finished
        and not (pod.deletion_timestamp and node.unreachable)
        # A cordon does not keep these pods away, so waiting for them would never end.
        and not pod.tolerates_cordon
        and not (pod.owner and pod.owner.uid in claim.returning)
    ]
    attached = set() if claim.volumes_left is None else set(node.volumes) - set(claim.volumes_left)
    if landed:
        message = f"pods have landed on {node.name} since its drain: {join_some(landed)}"
        first = f"Move them with kubectl drain {node.name} --ignore-daemonsets"
    elif attached:
        volumes = join_some(attached)
        message = f"volumes have been attached to {node.name} since its drain: {volumes}"
        first = "Let them detach"
    else:
        return None
    remedy = f"{first}, or go on and lose them: {release_command(claim.victim.target, NEW_PODS)}"
    return Blocker(kind=NEW_PODS, name=NEW_PODS, message=message, remedy=remedy)
