"""`offramp upgrade` around a provider's command, and the version at which a control plane joins."""

from pathlib import Path

import pytest
import yaml

from offramp.distributions.kubeadm.objects import cluster_settings
from offramp.kube import resources as r
from offramp.lab.workloads import pod_template
from tests.harness.operations import ended
from tests.harness.waiting import eventually
from tests.lab.test_maintenance import says
from tests.lab.test_other_nodes import privileged_pods_are_denied

OLD, NEW = "v1.33.4", "v1.34.3"


LABS_ETCD = {"local": {"imageTag": "3.4.16"}}


def snapshots(plan):
    """The files that match the plan's name for one, in which TIME stands for when it is taken."""
    named = Path(plan.snapshot.partition(" on ")[0])
    return set(named.parent.glob(named.name.replace("TIME", "*")))


async def kubeadm_config(world, version, etcd=LABS_ETCD):
    data = {"ClusterConfiguration": yaml.safe_dump({"kubernetesVersion": version, "etcd": etcd})}
    metadata = {"name": r.KUBEADM_CONFIG, "namespace": r.SYSTEM}
    await world.kube.create(r.CONFIG_MAPS, {"metadata": metadata, "data": data})
    world.stack.push_async_callback(world.kube.delete, r.CONFIG_MAPS, r.KUBEADM_CONFIG, r.SYSTEM)


async def test_a_failure_stops_the_upgrade_and_the_same_command_goes_on(world):
    first, second = await world.workers(2, version=OLD)
    await world.workers(1, version=NEW)
    for words, status, text in (
        (["v1.36.0"], 3, "skips a minor version"),
        (["v1.33.4"], 3, "cannot go back"),
        (["1.34"], 2, "write it like v1.34.3"),
        ([NEW, "--ignore-check", "nothing"], 2, "'hand-edits'"),
    ):
        ran = await world.cli("upgrade", *words, "--yes")
        assert (ran.status, text in ran.text) == (status, True), ran
    assert world.referee.writes() == []

    cloud, answer = world.lab.cloud, world.lab.cloud.answer

    async def broken(request):
        return 1, {"message": "the disk is full"}

    cloud.answer = broken
    ran = await world.cli("upgrade", NEW, "--yes")
    assert (
        ran.status == 1 and "the disk is full" in ran.text and "run the command again" in ran.text
    )
    assert [node.name for node in await world.nodes() if node.cordoned] == [first.name]
    assert not world.provider_calls("upgrade", second)
    cloud.answer = answer
    assert (await world.cli("upgrade", NEW, "--yes")).status == 0
    assert {(node.version, node.cordoned) for node in await world.nodes()} == {(NEW, False)}
    assert "nothing to do" in (await world.cli("upgrade", NEW)).text


@pytest.mark.faults
@pytest.mark.lab(version=OLD)
async def test_the_control_plane_goes_first_after_a_snapshot_and_only_one_is_the_first(world):
    leader, *followers = await world.control_plane()
    worker, world.spoiled = await world.a_worker(), True
    plan = await world.offramp.plan_upgrade(NEW)
    earlier = snapshots(plan)
    assert {each.name for each in plan.unknown} == {"hosts", "etcd-version"}
    await ended((await world.offramp.maintain(plan))[0], seconds=300)
    order = [*sorted(machine.name for machine in followers), leader.name, worker.name]
    calls = [(c["node"], c["version"], c["first"]) for c in world.provider_calls("upgrade")]
    assert calls == [(name, NEW, name == order[0]) for name in order]
    assert world.referee.timed_out_elections() == 0
    (snapshot,) = snapshots(plan) - earlier
    await world.tool("etcdctl", "snapshot", "status", snapshot)
    for machine in world.fleet.control_plane:
        assert (await machine.kube.request("GET", "/version"))["gitVersion"] == NEW


@pytest.mark.faults
@pytest.mark.lab(version=OLD, control_planes=1)
async def test_a_control_plane_joins_with_the_new_api_server_and_the_addons_are_awaited(world):
    world.spoiled = True
    await kubeadm_config(world, OLD)
    manifest = yaml.safe_dump(world.manifest("cp", "ControlPlane", replicas=1, version=NEW))
    template = pod_template("kube-proxy", nodeSelector={"runs": "nowhere"})
    template["spec"]["containers"][0]["image"] = f"registry.invalid/kube-proxy:{OLD}"
    spec = {"selector": {"matchLabels": {"app": "kube-proxy"}}, "template": template}
    metadata = {"name": "kube-proxy", "namespace": r.SYSTEM}
    await world.kube.create(r.DAEMON_SETS, {"metadata": metadata, "spec": spec})
    await world.cli("rollout", "-f", "-", "--yes", "--detach", stdin=manifest)
    await eventually(lambda: world.provider_calls("destroy"))
    await privileged_pods_are_denied(world)
    await world.purge(r.PODS, r.SYSTEM, fieldSelector="spec.nodeName=cp-1")
    status = await says(rollout := await world.offramp.operation("group/cp"), "must still be")
    assert "kubeadm upgrade node phase addon all" in status.blockers[0].remedy
    await rollout.release("addons")
    await ended(rollout)
    assert await cluster_settings(world.kube) == {"kubernetesVersion": NEW, "etcd": LABS_ETCD}
    assert [machine.server_version for machine in world.fleet.control_plane] == [NEW]


@pytest.mark.faults
@pytest.mark.lab(version=OLD)
async def test_a_join_with_the_old_api_server_is_rolled_back(world):
    await kubeadm_config(world, OLD)

    async def with_the_old_server(machine):
        machine.server_version = OLD
        await world.fleet.boot(machine)

    world.lab.cloud.boot = with_the_old_server
    group = world.manifest("cp", "ControlPlane", replicas=3, version=NEW)
    await world.cli("rollout", "-f", "-", "--yes", "--detach", stdin=yaml.safe_dump(group))
    await says(await world.offramp.operation("group/cp"), f"came up as {OLD}, not {NEW}")
    await eventually(lambda: world.provider_calls("destroy"))
    assert (await cluster_settings(world.kube))["kubernetesVersion"] == OLD
    world.spoiled = True
