"""Promise 16: with nothing configured, no data is lost and no other node is hurt."""

import json

import pytest
import yaml

from offramp.cluster.install import install
from offramp.kube import resources as r
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually
from tests.lab.test_maintenance import says
from tests.lab.test_plans import ONLY_KUBECONFIG
from tests.lab.test_upgrade_in_place import NEW, OLD, kubeadm_config, snapshots
from tests.lab.test_workloads import claim

BINDINGS = r.Resource("rbac.authorization.k8s.io/v1", "clusterrolebindings")


async def test_a_scale_down_holds_a_machine_with_a_local_volume(world):
    node = await world.a_worker(pool="a")
    await world.app("db", node, **await claim(world, "data"), tolerations=[])
    group = await world.group("a", replicas=1)
    await world.group_says("a", "UpToDate")
    await world.tool("kubectl", "scale", "nodegroup/a", "--replicas=0")
    await says(group, "(claim default/data)")
    await world.assert_untouched(node)
    assert (await world.cli("release", node.name, "local-data")).status == 0
    await eventually(lambda: node.name not in world.fleet.machines)


async def test_a_host_path_with_data_holds_a_removal_whatever_the_file_says_later(world):
    node = await world.a_worker()
    volumes = [{"name": "data", "hostPath": {"path": "/srv/db"}}]
    mounts = [{"name": "data", "mountPath": "/data"}]
    containers = [{"name": "db", "image": "db", "volumeMounts": mounts}]
    await world.pod("db", node, volumes=volumes, containers=containers)
    await says(removal := await world.remove(node), "hostPath /srv/db (pod default/db)")
    await world.configure(drain={"localData": "Warn"})
    await removal.pause()
    await removal.resume()
    await says(removal, "hostPath /srv/db (pod default/db)")
    await world.assert_untouched(node)
    await removal.release("local-data")
    await ended(removal)


async def test_one_command_removes_one_node_at_a_time_even_past_an_abort(world):
    first, second, third = await world.workers(3, old="yes")
    await world.edit_node(first, annotations={"pre-drain.hook.offramp.dev/wait": ""})
    assert (await world.cli("remove", "-l", "old=yes", "--yes", "--detach")).status == 0
    one, two, three = [await world.offramp.operation(m.name) for m in (first, second, third)]
    await blocked(one, "hook")
    await blocked(three, "turn")
    await two.abort()
    await ended(two, "aborted")
    await says(three, first.name)
    await world.assert_untouched(third)
    await one.release("wait")
    await ended(three)
    assert [call["node"] for call in world.provider_calls("destroy")] == [first.name, third.name]


async def test_with_only_a_kubeconfig_the_api_server_is_stopped_or_nothing_is_changed(
    world, embedded
):
    _, victim, _ = await world.control_plane()
    async for _ in install(world.kube):
        pass
    await world.configure(defaultProvider=None)
    token = await world.account("offramp", namespace="offramp")
    world.restart_worker("--kubeconfig", world.kubeconfig("service", token=token))
    ran = await world.cli("remove", victim.name, "--yes")
    assert ran.status == 3 and "Offramp cannot stop it: Offramp may not create" in ran.text
    await world.assert_untouched(victim)

    ran = await world.cli("remove", victim.name, "--yes", env=ONLY_KUBECONFIG)
    assert ran.status == 0 and "A privileged pod on it stops its API server" in ran.text
    assert not victim.api_server.alive and victim.member_name not in await world.members()
    await world.fleet.destroy(victim)
    await world.control_plane()


async def test_a_repeated_command_asks_before_it_shortens_a_limit(world):
    first, second = await world.workers(2, pool="a")
    await world.wedge(first)
    await world.wedge(second, "other")
    await blocked(batch := await world.maintain("reboot", selector="pool=a"), "budget")
    ran = await world.cli("reboot", "-l", "pool=a", "--drain-timeout", "1s", "--detach")
    assert ran.status == 2 and "--yes" in ran.text and "Running already" in ran.text
    assert (await batch.status()).overrides == []
    assert not any(
        write.startswith("delete /api/v1/namespaces/default/pods")
        for write in world.referee.writes()
    )


async def test_the_file_from_init_is_refused_on_another_cluster_with_the_same_context(world):
    node = await world.a_worker()
    assert (await world.cli("init", env=ONLY_KUBECONFIG)).status == 0
    file, uid = world.folder / "offramp.yaml", (await world.connections.cluster()).uid
    assert (await world.cli("remove", node.name, "--dry-run", env=ONLY_KUBECONFIG)).status == 0
    # To the file, this makes the lab another cluster.
    file.write_text(file.read_text().replace(uid, "00000000" + uid[8:]))
    for words in (["remove", node.name, "--dry-run"], ["reboot", node.name, "--yes"], ["install"]):
        ran = await world.cli(*words, env=ONLY_KUBECONFIG)
        assert ran.status == 3 and "the kubeconfig leads to another" in ran.text
    assert world.referee.writes() == []


@pytest.mark.lab(version=OLD, control_planes=1)
async def test_a_rollout_is_refused_while_etcd_is_too_old_for_the_next(world):
    await kubeadm_config(world, OLD, etcd={})
    manifest = world.manifest("cp", "ControlPlane", replicas=1, version=NEW)
    ran = await world.cli("rollout", "-f", "-", "--yes", "--detach", stdin=json.dumps(manifest))
    assert ran.status == 3 and "needs every member on v3.5.26 or later first" in ran.text
    assert "gcr.io/etcd-development/etcd:v3.5.26" in ran.text and world.referee.writes() == []


@pytest.mark.lab(version=OLD, control_planes=1)
async def test_a_rollout_binds_the_kubelets_client_before_it_creates_a_machine(world):
    await kubeadm_config(world, OLD)
    manifest = world.manifest("cp", "ControlPlane", replicas=1, version="v1.33.12")
    await world.cli("rollout", "-f", "-", "--yes", "--detach", stdin=yaml.safe_dump(manifest))
    await eventually(lambda: world.provider_calls("create"))
    binding = await world.kube.get(BINDINGS, "kubeadm:apiserver-kubelet-client")
    assert binding and binding["roleRef"]["name"] == "system:kubelet-api-admin"
    assert [each["name"] for each in binding["subjects"]] == ["kube-apiserver-kubelet-client"]
    world.spoiled = True


@pytest.mark.faults
@pytest.mark.lab(version=OLD)
async def test_a_service_in_a_pod_leaves_the_snapshot_on_the_host_that_the_plan_names(world):
    state, world.spoiled = world.folder / "memory-volume", True
    world.restart_worker(env={"KUBERNETES_SERVICE_HOST": "unused", "XDG_STATE_HOME": str(state)})
    await world.is_served()
    plan = await world.offramp.plan_upgrade(NEW)
    earlier = snapshots(plan)
    assert plan.snapshot.partition(" on ")[2] in world.fleet.machines
    await world.offramp.maintain(plan)
    await eventually(lambda: world.provider_calls("upgrade"), 90)
    (snapshot,) = snapshots(plan) - earlier
    await world.tool("etcdctl", "snapshot", "status", snapshot)
    assert not list(state.rglob("*.db"))
