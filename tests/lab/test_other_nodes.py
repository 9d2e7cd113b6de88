"""Promise 13: a removal leaves no other node, and not Offramp itself, cut off from the API."""

import json
import secrets
import shutil

import pytest

from offramp.kube import resources as r
from offramp.lab.flavour import Flavour
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually
from tests.lab.test_commands import Terminal
from tests.lab.test_etcd import removed, unplanned

CONFIG_MAPS = r.Resource("v1", "configmaps")


async def privileged_pods_are_denied(world):
    def enforce(level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        return world.kube.patch(r.NAMESPACES, r.SYSTEM, {"metadata": {"labels": labels}})

    await enforce("baseline")
    world.stack.push_async_callback(enforce, None)


async def test_where_no_pod_may_stop_the_api_server_a_person_at_a_terminal_does(world):
    _, victim, _ = await world.control_plane()
    await privileged_pods_are_denied(world)
    terminal = await Terminal.start(world, "remove", victim.name, "--provider", "")
    await terminal.shows("kubeadm reset --force")
    await terminal.shows("Go ahead?")
    terminal.type("y\n")
    removal = await eventually(lambda: world.offramp.running(victim.name))
    status = await blocked(removal, "shutdown")
    assert status.blockers[0].remedy == f"Now, as root on {victim.name}, run: kubeadm reset --force"
    assert victim.api_server.alive and await world.node(victim) is None

    await world.fleet.destroy(victim)
    await terminal.shows("Succeeded")
    assert await terminal.process.wait() == 0


@pytest.mark.faults
async def test_left_to_a_script_it_ends_at_once_and_its_last_words_are_the_command(world):
    _, victim, _ = await world.control_plane()
    await world.configure(awaitShutdown=False)
    ran = await world.cli("remove", victim.name, "--provider", "", "--yes")
    assert ran.status == 0 and victim.api_server.alive
    assert ran.out.strip().endswith(f"as root on {victim.name}, run: kubeadm reset --force")
    await world.fleet.destroy(victim)


@pytest.mark.faults
async def test_a_pod_that_is_denied_after_admission_keeps_the_member_until_a_release(world):
    _, victim, _ = await world.control_plane()
    await world.edit_node(victim, annotations={"pre-terminate.hook.offramp.dev/wait": ""})
    await blocked(removal := await world.remove(victim, provider=""), "hook")
    await privileged_pods_are_denied(world)
    await removal.release("wait")
    await blocked(removal, "shutdown")
    assert victim.member_name in await world.members()
    await removal.release("shutdown", "it is firewalled")
    assert (await ended(removal)).overrides[-1].what == "release shutdown"
    await world.fleet.destroy(victim)


@pytest.mark.faults
async def test_an_abort_takes_the_waiting_pod_away_and_the_api_server_stays(world):
    _, victim, other = await world.control_plane()
    await world.edit_node(victim, annotations={"pre-terminate.hook.offramp.dev/wait": ""})
    await blocked(removal := await world.remove(victim, provider=""), "hook")
    world.fleet.kubelets[victim.name].stop(victim.name)  # Its pods stay Pending.
    await removal.release("wait")
    await eventually(lambda: world.pods(victim))
    await removal.abort()
    await ended(removal, "aborted")
    await world.fleet.stop_kubelet(victim)
    await world.fleet.start_kubelet(victim)

    async def has_no_pod():
        return not await world.pods(victim)

    await eventually(has_no_pod)
    await world.assert_untouched(victim)
    assert victim.serves and other.serves


@pytest.mark.faults
async def test_a_victim_through_which_offramp_or_the_kubelets_reach_the_api_is_refused(world):
    _, victim, survivor = await world.control_plane()
    direct = world.lab.infra.write_kubeconfig(world.folder / "direct", victim.address)
    words = ("remove", victim.name, "--dry-run", "--kubeconfig", direct)
    assert (await world.cli(*words)).status == 0  # The service has a kubeconfig of its own.
    ran = await world.cli(*words, env={"TEMPORAL_ADDRESS": None})
    assert ran.status == 3
    assert f"the kubeconfig's server, {victim.address}, is {victim.name} itself" in ran.text

    settings = json.dumps({"controlPlaneEndpoint": f"{victim.address}:6443"})
    metadata = {"name": "kubeadm-config", "namespace": r.SYSTEM}
    await world.kube.create(
        CONFIG_MAPS, {"metadata": metadata, "data": {"ClusterConfiguration": settings}}
    )
    world.stack.push_async_callback(world.kube.delete, CONFIG_MAPS, "kubeadm-config", r.SYSTEM)
    refusal = await ended(await unplanned(world, victim), "refused")
    assert f"controlPlaneEndpoint, {victim.address}, is {victim.name} itself" in refusal.message
    assert (await world.offramp.plan_removal([survivor.name])).refusals == []


@pytest.mark.faults
async def test_the_machine_with_the_last_working_scheduler_is_refused(world):
    victim, *others = await world.control_plane()
    for machine in others:
        path = r.PODS.path(f"kube-scheduler-{machine.name}", r.SYSTEM)
        await world.kube.request("DELETE", path, {"gracePeriodSeconds": 0})
    world.spoiled = True
    refusal = await ended(await unplanned(world, victim), "refused")
    assert f"no other working kube-scheduler would remain without {victim.name}" in refusal.message


@pytest.mark.faults
@pytest.mark.lab(flavour=Flavour.K3S)
async def test_a_k3s_server_that_joined_etcd_again_is_not_destroyed(world):
    _, victim, _ = await world.control_plane()
    answer, rejoined = world.lab.cloud.answer, []

    async def not_before_it_has_rejoined(request):
        if request["action"] == "destroy" and not rejoined:
            return 75, {}
        return await answer(request)

    world.lab.cloud.answer = not_before_it_has_rejoined
    plan = await world.offramp.plan_removal([victim.name])
    (removal,) = await world.offramp.remove(plan)
    await blocked(removal, "provider")

    await eventually(lambda: not victim.etcd.alive)
    shutil.rmtree(victim.folder / "etcd")
    victim.member_name = f"{victim.name}-{secrets.token_hex(4)}"
    await victim.start_etcd(await world.fleet.add_learner(victim))
    await world.fleet.promote(victim)
    rejoined.append(victim)
    assert "joined etcd again" in (await blocked(removal, "etcd")).blockers[0].message

    await eventually(lambda: removed(world, victim))
    await ended(removal)
    world.spoiled = True


@pytest.mark.faults
@pytest.mark.lab(flavour=Flavour.K3S)
async def test_the_lease_of_a_k3s_server_with_only_etcd_is_no_proof_of_health(world):
    _, victim, only_etcd = await world.control_plane()
    await world.configure(etcd=None)
    await world.edit_node(only_etcd, labels={"node-role.kubernetes.io/control-plane": None})
    world.spoiled = True
    (refusal,) = (await world.offramp.plan_removal([victim.name])).refusals
    assert f"{only_etcd.name} runs etcd and no API server" in refusal.message
