"""Whatever hangs or fills up holds only what depends on it, and is named."""

import os
import signal
import subprocess

import pytest

from offramp.kube import resources as r
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually
from tests.lab.test_controls import wedged
from tests.lab.test_embedded import waiting_for
from tests.lab.test_plans import ONLY_KUBECONFIG

pytestmark = pytest.mark.faults


def hanging(world, name, phase):
    """A hook that notes each call in a file of its name, and never answers."""
    script = f"echo >>{world.folder}/{name}; sleep 600"
    return {"name": name, "phase": phase, "command": ["sh", "-c", script]}


def calls(world, name):
    path = world.folder / name
    return len(path.read_text()) if path.exists() else 0


async def test_a_hundred_waiting_removals_hold_up_neither_a_repair_nor_an_abort(world):
    *_, dead = await world.control_plane()
    node, draining = await wedged(world)
    names = [f"held-{number}" for number in range(100)]
    for name in names:
        await world.kube.create(r.NODES, {"metadata": {"name": name, "finalizers": ["a.b/c"]}})
    plan = await world.offramp.plan_removal(names, "", max_unavailable="100%")
    for removal in await world.offramp.remove(plan):
        await eventually(lambda removal=removal: blocked(removal, "finalizer"), 180)

    await world.kill_etcd(dead)
    repair = await eventually(lambda: world.remove(dead))
    await draining.abort()
    await ended(draining, "aborted")
    await ended(repair)
    await world.assert_untouched(node)
    await world.assert_gone(dead)


async def test_a_hanging_between_nodes_hook_is_shown_and_does_not_hold_a_dead_member(world):
    await world.control_plane(5)
    await world.configure(hooks=[hanging(world, "storage", "between-nodes")])
    rollout = await world.group("cp", "ControlPlane", replicas=5)
    await world.group_says("cp", "UpToDate")
    await world.edit_group("cp", replicas=1)
    await eventually(lambda: calls(world, "storage"))

    *_, dead = await world.control_plane()
    await world.kill_etcd(dead)
    await eventually(lambda: world.provider_calls("destroy", dead))
    await blocked(rollout, "hook", "storage")
    assert len(world.provider_calls("destroy")) == 2
    await rollout.release("storage")
    await eventually(lambda: len(world.provider_calls("destroy")) == 3)
    await blocked(rollout, "hook", "storage")
    await world.assert_control_plane_agrees(2)


async def test_a_hanging_notification_holds_neither_an_abort_nor_a_finish(world):
    await world.configure(hooks=[hanging(world, "page", "blocked")], blockedAfter="1s")
    kept, gone = await world.workers(2)
    for node in (kept, gone):
        await world.wedge(node, node.name)
    aborted, finished = await world.remove(kept), await world.remove(gone)
    await eventually(lambda: calls(world, "page") == 2)

    await aborted.abort()
    await world.unwedge(gone.name)
    await ended(aborted, "aborted")
    await ended(finished)
    await world.assert_untouched(kept)


async def test_a_hanging_hook_or_provider_is_shown_and_can_be_released(world):
    hang = hanging(world, "backup", "pre-drain")
    await world.configure(hooks=[hang], providers={"lab": {"destroy": hang["command"]}})
    node = await world.a_worker()
    removal = await world.remove(node)
    for kind, name in (("hook", "backup"), ("provider", "destroy")):
        assert "is still running" in (await blocked(removal, kind, name)).blockers[0].message
        await removal.release(name)
    await ended(removal)


async def test_a_hanging_provider_status_does_not_hold_the_drain_of_a_dead_node(world):
    node, removal = await wedged(world)
    provider = world.lab.cloud.provider()
    script = f'test -e {world.folder}/asked || {{ touch {world.folder}/asked; sleep 600; }}; "$@"'
    status = ["sh", "-c", script, "-", *provider["status"]]
    await world.configure(providers={"lab": provider | {"status": status}})
    await world.fleet.stop_kubelet(node, noticed=True)
    await eventually((world.folder / "asked").exists)
    await world.unwedge()
    await ended(removal)


async def test_an_api_server_that_freezes_during_a_blocked_drain_is_named_within_a_minute(world):
    _, removal = await wedged(world)
    servers = [machine.api_server for machine in world.fleet.control_plane]
    world.spoiled = True
    for server in servers:
        server.signal(signal.SIGSTOP)

    async def blames_the_api():
        return [blocker.kind for blocker in (await removal.status()).blockers] == ["api"]

    try:
        await eventually(blames_the_api, 60)
    finally:
        for server in servers:
            server.signal(signal.SIGCONT)
    await eventually(lambda: world.kube.request("GET", "/version"))
    await world.unwedge()
    await ended(removal)


@pytest.fixture
def small_disk(world):
    """A file system for the state folder. Gives the file that fills it."""
    (state := world.folder / "state").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", state]).returncode:
        pytest.skip("mounting a small file system needs root")
    yield state / "filler"
    subprocess.run(["umount", "--lazy", state], check=True)


def fill(filler):
    with filler.open("wb", buffering=0) as file, pytest.raises(OSError, match="No space"):
        while True:
            os.write(file.fileno(), bytes(4096))


async def test_a_full_disk_is_named_and_with_room_again_the_drain_goes_on(
    world, small_disk, embedded
):
    node = await world.a_worker()
    await world.wedge(node)
    remove = ("remove", node.name, "--yes", "--detach")

    async def each_names_the_disk(*commands):
        for words in commands:
            ran = await world.cli(*words, env=ONLY_KUBECONFIG)
            assert ran.status == 1 and "is full" in ran.text, ran

    fill(small_disk)
    await each_names_the_disk(remove, ["doctor"])
    await world.assert_untouched(node)

    small_disk.unlink()
    assert (await world.cli(*remove, env=ONLY_KUBECONFIG)).status == 0
    await waiting_for(world, node, "budget")
    fill(small_disk)
    await each_names_the_disk(["status", node.name], ["abort", node.name], ["doctor"])
    await eventually(lambda: embedded.address is None)  # The service has noticed too.

    small_disk.unlink()
    await world.unwedge()

    async def gone():
        return await world.node(node) is None

    await eventually(gone, 90)
