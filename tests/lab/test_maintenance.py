"""Promises 11, 12 and 14 for one node: it comes back only when proved, and reboots once."""

import pytest

from offramp.client import Refused
from offramp.kube import resources as r
from offramp.lab.cloud import NEEDS_REBOOT, REBOOT_SECONDS
from offramp.lab.kubelet import NEVER_READY
from offramp.lab.workloads import pod_template
from offramp.rules.node.claims import LEAVE_ALONE_ANNOTATIONS
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually


async def says(operation, text):
    async def look():
        status = await operation.status()
        assert any(text in blocker.message for blocker in status.blockers), status
        return status

    return await eventually(look)


async def daemon_set(world, machine):
    template = pod_template("agent", nodeSelector={"kubernetes.io/hostname": machine.name})
    spec = {"selector": {"matchLabels": {"app": "agent"}}, "template": template}
    await world.kube.create(
        r.DAEMON_SETS, {"metadata": {"name": "agent", "namespace": "default"}, "spec": spec}
    )

    async def ready():
        return next((pod for pod in await world.pods(machine) if pod.ready), None)

    return await eventually(ready)


def gated_action(world, **more):
    """It logs its start and its end, and ends with the status that the test writes to `end`."""
    log, end = world.folder / "patch.log", world.folder / "end"
    wait = f"until [ -s {end} ]; do sleep 0.05; done"
    script = f"echo start >>{log}; {wait}; echo end >>{log}; exit $(cat {end})"
    log.touch()
    return {"patch": {"command": ["sh", "-c", script], **more}}, log, end


async def test_a_drained_node_stays_out_until_it_is_returned_and_proved(world):
    node, _ = await world.workers(2)
    await world.app("web", node)
    before = await world.node(node)
    ran = await world.cli("drain", node.name, "--yes", "--for", "2s")
    assert ran.status == 0 and f"offramp return {node.name}" in ran.text
    drained = await world.node(node)
    assert drained.cordoned and await world.pods(node) == []
    assert LEAVE_ALONE_ANNOTATIONS.items() <= drained.annotations.items()
    maintenance = await world.offramp.operation(node.name)
    await blocked(maintenance, "overdue")
    longer = await world.cli("drain", node.name, "--dry-run", "--for", "3h")
    assert "the new --for is ignored" in longer.text

    await world.fleet.power_off(node)
    assert (await world.cli("return", node.name, "--timeout", "1s")).status == 5
    await blocked(maintenance, "verify")
    assert (await world.node(node)).cordoned  # Its Node still shows Ready.
    await world.fleet.power_on(node)
    await ended(maintenance)
    after = await world.node(node)
    assert (after.cordoned, after.labels, after.annotations) == (
        False,
        before.labels,
        before.annotations,
    )
    assert await world.records() == []
    again = await world.cli("return", node.name)
    assert again.status == 0 and f"{node.name} is not out of service" in again.text


async def test_a_return_in_the_middle_of_a_drain_calls_it_off(world):
    node = await world.a_worker()
    await world.wedge(node)
    await blocked(maintenance := await world.maintain("drain", node), "budget")
    assert (await world.cli("return", node.name)).status == 0
    assert "called off" in (await ended(maintenance)).message
    await world.assert_untouched(node)
    assert await world.records() == []


@pytest.mark.quick
async def test_a_reboot_that_exits_0_and_does_nothing_leaves_the_node_cordoned(world):
    node = await world.a_worker()
    await world.edit_node(node, annotations={REBOOT_SECONDS: "ignore"})
    await says(maintenance := await world.maintain("reboot", node), "still reports the old boot ID")
    await maintenance.abort()
    assert "stays cordoned" in (await ended(maintenance, "aborted")).message
    assert (await world.node(node)).cordoned and len(world.provider_calls("reboot")) == 1

    assert (await world.cli("return", node.name, "--force", "--yes")).status == 2
    await says(await world.maintain("return", node), "it has not rebooted")
    ran = await world.cli(
        "return", node.name, "--force", "--reason", "checked", "--yes", "-o", "json"
    )
    assert ran.status == 0 and ("return without proof", "checked") in [
        (o["what"], o["reason"]) for o in ran.json["overrides"]
    ]
    await world.assert_untouched(node)


@pytest.mark.quick
async def test_a_reboot_waits_for_the_daemon_set_pods_of_the_new_boot(world):
    node = await world.a_worker()
    pod = await daemon_set(world, node)
    await world.kube.patch(
        r.PODS, pod.name, {"metadata": {"annotations": {NEVER_READY: ""}}}, "default"
    )
    await says(maintenance := await world.maintain("reboot", node), f"not Ready: {pod.key}")
    assert (await world.node(node)).cordoned
    await world.kube.delete(r.PODS, pod.name, "default")
    await ended(maintenance)
    assert node.reboots == 1


async def test_somebody_elses_cordon_outlasts_a_reboot(world):
    node = await world.a_worker()
    await world.tool("kubectl", "cordon", node.name)
    status = await ended(await world.maintain("reboot", node))
    assert node.reboots == 1 and (await world.node(node)).cordoned
    assert f"kubectl uncordon {node.name}" in status.warnings[0]
    assert (await world.cli("return", node.name)).status == 3


@pytest.mark.faults
async def test_a_failed_test_for_a_reboot_is_unknown_and_a_lasting_need_is_a_failure(world):
    node = await world.a_worker()
    assert "nothing to do" in (await world.cli("reboot", node.name, "--if-needed", "--yes")).text
    await world.edit_node(node, annotations={NEEDS_REBOOT: "unknown"})
    await says(maintenance := await world.maintain("reboot", node, if_needed=True), "is unknown")
    await maintenance.return_to_service()
    await ended(maintenance, "incomplete")
    assert node.reboots == 0 and await world.records() == []

    await world.edit_node(node, annotations={NEEDS_REBOOT: "always"})
    status = await ended(await world.maintain("reboot", node, if_needed=True), "failed")
    assert "still needs a reboot" in status.message and node.reboots == 1
    await world.assert_untouched(node)


async def test_the_soak_waits_for_the_evicted_workloads(world):
    node, _ = await world.workers(2)
    await world.app("model", node)
    slow = {"spec": {"template": {"metadata": {"annotations": {NEVER_READY: ""}}}}}
    (replica_set,) = await world.kube.items(r.REPLICA_SETS, "default")
    await world.kube.patch(
        r.Resource("apps/v1", "deployments"), "model", {"spec": {"paused": True}}, "default"
    )
    await world.kube.patch(r.REPLICA_SETS, replica_set["metadata"]["name"], slow, "default")
    await says(maintenance := await world.maintain("reboot", node), "(0 of 1)")
    assert not (await world.node(node)).cordoned
    await maintenance.release("workloads")
    await ended(maintenance)


@pytest.mark.faults
async def test_a_node_deleted_during_a_slow_reboot_is_followed_and_not_replaced(world):
    node = await world.a_worker(pool="pool")
    await world.group("pool", replicas=1)
    await world.group_says("pool", "UpToDate")
    await world.edit_node(node, annotations={REBOOT_SECONDS: "never"})
    await blocked(maintenance := await world.maintain("reboot", node), "verify")
    await world.kube.delete(r.NODES, node.name)
    await says(maintenance, "its Node was deleted")
    await world.group_says("pool", "UpToDate", "0 machines")
    await world.fleet.power_on(node)
    await world.edit_node(node, labels={"pool": "pool"})
    assert any("registered again" in note.text for note in (await ended(maintenance)).notes)
    await world.assert_untouched(node)
    assert world.provider_calls("create") == []


async def test_an_action_outlives_a_pause_an_abort_and_the_service(world):
    node, (actions, log, end) = await world.a_worker(), gated_action(world, reboot="Always")
    hooks = [world.hook("before", "pre-action"), world.hook("after", "post-action")]
    await world.configure(actions=actions, hooks=hooks)
    maintenance = await world.maintain("patch", node)
    await blocked(maintenance, "hook", "before")
    world.let_go("before"), world.let_go("after")
    await eventually(log.read_text)
    await maintenance.pause()
    await maintenance.release("patch")
    await maintenance.abort()
    world.restart_worker()
    await blocked(maintenance, "host-work")
    end.write_text("0")
    assert "is back in service" in (await ended(maintenance, "aborted")).message
    assert log.read_text().split() == ["start", "end"] and node.reboots == 0
    assert world.hook_calls("after")


async def test_a_failed_action_is_shown_and_its_node_is_not_rebooted(world):
    node, (actions, _, end) = await world.a_worker(), gated_action(world, reboot="Always")
    await world.configure(actions=actions)
    end.write_text("7")
    await says(maintenance := await world.maintain("patch", node), "exited with status 7")
    assert node.reboots == 0
    await maintenance.release("patch", "done by hand")
    await ended(maintenance, "incomplete")
    assert node.reboots == 1


async def test_a_manual_provider_asks_a_person_and_then_proves_the_reboot(world):
    node = await world.a_worker()
    await world.configure(providers={"lab": {"type": "manual"}})
    await says(maintenance := await world.maintain("reboot", node), "a person must reboot")
    await world.fleet.power_off(node)
    await world.fleet.power_on(node)
    await ended(maintenance)


@pytest.mark.faults
async def test_a_removal_takes_over_and_its_abort_lifts_no_cordon(world):
    node = await world.a_worker()
    await blocked(maintenance := await world.maintain("drain", node), "out-of-service")
    await world.edit_node(node, annotations={"pre-terminate.hook.offramp.dev/wait": ""})
    await blocked(removal := await world.remove(node), "hook")
    assert "has taken over" in (await ended(maintenance, "aborted")).message
    with pytest.raises(Refused, match="is being removed"):
        await world.maintain("reboot", node)
    await removal.abort()
    assert "stays cordoned" in (await ended(removal, "aborted")).message
    assert (await world.node(node)).cordoned
    await world.edit_node(node, annotations={"pre-terminate.hook.offramp.dev/wait": None})
    await ended(await world.remove(node))
    assert await world.records() == []


async def test_one_control_plane_node_is_out_at_a_time_whoever_took_it_out(world):
    leader, second, third = await world.control_plane()
    await world.tool("kubectl", "cordon", third.name)
    await blocked(maintenance := await world.maintain("drain", leader), "cordon")
    await world.tool("kubectl", "uncordon", third.name)
    await blocked(maintenance, "out-of-service")
    assert await world.fleet.leader() is not leader

    await blocked(removal := await world.remove(second), "turn")
    await world.handle(maintenance).terminate()  # Its lock is cleared, but its node is still out.
    await says(removal, f"{leader.name} is out of service")
    await removal.abort()
    await ended(removal, "aborted")
    assert (await world.cli("return", leader.name)).status == 0
    await world.assert_untouched(leader)


async def test_a_member_that_fails_during_the_drain_holds_the_reboot(world):
    _, victim, other = await world.control_plane()
    await world.edit_node(victim, annotations={"pre-action.hook.offramp.dev/wait": ""})
    await blocked(maintenance := await world.maintain("reboot", victim), "hook")
    await world.kill_etcd(other)
    await maintenance.release("wait")
    assert "no quorum while" in (await blocked(maintenance, "quorum")).blockers[0].message
    await maintenance.abort()
    await ended(maintenance, "aborted")
    assert (await world.cli("reboot", victim.name, "--dry-run")).status == 3
    await world.revive_etcd(other)
    await world.assert_untouched(victim)
    assert world.provider_calls("reboot") == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("reboot -l pool=none", "no Node matches the selector"),
        ("reboot -l pool===", "not a label"),
        ("reboot", "give the nodes in one way"),
        ("reboot --all cp-1", "give the nodes in one way"),
        ("reboot nowhere", "there is no Node named nowhere"),
        ("reboot group/pool", "is not a Node"),
        ("reboot --all --max-unavailable 0", "must be above zero"),
        ("reboot --all --min-ready soon", "is not a duration"),
        ("reboot --all --timeout 1:30", "could be minutes or hours"),
        ("reboot --all --provider bare", "provider bare has no reboot command"),
        ("maintain patch --all", "action 'patch' is not in the configuration"),
        ("reboot --all --provider mine", "It is the service's file that counts"),
    ],
)
async def test_bad_input_is_named_and_changes_nothing(world, words, message):
    providers = world.lab.config()["providers"] | {"bare": {"destroy": ["true"]}}
    if "bare" in words:
        await world.configure(providers=providers)
    ran = await world.cli(*words.split(), "--yes")
    assert ran.status == 2 and message in ran.text
    assert world.referee.writes() == []


@pytest.mark.faults
@pytest.mark.lab(control_planes=1)
async def test_the_only_voter_reboots_only_as_an_accepted_outage(world):
    (only,) = world.fleet.control_plane
    ran = await world.cli("reboot", only.name, "--yes")
    assert ran.status == 3 and "--accept-outage" in ran.text
    world.referee.excused.add(only.name)
    await ended(await world.maintain("reboot", only, accept_outage=True))
    assert only.reboots == 1


@pytest.mark.faults
@pytest.mark.lab(control_planes=1)
async def test_a_batch_raises_no_alarm_for_an_outage_that_was_accepted(world):
    (only,) = world.fleet.control_plane
    world.referee.excused.add(only.name)
    await world.edit_node(only, annotations={REBOOT_SECONDS: "ignore"})
    batch = await world.maintain("reboot", only, await world.a_worker(), accept_outage=True)
    await says(batch, "is not back yet")
    await world.fleet.power_off(only)
    (blocker,) = (await says(batch, "as you have accepted")).blockers
    assert (batch.workflow_id[:6], blocker.name, blocker.needs) == ("batch/", only.name, "time")
    await world.fleet.power_on(only)
    await ended(batch)
