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

pytestmark = pytest.mark.faults

RELEASES = {"0.1": "ab0cff9"}


@pytest.fixture(scope="module", params=RELEASES)
async def released(request, tmp_path_factory):
    """The bin folder of a release, installed from this repository's history."""
    folder, uv, commit = tmp_path_factory.mktemp("release"), find_uv_bin(), RELEASES[request.param]
    root = Path(__file__).parents[2]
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
    assert (await stored(world, f"offramp-removal-{leader.name}"))["format"] == 1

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
    assert (await stored(world, f"offramp-removal-{machines[1].name}"))["format"] == 1

    world.restart_worker()
    await world.unwedge()
    await world.group_says("pool", "UpToDate")
    assert sizes(world.referee.story, 3) == [4, 3, 4, 3, 4, 3]
    assert await world.records() == ["offramp-group-pool"]


async def test_the_release_refuses_a_claim_that_this_code_wrote(world, released):
    node, _ = await wedged(world)
    ran = await old_cli(world, released, "remove", node.name, "--dry-run")
    assert ran.status == 1 and "Upgrade Offramp if a newer release wrote it" in ran.text
