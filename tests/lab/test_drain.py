"""What a drain does with each kind of pod, each answer and each volume."""

import asyncio

import pytest
from aiohttp import web

from offramp.kube import resources as r
from offramp.lab import workloads
from offramp.lab.kubelet import NEVER_READY, STOP_SECONDS
from tests.harness.gateways import server_tls, serving
from tests.harness.kubeconfigs import data
from tests.harness.operations import blocked, ended, is_idle
from tests.harness.trap import Trap
from tests.harness.waiting import eventually

DRAIN = "cluster.x-k8s.io/drain"
WEBHOOKS = r.Resource("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations")


def evictions(world):
    asked = sorted(
        world.referee.requests(), key=lambda request: request["requestReceivedTimestamp"]
    )
    return [
        q["objectRef"]["name"]
        for q in asked
        if q.get("objectRef", {}).get("subresource") == "eviction"
    ]


async def finish(world, name):
    await world.kube.patch(r.PODS, name, {"status": {"phase": "Succeeded"}}, "default", "status")


@pytest.mark.quick
async def test_each_kind_of_pod_is_evicted_awaited_or_left(world):
    node = await world.a_worker()
    template = workloads.pod_template("agent")
    spec = {"selector": {"matchLabels": {"app": "agent"}}, "template": template}
    await world.kube.create(
        r.DAEMON_SETS, {"metadata": {"name": "agent", "namespace": "default"}, "spec": spec}
    )
    await asyncio.gather(
        world.pod("bare", node),
        world.pod("done", node),
        world.pod("stays", node, {"labels": {DRAIN: "skip"}}),
        world.pod("job", node, {"labels": {DRAIN: "WaitCompleted"}}),
        world.pod("dns", node, priorityClassName="system-cluster-critical"),
    )
    await finish(world, "done")
    await eventually(lambda: count(world, node, 6))

    removal = await world.remove(node)
    await blocked(removal, "pod", "default/job")
    await eventually(lambda: count(world, node, 4))
    assert sorted(evictions(world)) == ["bare", "done"]

    await finish(world, "job")  # It is never deleted: having finished is enough.
    await ended(removal)
    assert evictions(world)[2:] == ["dns"]
    await world.assert_gone(node)


async def count(world, node, pods):
    return len(await world.pods(node)) == pods


async def test_pods_leave_one_by_one_as_their_budget_allows(world):
    node = await world.a_worker()
    await world.app("web", node, 4, budget={"maxUnavailable": 1})
    await ended(await world.remove(node))
    assert len(set(evictions(world))) == 4
    assert not [
        write for write in world.referee.writes() if write.startswith("delete /api/v1/namespaces")
    ]


@pytest.mark.quick
async def test_a_blocked_drain_is_never_success_and_a_relaxed_budget_frees_it(world):
    node = await world.a_worker()
    await world.wedge(node)
    removal = await world.remove(node)
    status = await blocked(removal, "budget", "default/ledger")
    (blocker,) = status.blockers
    assert (status.state, status.step) == ("waiting", "drain")
    assert blocker.since and f"offramp set {node.name} --drain-timeout" in blocker.remedy
    assert world.provider_calls("destroy") == []

    await world.budget("ledger", minAvailable=0, healthy=0)
    await ended(removal)


async def test_a_pod_under_two_budgets_is_reported_as_a_fault(world):
    node = await world.a_worker()
    await world.app("web", node, budget={"maxUnavailable": 1})
    await world.budget("web", name="web-too", maxUnavailable=1)
    removal = await world.remove(node)
    await blocked(removal, "budget-overlap", "default/web, default/web-too")
    await world.unwedge("web-too")
    await ended(removal)


async def test_an_unready_pod_is_offered_for_eviction_though_its_budget_is_spent(world):
    node = await world.a_worker()
    await world.pod("crashing", node, {"annotations": {NEVER_READY: ""}})
    await world.budget("crashing", healthy=0, minAvailable=1)
    removal = await world.remove(node)
    await blocked(removal, "budget", "default/crashing")
    await world.budget(
        "crashing", healthy=0, minAvailable=1, unhealthyPodEvictionPolicy="AlwaysAllow"
    )
    await ended(removal)


async def ended_without_its_pod(removal):
    """A workload that is tied to the node cannot recover."""
    await blocked(removal, "workloads")
    await removal.release("workloads")
    return await ended(removal)


async def test_a_pod_that_keeps_coming_back_is_reported_and_the_drain_ends(world):
    node = await world.a_worker()
    await world.app("limpet", node, nodeName=node.name, tolerations=[{"operator": "Exists"}])
    world.referee.excused.add("limpet")
    status = await ended_without_its_pod(await world.remove(node))
    assert any("comes back to the cordoned node" in note.text for note in status.notes)
    assert [record.step for record in status.timeline][-3:] == [
        "destroy-machine",
        "delete-node",
        "await-recovery",
    ]


async def test_a_returning_pod_with_a_budget_is_never_left_to_die_unasked(world):
    node = await world.a_worker()
    await world.app("limpet", node, nodeName=node.name)
    world.referee.excused.add("limpet")
    await world.pod("job", node, {"labels": {DRAIN: "wait-completed"}})
    await blocked(removal := await world.remove(node), "pod")

    async def is_left():
        """Creation times are in seconds, so how often it is evicted first varies."""
        evicted, pods = evictions(world), await world.pods(node)
        return evicted and any(p.owner and p.ready and p.name not in evicted for p in pods)

    await eventually(is_left)
    await world.budget("limpet", minAvailable=1)
    await finish(world, "job")
    await blocked(removal, "returning-pod")
    await removal.pause()  # So that a new run of the activity has to find the same.
    await removal.resume()
    await removal.set_timeouts(drain_timeout="1ms", on_drain_timeout="hold")
    assert "returning-pod" in [b.kind for b in (await blocked(removal, "limit")).blockers]
    await removal.set_timeouts(on_drain_timeout="force")
    await ended_without_its_pod(removal)


async def test_a_pod_that_will_not_stop_is_named_and_only_a_limit_gives_up_on_it(world):
    node = await world.a_worker()
    await world.pod(
        "stuck", node, {"annotations": {STOP_SECONDS: "9999"}}, terminationGracePeriodSeconds=1
    )
    removal = await world.remove(node)
    status = await blocked(removal, "pod", "default/stuck")
    assert "past its grace period" in status.blockers[0].message
    await removal.set_timeouts(drain_timeout="1s")
    await ended(removal)


async def test_a_dead_node_says_what_the_provider_reports_and_its_budgets_still_hold(world):
    node = await world.a_worker()
    await world.wedge(node)
    await world.pod("bare", node, terminationGracePeriodSeconds=1)
    await world.fleet.stop_kubelet(node, noticed=True)
    await world.fleet.power_off(node)
    removal = await world.remove(node)
    status = await blocked(removal, "node", node.name)
    assert "provider lab reports it off" in status.blockers[-1].message

    async def confused(request):
        return 0, {"state": "rebooting"}

    answer, world.lab.cloud.answer = world.lab.cloud.answer, confused
    await removal.pause()  # So that it asks the provider again at once.
    await eventually(lambda: is_idle(world, removal))
    await removal.resume()

    async def unknown():
        blockers = (await blocked(removal, "node")).blockers
        return "provider lab cannot say how its machine is" in blockers[-1].message

    await eventually(unknown)
    world.lab.cloud.answer = answer
    assert world.provider_calls("destroy") == []

    await world.kube.patch(
        r.PODS,
        next(p.name for p in await world.pods(node) if p.owner),
        {"status": {"phase": "Failed"}},
        "default",
        "status",
    )
    await ended(removal)  # No kubelet ever confirms that these pods have stopped.


async def test_an_overloaded_api_server_is_sent_no_more_until_it_asks(world):
    trap = await Trap(world).set()
    await world.app("crowd", node := await world.a_worker(), replicas=24)
    trap.turned_away = set()
    await blocked(removal := await world.remove(node), "eviction")
    await removal.abort()
    await ended(removal, "aborted")
    assert len(trap.turned_away) == 16  # Those that were sent before the first answer came.


@pytest.mark.faults
async def test_a_webhooks_denial_is_shown_and_retried(world):
    node = await world.a_worker()
    await world.pod("broker", node)
    asked = []

    async def review(request):
        asked.append(uid := (await request.json())["request"]["uid"])
        response = {
            "uid": uid,
            "allowed": False,
            "status": {"code": 400, "message": "the operator will move it"},
        }
        return web.json_response(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )

    authority = world.lab.infra.kube_ca
    tls = server_tls(authority.issue("webhook"))
    url = await world.stack.enter_async_context(serving(review, tls))
    webhook = {
        "name": "broker.example.com",
        "clientConfig": {"url": url, "caBundle": data(authority.cert)},
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["CREATE"],
                "resources": ["pods/eviction"],
            }
        ],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    await world.kube.create(WEBHOOKS, {"metadata": {"name": "broker"}, "webhooks": [webhook]})
    world.stack.push_async_callback(world.kube.delete, WEBHOOKS, "broker")

    async def in_force(machine):
        before, body = (
            len(asked),
            {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "broker"}},
        )
        trial = machine.kube.request(
            "POST", r.PODS.path("broker", "default", "eviction"), body, {"dryRun": "All"}
        )
        await asyncio.gather(trial, return_exceptions=True)
        return len(asked) > before

    for machine in world.fleet.control_plane:
        await eventually(lambda machine=machine: in_force(machine))

    removal = await world.remove(node)
    status = await blocked(removal, "eviction", "default/broker")
    assert "the operator will move it" in status.blockers[0].message
    denials = len(asked)
    await eventually(lambda: len(asked) > denials)
    await world.kube.delete(r.PODS, "broker", "default")
    await ended(removal)


async def attach(world, node, name):
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    spec |= {
        "csi": {"driver": "lab.example.com", "volumeHandle": name},
        "claimRef": {"namespace": "default", "name": name},
    }
    await world.kube.create(r.VOLUMES, {"metadata": {"name": name}, "spec": spec})
    source = {
        "attacher": "lab.example.com",
        "nodeName": node.name,
        "source": {"persistentVolumeName": name},
    }
    await world.kube.create(r.ATTACHMENTS, {"metadata": {"name": name}, "spec": source})
    await world.kube.patch(
        r.ATTACHMENTS, name, {"status": {"attached": True}}, subresource="status"
    )


async def test_an_attached_volume_holds_the_machine_under_a_limit_of_its_own(world):
    node = await world.a_worker()
    await world.wedge(node)
    await attach(world, node, "data")
    device = {"name": "kubernetes.io/csi/lab.example.com^data", "devicePath": ""}
    await world.kube.patch(
        r.NODES, node.name, {"status": {"volumesAttached": [device]}}, subresource="status"
    )

    removal = await world.remove(node, drain_timeout="1s")
    status = await blocked(removal, "volume")
    assert [blocker.name for blocker in status.blockers] == ["data"]
    assert world.provider_calls("destroy") == []

    await removal.set_timeouts(reason="the array has fenced it", volume_detach_timeout="1s")
    last = (await ended(removal)).overrides[-1]
    assert last.what == "went on with data attached at its limit of 1s"
    assert last.reason == "the array has fenced it"


@pytest.mark.quick
async def test_a_pod_that_lands_after_the_drain_is_drained_too(world):
    node = await world.a_worker()
    await attach(world, node, "data")
    removal = await world.remove(node)
    await blocked(removal, "volume")
    await world.pod("late", node)
    await world.kube.delete(r.ATTACHMENTS, "data")
    status = await ended(removal)
    assert [record.step for record in status.timeline].count("drain") == 2
    assert evictions(world) == ["late"]


async def test_the_wait_ends_when_volumes_detach_and_ignores_those_of_pods_that_stay(world):
    node = await world.a_worker()
    await attach(world, node, "data")
    await attach(world, node, "logs")
    volumes = [{"name": "logs", "persistentVolumeClaim": {"claimName": "logs"}}]
    await world.pod("shipper", node, {"labels": {DRAIN: "skip"}}, volumes=volumes)
    removal = await world.remove(node)
    assert [blocker.name for blocker in (await blocked(removal, "volume")).blockers] == ["data"]
    await world.kube.delete(r.ATTACHMENTS, "data")
    assert (await ended(removal)).overrides == []
