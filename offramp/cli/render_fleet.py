"""A fleet's plan, the status of its run, and its clusters at a glance."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from offramp.cli.render_status import record, title, waits
from offramp.cli.text import columns, field, width, wrapped
from offramp.model.duration import format_duration, format_elapsed
from offramp.model.fleet import ClusterPlan, FleetPlan
from offramp.model.fleet_progress import ClusterRow, ClusterState, StageRow
from offramp.model.overview import Overview
from offramp.model.status import Status
from offramp.model.wording import count, join_some
from offramp.rules.display import most_telling

_MOST_CLUSTERS, _MOST_FINDINGS = 30, 12
_MARKS = {ClusterState.DONE: "✓", ClusterState.UNDER_WAY: "●", ClusterState.FAILED: "✗"}


def describe_fleet_plan(plan: FleetPlan) -> Iterator[str]:
    yield from wrapped(plan.summary + (f", as fleet/{plan.name}" if plan.name else ""))
    for stage in plan.stages:
        clusters = [each for each in plan.clusters if each.stage == stage.name]
        yield from ("", f"Stage {stage.name}: {_terms(stage)}")
        rows = [(f"  {c.plan.cluster if c.plan else c.file}", _planned(c)) for c in clusters]
        yield from columns(rows[:_MOST_CLUSTERS])
        if rows[_MOST_CLUSTERS:]:
            yield f"  and {len(rows) - _MOST_CLUSTERS} more; -o json lists them"
    plans = [each.plan for each in plan.clusters if each.plan and not each.done_before]
    findings: dict[str, list[str]] = {}
    for each in plans:
        warnings = [w for w in each.warnings if w.kind != "fault-tolerance"]
        warnings += [w for node in each.maintenances for w in node.warnings]
        for text in {
            *(f"Warning: {w.message}" for w in warnings),
            *(f"Unknown: {u.message}" for u in each.unknown),
        }:
            findings.setdefault(text, []).append(each.cluster)
    if findings or plan.refusals:
        yield ""
    for text, names in sorted(findings.items(), reverse=True)[:_MOST_FINDINGS]:
        yield from wrapped(text.replace(": ", f", {join_some(names)}: ", 1), "", "  ")
    if len(findings) > _MOST_FINDINGS:
        yield f"And {len(findings) - _MOST_FINDINGS} more; -o json lists them."
    for refused in plan.refusals[:_MOST_CLUSTERS]:
        yield from wrapped(f"{refused.file}: {refused.refusal}", "Refused: ", "  ")


def _terms(stage: StageRow) -> str:
    pace = "one cluster" if stage.max_parallel == 1 else f"{stage.max_parallel} clusters"
    soak = f", then well for {format_duration(stage.soak)}" if stage.soak else ""
    return f"{'after an approval, ' * stage.needs_approval}{pace} at a time{soak}"


def _planned(cluster: ClusterPlan) -> str:
    if cluster.refusal or cluster.plan is None:
        return "refused"
    if cluster.done_before:
        return "left out, as the last run has done it; to do it again, pass --restart"
    if cluster.plan.backup_place:
        return f"to {cluster.plan.backup_place}"
    names = [each.victim.name for each in cluster.plan.maintenances]
    return f"{count(len(names), 'node')}: {join_some(names, 4)}" if names else "nothing to do"


def describe_fleet(status: Status, height: int | None) -> Iterator[str]:
    now, fleet = datetime.now(UTC), status.fleet
    yield from title(status, now)
    for stage in fleet.stages if fleet else ():
        assert fleet is not None
        states = Counter(each.state for each in fleet.of_stage(stage))
        counts = ", ".join(f"{n} {state}" for state, n in states.items())
        soak = f"; well for {format_duration(stage.soak)}" if stage.soak and stage.soaked_at else ""
        approved = f"; approved by {stage.approved_by}" if stage.approved_by else ""
        yield from wrapped(counts + soak + approved, f"  {stage.name:<11} ")
    if fleet:
        room = max((height or 60) - 8 - len(fleet.stages) - 3 * len(status.blockers), 5)
        yield from ("", *cluster_table(most_telling(fleet.clusters, room)), "")
    if status.state.is_final:
        yield from field(status.state.capitalize(), status.message)
    yield from waits(status, now)
    yield from record(status)


def cluster_table(rows: Sequence[ClusterRow]) -> Iterator[str]:
    table = [("  CLUSTER", "STAGE", "STATE", "VERSIONS", "")]
    for row in rows:
        before, after = (",".join(each) for each in (row.versions_before, row.versions_after))
        versions = f"{before} → {after}" if after not in ("", before) else before
        table.append(
            (
                f"{_MARKS.get(row.state, ' ')} {row.name}",
                row.stage,
                row.state,
                versions,
                row.message,
            )
        )
    yield from (
        line[: width() - 1] + "…" if len(line) > width() else line for line in columns(table)
    )


def describe_overview(rows: Sequence[Overview]) -> Iterator[str]:
    now = datetime.now(UTC)
    table = [("CLUSTER", "VERSIONS", "NOT READY", "REBOOTS", "CERTS", "BACKUP", "OPERATIONS")]
    for row in rows:
        expires, backup = row.certificate_expires_at, row.last_backup_at
        cells = (
            ",".join(row.versions),
            f"{row.not_ready} of {row.nodes}",
            "?" if row.reboots_due is None else str(row.reboots_due),
            ("expired" if expires <= now else f"{(expires - now).days}d") if expires else "?",
            format_elapsed(now - backup) if backup else "none",
            join_some(row.operations, 2) or "-",
        )
        table.append((row.cluster, *(("?",) * 6 if row.error else cells)))
    for line, each in zip(columns(table), [None, *rows], strict=True):
        yield line
        yield from wrapped(each.error, "  ↳ ") if each else ()
