"""NodeGroups of workers, driven by the controller and by kubectl."""

import asyncio
import json

import pytest

from offramp.client import BadInput, load_group
from offramp.kube import resources as r
from offramp.model.names import FINALIZER, OUTDATED_TAINT
from tests.harness import histories
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually

OLD, NEW = "v1.33.4", "v1.34.3"


async def pool(world, size, name="pool", version="", **spec):
    machines = await world.workers(size, version=version, pool=name)
    rollout = await world.group(name, replicas=size, **spec)
    await world.group_says(name, "UpToDate")
    return machines, rollout


async def removal_of(world, machine):
    return await eventually(lambda: world.offramp.running(machine.name))


async def guarded(world, count):
    return sum(FINALIZER in node.finalizers for node in await world.nodes()) == count


def sizes(story, size):
    """How many machines there were after each one came or went."""
    return [
        size := size + (1 if "created" in line else -1)
        for line in story
        if line.startswith("machine")
    ]


@pytest.mark.quick
async def test_kubectl_scales_waits_and_lists(world):
    (oldest, middle, marked), _ = await pool(world, 3, zones=["a", "b"])
    await world.edit_node(marked, annotations={"offramp.dev/remove-first": ""})
    await world.tool("kubectl", "scale", "nodegroup/pool", "--replicas=1")
    await world.tool("kubectl", "wait", "nodegroup/pool", "--for=condition=Ready", "--timeout=60s")
    assert [call["node"] for call in world.provider_calls("destroy")] == [marked.name, oldest.name]

    await world.tool("kubectl", "scale", "nodegroup/pool", "--replicas=3")
    await world.tool("kubectl", "wait", "nodegroup/pool", "--for=condition=Ready", "--timeout=60s")
    assert sorted(node.zone for node in await world.nodes(pool="pool")) == ["", "a", "b"]
    header, row = (await world.tool("kubectl", "get", "nodegroups")).out.splitlines()
    assert header.split()[:6] == ["NAME", "ROLE", "DESIRED", "CURRENT", "READY", "UP-TO-DATE"]
    assert row.split()[:7] == ["pool", "Worker", "3", "3", "3", "3", "UpToDate"]
    story = (await world.tool("kubectl", "describe", "nodegroup", "pool")).text
    assert f"selected {marked.name}: annotated to be removed first" in story
    assert await world.node(middle)


async def test_workers_wedged_on_their_way_to_zero_are_freed_by_editing_only_the_group(world):
    machines, rollout = await pool(world, 3, rollout={"maxUnavailable": 2})
    for machine in machines:
        await world.wedge(machine, machine.name)
    await world.edit_group("pool", replicas=0)
    for machine in machines[:2]:
        await blocked(await removal_of(world, machine), "budget")
    assert await world.offramp.running(machines[2].name) is None
    await world.group_says("pool", "Waiting", "allows no disruption")

    # A limit signalled to one removal wins over the group's until it is cleared.
    special = await removal_of(world, machines[0])
    await special.set_timeouts(drain_timeout="none")
    await world.edit_group("pool", deletion={"drainTimeout": "1s"})
    await eventually(lambda: len(world.provider_calls("destroy")) == 2)
    assert (await special.status()).limits.sources["drainTimeout"] == "operator"
    assert await world.node(machines[0])
    await special.set_timeouts(drain_timeout=None)
    assert (await ended(special)).overrides[-1].by == "group/pool"
    await ended(rollout)
    assert await world.nodes(pool="pool") == []


@pytest.mark.faults
async def test_old_nodes_wedged_in_mid_rollout_are_freed_the_same_way_even_while_paused(world):
    machines, rollout = await pool(world, 2, version=OLD)
    await world.wedge(machines[0])
    await world.edit_group("pool", version=NEW, template={"cpus": 8})
    removal = await removal_of(world, machines[0])
    await blocked(removal, "budget")
    assert OUTDATED_TAINT in (await world.node(machines[1])).taints
    assert (await removal.status()).summary == f"Remove {machines[0].name}: rollout of {NEW}"

    await world.edit_group("pool", paused=True)
    await world.group_says("pool", "Paused")
    ran = await world.cli("set", "group/pool", "--drain-timeout", "1s")
    assert "drain 1s (group/pool)" in ran.out
    assert (await world.kube.get(r.GROUPS, "pool"))["spec"]["deletion"] == {"drainTimeout": "1s"}
    await ended(removal)
    assert (await blocked(rollout, "pause")).state == "paused"

    await world.edit_group("pool", paused=False)
    await world.group_says("pool", "UpToDate")
    assert sizes(world.referee.story, 2) == [3, 2, 3, 2]
    assert {node.version for node in await world.nodes(pool="pool")} == {NEW}
    assert [call["template"] for call in world.provider_calls("create")] == [{"cpus": 8}] * 2


@pytest.mark.faults
async def test_going_back_in_mid_flight_keeps_the_old_nodes_and_a_gate_holds_each_next_victim(
    world,
):
    await world.configure(hooks=[world.hook("storage", "between-nodes")])
    machines, rollout = await pool(world, 3, version=OLD)
    await world.edit_group("pool", version=NEW)
    await blocked(rollout, "hook", "storage")
    assert [call["node"] for call in world.provider_calls("destroy")] == [machines[0].name]

    await world.edit_group("pool", version=OLD)
    await rollout.release("storage")
    await eventually(lambda: len(world.provider_calls("destroy")) == 2)
    await blocked(rollout, "hook", "storage")
    world.let_go("storage")
    await world.group_says("pool", "UpToDate")
    nodes = await world.nodes(pool="pool")
    assert {(node.version, node.taints) for node in nodes} == {(OLD, ())}
    assert {machine.name for machine in machines[1:]} < {node.name for node in nodes}


async def test_deleting_a_node_drains_within_its_budget_destroys_and_only_then_returns(world):
    (node, _), _ = await pool(world, 2, deletion={"onNodeDelete": True})
    await eventually(lambda: guarded(world, 2))
    await world.wedge(node)
    deleting = asyncio.create_task(world.tool("kubectl", "delete", "node", node.name))
    await blocked(await removal_of(world, node), "budget")
    assert not deleting.done() and world.provider_calls("destroy") == []
    await world.unwedge()
    await deleting
    assert node.name not in world.fleet.machines
    await world.group_says("pool", "UpToDate")
    assert sizes(world.referee.story, 2) == [3, 2]

    await eventually(lambda: guarded(world, 2))
    await world.edit_group("pool", deletion={"onNodeDelete": False})
    await eventually(lambda: guarded(world, 0))


@pytest.mark.faults
async def test_deleting_every_node_destroys_nothing_until_resume(world):
    machines, _ = await pool(
        world, 3, deletion={"onNodeDelete": True}, rollout={"maxUnavailable": "100%"}
    )
    await eventually(lambda: guarded(world, 3))
    await world.tool("kubectl", "delete", "node", "--selector=pool=pool", "--wait=false")
    await world.group_says("pool", "MassDeletion", "3 of 3 Nodes were deleted at once")
    assert world.lab.cloud.calls == []
    assert not any(node.cordoned for node in await world.nodes(pool="pool"))

    assert (await world.cli("resume", "group/pool")).status == 0
    await world.group_says("pool", "UpToDate")
    for machine in machines:
        await world.assert_gone(machine)
    assert len(world.provider_calls("create")) == 3


@pytest.mark.faults
async def test_a_deleted_group_destroys_nothing_and_its_limits_stay_editable_to_the_end(world):
    machines, _ = await pool(world, 3, deletion={"onNodeDelete": True})
    await world.wedge(machines[0])
    await world.edit_group("pool", replicas=0)
    removal = await removal_of(world, machines[0])
    await blocked(removal, "budget")
    await world.kube.delete(r.GROUPS, "pool")
    await eventually(lambda: guarded(world, 1))
    await world.edit_group("pool", deletion={"drainTimeout": "1s"})
    await ended(removal)

    async def traceless():
        return await world.kube.get(r.GROUPS, "pool") is None and await world.records() == []

    await eventually(traceless)
    assert len(await world.nodes(pool="pool")) == 2


@pytest.mark.faults
async def test_two_controllers_and_their_downtime_cause_no_double_action(world):
    await pool(world, 1)
    await pool(world, 1, name="doomed", deletion={"onNodeDelete": True})
    await eventually(lambda: guarded(world, 1))
    world.worker.kill()
    await world.edit_group("pool", replicas=3)
    await world.kube.delete(r.GROUPS, "doomed")
    world.restart_worker()
    world.stack.callback(world.lab.start_worker().kill)
    await world.group_says("pool", "UpToDate")
    await eventually(lambda: guarded(world, 0))

    world.lab.balancer.cut()  # Every watch breaks.
    await eventually(lambda: scaled(world, 2))
    await world.group_says("pool", "UpToDate")
    assert sizes(world.referee.story, 1) == [2, 3, 2]


async def scaled(world, replicas):
    await world.edit_group("pool", replicas=replicas)
    return True


async def test_adoption_and_outsiders_wait_for_resume_and_an_abort_stops_the_group(world):
    machines = await world.workers(2, pool="pool")
    await world.wedge(machines[0])
    rollout = await world.group("pool", replicas=1)
    await world.group_says("pool", "AwaitingConfirmation", "just adopted 2 Nodes")
    await world.assert_untouched(machines[0])
    await rollout.resume()
    removal = await removal_of(world, machines[0])
    await blocked(removal, "budget")

    await removal.abort()
    await ended(removal, "aborted")
    assert machines[0].name in (await world.group_says("pool", "Stopped"))["message"]
    await world.unwedge()
    await rollout.resume()
    await world.group_says("pool", "UpToDate")

    outsider = await world.a_worker(pool="pool")
    await world.group_says("pool", "AwaitingConfirmation", f"{outsider.name} joined from outside")
    await world.edit_group("pool", replicas=2)
    await world.group_says("pool", "UpToDate")
    assert sizes(world.referee.story, 2) == [1]


@pytest.mark.faults
async def test_removing_a_groups_node_by_hand_announces_and_gets_a_replacement(world):
    (node,), _ = await pool(world, 1)
    ran = await world.cli("remove", node.name, "--yes")
    assert "group pool stays at 1 replica, so it will replace this machine" in ran.text
    await eventually(lambda: world.provider_calls("create"))
    await world.group_says("pool", "UpToDate")
    assert len(await world.nodes(pool="pool")) == len(world.provider_calls("create")) == 1


async def test_a_new_node_that_goes_bad_within_min_ready_is_rolled_back_and_stops_the_rollout(
    world,
):
    (old,), _ = await pool(world, 1, version=OLD, rollout={"minReady": "1h"})
    await world.edit_group("pool", version=NEW)
    new = world.fleet.machines[
        (await eventually(lambda: world.provider_calls("create")))[0]["node"]
    ]
    addition = await world.offramp.operation(new.name)

    async def soaking():
        return (await addition.status()).step == "min-ready"

    await eventually(soaking)
    await histories.keep(addition, "addition-min-ready")
    await world.fleet.stop_kubelet(new, noticed=True)
    assert "within minReady" in (await ended(addition, "failed")).message
    await world.group_says("pool", "Stopped", f"{new.name} failed to join")
    await world.assert_gone(new)
    await world.assert_untouched(old)
    assert len(world.provider_calls("create")) == 1


@pytest.mark.parametrize(
    ("role", "spec", "reason", "message"),
    [
        (
            "Worker",
            {"selector": {"matchLabels": {"pool": "plo"}}},
            "AwaitingConfirmation",
            "pool=plo matches no Node",
        ),
        ("Worker", {"provider": "aws"}, "UnknownProvider", "provider 'aws' is not in offramp.yaml"),
        (
            "Worker",
            {"selector": {"matchLabels": {"kubernetes.io/os": "linux"}}},
            "WrongRole",
            "cp-",
        ),
        ("ControlPlane", {"replicas": 0}, "InvalidReplicas", "at least one machine"),
        ("ControlPlane", {"replicas": 2}, "InvalidReplicas", "choose an odd number"),
        (
            "ControlPlane",
            {"replicas": 3, "version": "v1.36.0"},
            "VersionSkew",
            "skips a minor version",
        ),
        ("ControlPlane", {"replicas": 3, "version": OLD}, "VersionSkew", "would downgrade"),
    ],
)
async def test_a_bad_group_shows_a_clear_condition_and_touches_nothing(
    world, role, spec, reason, message
):
    await world.a_worker(pool="pool")
    await world.group("pool", role, **{"replicas": 2, "deletion": {"onNodeDelete": True}} | spec)
    condition = await world.group_says("pool", reason)
    assert condition["status"] == "False" and message in condition["message"]
    assert [write for write in world.referee.writes() if "/nodes" in write] == []
    assert world.lab.cloud.calls == []


async def test_overlapping_groups_both_say_so_until_one_goes(world):
    await pool(world, 1)
    await world.group("twin", replicas=0, selector={"matchLabels": {"pool": "pool"}})
    await world.group_says("twin", "Overlapping", "group pool also selects")
    await world.group_says("pool", "Overlapping")
    await world.kube.delete(r.GROUPS, "twin")
    await world.group_says("pool", "UpToDate")
    assert world.lab.cloud.calls == []


async def test_the_api_server_validates_a_group(world):
    await pool(world, 0)
    for spec in (
        {"replicas": -1},
        {"version": "1.30"},
        {"deletion": {"drainTimeout": "10:00"}},
        {"role": "Boss"},
    ):
        with pytest.raises(Exception, match="is invalid"):
            await world.edit_group("pool", **spec)
    await world.edit_group(
        "pool", role="worker", deletion={"drainTimeout": 90}, rollout={"maxSurge": "25%"}
    )
    await world.group_says("pool", "UpToDate")


async def test_a_group_cannot_be_removed_as_if_it_were_its_nodes(world):
    (node,), _ = await pool(world, 1)
    await world.wedge(node)
    await world.edit_group("pool", replicas=0)
    await blocked(await removal_of(world, node), "budget")
    ran = await world.cli("remove", "group/pool", "--drain-timeout", "1s", "--yes")
    assert ran.status == 2 and "group/pool is a group" in ran.err
    assert "deletion" not in (await world.kube.get(r.GROUPS, "pool"))["spec"]

    (world.folder / "pool.json").write_text(json.dumps(world.manifest("pool", replicas=0)))
    planned = await world.offramp.plan_rollout(load_group(world.folder / "pool.json"))
    with pytest.raises(BadInput, match="a rollout's plan"):
        await world.offramp.remove(planned.plan)


@pytest.mark.faults
async def test_uninstall_leaves_a_namespace_that_holds_the_users_things(world):
    await pool(world, 0)
    config_maps = r.Resource("v1", "configmaps")
    await world.kube.create(config_maps, {"metadata": {"name": "state", "namespace": "offramp"}})
    ran = await world.cli("uninstall")
    world.uninstalled()
    (left,) = [line for line in ran.out.splitlines() if line.startswith("left Namespace offramp,")]
    assert "configmaps/state" in left
    assert await world.kube.delete(config_maps, "state", "offramp")


@pytest.mark.faults
async def test_uninstall_leaves_no_trace_and_rollout_needs_no_crd(world):
    machines, _ = await pool(world, 3, deletion={"onNodeDelete": True})
    await eventually(lambda: guarded(world, 3))
    assert (await world.cli("uninstall")).status == 0
    world.uninstalled()
    assert await guarded(world, 0) and await world.records() == []
    assert await world.kube.get(r.DEFINITIONS, "nodegroups.offramp.dev") is None

    await world.wedge(machines[0])
    (world.folder / "pool.json").write_text(json.dumps(world.manifest("pool", replicas=3)))
    assert (
        await world.cli("rollout", "-f", "pool.json", "--replicas", "2", "--yes", "--detach")
    ).status == 0
    rollout = await world.offramp.operation("group/pool")
    await blocked(rollout, "child", machines[0].name)
    manifest = world.manifest("pool", replicas=1, deletion={"drainTimeout": "1s"})
    ran = await world.cli("rollout", "-f", "-", "--yes", stdin=json.dumps(manifest))
    assert ran.status == 0, ran
    assert [node.name for node in await world.nodes(pool="pool")] == [machines[2].name]

    async def namespace_gone():
        return await world.kube.get(r.NAMESPACES, "offramp") is None

    await eventually(namespace_gone)
