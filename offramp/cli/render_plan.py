"""Renders a plan for 80 columns. `-o json` shows everything that this leaves out."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from offramp.cli.text import field, wrapped
from offramp.model.config import RebootPolicy
from offramp.model.etcd import describe_access
from offramp.model.maintenance import DRAIN, RETURN
from offramp.model.plan import EtcdPlan, Plan, PlannedCommand, PlannedDrain, PlannedRemoval, Voters
from offramp.model.provider import REBOOT, UPGRADE
from offramp.model.wording import count, join_some

_MAX_IN_FULL = 10
_MAX_WARNINGS = 12


def describe_plan(plan: Plan) -> str:
    return "\n".join(_lines(plan))


def _lines(plan: Plan) -> Iterator[str]:
    flavour = "" if plan.distribution == "unknown" else f", {plan.distribution}"
    yield from wrapped(f"{plan.summary} (cluster {plan.cluster}{flavour})")
    if len(plan.order) > 1:
        more = f", and {len(plan.order) - 14} more" if len(plan.order) > 14 else ""
        yield ""
        yield from field("Order", ", ".join(plan.order[:14]) + more, 0)
    is_drain = plan.work is not None and plan.work.action == DRAIN and len(plan.maintenances) > 1
    if is_drain or (plan.kind == "removal" and len(plan.removals) > 1):
        pace = f"up to {plan.max_unavailable} worker nodes at a time"
        yield from field("Pace", "one node at a time" if plan.max_unavailable == 1 else pace, 0)
    if plan.excluded:
        yield from field("Excluded", join_some(plan.excluded, 14), 0)
    if plan.work and not plan.work.drains:
        has_none = plan.work.reboot is RebootPolicy.NEVER
        yield from field("Drain", "none" if has_none else "only before a reboot", 0)
    if plan.details:
        yield ""
    for detail in plan.details:
        yield from wrapped(detail.message, f"{detail.name:<11} ", " " * 12)
    if plan.etcd:
        yield ""
        yield from _etcd(plan.etcd)
    if plan.snapshot:
        yield from field("Snapshot", f"{plan.snapshot}, before the first node")
    quiet = 0
    nodes: list[PlannedDrain] = [*plan.removals, *plan.maintenances]
    if plan.work and plan.work.action == RETURN:
        yield from (f"  {each.victim.name} {each.reason}" for each in nodes)
    for place, planned in enumerate([] if plan.work and plan.work.action == RETURN else nodes):
        # A warning about the last node matters as much as one about the first.
        if place < _MAX_IN_FULL or any(w.kind != "machine" for w in planned.warnings):
            yield ""
            yield from _node(planned, in_full=not plan.batch or not _is_alike(nodes, place))
        else:
            quiet += 1
    if quiet:
        noun = "more node" if plan.work else "more removal"
        yield from ("", f"{count(quiet, noun)} with nothing to warn of.")
    if plan.work and not (nodes or plan.refusals or plan.left_out):
        yield from ("", "There is nothing to do.")
    if plan.additions:
        first = plan.additions[0]
        yield from ("", f"{count(len(plan.additions), 'new machine')} {first.version}".rstrip())
        yield from field("Provider", _command(first.commands[0]))
    if plan.left_out:
        yield ""
        for name, why in sorted(plan.left_out.items())[:_MAX_WARNINGS]:
            yield from wrapped(f"{name}: {why}", "Left out: ", "  ")
        left_out = count(len(plan.left_out), "machine")
        yield f"With {left_out} left out, this ends incomplete."
    # That is true of every reboot of three members, and the line Weakest says it.
    warnings = [w for w in plan.warnings if not (plan.work and w.kind == "fault-tolerance")]
    sections = {"Warning": warnings, "Unknown": plan.unknown, "Refused": plan.refusals}
    for title, findings in sections.items():
        if findings:
            yield ""
        for finding in findings:
            yield from wrapped(finding.message, f"{title}: ", "  ")


def _etcd(etcd: EtcdPlan) -> Iterator[str]:
    def line(voters: Voters) -> str:
        tolerates = f"tolerates {count(voters.tolerated, 'failure')}"
        standing = tolerates if voters.tolerated >= 0 else "NO QUORUM"
        return f"{count(voters.voters, 'voter')}, {voters.healthy} healthy, {standing}"

    yield from wrapped(
        f"etcd is reached {describe_access(etcd.access)}. Its leader is {etcd.leader or 'unknown'}."
    )
    yield from field("Before", line(etcd.before))
    yield from field("Weakest", line(etcd.weakest))
    yield from field("After", line(etcd.after))
    if len(etcd.counts) > 2:
        yield from field("Voters", " → ".join(map(str, etcd.counts)))


def _is_alike(nodes: Sequence[PlannedDrain], place: int) -> bool:
    """A batch's limits and commands are shown again only where they change."""
    this, before = nodes[place], nodes[place - 1]
    return place > 0 and (this.limits, this.commands) == (before.limits, before.commands)


def _node(planned: PlannedDrain, in_full: bool) -> Iterator[str]:
    victim = planned.victim
    role = "control plane" if victim.control_plane else "worker"
    member = f", etcd member {victim.member_id}" if victim.member_id else ""
    yield from wrapped(f"{victim.name} ({role}{member}): {planned.reason}", "", "  ")
    if planned.successor:
        yield from field("Leadership", f"moves to {planned.successor}")
    for place, line in enumerate(planned.changes):
        yield from field("" if place else "Change", line)
    if not victim.node_uid:
        yield from field("Drain", "none: it has no Node")
    elif planned.pods_unknown:
        yield from field("Evict", "unknown")
    elif planned.evicted:
        pods = count(len(planned.evicted), "pod")
        yield from field("Evict", f"{pods}: {join_some(planned.evicted, 4)}")
    if planned.surged:
        yield from field("Surge", f"a new pod starts first for {join_some(planned.surged, 4)}")
    if planned.awaited:
        yield from field("Wait for", join_some(planned.awaited, 4))
    if planned.skipped:
        reasons = sorted(Counter(planned.skipped.values()).items())
        yield from field("Leave", ", ".join(f"{count(n, 'pod')} ({why})" for why, n in reasons))
    if victim.node_uid and in_full and planned.limits.is_set:
        yield from field("Limits", planned.limits.describe())
    for command in planned.commands if in_full else ():
        if command.phase == "destroy":
            identity = victim.machine.identity or victim.name
            how = f"deleting Machine {victim.owner.name}" if victim.owner else _command(command)
            yield from field("Destroy", f"{identity}, by {how}")
        elif command.phase == "shutdown":
            yield from field("Stop", f"its API server when its member has gone, {command.how}")
        elif command.phase in ("action", REBOOT, UPGRADE):
            yield from field(command.phase.capitalize(), _command(command))
        else:
            how = _how(command) or "an annotation; waits until it is removed"
            yield from field("Hook", f"{command.phase} {command.name}: {how}")
    if isinstance(planned, PlannedRemoval):
        yield from field(
            "No return", f"from {planned.point_of_no_return} on; abort works until then"
        )
    for warning in planned.warnings[:_MAX_WARNINGS]:
        yield from wrapped(warning.message, "  ! ")
    if (hidden := len(planned.warnings) - _MAX_WARNINGS) > 0:
        yield f"  ! and {hidden} more; -o json lists them"


def _command(command: PlannedCommand) -> str:
    by_hand = "a person does it" + ("" if command.phase == REBOOT else ", and confirms")
    return f"{command.name}: {_how(command) or by_hand}"


def _how(command: PlannedCommand) -> str:
    return ", ".join(filter(None, (shlex.join(command.command), command.how)))
