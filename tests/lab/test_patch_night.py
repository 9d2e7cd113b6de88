"""One bad host does not spoil a batch, and the operator can see what each host does."""

import re

import pytest

from offramp.kube import resources as r
from offramp.lab.cloud import NEEDS_REBOOT, REBOOT_SECONDS
from offramp.local.processes import module_command
from tests.harness.operations import blocked, ended
from tests.harness.terminal import Terminal
from tests.harness.waiting import eventually
from tests.lab.test_incomplete import patching
from tests.lab.test_maintenance import says

PATCH = ("maintain", "patch", "-l", "pool=a", "--yes")


async def test_a_node_that_never_comes_back_is_skipped_and_the_rest_go_on(world):
    lost, *others = await world.workers(3, pool="a")
    await world.configure(returnTimeout="2s")
    await world.edit_node(lost, annotations={REBOOT_SECONDS: "never"})
    batch = await world.maintain("reboot", selector="pool=a")
    status = await says(batch, "is not back after 2s")
    assert f"offramp skip {lost.name} --reason" in status.blockers[0].remedy
    wrong = await world.cli("release", lost.name)
    assert wrong.status == 2 and f"offramp skip {lost.name}" in wrong.text

    assert (await world.cli("skip", lost.name, "--reason", "dead disk")).status == 0
    status = await ended(batch, "incomplete")
    assert list(status.progress.not_done) == [lost.name] and status.progress.rebooted == 2
    assert re.match("dead disk .*is not back", status.progress.not_done[lost.name])
    assert (await world.node(lost)).cordoned and [each.reboots for each in others] == [1, 1]
    assert "dead disk" in (await world.cli("history", "batch/reboot")).text

    # The next batch counts it again, since nobody has skipped it there.
    other = await world.maintain("reboot", *others, name="next")
    await blocked(other, "availability")
    await other.abort()
    await world.edit_node(lost, annotations={REBOOT_SECONDS: None})
    await world.fleet.power_on(lost)
    assert (await world.cli("reboot", "-l", "pool=a", "--yes")).status == 0
    assert [each.reboots for each in others] == [1, 1] and not (await world.node(lost)).cordoned


@pytest.mark.faults
async def test_an_overdue_node_counts_as_a_failure_and_still_as_unavailable(world):
    lost, other = await world.workers(2, pool="a")
    await world.configure(returnTimeout="2s")
    await world.edit_node(lost, annotations={REBOOT_SECONDS: "never"})
    batch = await world.maintain("reboot", selector="pool=a", max_failures=1)
    status = await blocked(batch, "availability")
    assert status.progress.failed == 1 and other.reboots == 0
    assert f"offramp skip {lost.name}" in status.blockers[0].remedy
    await world.offramp.skip(lost.name, "it is lost")
    assert (await ended(batch, "incomplete")).progress.failed == 1 and other.reboots == 1


@pytest.mark.faults
async def test_a_command_that_hangs_is_left_to_finish_when_its_node_is_skipped(world):
    stuck, waiting, last = await world.workers(3, pool="a")
    go = world.folder / "go"
    script = f'[ "$OFFRAMP_NODE" != {stuck.name} ] || until [ -e {go} ]; do sleep 0.1; done'
    patched = await patching(world, script)
    batch = await world.maintain("patch", selector="pool=a")
    await eventually(patched)
    for machine in (waiting, stuck):
        await world.offramp.skip(machine.name, "not tonight")
    await ended(batch, "incomplete")
    assert patched() == [stuck.name, last.name] and (await world.node(stuck)).cordoned
    go.touch()
    await ended(await world.offramp.operation(stuck.name), "aborted")
    await world.assert_untouched(stuck)
    assert (await world.cli(*PATCH)).status == 0
    assert sorted(patched()[2:]) == [stuck.name, waiting.name]
    ran = await world.cli("skip", last.name, "--reason", "late")
    assert ran.status == 2 and "no running batch" in ran.text


@pytest.mark.faults
async def test_an_excluded_node_is_left_alone_and_a_mistyped_one_is_an_error(world):
    spared, other = await world.workers(2, pool="a")
    reboot = ("reboot", "-l", "pool=a", "--yes", "--exclude")
    assert (await world.cli(*reboot, f"{spared.name}x")).status == 2
    ran = await world.cli(*reboot, spared.name)
    assert ran.status == 0 and f"Excluded {spared.name}" in ran.text
    assert (spared.reboots, other.reboots) == (0, 1)
    assert not re.search("select-nodes|maintenance|victim|Limits|abort|[0-9a-f]{8}-", ran.text)
    assert "Blocked" not in [
        each["reason"]
        for each in await world.kube.items(r.EVENTS)
        if each["involvedObject"].get("name") == other.name
    ]

    await world.wedge(spared)
    await blocked(await world.maintain("reboot", selector="pool=a"), "budget")
    await eventually(lambda: other.reboots == 2)
    ran = await world.cli(*reboot, spared.name, "--detach")
    assert ran.status == 2 and f"offramp skip {spared.name}" in ran.text


async def test_an_action_without_a_drain_drains_only_for_its_reboot(world):
    node = await world.a_worker(pool="a")
    await world.wedge(node)
    patched = await patching(world, drain=False, reboot="IfNeeded")
    assert (await world.cli(*PATCH)).status == 0
    assert patched() == [node.name] and not (await world.node(node)).cordoned

    await world.edit_node(node, annotations={NEEDS_REBOOT: "true"})
    await blocked(aborted := await world.maintain("patch", node), "budget")
    assert len(patched()) == 2 and node.reboots == 0
    await aborted.abort()
    await ended(aborted, "aborted")
    await world.assert_untouched(node)

    await blocked(again := await world.maintain("patch", node), "budget")
    await world.unwedge()
    await ended(again)
    assert len(patched()) == 3 and node.reboots == 1 and await world.records() == []


@pytest.mark.faults
async def test_a_shared_service_runs_no_command_that_its_file_does_not_name(world):
    node = await world.a_worker()
    await world.configure(
        providers={"hosts": {"type": "pod"}}, defaultProvider="hosts", allowRun=True
    )
    ran = await world.cli("run", node.name, "--yes", "--", "id", "--user")
    assert ran.status == 3 and "authorization: Cluster" in ran.text

    plan = await world.offramp.plan_run(["id"], [node.name])
    (forged,) = await world.offramp.maintain(plan.but(refusals=[]))
    assert "this service is shared" in (await ended(forged, "refused")).message
    assert (await world.cli("run", node.name, "--yes")).status == 2


@pytest.mark.faults
async def test_a_host_joins_with_no_group_and_a_failed_join_is_rolled_back(world):
    ran = await world.cli("add", "host-7", "--role", "worker", "--yes")
    assert ran.status == 0 and not re.search("Mend|abort", ran.text)
    assert "host-7" in [node.name for node in await world.nodes() if node.ready]
    assert (await world.cli("add", "host-7", "--role", "worker", "--yes")).status == 3

    answer = world.lab.cloud.answer

    async def never_joins(request):
        return (0, {}) if request["action"] == "create" else await answer(request)

    world.lab.cloud.answer = never_joins
    try:
        addition = await world.offramp.add(await world.offramp.plan_addition("host-8", "worker"))
        await blocked(addition, "join")
        await addition.abort()
        assert "machine were removed" in (await ended(addition, "aborted")).message
    finally:
        world.lab.cloud.answer = answer
    assert await world.records() == []


@pytest.mark.faults
async def test_a_control_plane_host_joins_only_in_its_turn_and_in_the_window(world):
    world.spoiled = True
    await world.configure(
        freezes=[{"from": "2000-01-01", "until": "2999-01-01", "timeZone": "UTC"}]
    )
    plan = await world.offramp.plan_addition("host-9", "control-plane")
    await blocked(addition := await world.offramp.add(plan), "window")
    drain = await world.offramp.plan_drain([world.fleet.control_plane[0].name])
    (out,) = await world.offramp.maintain(drain, "now", ignore_window=True)
    await blocked(out, "out-of-service")
    await addition.release("window", "now")
    await blocked(addition, "turn")
    await out.return_to_service()
    await ended(addition)
    assert "4 of 4 voters healthy" in (await world.cli("doctor")).text


@pytest.mark.faults
async def test_the_live_view_fits_a_terminal_and_shows_what_a_host_prints(world):
    good, bad = await world.workers(2, pool="a")
    go = world.folder / "go"
    script = (
        f"printf 'Unpacking \\033[2J\\033[31mlibc6 {'x' * 90}\\n'; "
        f"until [ -e {go} ]; do sleep 0.1; done; "
        f'[ "$OFFRAMP_NODE" = {good.name} ] || {{ echo E: no space left >&2; exit 100; }}'
    )
    await patching(world, script, reboot="Always")
    words = module_command("offramp", *PATCH, "--retries", "0", "--max-failures", "1")
    with Terminal(words, world.env(), world.folder) as terminal:
        screen = await terminal.shows(rf"● {good.name} +patch +\d+s +Unpacking libc6 x+…\n")
        assert re.search(rf"\n  {bad.name} +to come", screen)
        await terminal.shows("0 of 2; etcd: 3 of 3 healthy")
        go.touch()
        assert await terminal.exit_status() == 6
        assert re.search(rf"✓ {good.name} +done +\S+ +rebooted", terminal.text)
        assert re.search(rf"✗ {bad.name} +failed .*status 100", terminal.text)
        assert "│ E: no space left" in terminal.text

    assert "E: no space left" in (await world.cli("logs", bad.name)).out
    history = await world.handle(await world.offramp.operation(bad.name)).fetch_history()
    assert b"no space left" not in b"".join(each.SerializeToString() for each in history.events)
