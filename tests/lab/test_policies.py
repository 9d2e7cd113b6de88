"""A MaintenancePolicy starts ordinary batches, and never loops."""

import signal
from datetime import UTC, datetime

import pytest

from offramp.kube import resources as r
from offramp.kube.errors import ApiError
from offramp.kube.records import BATCH_RECORDS, POLICY_RECORDS
from offramp.lab.cloud import NEEDS_REBOOT
from tests.harness.operations import ended
from tests.harness.waiting import eventually
from tests.lab.test_authorization import require_grants, users  # noqa: F401  (a fixture)
from tests.lab.test_incomplete import patching
from tests.rules.clusters import NEW, OLD

POLICIES = r.MAINTENANCE_POLICIES
FROZEN = [{"from": "2000-01-01", "until": "2999-01-01", "timeZone": "UTC"}]


async def needs_reboot(world, *machines):
    for machine in machines:
        await world.edit_node(machine, annotations={NEEDS_REBOOT: "true"})


async def is_idle_after_a_run(world, name="p"):
    async def look():
        status = await world.shows(POLICIES, name, "Ready", reason="Idle")
        return status["lastRun"] and status

    return await eventually(look)


async def workflows(world):
    return {each.run_id async for each in world.temporal.list_workflows()}


async def test_hosts_that_need_it_are_rebooted_once_and_a_no_adds_no_history(world, users):  # noqa: F811
    first, second = await world.workers(2, pool="a")
    await require_grants(world)
    before = await workflows(world)
    await world.policy("p")
    await eventually(lambda: len(world.provider_calls("needsReboot", second)) > 2)
    assert await workflows(world) == before
    await needs_reboot(world, first)
    assert (await is_idle_after_a_run(world))["lastRun"].endswith("succeeded")
    assert (first.reboots, second.reboots) == (1, 0)

    await needs_reboot(world, first, late := await world.a_worker(pool="a"))
    await world.shows(
        POLICIES, "p", "Ready", message=f"minInterval has not passed for {first.name}"
    )
    assert (first.reboots, late.reboots) == (1, 1)
    table = (await world.tool("kubectl", "get", "maintenancepolicies")).text
    assert "DUE LAST RUN NEXT STATUS WAITS FOR p reboot 1 " in table
    assert "Waiting, 1 of 3 nodes due" in (await world.cli("status", "policy/p")).text


@pytest.mark.faults
async def test_a_host_that_still_wants_a_reboot_stops_the_policy_until_a_person_resets_it(world):
    (node,), cloud = await world.workers(1, pool="a"), world.lab.cloud
    answer = cloud.answer

    async def insists(request):
        return (
            (0, {"needed": True}) if request["action"] == "needsReboot" else await answer(request)
        )

    cloud.answer = insists
    try:
        await world.policy("p", minInterval="0s")
        await world.shows(POLICIES, "p", "Stalled", status="True", message="still needs a reboot")
        await world.policy(
            "p", minInterval="0s", selector={"matchLabels": {"kubernetes.io/hostname": node.name}}
        )
        asked = len(world.provider_calls("needsReboot"))
        await eventually(lambda: len(world.provider_calls("needsReboot")) > asked + 2)
        await world.shows(POLICIES, "p", "Ready", status="False", message="offramp resume policy/p")
        assert node.reboots == 1 and "Stopped" in [
            e["reason"] for e in await world.kube.items(r.EVENTS)
        ]
    finally:
        cloud.answer = answer
    await needs_reboot(world, node)
    assert (await world.cli("resume", "policy/p")).status == 0
    await is_idle_after_a_run(world)
    assert node.reboots == 2


@pytest.mark.faults
async def test_a_pause_lets_the_node_finish_and_the_longest_waiting_goes_next(world):
    last, second, first = await world.workers(3, pool="a")
    await world.edit_node(first, annotations={"post-action.hook.offramp.dev/hold": ""})
    await world.configure(freezes=FROZEN)
    await world.policy("p")
    for due, machine in enumerate((first, second, last), 1):
        await needs_reboot(world, machine)
        await eventually(lambda due=due: _has_due(world, due))
        asked = len(world.provider_calls("needsReboot", machine))
        await eventually(lambda m=machine, n=asked: len(world.provider_calls("needsReboot", m)) > n)
    await world.shows(POLICIES, "p", "Ready", reason="Waiting", message="a freeze is on")
    assert await world.records() == ["offramp-policy-p"]

    await world.configure()
    await eventually(lambda: first.reboots)
    await world.policy("p", paused=True)
    await world.edit_node(first, annotations={"post-action.hook.offramp.dev/hold": None})
    status = await world.shows(POLICIES, "p", "Ready", reason="Paused")
    assert status["lastRun"].endswith("called off") and status["due"] == 2
    await world.assert_untouched(first)
    await world.policy("p")
    await is_idle_after_a_run(world)
    assert [call["node"] for call in world.provider_calls("reboot")] == [
        first.name,
        second.name,
        last.name,
    ]


async def _has_due(world, number):
    return (await world.kube.get(POLICIES, "p")).get("status", {}).get("due") == number


@pytest.mark.faults
async def test_a_missed_schedule_runs_once_and_shares_its_drain_with_a_reboot(world):
    both, one = await world.workers(2, pool="a")
    patched = await patching(world)
    await world.policy("q", "patch", when={"schedule": "0 0 1 1 *", "timeZone": "UTC"})
    await world.policy("p")
    for name in "pq":
        await world.shows(POLICIES, name, "Ready", reason="Idle")
    world.worker.kill()
    await needs_reboot(world, both)
    long_ago = datetime(2020, 6, 1, tzinfo=UTC)
    for name in "pq":
        await POLICY_RECORDS.update(world.kube, name, lambda old: old.but(checked_at=long_ago))
    world.restart_worker()
    for name in "pq":
        await is_idle_after_a_run(world, name)
    assert sorted(patched()) == [both.name, one.name] and (both.reboots, one.reboots) == (1, 0)
    (run,) = (await world.offramp.history(both.name)).runs
    assert run.action == "patch" and run.state == "succeeded"


@pytest.mark.faults
async def test_losing_temporals_database_in_a_run_loses_only_history(world):
    world.spoiled = True
    first, second = await world.workers(2, pool="a")
    await world.edit_node(first, annotations={"post-action.hook.offramp.dev/hold": ""})
    await needs_reboot(world, first, second)
    held = await world.a_worker()
    await world.apply("NodeRequest", "r", node=held.name, action="drain")
    await world.shows(r.NODE_REQUESTS, "r", "Drained", status="True")
    await world.policy("p", maxUnavailable=2)
    await eventually(lambda: first.reboots)
    await lose_temporals_database(world)
    world.restart_worker()
    await world.edit_node(first, annotations={"post-action.hook.offramp.dev/hold": None})
    await world.shows(POLICIES, "p", "Ready", 150, reason="Idle")
    assert (first.reboots, second.reboots) == (1, 1) and (await world.node(held)).cordoned
    await world.kube.delete(r.NODE_REQUESTS, "r")
    await eventually(lambda: _is_gone(world, "r"))
    for machine in (first, held):
        await world.assert_untouched(machine)


async def lose_temporals_database(world):
    world.worker.signal(signal.SIGKILL)
    world.lab.temporal.kill()
    for file in world.lab.folder.glob("temporal.db*"):
        file.unlink()
    await world.lab.start_temporal()


async def waits_for_an_approval(world, node):
    await world.configure(approvals=[{"per": "Node"}])
    await needs_reboot(world, node)
    await world.policy("p")
    await world.shows(POLICIES, "p", "Ready", reason="Running", message="approv")


@pytest.mark.faults
async def test_a_node_that_had_not_begun_in_a_lost_run_obeys_a_pause(world):
    world.spoiled = True
    await waits_for_an_approval(world, node := await world.a_worker(pool="a"))
    await lose_temporals_database(world)
    await world.policy("p", paused=True)
    world.write_config()
    world.restart_worker()

    async def is_let_go():
        return f"offramp-removal-{node.name}" not in await world.records()

    await eventually(is_let_go, 90)
    assert (await world.shows(POLICIES, "p", "Ready", reason="Paused"))["due"] == 1
    assert node.reboots == 0
    await world.assert_untouched(node)


@pytest.mark.faults
async def test_an_abort_stops_the_policy_although_its_run_had_been_called_off(world):
    node = await world.a_worker(pool="a")
    await world.edit_node(node, annotations={"pre-action.hook.offramp.dev/hold": ""})
    await needs_reboot(world, node)
    await world.policy("p")
    await world.shows(POLICIES, "p", "Ready", reason="Running", message="hold")
    await world.policy("p", paused=True)

    async def is_called_off():
        return (await BATCH_RECORDS.read(world.kube, "policy-p")).value.is_called_off

    await eventually(is_called_off)
    await (await world.offramp.operation("batch/policy-p")).abort()
    await world.shows(POLICIES, "p", "Stalled", status="True", reason="Stopped")


@pytest.mark.faults
async def test_a_node_that_somebody_else_has_rebooted_meanwhile_is_left_alone(world):
    node = await world.a_worker(pool="a")
    patched = await patching(world, reboot="Always")
    await needs_reboot(world, node)
    await world.policy("p", "patch", checkEvery="1h", paused=True)
    await eventually(lambda: _has_due(world, 1))
    await ended(await world.maintain("reboot", node))
    await world.policy("p", "patch", checkEvery="1h")
    await world.shows(POLICIES, "p", "Ready", reason="Idle")
    assert (node.reboots, patched()) == (1, [])


@pytest.mark.faults
@pytest.mark.lab(control_planes=1)
async def test_a_node_that_is_refused_holds_up_no_other_and_stalls_the_policy(world):
    (only,), worker = world.fleet.control_plane, await world.a_worker()
    await needs_reboot(world, only, worker)
    await world.policy("p", selector={})
    await world.shows(POLICIES, "p", "Stalled", status="True", message="--accept-outage")
    assert (only.reboots, worker.reboots) == (0, 1)
    world.spoiled = True


async def _is_gone(world, name):
    return await world.kube.get(r.NODE_REQUESTS, name) is None


@pytest.mark.faults
async def test_a_version_is_kept_also_on_a_node_that_joins_later(world):
    await world.policy("p", "upgrade", when={"version": NEW})
    await world.shows(POLICIES, "p", "Ready", status="True")
    late = await world.a_worker(version=OLD, pool="a")
    await is_idle_after_a_run(world)
    assert (await world.node(late)).version == NEW


@pytest.mark.faults
async def test_a_mistake_is_refused_by_the_api_server_or_shown_and_a_dry_run_changes_nothing(world):
    for spec, said in (
        ({"when": {}}, "give one of"),
        ({"when": {"schedule": "0 0 * * *"}}, "timeZone go together"),
        ({"action": "upgrade"}, "when.version go together"),
        ({"action": "remove"}, "use a NodeRequest"),
        ({"checkEvery": "hourly"}, "checkEvery"),
    ):
        with pytest.raises(ApiError, match=said):
            await world.policy("p", **spec)
    await world.policy("p", "pach")
    await world.shows(POLICIES, "p", "Stalled", reason="Invalid", message="no action pach")
    await world.policy("p", when={"schedule": "0 25 * * *", "timeZone": "UTC"})
    await world.shows(POLICIES, "p", "Stalled", reason="Invalid", message="spec.when.schedule")
    await world.kube.delete(POLICIES, "p")

    node, _ = await world.workers(2, pool="a")
    await needs_reboot(world, node)
    text = "apiVersion: offramp.dev/v1alpha1\nkind: MaintenancePolicy\nmetadata: {name: r}\n"
    text += "spec:\n  selector: {matchLabels: {pool: a}}\n"
    text += "  action: reboot\n  when: {rebootNeeded: true}\n"
    ran = await world.cli("apply", "-f", "-", "--dry-run", stdin=text)
    assert (
        ran.status == 0 and "1 of 2 nodes due" in ran.text and f"{node.name} (worker)" in ran.text
    )
    assert await world.kube.items(POLICIES) == []
    ran = await world.cli("apply", "-f", "-", stdin=text.replace("rebootNeeded", "rebootNeded"))
    assert ran.status == 2 and "input:7" in ran.text and "did you mean rebootNeeded" in ran.text
    assert (await world.cli("apply", "-f", "-", "--yes", stdin=text)).status == 0
    await is_idle_after_a_run(world, "r")
