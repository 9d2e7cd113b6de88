"""`authorization: Cluster`, for a user who reaches Temporal but has no rights in the cluster."""

import asyncio
import json

import pytest
from temporalio import workflow
from temporalio.client import WorkflowUpdateFailedError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from activities.node.drain import DrainInput
from activities.runtime.messages import Envelope, VictimInput
from offramp.cluster.install import install, resource_of
from offramp.kube import authorization
from offramp.kube import resources as r
from offramp.kube.records import NODE_CLAIMS
from offramp.model.names import task_queue, waits_queue
from offramp.model.node import RemovalRequest
from offramp.rules.drain.decision import DrainMode
from offramp.temporal import operations
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually
from tests.lab.test_groups import pool, removal_of
from tests.lab.test_unattended import as_user

RBAC = "rbac.authorization.k8s.io"


@pytest.fixture
async def users(world):
    """The flag for a user of each role. The service runs under the shipped ServiceAccount."""
    assert [line async for line in install(world.kube, with_authorization=True)]
    for server in world.fleet.control_plane:
        for kind in (r.GRANTS, r.APPROVALS):
            await eventually(lambda s=server, k=kind: s.kube.request("GET", k.path()))
    flags = {}
    for role in ("viewer", "operator", "approver"):
        binding = {
            "apiVersion": f"{RBAC}/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": f"{role}s"},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": f"offramp-{role}"},
            "subjects": [{"kind": "Group", "name": f"{role}s"}],
        }
        await world.kube.apply(resource_of(binding), binding)
        flags[role] = as_user(world, f"the-{role}", f"{role}s")
    return flags


async def require_grants(world, **more):
    await world.configure(authorization="Cluster", **more)
    token = await world.account("offramp", namespace="offramp")
    world.restart_worker(f"--kubeconfig={world.kubeconfig('service', token=token)}")


async def rejections(operation, count):
    status = await operation.status()
    return len(status.rejected) == count and status


async def test_without_a_grant_no_start_signal_or_update_changes_anything(world, users):
    node, other = await world.workers(2)
    await world.wedge(node)
    await require_grants(world)
    for forged in ({}, {"grant": "parent"}, {"group": "pool"}, {"by": "the-operator"}):
        await operations.start(
            world.temporal, RemovalRequest(cluster="lab", target=other.name, **forged)
        )
        assert (
            "no grant"
            in (await ended(await world.offramp.operation(other.name), "refused")).message
        )
    assert (await world.cli("remove", other.name, "--yes", users["viewer"])).status == 3
    await world.assert_untouched(other)

    assert (
        await world.cli("remove", node.name, "--yes", "--detach", users["operator"])
    ).status == 0
    removal = await world.offramp.operation(node.name)
    status, handle = await blocked(removal, "budget"), world.handle(removal)
    assert (status.by, status.by_claimed) == ("the-operator", False)
    force = {"drainTimeout": "1ms", "by": "the-operator"}
    await handle.signal("set_timeouts", force)
    with pytest.raises(WorkflowUpdateFailedError):
        await handle.execute_update("force_pods", {"pods": ["default/ledger"]})
    assert (await eventually(lambda: rejections(removal, 2))).overrides == []

    # A grant that history shows is good for neither a repeat nor another override.
    assert (
        await world.cli("set", node.name, "--drain-timeout", "1h", users["operator"])
    ).status == 0
    (name,) = [
        g["metadata"]["name"]
        for g in await world.kube.items(r.GRANTS)
        if g["spec"]["operation"] == removal.workflow_id and g["spec"]["control"] != "start"
    ]
    await handle.signal("set_timeouts", force | {"grant": name})
    await handle.signal(
        "set_timeouts", force | {"grant": name, "drainTimeout": "1h", "reason": None}
    )
    status = await eventually(lambda: rejections(removal, 4))
    assert "used already" in status.rejected[-1].text and "no grant" in status.rejected[-2].text
    assert [(each.by, each.claimed) for each in status.overrides] == [("the-operator", False)]
    assert len(await world.pods(node)) == 1
    await handle.signal("abort")
    await ended(removal, "aborted")


@workflow.defn
class ScheduleActivity:
    """What a user who poses as a workflow's worker can have the service run."""

    @workflow.run
    async def run(self, name: str, queue: str, params: dict) -> dict:
        return await workflow.execute_activity(
            name, params, task_queue=queue, start_to_close_timeout=operations.CALL
        )


async def test_the_activity_that_has_the_effect_checks_for_itself(world, users):
    node, other = await world.workers(2)
    await world.wedge(node)
    await require_grants(world)
    await blocked(await world.maintain("reboot", node), "budget")
    claim = (await NODE_CLAIMS.read(world.kube, node.name)).value
    own = {
        "envelope": Envelope(run=claim.run),
        "operation_id": claim.operation_id,
        "victim": claim.victim,
    }
    elsewhere = claim.victim.but(machine=claim.victim.machine.but(node=other.name))
    attempts = [
        ("drain", waits_queue, DrainInput(**own, mode=DrainMode.FORCE), "force the drain"),
        ("drain", waits_queue, DrainInput(**own | {"victim": elsewhere}), "another machine"),
        (
            "destroy-machine",
            waits_queue,
            VictimInput(**own, released=["new-pods"]),
            "run destroy-machine",
        ),
        ("delete-node", task_queue, VictimInput(**own), "run delete-node"),
    ]
    options = {"workflows": [ScheduleActivity], "workflow_runner": UnsandboxedWorkflowRunner()}
    async with Worker(world.temporal, task_queue="posing", **options):
        for name, queue, params, says in attempts:
            arguments = [name, queue("lab"), params.as_json()]
            running = world.temporal.execute_workflow(
                ScheduleActivity.run, args=arguments, id="posing", task_queue="posing"
            )
            assert says in (await asyncio.wait_for(running, 30))["blockers"][0]["message"]
    assert len(await world.pods(node)) == 1 and world.lab.cloud.calls == []


@pytest.mark.faults
async def test_only_an_approver_approves_and_a_grant_names_only_its_writer(world, users):
    machines = await world.workers(2, pool="a")
    await require_grants(
        world, approvals=[{"per": "Operation"}], hooks=[world.hook("slow", "pre-action")]
    )
    words = ("reboot", "-l", "pool=a", "--yes", "--detach", "--max-unavailable", "2")
    assert (await world.cli(*words, users["operator"])).status == 0
    await blocked(batch := await world.offramp.operation("batch/reboot"), "child")
    await world.handle(batch).signal("approve", {"by": "the-approver"})
    await eventually(lambda: rejections(batch, 1))
    ran = await world.cli(
        "approve", "batch/reboot", "--yes", as_user(world, "another", "operators")
    )
    assert ran.status == 3 and "offramp-approver" in ran.text
    assert (await world.cli("approve", "batch/reboot", "--yes", users["approver"])).status == 0
    for machine in machines:
        await blocked(await world.offramp.operation(machine.name), "hook")

    async def shows_both():
        return [each.child_kind for each in (await batch.status()).blockers] == ["hook", "hook"]

    await eventually(shows_both)
    assert (await world.cli("release", "batch/reboot", "slow", users["operator"])).status == 0
    await ended(batch)

    spec = {"operation": "x", "control": "start", "what": "x", "by": "somebody-else", "digest": "x"}
    grant = {
        "apiVersion": r.GRANTS.api,
        "kind": "Grant",
        "metadata": {"name": "forged"},
        "spec": spec,
    }
    with pytest.raises(AssertionError, match="must be the user who writes it"):
        await world.tool("kubectl", users["operator"], "create", "-f", "-", stdin=json.dumps(grant))
    assert await world.kube.get(r.POLICIES, authorization.POLICY)


@pytest.mark.faults
async def test_a_group_needs_no_grant_to_act_but_one_to_be_steered(world, users):
    (node,), group = await pool(world, 1)
    await world.wedge(node)
    await require_grants(world)
    await world.edit_group("pool", template={"cpus": 8})
    await blocked(removal := await removal_of(world, node), "budget")
    await world.handle(group).signal("set_timeouts", {"drainTimeout": "1ms"})
    await eventually(lambda: rejections(group, 1))
    assert "deletion" not in (await world.kube.get(r.GROUPS, "pool"))["spec"]
    ran = await world.cli("set", "group/pool", "--drain-timeout", "1ms", "--yes", users["operator"])
    assert ran.status == 0, ran
    await ended(removal)
