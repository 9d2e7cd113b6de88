"""A group's next repair: reboot, then replace, then stop and ask. Each pass looks afresh."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from offramp.model.blocker import Blocker
from offramp.model.claim import Claim
from offramp.model.duration import format_duration
from offramp.model.etcd import Member
from offramp.model.group import Repair, RepairStep
from offramp.model.kubernetes import Node
from offramp.model.repair import Attempt, RepairMemory
from offramp.model.wording import join_some
from offramp.rules.etcd.quorum import count_voters, why_member_must_run, why_member_must_stay
from offramp.rules.group.moves import resolve
from offramp.rules.repair.health import (
    Problem,
    has_lasted,
    problem_of,
    why_left_alone,
    with_episodes,
    without_cured,
)
from offramp.rules.topology import Topology

REPAIR = "repair"
LOST_QUORUM = "If etcd has lost quorum, repair changes nothing: offramp etcd recover --dry-run"
_REMEMBERED_FOR = timedelta(days=1)
_MAX_BLOCKERS = 3


@dataclass(frozen=True)
class RepairFacts:
    group: str
    repair: Repair
    nodes: Sequence[Node]
    """The group's Nodes, without those that leave for another reason."""
    topology: Topology
    now: datetime
    watched_since: datetime
    members: Mapping[str, Member] = field(default_factory=dict)
    maintenances: Mapping[str, Claim] = field(default_factory=dict)
    """These two are keyed by the Node's name."""
    possible: Collection[RepairStep] = tuple(RepairStep)
    """The steps that the group's provider can do."""
    running: Mapping[str, RepairStep] = field(default_factory=dict)
    """The repairs that are under way, by Node UID."""
    expected_down: Collection[str] = ()
    """The names of the cluster's Nodes that are joining, or are being removed on purpose."""
    is_busy: bool = False
    """True while a machine joins, or while a control plane changes."""


@dataclass
class RepairDecision:
    memory: RepairMemory
    start: tuple[RepairStep, Node, str] | None = None
    put_back: Node | None = None
    """A Node that has recovered, and that an unfinished repair has left cordoned."""
    unwanted: list[str] = field(default_factory=list)
    """The UIDs of the Nodes whose repair is to be called off, if it still can be."""
    blockers: list[Blocker] = field(default_factory=list)


def decide_repair(facts: RepairFacts, earlier: RepairMemory) -> RepairDecision:
    problems = {
        node.uid: problem
        for node in facts.nodes
        if (problem := problem_of(facts.repair, node, facts.members.get(node.name)))
        and (
            node.uid in facts.running or not why_left_alone(node, facts.maintenances.get(node.name))
        )
    }
    storm = _storm(facts)
    decision = RepairDecision(_remember(facts, earlier, problems, in_storm=storm is not None))
    decision.unwanted = [uid for uid in facts.running if storm or uid not in problems]
    ailing = sorted((node for node in facts.nodes if node.uid in problems), key=lambda n: n.name)
    if ailing and (
        obstacle := _lost_quorum(facts) or storm or _cooling_down(facts, decision.memory)
    ):
        decision.blockers.append(obstacle)
        return decision
    for node in ailing:
        _consider(facts, decision, node, problems[node.uid])
    for node in facts.nodes:
        claim = facts.maintenances.get(node.name)
        is_left = claim and claim.is_repair and not claim.run and node.uid not in facts.running
        if is_left and node.uid not in problems:
            decision.put_back = node
    del decision.blockers[_MAX_BLOCKERS:]
    return decision


def forecast_repair(facts: RepairFacts, memory: RepairMemory) -> Iterator[str]:
    """Says for a plan what would be repaired now, and what would not."""
    decision = decide_repair(facts, memory)
    if decision.start:
        step, node, why = decision.start
        yield f"repair would {step.lower()} {node.name} now, as {why}"
    yield from (blocker.message for blocker in decision.blockers)
    for node in facts.nodes:
        is_unhealthy = problem_of(facts.repair, node, facts.members.get(node.name))
        if node.uid in facts.running:
            yield f"{node.name} is being repaired"
        elif is_unhealthy and (reason := why_left_alone(node, facts.maintenances.get(node.name))):
            yield f"repair leaves {node.name} alone, as {reason}"


def _remember(
    facts: RepairFacts, earlier: RepairMemory, problems: Mapping[str, Problem], in_storm: bool
) -> RepairMemory:
    ailing = [node for node in facts.nodes if node.uid in problems]
    episodes = with_episodes(earlier.episodes, problems, facts.watched_since, facts.now)
    return RepairMemory(
        episodes=without_cured(episodes, earlier.attempts, facts.repair.after),
        # An attempt is never forgotten while a Node that it concerns is still unhealthy.
        attempts=[
            each
            for each in earlier.attempts
            if facts.now - each.at < _REMEMBERED_FOR or any(_concerns(each, n) for n in ailing)
        ],
        in_storm=in_storm,
        storm_ended_at=facts.now if earlier.in_storm and not in_storm else earlier.storm_ended_at,
    )


def _concerns(attempt: Attempt, node: Node) -> bool:
    """Any machine made since a replacement may have the same fault, such as a bad image."""
    is_successor = attempt.step is RepairStep.REPLACE and node.created >= attempt.at.replace(
        microsecond=0
    )
    # A machine that reboots may register its Node again.
    is_same_name = attempt.step is RepairStep.REBOOT and attempt.node == node.name
    return is_successor or is_same_name or attempt.node_uid == node.uid


def _storm(facts: RepairFacts) -> Blocker | None:
    """A fault in the network looks like many dead nodes, also in other groups."""
    amount = facts.repair.max_unhealthy
    on_purpose = {n for n, c in facts.maintenances.items() if not (c.is_repair or c.is_waiting)}
    on_purpose |= set(facts.expected_down)
    for where, nodes in (("the group", facts.nodes), ("the cluster", facts.topology.nodes)):
        unhealthy = [
            node.name
            for node in nodes
            if node.name not in on_purpose
            and problem_of(facts.repair, node, facts.members.get(node.name))
        ]
        # A percentage of a small group would otherwise never allow a single repair.
        most = max(resolve(amount, len(nodes), round_up=False), amount not in (0, "0%"))
        if len(unhealthy) > most:
            return Blocker(
                kind=REPAIR,
                name="TooManyUnhealthy",
                message=f"{len(unhealthy)} of the {len(nodes)} Nodes in {where} are unhealthy "
                f"({join_some(unhealthy)}), above maxUnhealthy {amount}, so nothing is repaired",
                remedy="Look for a cause that they share, such as the network.",
            )
    return None


def _cooling_down(facts: RepairFacts, memory: RepairMemory) -> Blocker | None:
    if memory.storm_ended_at is None or facts.now - memory.storm_ended_at >= facts.repair.after:
        return None
    wait = format_duration(facts.repair.after)
    message = f"many Nodes were unhealthy, and the last of them have {wait} to come back"
    return Blocker(kind="settling", name="AfterStorm", message=message)


def _lost_quorum(facts: RepairFacts) -> Blocker | None:
    view, problem = facts.topology.etcd, facts.topology.etcd_error
    if not problem and (
        view is None or (view.confirmed and count_voters(view.voters).tolerated >= 0)
    ):
        return None
    message = problem.cause if problem else "etcd has no quorum"
    return Blocker(kind=REPAIR, name="NoQuorum", message=message, remedy=LOST_QUORUM)


def _consider(facts: RepairFacts, decision: RepairDecision, node: Node, problem: Problem) -> None:
    memory, what = decision.memory, f"{node.name} {problem.text}"
    if _is_under_repair(facts, memory, node):
        return
    if not has_lasted(memory.episodes[node.uid], problem, facts.now):
        message = f"{what}, and is repaired if that lasts {format_duration(problem.patience)}"
        decision.blockers.append(Blocker(kind="settling", name="Unhealthy", message=message))
        return
    tried = [each for each in memory.attempts if _concerns(each, node)]
    due = [
        s for s in facts.repair.steps if s in facts.possible and all(a.step is not s for a in tried)
    ]
    if not due:
        memory.has_given_up = True
        decision.blockers.insert(0, _given_up(facts, node, what, tried))
    elif why := _why_etcd_forbids(facts, node, due[0]):
        decision.blockers.append(
            Blocker(kind="quorum", name=node.name, message=f"{what}, but {why}")
        )
    elif not (facts.is_busy or decision.start or _is_another_under_repair(facts, memory, node)):
        decision.start = (
            due[0],
            node,
            f"it {problem.text}"
            + ", although it was rebooted" * bool(due[0] is RepairStep.REPLACE and tried),
        )


def _is_under_repair(facts: RepairFacts, memory: RepairMemory, node: Node) -> bool:
    """A reboot has until rebootTimeout, counted from when the host was first touched."""
    if (step := facts.running.get(node.uid)) is RepairStep.REPLACE:
        return True
    claim = facts.maintenances.get(node.name)
    began = claim.maintenance.out_since if claim and claim.maintenance else None
    if step and began is None:
        return True
    reboots = [
        a.at for a in memory.attempts if (a.step, a.node_uid) == (RepairStep.REBOOT, node.uid)
    ]
    began = began or max(reboots, default=None)
    return began is not None and facts.now - began < facts.repair.reboot_timeout


def _is_another_under_repair(facts: RepairFacts, memory: RepairMemory, node: Node) -> bool:
    others = [each for each in facts.nodes if each.uid in facts.running and each is not node]
    return RepairStep.REPLACE in facts.running.values() or any(
        _is_under_repair(facts, memory, each) for each in others
    )


def _why_etcd_forbids(facts: RepairFacts, node: Node, step: RepairStep) -> str | None:
    view, member = facts.topology.etcd, facts.members.get(node.name)
    if view is None or member is None:
        return None
    return (why_member_must_run if step is RepairStep.REBOOT else why_member_must_stay)(
        view, member
    )


def _given_up(facts: RepairFacts, node: Node, what: str, tried: Sequence[Attempt]) -> Blocker:
    verbs = {RepairStep.REBOOT: "rebooted", RepairStep.REPLACE: "replaced"}
    reasons = [f"it has {verbs[each.step]} {each.node}" for each in tried]
    reasons += [
        f"its provider cannot {s.lower()}" for s in facts.repair.steps if s not in facts.possible
    ]
    return Blocker(
        kind=REPAIR,
        name="RepairStopped",
        message=f"{what}, and repair has stopped: {', and '.join(reasons)}",
        remedy=f"Mend it, or: offramp remove {node.name}. "
        f"To try again: offramp resume group/{facts.group}",
    )
