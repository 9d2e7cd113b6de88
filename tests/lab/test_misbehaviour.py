"""The cluster, the provider or the network misbehaves while an operation runs."""

import asyncio
from datetime import timedelta

import pytest

from offramp.kube import resources as r
from offramp.kube.api import Kube
from offramp.kube.connection.credentials import Kubeconfig
from offramp.kube.errors import ApiError
from offramp.kube.nodes import set_out_of_service
from offramp.kube.pods import ALL_BUDGETS
from offramp.kube.watch import Watches
from offramp.model.kubernetes import Role
from tests.harness.gateways import server_tls, serving
from tests.harness.kubeconfigs import data
from tests.harness.operations import blocked, ended
from tests.harness.trap import Trap
from tests.harness.waiting import eventually
from tests.lab.test_etcd import HOLD

pytestmark = pytest.mark.faults


async def held(world, victim):
    await world.edit_node(victim, annotations={HOLD: ""})
    removal = await world.remove(victim)
    await blocked(removal, "hook")
    return removal


async def test_a_survivor_dies_and_then_quorum_is_lost_and_nothing_changes_until_both_return(world):
    leader, victim, other = await world.control_plane()
    removal = await held(world, victim)
    await world.kill_etcd(other)
    await removal.release("storage")
    status = await blocked(removal, "quorum")
    assert (
        f"would have no quorum without {victim.name}" in status.blockers[0].message
        and status.reversible
    )

    await world.kill_etcd(leader)
    await blocked(removal, "api")
    assert world.referee.story == []
    await leader.start_etcd({leader.member_name: leader.peer_url})
    await world.revive_etcd(other)
    await ended(removal)
    await world.assert_control_plane_agrees(2)


async def test_a_dead_member_overtakes_a_stuck_removal(world):
    leader, stuck, dead, *_ = await world.control_plane(4)
    removal = await held(world, stuck)
    await world.kill_etcd(dead)
    await ended(await eventually(lambda: world.remove(dead)))
    await removal.release("storage")
    assert "the plan showed 3" in (await blocked(removal, "quorum")).blockers[0].message
    await removal.abort()
    await ended(removal, "aborted")
    await world.assert_control_plane_agrees(3)
    assert await world.fleet.leader() is leader


async def test_the_successor_dies_during_the_transfer_and_another_takes_over(world):
    leader, *others = await world.control_plane(4)
    trap, killed = await Trap(world).set(), []

    async def kill_the_heir(effect):
        if effect.startswith("etcd move-leader") and not killed:
            killed.extend(m for m in others if m.member_id in effect)
            await world.kill_etcd(killed[0])

    trap.before = kill_the_heir
    await ended(await world.remove(leader))
    assert await world.fleet.leader() in set(others) - set(killed)
    await world.revive_etcd(killed[0])
    await world.assert_control_plane_agrees(3)


async def test_the_apis_address_sits_on_the_victim_and_moves_only_after_its_member_has_gone(world):
    _, victim, _ = await world.control_plane()
    world.lab.balancer.pinned = victim
    world.lab.balancer.cut(lambda machine: machine is not victim)
    removal = await eventually(lambda: world.remove(victim))
    await eventually(lambda: not victim.etcd.alive)
    failover = world.kube.now() + timedelta(seconds=30)
    await eventually(lambda: world.kube.now() > failover)
    assert not (await blocked(removal, "api")).reversible
    world.lab.balancer.pinned = None
    await ended(removal)
    await world.assert_control_plane_agrees(2)


async def test_a_command_that_reports_a_removal_it_did_not_make_is_not_believed(world):
    _, victim, _ = await world.control_plane()
    script = f'case "$*" in *"member remove"*) test -e {world.folder}/honest || exit 0;; esac; '
    script += f'exec {world.lab.programs["etcdctl"]} "$@"'
    await world.configure(
        etcd={
            "command": [
                "sh",
                "-c",
                script,
                "-",
                *world.etcdctl_flags("{host}"),
            ]
        }
    )
    removal = await world.remove(victim)
    assert "etcd still lists it" in (await blocked(removal, "etcd")).blockers[0].message
    assert world.provider_calls("destroy") == []
    (world.folder / "honest").touch()
    await ended(removal)


async def test_expired_watches_are_listed_afresh(world):
    trap = await Trap(world).set()
    node = await world.a_worker()
    await world.wedge(node)
    trap.expire_watches = 12
    removal = await world.remove(node)
    await blocked(removal, "budget")
    await eventually(lambda: trap.expire_watches == 0)
    trap.expire_watches = 6
    world.lab.balancer.cut()
    await eventually(lambda: world.kube.delete(r.BUDGETS, "ledger", "default"))
    await ended(removal)


async def test_a_watch_that_is_far_behind_never_ends_a_drain(world):
    (await Trap(world).set()).stale_cache = True
    node = await world.a_worker()
    await world.pod("free", node)
    await world.wedge(node)
    removal = await world.remove(node)
    await blocked(removal, "budget")
    await world.unwedge()
    assert [record.step for record in (await ended(removal)).timeline].count("drain") == 1


async def test_a_watch_that_may_only_list_is_trouble_and_not_a_stale_copy(world):
    rules = [{"apiGroups": ["policy"], "resources": ["poddisruptionbudgets"], "verbs": ["list"]}]
    kube = Kube(Kubeconfig(world.kubeconfig("lister", token=await world.account("lister", rules))))
    watches = Watches(kube)
    world.stack.push_async_callback(kube.close)
    world.stack.push_async_callback(watches.close)
    with watches.listen(ALL_BUDGETS, asyncio.Event()) as budgets:

        async def refused_for_watching():
            with pytest.raises(ApiError) as refusal:
                await budgets.items()
            return "cannot watch" in refusal.value.cause

        await eventually(refused_for_watching)


async def test_a_node_deleted_in_mid_drain_does_not_free_its_pods_from_their_budget(world):
    node = await world.a_worker()
    await world.wedge(node)
    removal = await world.remove(node)
    await blocked(removal, "budget")
    await world.kube.delete(r.NODES, node.name)
    await removal.set_timeouts(drain_timeout="1ms", on_drain_timeout="hold")
    assert "budget" in [blocker.kind for blocker in (await blocked(removal, "limit")).blockers]
    await world.unwedge()
    await removal.set_timeouts(drain_timeout=None)
    await ended(removal)
    await world.assert_gone(node)


async def test_a_node_replaced_under_the_same_name_in_mid_drain_is_left_alone(world):
    node = await world.a_worker()
    await world.wedge(node)
    removal = await world.remove(node)
    await blocked(removal, "budget")
    await world.fleet.destroy(node)
    await world.kube.delete(r.NODES, node.name)
    namesake = world.fleet.make(node.name, Role.WORKER)
    await world.fleet.boot(namesake)
    assert "was replaced by another of that name" in (await ended(removal, "failed")).message
    await world.assert_untouched(namesake)
    assert await world.records() == []


async def test_a_provider_that_hangs_floods_or_lies_is_shown_and_not_believed(world):
    mood, provider = world.folder / "mood", world.lab.cloud.provider()
    script = (
        f"case $(cat {mood}) in hang) sleep 600 & echo $! >{world.folder}/child; wait;;"
        'flood) head -c 50000000 /dev/zero; echo; echo \'{"message": "quota"}\'; exit 3;;'
        'lie) exit 0;; esac; exec "$@"'
    )
    moody = provider | {"destroy": ["sh", "-c", script, "-", *provider["destroy"]], "timeout": "2s"}
    await world.configure(providers={"lab": moody})
    node = await world.a_worker()
    mood.write_text("hang")
    removal = await world.remove(node)
    for now, shown in (
        ("hang", "did not finish within 2s; its status is running"),
        ("flood", "exited with status 3: quota; its status is running"),
        ("lie", "is done; its status is running"),
    ):
        mood.write_text(now)

        async def shows(shown=shown):
            return (await blocked(removal, "provider")).blockers[0].message.endswith(shown)

        await eventually(shows)
        assert await world.node(node)
    mood.write_text("fine")
    await ended(removal)
    assert (await world.handle(removal).describe()).raw_info.history_size_bytes < 200_000


async def test_a_transfer_that_never_takes_holds_the_removal_before_anything_changes(world):
    leader, *_ = await world.control_plane()
    trap = await Trap(world).set()
    trap.before = lambda effect: effect.startswith("etcd move-leader")
    removal = await world.remove(leader)
    status = await blocked(removal, "etcd")
    assert (
        status.blockers[0].message
        == f"no healthy voter has taken etcd leadership from {leader.name}"
    )
    await world.assert_untouched(leader)
    await removal.abort()
    await ended(removal, "aborted")


async def test_someone_elses_finalizer_is_named_and_left_on(world):
    node = await world.a_worker()
    await world.edit_node(node, finalizers=["example.com/inventory"])
    removal = await world.remove(node)
    assert "example.com/inventory" in (await blocked(removal, "finalizer")).blockers[0].message
    await world.edit_node(node, finalizers=None)
    await ended(removal)


async def test_a_node_is_cordoned_through_two_webhooks_that_never_answer(world):
    node = await world.a_worker()
    tls = server_tls(world.lab.infra.kube_ca.issue("webhook"))
    asked = []

    async def hang(request):
        asked.append(request)
        await asyncio.Event().wait()

    url = await world.stack.enter_async_context(serving(hang, tls))
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"]}
    webhook = {
        "name": "silent.example.com",
        "clientConfig": {"url": url, "caBundle": data(world.lab.infra.kube_ca.cert)},
        "rules": [rule | {"resources": ["nodes"]}],
        "matchConditions": [{"name": "cordon", "expression": "has(object.spec.unschedulable)"}],
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    for kind in "mutating", "validating":
        resource = r.Resource("admissionregistration.k8s.io/v1", f"{kind}webhookconfigurations")
        await world.kube.create(resource, {"metadata": {"name": "silent"}, "webhooks": [webhook]})
        world.stack.push_async_callback(world.kube.delete, resource, "silent")

    async def cordon_was_reviewed():
        """An API server takes a moment to learn of a webhook."""
        uid = (await world.node(node)).uid
        for out in False, True:
            await set_out_of_service(world.kube, node.name, uid, out, True, False)
        return len(asked) >= 2

    while not await cordon_was_reviewed():
        asked.clear()
    assert (await world.node(node)).cordoned
