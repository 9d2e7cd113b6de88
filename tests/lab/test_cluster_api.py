"""Beside Cluster API, against a stand-in for its Machine controller."""

import asyncio

import pytest

from offramp.client import Refused
from offramp.model.cluster_api import ABORTED, NODE_FINALIZER, PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK
from tests.harness.cluster_api import GROUP, PRE_DRAIN, PRE_TERMINATE, ClusterApi
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually
from tests.lab.test_drain import evictions
from tests.lab.test_groups import removal_of


@pytest.fixture
async def capi(world, request):
    async with ClusterApi(world, getattr(request, "param", "v1beta2")).running() as capi:
        yield capi


async def guarded(world, count):
    return sum(NODE_FINALIZER in node.finalizers for node in await world.nodes()) == count


async def holds(capi, machine, *hooks):
    async def look():
        return await capi.hooks(machine) == sorted(hooks)

    await eventually(look)


async def deployment(capi):
    top = await capi.make(
        "MachineDeployment", "md", {"template": {"spec": {}}}, finalizers=["example.com/wait"]
    )
    return await capi.make("MachineSet", "old-set", {"template": {"spec": {}}}, top)


@pytest.mark.faults
async def test_deleting_a_node_deletes_its_own_machine_and_no_other(world, capi):
    ours, by_them, *many = await world.workers(4)
    for machine in (ours, by_them, *many, world.fleet.control_plane[0]):
        await capi.machine(machine)
    await capi.machine(ours, cluster="other", name="a-tenants")
    await world.edit_node(ours, annotations={f"{GROUP}/machine": "a-tenants"})
    await capi.configure(onNodeDelete=True)
    await eventually(lambda: guarded(world, 4))

    await world.wedge(ours)
    deleting = asyncio.create_task(world.tool("kubectl", "delete", "node", ours.name))
    await blocked(await removal_of(world, ours), "budget")
    assert not deleting.done() and "deletionTimestamp" not in (await capi.get(ours))["metadata"]
    await world.unwedge()
    await deleting
    assert await capi.get(ours) is None and ours.name not in world.fleet.machines
    tenants = await world.kube.get(capi.resource("Machine"), "a-tenants", "default")
    assert "deletionTimestamp" not in tenants["metadata"]

    # Cluster API's own deletion of a Node does not wait on us.
    await capi.delete("Machine", f"m-{by_them.name}")
    await eventually(lambda: gone(world, by_them))
    assert await world.offramp.running(by_them.name) is None

    await world.tool("kubectl", "delete", "node", *(m.name for m in many), "--wait=false")
    removals = [await removal_of(world, machine) for machine in many]
    for machine, removal in zip(many, removals, strict=True):
        await blocked(removal, "resume", "MassDeletion")
        await world.assert_untouched(machine)
    await removals[0].resume()
    await ended(removals[0])
    assert many[1].name in world.fleet.machines


async def gone(world, machine):
    return await world.node(machine) is None


@pytest.mark.faults
async def test_remove_drains_while_abort_is_possible_and_then_follows_the_machine(world, capi):
    node, impostor = await world.workers(2)
    await capi.machine(node, await deployment(capi), **{f"{PRE_TERMINATE}/backup": "theirs"})
    await capi.machine(impostor)
    await capi.edit("Machine", f"m-{impostor.name}", spec={"providerID": "lab://another"})
    await capi.configure()
    with pytest.raises(Refused, match="cannot tell which Machine"):
        await world.remove(impostor)
    plan = await world.cli("remove", node.name, "--dry-run")
    assert f"MachineDeployment md will replace Machine m-{node.name}" in plan.text

    await world.wedge(node)
    removal = await world.remove(node)
    await blocked(removal, "budget")
    await removal.abort()
    await ended(removal, "aborted")
    await world.assert_untouched(node)
    assert "deletionTimestamp" not in (await capi.get(node))["metadata"]

    removal = await world.remove(node, drain_timeout="1s")

    async def following():
        return "backup" in (await blocked(removal, "cluster-api")).blockers[0].message

    await eventually(following)
    await capi.edit(
        "Machine", f"m-{node.name}", metadata={"annotations": {f"{PRE_TERMINATE}/backup": None}}
    )
    await ended(removal)
    await world.assert_gone(node)

    await capi.publish_kubeconfig(
        {"exec": {"apiVersion": "v1", "command": "touch", "args": [str(world.folder / "ran")]}}
    )
    ran = await world.cli("remove", impostor.name, "--dry-run")
    assert ran.status == 2 and "uses exec, which could run a command or read a file" in ran.err
    assert not (world.folder / "ran").exists()


@pytest.mark.parametrize(
    "capi", ["v1beta2", pytest.param("v1beta1", marks=pytest.mark.faults)], indirect=True
)
async def test_a_held_deletion_honours_rules_pause_and_an_edit_to_a_dying_owner(world, capi):
    node, excluded = await world.workers(2)
    owner = await deployment(capi)
    await capi.edit(
        "MachineDeployment", "md", spec={"template": {"spec": capi.drain_timeout(7200)}}
    )
    await capi.machine(node, owner, **{f"{PRE_DRAIN}/theirs": ""})
    await capi.machine(excluded, **{f"machine.{GROUP}/exclude-node-draining": ""})
    default = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}}}
    for app, drain in {
        "agent": {"behavior": "Skip"},
        "storage": {"behavior": "Drain", "order": 10},
    }.items():
        pods = [{"selector": {"matchLabels": {"app": app}}, **default}]
        await capi.make("MachineDrainRule", app, {"drain": drain, "pods": pods})
    world.referee.excused |= {"agent", "doomed"}
    await asyncio.gather(
        world.wedge(node),
        world.pod("doomed", excluded),
        *(world.pod(n, node) for n in ("agent", "storage", "web")),
    )
    await capi.configure(holdDeletions=True)
    await holds(capi, node, PRE_DRAIN_HOOK, f"{PRE_DRAIN}/theirs")
    await holds(capi, excluded, PRE_DRAIN_HOOK)

    await capi.delete("Machine", f"m-{excluded.name}")
    await eventually(lambda: gone(world, excluded))
    await capi.delete("MachineDeployment", "md")
    await capi.delete("Machine", f"m-{node.name}")
    removal = await removal_of(world, node)
    await blocked(removal, "hook", "theirs")
    await capi.edit(
        "Machine", f"m-{node.name}", metadata={"annotations": {f"{PRE_DRAIN}/theirs": None}}
    )
    status = await blocked(removal, "budget")
    assert status.limits.describe().startswith("drain 2h (MachineDeployment md)")
    await eventually(lambda: "web" in evictions(world))
    assert "storage" not in evictions(world)  # Its wave waits for the pod that the budget holds.

    await capi.edit("Cluster", "prod", spec={"paused": True})
    await blocked(removal, "pause")
    await capi.edit("MachineSet", "old-set", spec={"template": {"spec": capi.drain_timeout(1)}})
    await capi.edit("Cluster", "prod", spec={"paused": False})
    assert (await ended(removal)).overrides[-1].by == "MachineSet old-set"
    await world.assert_gone(node)
    assert not any(
        "/pods/agent" in write or "/pods/doomed" in write for write in world.referee.writes()
    )


@pytest.mark.faults
async def test_with_kubeadms_control_plane_we_move_leadership_and_leave_the_member_to_it(
    world, capi
):
    leader, *_ = await world.control_plane()
    owner = await capi.make("KubeadmControlPlane", "cp", {"machineTemplate": {}})
    await capi.machine(leader, owner, **{f"{PRE_TERMINATE}/kcp-cleanup": ""})
    await capi.configure(holdDeletions=True, removeEtcdMembers=True)
    await holds(capi, leader, PRE_DRAIN_HOOK, f"{PRE_TERMINATE}/kcp-cleanup")
    await capi.delete("Machine", f"m-{leader.name}")
    status = await ended(await removal_of(world, leader))
    skipped = {record.step: record.skipped for record in status.timeline}
    assert skipped["remove-etcd-member"] == "its control plane provider removes the member"
    assert not any(
        "offramp-lock-membership" in str(request)
        for request in world.referee.requests()
        if request["verb"] == "create"
    )
    await world.assert_gone(leader)


@pytest.mark.faults
async def test_for_a_provider_without_cleanup_we_remove_the_member_after_everything_else(
    world, capi
):
    leader, *_ = await world.control_plane()
    owner = await capi.make("PlainControlPlane", "cp", {"machineTemplate": {}})
    await capi.machine(leader, owner, **{f"{PRE_TERMINATE}/backup": ""})
    await capi.configure()
    with pytest.raises(Refused, match="nothing would remove the etcd member"):
        await world.remove(leader)

    await capi.configure(removeEtcdMembers=True)
    assert (await world.offramp.plan_removal([leader.name])).etcd.access == "port-forward"
    await holds(capi, leader, PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK, f"{PRE_TERMINATE}/backup")
    # We skip this pod, and the stand-in's own drain does not.
    await world.pod("late", leader, {"labels": {f"{GROUP}/drain": "skip"}})
    await world.budget("late", minAvailable=1)
    await capi.delete("Machine", f"m-{leader.name}")
    removal = await removal_of(world, leader)

    async def waits_for(text):
        assert text in (await blocked(removal, "cluster-api")).blockers[0].message
        return await world.members()

    assert leader.name in await eventually(lambda: waits_for("DrainingNode"))
    await world.unwedge("late")
    assert leader.name in await eventually(lambda: waits_for("backup"))
    await capi.edit(
        "Machine", f"m-{leader.name}", metadata={"annotations": {f"{PRE_TERMINATE}/backup": None}}
    )
    await ended(removal)
    await world.assert_gone(leader)


@pytest.mark.faults
async def test_an_abort_before_admission_outlasts_the_worker(world, capi):
    leader, _, third = await world.control_plane()
    await capi.machine(leader, await capi.make("PlainControlPlane", "cp", {}))
    await capi.configure(removeEtcdMembers=True)
    await holds(capi, leader, PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK)
    await world.kill_etcd(third)
    await capi.delete("Machine", f"m-{leader.name}")
    removal = await removal_of(world, leader)
    assert (await blocked(removal, "quorum")).step == "admit"
    await removal.abort()
    await ended(removal, "aborted")
    assert ABORTED in (await capi.get(leader))["metadata"]["annotations"]
    world.spoiled = True


@pytest.mark.faults
async def test_a_teardown_that_began_while_no_worker_ran_ends_its_removals(world, capi):
    await capi.machine(node := await world.a_worker())
    await capi.configure(holdDeletions=True)
    await holds(capi, node, PRE_DRAIN_HOOK)
    await world.wedge(node)
    await capi.delete("Machine", f"m-{node.name}")
    await blocked(removal := await removal_of(world, node), "budget")
    world.worker.kill()
    await capi.edit("Cluster", "prod", metadata={"finalizers": ["example.com/wait"]})
    world.referee.excused.add("ledger")  # Cluster API drains nothing in a teardown.
    await capi.delete("Cluster", "prod")

    async def machine_is_gone():
        return await capi.get(node) is None

    await eventually(machine_is_gone)
    world.restart_worker()
    assert "terminated" in (await ended(removal, "failed")).message


@pytest.mark.faults
async def test_a_teardown_is_never_blocked_and_uninstall_takes_everything_off(world, capi):
    node, server = await world.a_worker(), world.fleet.control_plane[0]
    await capi.machine(node)
    await capi.machine(server, await capi.make("PlainControlPlane", "cp", {}))
    await capi.configure(holdDeletions=True, onNodeDelete=True, removeEtcdMembers=True)
    await holds(capi, server, PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK)
    await eventually(lambda: guarded(world, 1))

    await world.wedge(node)
    await blocked(removal := await world.remove(node), "budget")
    ran = await world.cli("uninstall")
    assert (ran.status, ran.out) == (3, "")  # Refused before it released anything.
    await removal.abort()
    await ended(removal, "aborted")

    world.worker.kill()
    assert (await world.cli("uninstall")).status == 0
    world.uninstalled()
    assert await capi.hooks(node) == await capi.hooks(server) == []
    assert await guarded(world, 0)

    world.restart_worker()
    await holds(capi, server, PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK)
    await capi.secret("kubeconfig", {"value": b""})  # The workload cluster is out of reach.
    assert (await world.cli("uninstall")).status != 0  # A removal may be under way there.
    assert len(await capi.hooks(server)) == 2
    world.restart_worker()
    await capi.edit("Cluster", "prod", metadata={"finalizers": ["example.com/wait"]})
    await capi.delete("Cluster", "prod")
    await holds(capi, server)
    await holds(capi, node)
