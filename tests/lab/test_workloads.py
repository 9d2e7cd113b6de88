"""Draining without hurting the workloads: surges, forcing, local data, room and recovery."""

import asyncio
import json
import random
import re

import pexpect
import pytest

from offramp.kube import parse
from offramp.kube import resources as r
from offramp.kube.pods import ALL_PODS
from offramp.lab import workloads
from offramp.lab.kubelet import STOP_SECONDS
from offramp.local.processes import module_command
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually
from tests.lab.test_drain import evictions
from tests.lab.test_maintenance import says


async def pods_of(world, app):
    return [pod for pod in await ALL_PODS.fetch(world.kube) if pod.labels.get("app") == app]


async def claim(world, name, mode="ReadWriteOnce"):
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": name, "namespace": "default"}
    await world.kube.create(r.VOLUME_CLAIMS, {"metadata": metadata, "spec": spec})
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}


def kinds(plan):
    return {each.kind: each.message for each in plan.removals[0].warnings + plan.warnings}


@pytest.mark.parametrize(
    "budget", [{"minAvailable": 1}, {"maxUnavailable": 0}, {"minAvailable": "100%"}]
)
async def test_a_single_replica_moves_with_no_moment_without_a_ready_pod(world, budget):
    node, other = await world.workers(2)
    await world.app("web", node, budget=budget, tolerations=[])
    before = await world.kube.get(r.DEPLOYMENTS, "web", "default")
    first = await world.kube.request("GET", r.PODS.path("", "default"))
    ran = await world.cli("remove", node.name, "--surge", "--yes")
    assert ran.status == 0 and "a new pod starts first" in ran.text

    query = {
        "watch": "1",
        "resourceVersion": first["metadata"]["resourceVersion"],
        "timeoutSeconds": "1",
    }
    ready = {item["metadata"]["uid"] for item in first["items"]}
    async with world.kube.watch(r.PODS.path("", "default"), query, 10) as events:
        async for line in events.content:
            pod = parse.pod(json.loads(line)["object"])
            ready = (
                ready | {pod.uid} if pod.ready and not pod.deletion_timestamp else ready - {pod.uid}
            )
            assert ready
    assert [pod.node for pod in await pods_of(world, "web")] == [other.name]
    after = await world.kube.get(r.DEPLOYMENTS, "web", "default")
    assert after["metadata"]["generation"] == before["metadata"]["generation"]


async def test_a_surge_without_room_says_why_and_an_abort_after_a_crash_undoes_it(world):
    node = await world.a_worker()
    await world.app("web", node, tolerations=[])
    (old,) = await pods_of(world, "web")
    await says(removal := await world.remove(node, surge=True), "is Pending: 0/4 nodes")
    await world.handle(removal).terminate()
    await says(removal := await world.remove(node), "is Pending: 0/4 nodes")
    await removal.abort()
    await ended(removal, "aborted")

    async def is_as_it_was():
        pods = [pod for pod in await pods_of(world, "web") if not pod.deletion_timestamp]
        return len(pods) == 1 and (pods[0].owner, pods[0].labels) == (old.owner, old.labels)

    await eventually(is_as_it_was)
    assert evictions(world) == []


@pytest.mark.faults
async def test_local_data_holds_even_a_groups_removal_and_its_node_is_chosen_last(world):
    await world.configure(drain={"surge": True})
    with_data, without = await world.workers(2, pool="a")
    await world.app("db", with_data, **await claim(world, "data"), tolerations=[])
    warnings = kinds(await world.offramp.plan_removal([with_data.name]))
    assert warnings.keys() == {"node-bound-volume", "local-data", "not-surged", "no-room"}
    assert "only one node" in warnings["not-surged"] and "its volume" in warnings["no-room"]
    assert "1/1" in (await world.tool("kubectl", "get", "pods")).out
    assert "Bound" in (await world.tool("kubectl", "get", "pvc")).out

    group = await world.group("a", replicas=2)
    await world.group_says("a", "UpToDate")
    await world.edit_group("a", replicas=0)
    await says(group, "is lost with the machine")
    await world.assert_gone(without)
    await world.assert_untouched(with_data)
    removal = await world.offramp.operation(with_data.name)
    await removal.release("local-data", "it has a replica")
    assert "still Pending: default/db-" in (await ended(removal)).warnings[0]


@pytest.mark.faults
async def test_with_warn_a_groups_removal_only_warns_of_local_data(world):
    await world.configure(drain={"localData": "Warn"})
    node = await world.a_worker(pool="a")
    await world.app("db", node, **await claim(world, "data"), tolerations=[])
    await world.group("a", replicas=1)
    await world.group_says("a", "UpToDate")
    await world.edit_group("a", replicas=0)
    await world.group_says("a", "UpToDate")
    status = await ended(await world.offramp.operation(node.name))
    assert "(claim default/data)" in status.warnings[0]
    assert any("default/data" in e["message"] for e in await world.kube.items(r.EVENTS, "default"))


async def test_one_pod_is_forced_and_a_limit_that_has_passed_names_the_rest_and_asks(world):
    node = await world.a_worker()
    for name in ("a", "b"):
        await world.wedge(node, name)
    (a,), (b,) = await pods_of(world, "a"), await pods_of(world, "b")
    status = await blocked(removal := await world.remove(node), "budget", "default/a")
    assert f"offramp force {node.name} --pod {a.key}" in status.blockers[0].remedy
    await eventually(lambda: {a.name, b.name} <= set(evictions(world)))  # Although they are closed.
    ran = await world.cli("force", node.name, "--pod", "default/typo", "--reason", "x")
    assert ran.status == 2 and a.key in ran.text
    assert (await world.cli("force", node.name, "--pod", a.key, "--reason", "stuck")).status == 0

    async def only_b_is_left():
        return [pod.uid for pod in await world.pods(node)] == [b.uid]

    await eventually(only_b_is_left)
    assert (await removal.status()).overrides[-1].what == f"force {a.key}"
    program, *words = module_command("offramp", "set", node.name, "--drain-timeout", "1s")
    terminal = pexpect.spawn(program, words, env=world.env(), encoding="utf-8")
    await asyncio.to_thread(terminal.expect, rf"(?s)deletes 1 pod at once.*{b.key}.*Go ahead")
    terminal.sendline("n")
    assert await asyncio.to_thread(terminal.wait) == 4
    await world.handle(removal).signal("force_pods", {"pods": [b.key]})
    await ended(removal)


async def test_a_maintenance_waits_for_a_pod_that_asks_not_to_be_disturbed(world):
    node = await world.a_worker()
    await world.pod("job", node, {"annotations": {"karpenter.sh/do-not-disrupt": "true"}})
    assert "is awaited" in kinds(await world.offramp.plan_removal([node.name]))["do-not-disrupt"]
    await says(reboot := await world.maintain("reboot", node), "karpenter.sh/do-not-disrupt")
    assert evictions(world) == []
    await reboot.set_timeouts(drain_timeout="1ms")
    await ended(reboot)


@pytest.mark.faults
async def test_the_next_node_waits_until_the_evicted_workloads_have_recovered(world):
    first, second, third = await world.workers(3, pool="a")
    for machine in (first, second):
        await world.app(
            machine.name, machine, nodeSelector={"kubernetes.io/hostname": machine.name}
        )
    plan = await world.offramp.plan_removal([first.name, third.name])
    one, two = await world.offramp.remove(plan)
    await blocked(one, "workloads")
    await blocked(two, "turn")
    await two.abort()
    await one.release("workloads")
    await ended(one)

    group = await world.group("a", replicas=2)
    await world.group_says("a", "UpToDate")
    await world.edit_group("a", replicas=0)
    await blocked(group, "workloads")
    await world.assert_untouched(third)
    await group.release("workloads")
    await world.group_says("a", "UpToDate")


@pytest.mark.faults
async def test_a_grace_period_is_named_and_is_not_waited_out_on_a_machine_that_is_off(world):
    node = await world.a_worker()
    stops = {"annotations": {STOP_SECONDS: "9999"}}
    await world.pod("slow", node, stops, terminationGracePeriodSeconds=3600)
    await blocked(removal := await world.remove(node), "terminating")
    await world.fleet.power_off(node, noticed=True)
    await ended(removal)


async def test_a_pod_that_comes_back_is_left_if_its_budget_can_spare_it(world):
    node, _ = await world.workers(2)
    containers = [{"name": "a", "image": "a", "ports": [{"containerPort": 80, "hostPort": 80}]}]
    cordon = [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]
    edge = workloads.deployment("edge", 2, containers=containers, tolerations=cordon)
    await world.kube.apply(r.DEPLOYMENTS, edge)
    await world.budget("edge", healthy=2, maxUnavailable=1)
    world.referee.excused.add("edge")
    removal = await world.remove(node)
    # No other node has its port free, and the pod that was left does not count as a recovery.
    assert (await blocked(removal, "workloads")).step == "await-recovery"
    await removal.release("workloads")
    await ended(removal)


async def test_the_volume_of_a_pod_that_stays_is_not_awaited_whatever_its_driver(world):
    node = await world.a_worker()
    iscsi = {"targetPortal": "10.0.0.1", "iqn": "iqn.2020-01.example:disk", "lun": 1}
    stays = {"labels": {"cluster.x-k8s.io/drain": "skip"}}
    await world.pod("agent", node, stays, volumes=[{"name": "disk", "iscsi": iscsi}])

    async def attach(*luns):
        names = [f"kubernetes.io/iscsi/10.0.0.1:{iscsi['iqn']}:{lun}" for lun in luns]
        status = {"volumesAttached": [{"name": name, "devicePath": ""} for name in names]}
        await world.kube.patch(r.NODES, node.name, {"status": status}, subresource="status")

    await attach(1, 10)
    (blocker,) = (await blocked(removal := await world.remove(node), "volume")).blockers
    assert blocker.name.endswith(":10")
    await attach(1)
    await ended(removal)


async def test_a_zonal_disk_is_not_lost_but_its_claim_has_no_node(world):
    node = await world.a_worker(zone="last")
    term = {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["last"]}
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "claimRef": {"namespace": "default", "name": "data"},
        "csi": {"driver": "disks.example", "volumeHandle": "1"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [term]}]}},
    }
    await world.kube.create(r.VOLUMES, {"metadata": {"name": "disk"}, "spec": spec})
    assert kinds(await world.offramp.plan_removal([node.name])).keys() == {"claim-without-node"}


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.faults) for n in range(3, 30))]
)
async def test_the_plan_and_the_real_scheduler_leave_as_many_pods_without_a_node(world, seed):
    dice = random.Random(seed)
    victim, *others = await world.workers(4, disk="ssd")
    spec = {"tolerations": [{"key": "t", "operator": "Exists"}] if dice.random() < 0.5 else []}
    spec |= {"nodeSelector": {"disk": "ssd"}} if dice.random() < 0.5 else {}
    container = {
        "name": "a",
        "image": "a",
        "resources": {"requests": {"cpu": dice.choice(["500m", "1"])}},
    }
    spec["initContainers"] = [container | {"name": "i", "restartPolicy": "Always"}] * dice.randint(
        0, 1
    )
    replicas = dice.randint(3, 6)
    for machine in others:
        await world.kube.patch(r.NODES, machine.name, {"spec": {"unschedulable": True}})
    await world.app("web", victim, replicas, containers=[container], **spec)
    for machine in others:
        room = {"allocatable": {"cpu": str(dice.randint(1, 3)), "pods": str(dice.randint(2, 5))}}
        await world.kube.patch(r.NODES, machine.name, {"status": room}, subresource="status")
        await world.pod(machine.name, machine, containers=[container])
        taints = [{"key": "t", "effect": "NoSchedule"}] * (dice.random() < 0.3)
        labels = {"labels": {"disk": dice.choice(["ssd", "ssd", "hdd"])}}
        change = {"metadata": labels, "spec": {"unschedulable": None, "taints": taints}}
        await world.kube.patch(r.NODES, machine.name, change)

    plan = await world.offramp.plan_removal([victim.name])
    said = " ".join(
        w.message.partition(":")[0] for w in plan.removals[0].warnings if w.kind == "no-room"
    )
    predicted = said.count("default/web-") + sum(map(int, re.findall(r"(\d+) more", said)))
    await world.offramp.remove(plan)
    await eventually(lambda: victim.name not in world.fleet.machines)

    async def agrees():
        pods = await pods_of(world, "web")
        assert sum(bool(pod.node) or bool(pod.unschedulable) for pod in pods) == replicas
        assert sum(not pod.node for pod in pods) == predicted
        return True

    await eventually(agrees, 15)
    print(f"{predicted} of {replicas} pods have no node")
