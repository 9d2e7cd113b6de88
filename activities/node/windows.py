"""The second look at the windows, just before a node's action or its point of no return."""

from activities.runtime.messages import VictimInput
from offramp.cluster.cluster import Cluster
from offramp.model.claim import Claim
from offramp.model.errors import RetryableError
from offramp.model.policy import WINDOW
from offramp.rules.policy.windows import why_closed


class WindowClosed(RetryableError):
    """The workflow gives the node back when it sees this blocker."""

    kind = subject = WINDOW


def require_open_window(cluster: Cluster, params: VictimInput, claim: Claim) -> None:
    if claim.committed or claim.any_time or WINDOW in params.released:
        return
    config, target = cluster.config, params.victim.target
    if closed := why_closed(config.windows, config.freezes, cluster.kube.now(), target):
        raise WindowClosed(closed.message)
