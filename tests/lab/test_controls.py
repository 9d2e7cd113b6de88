"""Steering a removal: limits, pause, abort and release, as signals, updates and commands."""

import json

import pytest
from temporalio.client import WorkflowExecutionStatus

from offramp.client import Refused
from offramp.kube.resources import EVENTS, NODES
from offramp.model.names import EXCLUDE_FROM_LOAD_BALANCERS
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually


async def wedged(world, **options):
    node = await world.a_worker()
    await world.wedge(node)
    removal = await world.remove(node, **options)
    await blocked(removal, "budget")
    return node, removal


async def test_a_wedged_drain_outlives_its_worker_and_temporal_and_a_signal_frees_it(world):
    node, removal = await wedged(world)
    world.worker.kill()
    world.lab.temporal.kill()
    await world.lab.start_temporal()
    stored = await blocked(removal, "worker")
    assert [blocker.kind for blocker in stored.blockers] == ["worker", "budget"]
    world.restart_worker()

    signal = [
        "workflow",
        "signal",
        "--workflow-id",
        f"remove/lab/{node.name}",
        "--name",
        "set_timeouts",
    ]
    await world.tool(
        "temporal", *signal, "--input", '{"drainTimeout": "1s", "reason": "window closes"}'
    )
    status = await ended(removal)
    await world.assert_gone(node)
    assert [(o.what, o.reason) for o in status.overrides] == [
        ("set drainTimeout 1s", "window closes"),
        ("forced the drain at its limit of 1s", "window closes"),
    ]


async def test_hold_stops_evicting_until_a_person_extends_or_forces(world):
    node, removal = await wedged(world, drain_timeout="1s", on_drain_timeout="hold")
    await blocked(removal, "limit")
    await world.unwedge()

    async def only_the_limit():
        return [blocker.kind for blocker in (await removal.status()).blockers] == ["limit"]

    await eventually(only_the_limit)  # It has seen the budget go, and still evicts nothing.
    assert [pod.deletion_timestamp for pod in await world.pods(node)] == [None]
    await removal.set_timeouts(drain_timeout="1h")
    assert not any("forced" in override.what for override in (await ended(removal)).overrides)

    node, removal = await wedged(world, drain_timeout="1s", on_drain_timeout="hold")
    await blocked(removal, "limit")
    ran = await world.cli("set", node.name, "--on-drain-timeout", "force", "--reason", "agreed")
    warning, limits = ran.out.splitlines()
    assert warning.startswith("That limit has passed, so this deletes 1 pod at once")
    assert limits == (
        f"{node.name}: drain 1s (operator), then Force (operator); volumes none (default)"
    )
    status = await ended(removal)
    assert "forced the drain" in status.overrides[-1].what
    assert status.overrides[-1].reason == "agreed"
    assert any(note.text.startswith("deleted 1 pod past any budget") for note in status.notes)


@pytest.mark.faults
async def test_a_blocked_drain_adds_no_history_and_no_requests(world):
    node, removal = await wedged(world)
    handle = world.handle(removal)

    async def last_heartbeat():
        (pending,) = (await handle.describe()).raw_description.pending_activities or [None]
        return pending and pending.last_heartbeat_time.seconds

    async def beats(since):
        return await last_heartbeat() >= since

    first = await eventually(last_heartbeat)
    await eventually(lambda: beats(first + 2))
    history, requests = (await handle.describe()).history_length, len(world.referee.requests())
    for number in range(20):  # Noise that changes nothing for the drain.
        await world.edit_node(node, annotations={"noise": str(number)})
    await eventually(lambda: beats(first + 6))
    assert (await handle.describe()).history_length == history
    asked = [
        q["requestURI"] for q in world.referee.requests()[requests:] if "watch" not in q["verb"]
    ]
    # Whatever it drains, a service looks for its CRDs and checks which cluster this is.
    routine = ("nodegroups", "noderequests", "maintenancepolicies", "/namespaces/kube-system")
    assert [uri for uri in asked if not any(each in uri for each in routine)] == []


@pytest.mark.quick
async def test_abort_restores_only_our_own_changes(world):
    ours, removal = await wedged(world)
    node = await world.node(ours)
    assert node.cordoned and EXCLUDE_FROM_LOAD_BALANCERS in node.labels
    ran = await world.cli("abort", ours.name, "--reason", "wrong node")
    assert ran.status == 0 and "not undone: evictions" in ran.out
    await world.assert_untouched(ours)
    assert (await world.cli("status", ours.name, "--watch")).status == 4

    theirs = {
        "metadata": {"labels": {EXCLUDE_FROM_LOAD_BALANCERS: "mine"}},
        "spec": {"unschedulable": True},
    }
    await world.kube.patch(NODES, ours.name, theirs)
    removal = await world.remove(ours)
    await blocked(removal, "budget")
    await world.handle(removal).cancel()
    await ended(removal, "aborted")
    node = await world.node(ours)
    assert node.cordoned and node.labels[EXCLUDE_FROM_LOAD_BALANCERS] == "mine"
    assert (await world.handle(removal).describe()).status is WorkflowExecutionStatus.CANCELED
    assert await world.records() == []


async def test_abort_and_cancel_are_refused_past_the_point_of_no_return(world):
    await world.configure(providers={"hands": {"type": "manual"}}, defaultProvider="hands")
    node = await world.a_worker()
    removal = await world.remove(node)
    status = await blocked(removal, "provider", "destroy")
    assert node.provider_id in status.blockers[0].message and not status.reversible

    ran = await world.cli("abort", node.name)
    assert ran.status == 3 and "past the point of no return" in ran.err
    await world.handle(removal).signal("abort")
    await world.handle(removal).cancel()

    async def refusals():
        return [note.text.partition(":")[0] for note in (await removal.status()).rejected] == [
            "abort",
            "cancel",
        ]

    await eventually(refusals)
    assert await world.node(node)
    await world.fleet.destroy(node)
    assert (await world.cli("release", node.name, "destroy", "--reason", "unplugged")).status == 0
    await ended(removal)
    await world.assert_gone(node)
    with pytest.raises(Refused, match="already ended"):
        await removal.pause()


async def test_hooks_run_in_their_phases_and_each_is_released_separately(world):
    hooks = [world.hook("backup", "pre-drain"), world.hook("backup", "pre-terminate")]
    await world.configure(hooks=[*hooks, world.hook("page", "blocked")], blockedAfter="1s")
    world.let_go("page")
    node = await world.a_worker(zone="b")
    await world.edit_node(
        node, annotations={"pre-drain.delete.hook.machine.cluster.x-k8s.io/theirs": "false"}
    )
    removal = await world.remove(node)

    assert (await blocked(removal, "hook", "backup")).step == "pre-drain-hooks"
    (page,) = await eventually(lambda: world.hook_calls("page"))
    assert page["status"]["blockers"][0]["remedy"].endswith(f"offramp release {node.name} backup")
    await eventually(lambda: len(world.hook_calls("backup")) > 4)
    assert len(world.hook_calls("page")) == 1
    await removal.release("backup", "it ran last night")
    await blocked(removal, "hook", "theirs")
    await world.assert_untouched(node)
    await world.handle(removal).signal("release", "theirs")

    assert (await blocked(removal, "hook", "backup")).step == "pre-terminate-hooks"
    assert world.provider_calls("destroy") == []
    world.let_go("backup")
    status = await ended(removal)
    calls = [*world.hook_calls("backup"), *world.provider_calls("destroy")]
    assert (
        len({(c["operationId"], c["node"], c["providerID"], c["role"], c["zone"]) for c in calls})
        == 1
    )
    assert [override.what for override in status.overrides] == ["release backup", "release theirs"]

    async def told():
        events = await world.kube.items(
            EVENTS, "default", fieldSelector=f"involvedObject.name={node.name}"
        )
        story = json.dumps([(e["reason"], e["message"]) for e in events])
        for word in ("Blocked", "it ran last night", "destroyed", "Succeeded"):
            assert word in story
        return True

    await eventually(told)


@pytest.mark.faults
async def test_controls_sent_while_the_service_is_down_apply_once_and_in_order(world):
    node, removal = await wedged(world)
    world.worker.kill()
    ran = await world.cli("set", node.name, "--drain-timeout", "1s")
    assert ran.status == 0 and "no worker has taken it up yet" in ran.out
    await world.handle(removal).signal("set_timeouts", {"drainTimeout": "1h"})
    world.restart_worker()

    status = await removal.pause()  # It is answered only after both of those.
    whats = [override.what for override in status.overrides]
    assert whats == ["set drainTimeout 1s", "set drainTimeout 1h", "pause"]
    assert [pod.deletion_timestamp for pod in await world.pods(node)] == [None]
