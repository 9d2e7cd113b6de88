"""A batch's table, whatever its size."""

import re
from datetime import UTC, datetime, timedelta

import pytest
import typer

from offramp.cli.app import _TASKS
from offramp.cli.main import app
from offramp.cli.render_batch import describe_batch
from offramp.cli.render_events import ProgressLog
from offramp.model.batch import BatchRecord, BatchSpec, Missed, RunningNode
from offramp.model.maintenance import Work
from offramp.model.output import LogLine
from offramp.model.status import Status
from offramp.operations.watching import HostOutput, Seen
from offramp.rules.batch.progress import note_result, progress
from workflows.runtime.display import details

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def a_thousand_nodes():
    names = {f"uid-{n}": f"ip-10-20-30-{n}.eu-central-1.compute.internal" for n in range(1000)}
    record = BatchRecord(
        name="patch", spec=BatchSpec(work=Work(action="patch")), started_at=NOW, pending=names
    )
    for number, (uid, name) in enumerate(list(names.items())[:508]):
        record.running[uid] = RunningNode(name=record.pending.pop(uid), started_at=NOW)
        if number < 500:
            missed = (
                Missed(name=name, why="it | <b>broke</b> " * 20, failed=True)
                if number == 7
                else None
            )
            record.finish(uid, not missed, missed)
            note_result(record, uid, record.running.pop(uid), NOW + timedelta(seconds=40))
    given = {"kind": "batch", "cluster": "c", "target": "batch/patch", "summary": "Run patch"}
    return Status(workflow_id="w", started_at=NOW, progress=progress(record, (), 8), **given)


@pytest.mark.parametrize("height", [16, 23, 60])
def test_a_thousand_nodes_fit_one_screen_and_none_is_lost_count_of(height):
    lines = describe_batch(a_thousand_nodes(), Seen(), NOW, height)
    assert len(lines) <= height and max(map(len, lines)) <= 80
    assert [line[0] for line in lines if line[:1] in ("●", "✗")] == ["✗", *"●" * 8]
    rows = sum("ip-10" in line for line in lines)
    assert rows + sum(map(int, re.findall(r"(\d+) more", lines[-1]))) == 1000


def test_the_ui_has_the_same_table_and_a_reason_stays_text_in_it():
    page = details(a_thousand_nodes())
    (row,) = [line for line in page.splitlines() if "| failed |" in line]
    assert len(re.findall(r"(?<!\\)\|", row)) == 5 and "<b>" not in row
    assert "And 931 more." in page


def test_a_status_stays_small_and_its_memo_has_no_rows():
    status = a_thousand_nodes()
    assert len(status.model_dump_json()) < 15_000 and status.brief().progress.nodes == []


def test_kubeadms_phase_is_shown_only_during_an_upgrade():
    output = HostOutput()
    output.add([LogLine("patch", "[warn] x")])
    assert output.phase == ""
    output.add([LogLine("upgrade", "[upgrade/staticpods] Waiting"), LogLine("upgrade", "W01 x")])
    assert output.phase == "staticpods" and len(output.lines) == 2


@pytest.mark.parametrize(
    ("step", "shown"), [("upgrade", "upgrading: addons"), ("upgrade-kubelet", "upgrading kubelet")]
)
def test_a_step_does_not_show_the_phase_of_the_step_before_it(step, shown):
    batch, output = a_thousand_nodes(), HostOutput()
    name = next(row.name for row in batch.progress.nodes if row.state == "under way")
    output.add([LogLine("upgrade", "[addons] Applied")])
    seen = Seen({name: batch.but(kind="maintenance", host_step=step)}, {name: output})
    assert any(line.endswith(f"{name} {shown}") for line in ProgressLog().new_lines(batch, seen))


def test_every_command_is_in_the_help():
    command = typer.main.get_command(app)
    assert sorted(name for names in _TASKS.values() for name in names) == sorted(command.commands)
