"""Operations that an installed release began are finished by this code."""

import json
import sys
from pathlib import Path

import psutil
import pytest
from uv import find_uv_bin

from tests.harness.commands import run
from tests.harness.operations import blocked
from tests.harness.waiting import eventually
from tests.lab.test_controls import wedged
from tests.lab.test_groups import pool, removal_of, sizes
from tests.lab.test_plans import ONLY_KUBECONFIG
from tests.lab.test_records import stored
from tests.lab.test_repair import REPAIR, hang, stays_off

pytestmark = pytest.mark.faults

RELEASES = {"0.1": "ab0cff9", "0.2": "948d53f"}
CLAIM_FORMATS = {"0.1": 1, "0.2": 2}
since_0_2 = pytest.mark.parametrize("released", ["0.2"], indirect=True)


@pytest.fixture(scope="module", params=RELEASES)
async def released(request, tmp_path_factory):
    """The bin folder of a release, installed from this repository's history."""
    folder = tmp_path_factory.mktemp("release") / request.param
    folder.mkdir()
    root, uv, commit = Path(__file__).parents[2], find_uv_bin(), RELEASES[request.param]
    if (
        await run(["git", "archive", "--output", folder / "source.tar", commit], None, root)
    ).status:
        pytest.skip(f"this checkout's history lacks commit {commit}")
    for command in (
        ["tar", "--extract", "--file=source.tar"],
        [uv, "venv", "--python", sys.executable, "venv"],
        [uv, "pip", "install", "--python=venv", "--constraint=requirements.lock", "."],
    ):
        ran = await run(command, None, folder)
        assert ran.status == 0, ran
    return folder / "venv/bin"


def name_of(released):
    return released.parents[1].name


def old_env(world):
    """With the lab's configuration, less the settings that 0.1 does not know."""
    actions = world.lab.cloud.provider()
    provider = {key: actions[key] for key in ("type", "create", "destroy", "status")}
    newer = dict.fromkeys(("temporalUi", "upgradeSettle"))
    config = world.write_config("released.yaml", providers={"lab": provider}, **newer)
    return {"OFFRAMP_CONFIG": config}


async def old_cli(world, released, *words, env=None):
    return await run([released / "offramp", *words], world.env(env or old_env(world)), world.folder)


def without_additions(new, old):
    """A release may add fields to its JSON, at any depth."""
    if isinstance(old, dict):
        return {key: without_additions(new[key], value) for key, value in old.items()}
    if isinstance(old, list):
        return [without_additions(*pair) for pair in zip(new, old, strict=True)]
    return new


async def test_a_blocked_removal_on_the_embedded_temporal_is_finished(world, embedded, released):
    leader, *_ = await world.control_plane()
    await world.wedge(leader)
    words = ("remove", leader.name, "--yes", "--detach", "--drain-timeout", "1h")
    assert (await old_cli(world, released, *words, env=ONLY_KUBECONFIG)).status == 0
    words = ("status", leader.name, "-o", "json")

    async def blocked_by_the_budget():
        status = (await old_cli(world, released, *words, env=ONLY_KUBECONFIG)).json
        return [blocker["kind"] for blocker in status["blockers"]] == ["budget"] and status

    before = await eventually(blocked_by_the_budget)
    claim = await stored(world, f"offramp-removal-{leader.name}")
    assert claim["format"] == CLAIM_FORMATS[name_of(released)]

    after = (await world.cli(*words, env=ONLY_KUBECONFIG)).json
    assert psutil.Process(embedded.address.pid).cmdline()[0] == sys.executable
    assert without_additions(after, before) == before
    await world.unwedge()
    ran = await world.cli(*words, "--watch", env=ONLY_KUBECONFIG)
    assert ran.status == 0
    assert "kubeadm reset --force" in json.loads(ran.out.splitlines()[-1])["warnings"][0]
    await world.fleet.destroy(leader)
    await world.assert_gone(leader)
    assert await world.records() == []


async def test_a_rollout_that_is_half_done_is_finished(world, released):
    world.adopt_worker([released / "python", "-P", "-m", "worker"], world.env(old_env(world)))
    machines, _ = await pool(world, 3)
    await world.wedge(machines[1])
    await world.edit_group("pool", template={"cpus": 8})
    await blocked(await removal_of(world, machines[1]), "budget")
    assert sizes(world.referee.story, 3) == [4, 3, 4]
    claim = await stored(world, f"offramp-removal-{machines[1].name}")
    assert claim["format"] == CLAIM_FORMATS[name_of(released)]

    world.restart_worker()
    await world.unwedge()
    await world.group_says("pool", "UpToDate")
    assert sizes(world.referee.story, 3) == [4, 3, 4, 3, 4, 3]
    assert await world.records() == ["offramp-group-pool"]


@pytest.mark.parametrize("released", ["0.1"], indirect=True)
async def test_the_release_refuses_a_claim_that_this_code_wrote(world, released):
    node, _ = await wedged(world)
    ran = await old_cli(world, released, "remove", node.name, "--dry-run")
    assert ran.status == 1 and "Upgrade Offramp if a newer release wrote it" in ran.text


async def begin_three_operations(world, offramp):
    """Leaves a paused batch, a held node and a repair under way. `offramp` runs a command."""
    batched, held = await world.workers(2, pool="batched"), await world.a_worker()
    broken, _ = await world.workers(2, pool="pool")

    async def says(target, text):
        return text in json.dumps((await offramp("status", target, "-o", "json")).json)

    await world.edit_node(batched[0], annotations={"pre-action.hook.offramp.dev/check": ""})
    assert (await offramp("reboot", "-l", "pool=batched", "--yes", "--detach")).status == 0
    await eventually(lambda: says("batch/reboot", "pre-action.hook"))
    assert (await offramp("pause", "batch/reboot", "--reason", "lunch")).status == 0
    assert (await offramp("release", batched[0].name, "check")).status == 0
    await eventually(lambda: says("batch/reboot", "is back in service"))

    assert (await offramp("drain", held.name, "--yes", "--reason", "a new disk")).status == 0

    stays_off(world, broken)
    await hang(world, broken)
    repair = REPAIR | {"rebootTimeout": "1h", "maxUnhealthy": "100%"}
    (world.folder / "pool.json").write_text(
        json.dumps(world.manifest("pool", replicas=2, repair=repair))
    )
    assert (await offramp("rollout", "-f", "pool.json", "--yes", "--detach")).status == 0
    await eventually(lambda: says("group/pool", "is not back yet"))
    return batched, held, broken


@since_0_2
@pytest.mark.parametrize("temporal", ["embedded", "service"])
async def test_a_paused_batch_a_held_node_and_a_repair_are_finished(
    world, embedded, released, temporal
):
    env = {}
    if temporal == "embedded":
        env = ONLY_KUBECONFIG | {"OFFRAMP_CONFIG": world.write_config(cluster=embedded.cluster)}
    else:
        world.adopt_worker([released / "python", "-P", "-m", "worker"], world.env())

    def old(*words):
        return run([released / "offramp", *words], world.env(env), world.folder)

    (first, second), held, broken = await begin_three_operations(world, old)
    targets = ("batch/reboot", held.name, broken.name)
    before = [(await old("status", each, "-o", "json")).json for each in targets]
    assert [each["state"] for each in before] == ["paused", "waiting", "waiting"]
    # These are sentences for people, which a release may word anew.
    del before[0]["message"], before[2]["blockers"][0]["remedy"]
    del before[2]["blockers"][0]["message"]  # It changes as the dead kubelet's Lease ages.

    if temporal == "service":
        world.restart_worker()

    async def new(*words):
        ran = await world.cli(*words, env=env)
        assert ran.status == 0, ran
        return ran

    for target, status in zip(targets, before, strict=True):

        async def is_whole(target=target, status=status):
            after = (await new("status", target, "-o", "json")).json
            assert without_additions(after, status) == status
            return True

        await eventually(is_whole)

    await world.fleet.power_on(broken)
    await new("status", "group/pool", "--watch")
    await new("return", held.name)
    await new("resume", "batch/reboot")
    assert "2 nodes done" in (await new("status", "batch/reboot", "--watch")).text
    assert [each.reboots for each in (first, second, held, broken)] == [1, 1, 0, 1]
    assert not any(node.cordoned for node in await world.nodes())
    assert await world.records() == ["offramp-group-pool"]
