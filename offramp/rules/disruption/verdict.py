"""The one check before a node is cordoned, and again before its action or point of no return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta

from offramp.model.batch import BatchRecord
from offramp.model.blocker import Blocker
from offramp.model.duration import format_duration
from offramp.model.policy import WINDOW, Gate, Per
from offramp.model.rollout import GroupRecord
from offramp.rules.disruption.exemptions import why_it_is_broken
from offramp.rules.disruption.parents import why_it_is_not_ours_to_take, why_it_is_not_wanted
from offramp.rules.disruption.places import why_there_is_no_place
from offramp.rules.disruption.situation import Others, Situation
from offramp.rules.node.hooks import release_command
from offramp.rules.node.protections import protections_of
from offramp.rules.policy.approvals import Proposal, approval_per, for_batch, for_group, for_node
from offramp.rules.policy.windows import why_closed


@dataclass(frozen=True)
class GateReading:
    closed_because: str | None = None
    has_passed_for: timedelta = timedelta(0)


@dataclass
class Verdict:
    blockers: list[Blocker] = field(default_factory=list)
    gives_back: bool = False
    """True if a node that has been drained is to wait in service, and not as it is."""
    exceptions: dict[str, str] = field(default_factory=dict)
    """What the node goes past because it is broken, and the reason."""


def judge(seen: Situation, gates: Mapping[str, GateReading], others: Others | None) -> Verdict:
    """`gates` has those of `gates_to_read`. `others` may be None only if no limit can apply."""
    verdict = judge_alone(seen)
    if not verdict.blockers:
        for gate in gates_to_read(seen):
            _unless_broken(seen, verdict, f"gate {gate.name}", _gate(seen, gate, gates[gate.name]))
    if others and (blocker := why_there_is_no_place(seen, others)):
        verdict.blockers.append(blocker)
        verdict.gives_back = True
    return verdict


def judge_alone(seen: Situation) -> Verdict:
    """The part of `judge` that needs no further reading. It can forbid, but never allow."""
    config, claim, verdict = seen.config, seen.claim, Verdict()
    verdict.blockers += filter(None, [why_it_needs_approval(seen), why_it_is_not_wanted(seen)])
    closed = None
    if not (claim.any_time or WINDOW in seen.waived_by_group):
        closed = why_closed(config.windows, config.freezes, seen.now, claim.victim.target)
    verdict.gives_back = _unless_broken(seen, verdict, "the windows", closed)
    if blocker := why_it_is_not_ours_to_take(seen):
        verdict.blockers.append(blocker)
        verdict.gives_back = True
    return verdict


def gates_to_read(seen: Situation) -> list[Gate]:
    released = {*seen.permit.released_gates, *seen.waived_by_group}
    gates = (gate for gate in seen.config.gates if gate.name not in released)
    return [gate for gate in gates if not (gate.once and seen.permit.is_given)]


def needed_approval(seen: Situation) -> tuple[Proposal, BatchRecord | GroupRecord | None] | None:
    """Returns what a second person must approve, and the parent if one approval covers it all."""
    claim, limits = seen.claim, seen.permit.limits
    per = approval_per(seen.config.approvals, claim.victim.machine.role)
    # Taking the rule out of offramp.yaml is no approval.
    if (per := per or protections_of(claim, seen.config).approval) is None:
        return None
    if per is Per.OPERATION and seen.batch:
        return for_batch(seen.batch, limits), seen.batch
    if per is Per.OPERATION and seen.parent_group and seen.group and seen.spec:
        return for_group(seen.group, limits), seen.parent_group
    return for_node(claim, limits), None


def requesters(seen: Situation) -> list[str]:
    return [by for by in (seen.parent_group.by if seen.parent_group else "", seen.claim.by) if by]


def why_it_needs_approval(seen: Situation) -> Blocker | None:
    if (needed := needed_approval(seen)) is None:
        return None
    proposal, parent = needed
    if proposal.plan == seen.permit.approved or (parent and proposal.plan in parent.approved):
        return None
    return proposal.blocker(seen.claim.victim.target, next(iter(requesters(seen)), ""))


def _gate(seen: Situation, gate: Gate, reading: GateReading) -> Blocker | None:
    if not (why := reading.closed_because) and reading.has_passed_for >= gate.holds_for:
        return None
    release = release_command(seen.claim.victim.target, gate.name)
    remedy = f"To go on without it: {release} --reason <why>"
    if why and seen.claim.has_begun:
        remedy = f"If a drain always closes it, give it `once: true`. {remedy}"
    state = (
        f"is closed: {why}" if why else f"must keep passing for {format_duration(gate.holds_for)}"
    )
    kind, message = "gate" if why else "settling", f"gate {gate.name} {state}"
    return Blocker(kind=kind, name=gate.name, message=message, remedy=remedy)


def _unless_broken(seen: Situation, verdict: Verdict, what: str, blocker: Blocker | None) -> bool:
    """Returns True if the blocker stands. Only a removal or a repair ends a node's trouble."""
    if blocker is None:
        return False
    if (seen.claim.is_repair or not seen.claim.is_maintenance) and (why := why_it_is_broken(seen)):
        name = seen.claim.victim.name
        verdict.exceptions[f"went on without {what}"] = f"{name} {why}"
        return False
    verdict.blockers.append(blocker)
    return True
