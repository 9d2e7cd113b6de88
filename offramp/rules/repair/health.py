"""Whether a Node is unhealthy, whether that has lasted, and whether it is Offramp's to repair."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from offramp.model.claim import Claim
from offramp.model.etcd import Member
from offramp.model.group import Repair
from offramp.model.kubernetes import LONG_AGO, Node
from offramp.model.names import CLUSTER_API_MACHINE, OUT_OF_SERVICE_TAINT
from offramp.model.repair import Attempt, Episode
from offramp.rules.node.availability import IN_MAINTENANCE, other_tool

_FLAPS, _FLAPS_WITHIN, _MAX_EPISODES = 3, timedelta(hours=1), 20
_OTHERS_MARKS = (
    OUT_OF_SERVICE_TAINT,
    CLUSTER_API_MACHINE,
    "remediation.medik8s.io/exclude-from-remediation",
    "karpenter.sh/nodepool",
)


@dataclass(frozen=True)
class Problem:
    text: str
    since: datetime | None
    """When the Node says that it began. A probe of etcd cannot say."""
    patience: timedelta


def problem_of(repair: Repair, node: Node, member: Member | None) -> Problem | None:
    """Of several problems, this gives the one that is to be repaired soonest."""
    problems = [
        Problem(f"has the condition {kind}", since, bad.lasts)
        for bad in repair.conditions
        for kind, status, since in node.conditions
        if (kind, status) == (bad.type, bad.status)
    ]
    if not node.ready:
        problems.append(Problem("is not Ready", node.ready_since, repair.after))
    # An alarm is the whole cluster's trouble, and a new machine would not end it.
    elif member and not member.healthy and not member.has_alarm:
        problems.append(Problem("has an etcd member that fails its probes", None, repair.after))
    return min(problems, key=lambda each: each.patience, default=None)


def why_left_alone(node: Node, claim: Claim | None) -> str | None:
    """A maintenance that is still waiting makes way for a repair."""
    if claim and (claim.is_repair or not claim.is_waiting):
        return None if claim.is_repair else f"it is {IN_MAINTENANCE}"
    if tool := other_tool(node):
        return f"{tool} is working on it"
    ours = claim.maintenance.labels if claim and claim.maintenance else ()
    keys = {*node.taints, *node.labels, *node.annotations}.difference(ours)
    if marks := [key for key in _OTHERS_MARKS if key in keys]:
        return f"it is marked {marks[0]}"
    return "somebody has cordoned it" if node.cordoned else None


def with_episodes(
    earlier: Mapping[str, Sequence[Episode]],
    problems: Mapping[str, Problem],
    watched_since: datetime,
    now: datetime,
) -> dict[str, list[Episode]]:
    """No time counts from before `watched_since`, when Offramp could not see for itself."""
    episodes = {}
    for uid in sorted(earlier.keys() | problems.keys()):
        own, problem = list(earlier.get(uid, ())), problems.get(uid)
        if own and own[-1].end is None:
            own[-1] = Episode(start=max(own[-1].start, watched_since), end=None if problem else now)
        elif problem:
            own.append(Episode(start=min(max(problem.since or now, watched_since), now)))
        if recent := [each for each in own if now - (each.end or now) < _FLAPS_WITHIN]:
            episodes[uid] = recent[-_MAX_EPISODES:]
    return episodes


def without_cured(
    episodes: Mapping[str, list[Episode]], attempts: Sequence[Attempt], after: timedelta
) -> dict[str, list[Episode]]:
    """Only short failures add up. One that a repair has ended, or that was long, is over."""
    kept = {}
    for uid, own in episodes.items():
        tried_at = max((each.at for each in attempts if each.node_uid == uid), default=LONG_AGO)
        left = [e for e in own if not e.end or (e.start > tried_at and e.end - e.start < after)]
        if left:
            kept[uid] = left
    return kept


def has_lasted(episodes: Sequence[Episode], problem: Problem, now: datetime) -> bool:
    """Short failures add up only on a Node that keeps failing."""
    lengths = [(each.end or now) - each.start for each in episodes]
    counted = lengths if len(lengths) >= _FLAPS else lengths[-1:]
    return sum(counted, timedelta(0)) >= problem.patience or len(lengths) >= _MAX_EPISODES
