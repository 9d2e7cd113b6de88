"""`history`: every run, as a table, as JSON or as CSV."""

import csv
import sys
from collections.abc import Iterator
from datetime import UTC, datetime

from offramp.cli.options import ConnectionOptions, TableOutput
from offramp.cli.render_batch import table
from offramp.cli.render_fleet import cluster_table
from offramp.cli.render_status import step_name
from offramp.cli.text import as_cell, columns, print_json, wrapped
from offramp.client import Offramp
from offramp.model.duration import format_duration, format_elapsed
from offramp.model.history import History, Run
from offramp.model.status import describe_user
from offramp.operations.watching import Seen
from offramp.rules.display import describe_kind

_COLUMNS = (
    "run",
    "target",
    "kind",
    "state",
    "event",
    "what",
    "start",
    "end",
    "by",
    "claimed",
    "detail",
)


async def show(
    options: ConnectionOptions,
    target: str | None,
    since: str | None,
    forced: bool,
    output: TableOutput,
) -> None:
    async with Offramp.open(*options.connection_flags) as offramp:
        history = await offramp.history(target, since=since, forced=forced)
    if output is TableOutput.JSON:
        print_json(history)
    elif output is TableOutput.CSV:
        writer = csv.writer(sys.stdout)
        writer.writerow(_COLUMNS)
        writer.writerows(map(as_cell, row) for run in history.runs for row in _rows(run))
    else:
        print("\n".join(_table(history.runs, with_steps=target is not None)))
    for line in _limits(history):
        print(
            "\n".join(wrapped(line)), file=sys.stdout if output is TableOutput.TEXT else sys.stderr
        )


def _limits(history: History) -> Iterator[str]:
    if history.retention and history.complete_since:
        yield (
            f"Temporal keeps a finished run for {format_duration(history.retention)}, so any that "
            f"ended before {history.complete_since.astimezone():%F %H:%M} are gone."
        )
    if any(run.incomplete for run in history.runs):
        yield "Only a worker can read the steps and overrides of a run that has no result."


def _table(runs: list[Run], with_steps: bool) -> Iterator[str]:
    if not runs:
        yield "No runs."
        return
    rows = [("STARTED", "TARGET", "KIND", "STATE", "TOOK")] + [
        (
            f"{run.started_at.astimezone():%F %H:%M:%S}",
            run.target,
            describe_kind(run),
            str(run.state),
            _took(run.started_at, run.finished_at),
        )
        for run in runs
    ]
    for row, run in zip(columns(rows), [None, *runs], strict=True):
        yield row
        for line in _details(run, with_steps) if run else ():
            yield from wrapped(line, "  ", "    ")
        if run and run.fleet:
            yield from cluster_table(run.fleet.clusters)
        if run and run.progress and run.progress.nodes:
            now, progress = run.finished_at or datetime.now(UTC), run.progress
            yield from table(progress, progress.nodes, Seen(), now, cut=False)


def _details(run: Run, with_steps: bool) -> Iterator[str]:
    by = f", by {describe_user(run.by, run.by_claimed)}" if run.by else ""
    yield run.summary + by + " (not read in full)" * run.incomplete
    if steps := [
        s
        for s in run.timeline
        if not s.skipped and ((with_steps and run.has_one_node) or s.step == "give-back")
    ]:
        yield "Steps: " + ", ".join(
            f"{step_name(run, s.step)} {_took(s.started_at, s.finished_at)}".strip() for s in steps
        )
    story = [(each.at, each.describe()) for each in run.overrides]
    story += [(note.at, note.text) for note in run.notes if run.fleet]
    story += [(note.at, f"rejected {note.text}") for note in run.rejected]
    for at, text in sorted(story, key=lambda each: each[0]):
        yield f"{at.astimezone():%F %H:%M:%S} {text}"
    if run.state.exit_status:
        yield run.message


def _took(start: datetime, end: datetime | None) -> str:
    return format_elapsed(end - start) if end else ""


def _rows(run: Run) -> Iterator[tuple[object, ...]]:
    """Each run has one row, and then one for each step, override and note."""
    key = run.run_id, run.target, run.kind, run.state
    message = "incomplete" if run.incomplete else run.message
    yield *key, "run", run.summary, run.started_at, run.finished_at, run.by, run.by_claimed, message
    for step in run.timeline:
        event = "skipped step" if step.skipped else "step"
        yield *key, event, step.step, step.started_at, step.finished_at, None, None, step.skipped
    for each in run.overrides:
        event = "forced" if each.is_forced else "approval" if each.what == "approve" else "override"
        yield *key, event, each.what, each.at, None, each.by, each.claimed, each.reason
    for event, notes in (("note", run.notes), ("rejected", run.rejected)):
        yield from ((*key, event, n.step, n.at, None, None, None, n.text) for n in notes)
