"""Renders a plan for 80 columns. `-o json` shows everything that this leaves out."""

import shlex
from collections import Counter
from collections.abc import Iterator

from offramp.cli.text import field, wrapped
from offramp.model.plan import EtcdPlan, Plan, PlannedCommand, PlannedRemoval, Voters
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
    if plan.etcd:
        yield ""
        yield from _etcd(plan.etcd)
    quiet = 0
    for place, removal in enumerate(plan.removals):
        # A warning about the last node matters as much as one about the first.
        if place < _MAX_IN_FULL or any(w.kind != "machine" for w in removal.warnings):
            yield ""
            yield from _removal(removal)
        else:
            quiet += 1
    if quiet:
        yield from ("", f"{count(quiet, 'more removal')} with nothing to warn of.")
    if plan.additions:
        first = plan.additions[0]
        yield from ("", f"{count(len(plan.additions), 'new machine')} {first.version}".rstrip())
        yield from field("Provider", _command(first.commands[0]))
    sections = {"Warning": plan.warnings, "Unknown": plan.unknown, "Refused": plan.refusals}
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

    yield f"etcd, by {etcd.access}; the leader is {etcd.leader or 'unknown'}"
    yield from field("Before", line(etcd.before))
    yield from field("Weakest", line(etcd.weakest))
    yield from field("After", line(etcd.after))
    if len(etcd.counts) > 2:
        yield from field("Voters", " → ".join(map(str, etcd.counts)))


def _removal(removal: PlannedRemoval) -> Iterator[str]:
    victim = removal.victim
    role = "control plane" if victim.control_plane else "worker"
    member = f", etcd member {victim.member_id}" if victim.member_id else ""
    yield from wrapped(f"{victim.name} ({role}{member}): {removal.reason}", "", "  ")
    if removal.successor:
        yield from field("Leadership", f"moves to {removal.successor}")
    if not victim.node_uid:
        yield from field("Drain", "none: it has no Node")
    elif removal.pods_unknown:
        yield from field("Evict", "unknown")
    else:
        pods = f": {join_some(removal.evicted, 4)}" if removal.evicted else ""
        yield from field("Evict", count(len(removal.evicted), "pod") + pods)
    if removal.awaited:
        yield from field("Wait for", join_some(removal.awaited, 4))
    if removal.skipped:
        reasons = sorted(Counter(removal.skipped.values()).items())
        yield from field("Leave", ", ".join(f"{count(n, 'pod')} ({why})" for why, n in reasons))
    if victim.node_uid:
        yield from field("Limits", removal.limits.describe())
    for command in removal.commands:
        if command.phase == "destroy":
            identity = victim.machine.identity or victim.name
            how = f"deleting Machine {victim.owner.name}" if victim.owner else _command(command)
            yield from field("Destroy", f"{identity}, by {how}")
        else:
            how = shlex.join(command.command) or "an annotation; waits until it is removed"
            yield from field("Hook", f"{command.phase} {command.name}: {how}")
    yield from field("No return", f"from {removal.point_of_no_return} on; abort works until then")
    for warning in removal.warnings[:_MAX_WARNINGS]:
        yield from wrapped(warning.message, "  ! ")
    if (hidden := len(removal.warnings) - _MAX_WARNINGS) > 0:
        yield f"  ! and {hidden} more; -o json lists them"


def _command(command: PlannedCommand) -> str:
    return f"{command.name}: {shlex.join(command.command) or 'a person does it, and confirms'}"
