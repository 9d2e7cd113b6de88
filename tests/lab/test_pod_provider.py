"""What the pod provider does when its pod or its kubelet fails. The real bed runs the pod."""

from datetime import timedelta

from offramp.kube import resources as r
from offramp.kube.nodes import clock_at_last_heartbeat, last_heartbeat
from offramp.rules.node.availability import is_recent
from tests.harness.operations import ended
from tests.harness.waiting import eventually
from tests.lab.test_maintenance import says


async def test_work_under_a_silent_kubelet_says_so_and_can_be_aborted(world):
    provider = {"anywhere": {"type": "pod", "image": "busybox"}}
    actions = {"patch": {"onHost": ["true"]}}
    await world.configure(providers=provider, defaultProvider="anywhere", actions=actions)
    (node,) = await world.workers(1)
    assert (await world.cli("maintain", "patch", node.name, "--yes", "--detach")).status == 0
    await eventually(
        lambda: world.kube.items(r.PODS, r.SYSTEM, fieldSelector=f"spec.nodeName={node.name}")
    )
    await world.fleet.stop_kubelet(node, noticed=True)
    await says(maintenance := await world.offramp.operation(node.name), "its kubelet is silent")
    await maintenance.abort()
    await ended(maintenance, "aborted")
    assert (await world.node(node)).cordoned


async def test_an_action_runs_its_own_command_whatever_it_is_called(world):
    provider = {"anywhere": {"type": "pod", "image": "busybox"}}
    actions = {"upgrade-addons": {"onHost": ["echo", "only-this"]}}
    await world.configure(providers=provider, defaultProvider="anywhere", actions=actions)
    await world.maintain("upgrade-addons", node := await world.a_worker())
    (pod,) = await eventually(
        lambda: world.kube.items(r.PODS, r.SYSTEM, fieldSelector=f"spec.nodeName={node.name}")
    )
    assert "only-this" in str(pod["spec"]) and "kubeadm" not in str(pod["spec"])


async def test_a_heartbeat_is_recent_although_the_nodes_clock_is_an_hour_behind(world):
    (node,) = await world.workers(1)
    await eventually(lambda: world.kube.get(r.LEASES, node.name, r.NODE_LEASES))
    await world.fleet.stop_kubelet(node)
    behind = world.kube.now() - timedelta(hours=1)
    renewal = {"spec": {"renewTime": behind.strftime("%Y-%m-%dT%H:%M:%S.%fZ")}}
    await world.kube.patch(r.LEASES, node.name, renewal, r.NODE_LEASES)
    assert is_recent(await last_heartbeat(world.kube, node.name), world.kube.now())
    assert await clock_at_last_heartbeat(world.kube, node.name) == behind
