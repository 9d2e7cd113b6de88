"""What a new operator meets on an ordinary day."""

import json
import re
from pathlib import Path

import aiohttp
import pytest

from offramp.files.settings import load_settings
from offramp.kube import resources as r
from tests.harness.commands import run
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually
from tests.lab.test_controls import wedged
from tests.lab.test_groups import pool, removal_of


async def test_init_switches_the_protections_on_and_never_overwrites(world):
    bare, file = {"OFFRAMP_CONFIG": None}, world.folder / "offramp.yaml"
    ran = await world.cli("init", env=bare)
    assert ran.status == 0 and "offramp doctor" in ran.out
    config, text = load_settings(file).config, file.read_text()
    assert (config.context, config.await_shutdown, config.drain.local_data) == ("lab", True, "Hold")
    assert Path(re.search(r"file://(.*)", text)[1]).exists()
    file.write_text(text := re.sub(r"(?m)^# (defaultProvider|providers|  machines)", r"\1", text))
    assert load_settings(file).config.providers["machines"].type == "ssh"
    assert (await world.cli("init", env=bare)).status == 2 and file.read_text() == text


@pytest.mark.faults
async def test_the_list_is_whole_and_says_what_to_type_and_where_to_look(world):
    node, removal = await wedged(world)
    await removal.set_timeouts(drain_timeout="none", reason="to see it listed")
    await ended(await world.remove(await world.a_worker()))

    async def listing():
        ran = await world.cli("status", "--finished", "0", "-o", "json")
        return "For more: --finished" in ran.err and ran.json

    (listed,) = await eventually(listing)
    assert listed["overrides"][0]["reason"] == "to see it listed"
    assert (listed["limits"]["forcesDrain"], listed["limits"]["drainLimitSeconds"]) == (False, None)
    assert listed["blockers"][0]["remedy"] in (await world.cli("status")).text
    link = re.search(r"Temporal UI (\S+)", (await world.cli("status", node.name)).text)[1]
    async with aiohttp.request("GET", link) as page:
        assert page.status == 200 and "remove%2Flab%2F" in link
    events = (await world.handle(removal).fetch_history()).events
    assert any(b"Waits: budget default/ledger" in e.user_metadata.summary.data for e in events)


@pytest.mark.faults
async def test_a_finished_removal_can_be_repeated_and_an_unknown_name_is_an_error_in_json(world):
    machines = await world.workers(2, pool="old")
    ran = await world.cli("remove", "-l", "pool=old", "--provider", "", "--dry-run")
    assert "it has no provider, so the machine stays on" in ran.text
    assert (await world.cli("remove", "-l", "pool=old", "--yes")).status == 0
    ran = await world.cli("remove", machines[0].name, "--yes", "-o", "json")
    assert (ran.status, ran.json["state"]) == (0, "succeeded") and "already removed" in ran.err
    ran = await world.cli("remove", machines[1].name, "never-seen", "--yes", "-o", "json")
    assert (ran.status, ran.json["error"]["cause"]) == (2, "there is no Node named never-seen")


async def test_a_failing_providers_standard_error_is_in_a_private_file_only(world):
    provider = {"destroy": ["sh", "-c", "echo $((6 * 7))-secret >&2; exit 1"]}
    await world.configure(providers={"lab": provider})
    removal = await world.remove(await world.a_worker())
    message = (await blocked(removal, "provider")).blockers[0].message
    file = Path(re.search(r"its standard error is in (\S+) on", message)[1])
    assert file.read_text() == "42-secret\n" and file.stat().st_mode & 0o077 == 0
    events = (await world.handle(removal).fetch_history()).events
    assert not any(b"42-secret" in event.SerializeToString() for event in events)


@pytest.mark.faults
async def test_the_blocked_hook_tells_of_a_waiting_group_and_again_of_a_held_drain(world):
    await world.configure(hooks=[world.hook("page", "blocked")], blockedAfter="1ms")
    await world.wedge(node := await world.a_worker(pool="pool"))

    def told(kind):
        statuses = (call["status"] for call in world.hook_calls("page"))
        return any(each["kind"] == kind for status in statuses for each in status["blockers"])

    group = await world.group("pool", replicas=0)
    await eventually(lambda: told("resume"))
    await group.resume()
    await eventually(lambda: told("budget"))
    removal = await removal_of(world, node)
    await removal.set_timeouts(drain_timeout="1ms", on_drain_timeout="hold")
    await eventually(lambda: told("limit"))


@pytest.mark.faults
async def test_raising_replicas_calls_off_a_removal_that_is_still_draining(world):
    (node, _), _ = await pool(world, 2)
    await world.wedge(node)
    await world.edit_group("pool", replicas=1)
    await blocked(removal := await removal_of(world, node), "budget")
    await world.edit_group("pool", replicas=2)
    assert (await ended(removal, "aborted")).overrides[-1].reason == "replicas was raised again"
    await world.group_says("pool", "UpToDate")
    await world.assert_untouched(node)
    assert world.provider_calls("create") == []


@pytest.mark.faults
async def test_aborting_a_manual_removal_leaves_its_group_working_or_says_that_it_has_stopped(
    world,
):
    (node, other), _ = await pool(world, 2)
    await world.wedge(node)
    await blocked(await world.remove(node), "budget")
    ran = await world.cli("abort", node.name)
    assert ran.status == 0 and "has stopped" not in ran.text
    await world.edit_node(other, annotations={"offramp.dev/remove-first": ""})
    await world.edit_group("pool", replicas=1)
    await world.group_says("pool", "UpToDate")
    await world.edit_group("pool", replicas=0)
    await blocked(await removal_of(world, node), "budget")
    assert "offramp resume group/pool" in (await world.cli("abort", node.name)).text


@pytest.mark.faults
async def test_set_and_rollout_leave_a_group_to_whoever_applies_it(world):
    (node,), _ = await pool(world, 1)

    def manifest(**spec):
        return json.dumps(world.manifest("pool", **{"replicas": 1} | spec))

    assert (await world.cli("set", "group/pool", "--drain-timeout", "1m")).status == 0
    applied = manifest(deletion={"drainTimeout": "5m"})
    await world.tool("kubectl", "apply", "--server-side", "-f", "-", stdin=applied)
    assert (await world.kube.get(r.GROUPS, "pool"))["spec"]["deletion"] == {"drainTimeout": "5m"}
    words = ("rollout", "-f", "-", "--yes", "--reason", "quiet month")
    ran = await world.cli(*words, stdin=manifest(replicas=0))
    assert "overwrites the NodeGroup pool in the cluster (replicas 1 → 0, deletion)" in ran.text
    assert "(quiet month)" in (await ended(await world.offramp.operation(node.name))).summary


async def test_the_labs_exports_lead_etcdctl_to_its_members(world):
    env = world.env(world.lab.shell_exports())
    ran = await run([world.lab.programs["etcdctl"], "member", "list"], env, world.folder)
    assert len(ran.out.splitlines()) == len(world.fleet.control_plane)
