"""A fleet's workflow on a real Temporal, with each cluster's service faked."""

import asyncio
import uuid
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime, timedelta

import pytest
from temporalio import activity
from temporalio.client import WorkflowFailureError
from temporalio.worker import Worker

from activities import fleet
from activities.runtime import ActivityResult
from offramp.model.backup import BackupRequest
from offramp.model.blocker import Blocker, fingerprint
from offramp.model.fleet import FleetCluster, FleetRequest, FleetWork
from offramp.model.fleet_progress import Baseline, StageRow
from offramp.model.names import waits_queue
from offramp.model.status import Status
from offramp.rules.fleet import SILENT_AFTER
from offramp.temporal import operations
from tests.harness.waiting import eventually
from worker.cluster import fleets_worker

SOAK = timedelta(seconds=2)


class Clusters:
    def __init__(self, client):
        self.client, self.prefix = client, uuid.uuid4().hex[:6]
        self.started, self.held, self.failing, self.unwell = {}, set(), set(), set()
        self.busy = set()

    def worker(self, name):
        async def until(condition):
            while not condition():
                activity.heartbeat()
                await asyncio.sleep(0.02)

        @activity.defn(name=fleet.plan_turn.name)
        async def plan(params: fleet.TurnInput) -> fleet.TurnResult:
            await until(lambda: name not in self.busy)
            self.started.setdefault(name, now := datetime.now(UTC))
            backup = BackupRequest(cluster=params.turn.cluster, to="/")
            return fleet.TurnResult(done=True, backup=backup, baseline=Baseline(at=now))

        @activity.defn(name=fleet.follow.name)
        async def follow(params: fleet.FollowInput) -> fleet.FollowResult:
            await until(lambda: name not in self.held)
            return fleet.FollowResult(
                done=True, has_succeeded=name not in self.failing, message="so"
            )

        @activity.defn(name=fleet.watch.name)
        async def watch(params: fleet.WatchInput) -> ActivityResult:
            fault = [Blocker(kind="unwell", name=name, message="it is unwell")]
            if params.keeps_watching:
                await until(lambda: name in self.unwell)
                return ActivityResult(blockers=fault)
            await until(
                lambda: (
                    name not in self.unwell or params.envelope.known_blockers != fingerprint(fault)
                )
            )
            return (
                ActivityResult(blockers=fault) if name in self.unwell else ActivityResult(done=True)
            )

        queue = waits_queue(self.prefix + name)
        return Worker(self.client, task_queue=queue, activities=[plan, follow, watch])

    async def start(self, **rest):
        stages = [StageRow(name="canary", soak=SOAK), StageRow(name="rest", **rest)]
        clusters = [
            FleetCluster(name=self.prefix + name, uid=name, stage=stage, file="f")
            for name, stage in {"a": "canary", "b": "rest", "c": "rest"}.items()
        ]
        about = {"cluster": "", "name": self.prefix, "what": "Work", "work": FleetWork(by="first")}
        await operations.start(self.client, FleetRequest(stages=stages, clusters=clusters, **about))
        self.handle = self.client.get_workflow_handle(f"fleet/{self.prefix}", result_type=Status)

    async def status(self):
        return await self.handle.query("status", result_type=Status)

    async def waits(self, text):
        async def has_it():
            return any(text in each.message for each in (await self.status()).blockers)

        await eventually(has_it)

    async def end(self):
        with suppress(WorkflowFailureError):
            await self.handle.result()
        return await self.status()

    async def signals_to(self, name):
        child = self.client.get_workflow_handle(f"etcd/{self.prefix}{name}/backup")
        events = (await child.fetch_history()).events
        return list(
            filter(
                None, (e.workflow_execution_signaled_event_attributes.signal_name for e in events)
            )
        )


@pytest.fixture
async def clusters(temporal, caplog, monkeypatch):
    monkeypatch.setattr("workflows.fleet.clusters.silent_after", lambda _: SILENT_AFTER)
    monkeypatch.setattr("offramp.rules.fleet.SILENT_AFTER", timedelta())  # These never fall silent.
    fakes = Clusters(temporal.client)
    async with AsyncExitStack() as cleanup:
        for worker in (fleets_worker(temporal.client), *map(fakes.worker, "abc")):
            await cleanup.enter_async_context(worker)
        yield fakes
    assert not any("Failed activation" in each.message for each in caplog.get_records("call"))


async def test_a_fault_starts_the_soak_again_also_while_an_approval_is_awaited(clusters):
    await clusters.start(needs_approval=True)
    await clusters.waits("needs an approval")
    clusters.unwell.add("a")
    await clusters.waits("it is unwell")
    await clusters.handle.signal("approve", {"by": "second"})
    clusters.unwell.clear()
    well_at = datetime.now(UTC)
    await clusters.waits("needs an approval")
    assert list(clusters.started) == ["a"]
    await clusters.handle.signal("approve", {"by": "first"})
    await clusters.handle.signal("approve", {"by": "second"})
    status = await clusters.end()
    assert (status.state, len(status.rejected)) == ("succeeded", 2)
    assert clusters.started["b"] - well_at >= SOAK


async def test_the_first_failure_stops_new_clusters(clusters):
    clusters.failing.add("b")
    await clusters.start()
    assert (await clusters.end()).state == "failed" and list(clusters.started) == ["a", "b"]


async def test_a_pause_reaches_a_batch_and_a_skip_aborts_it(clusters):
    clusters.held.add("b")
    await clusters.start()

    async def has_got(*names):
        return (
            "b" in clusters.started
            and (await clusters.status()).fleet.clusters[1].run
            and await clusters.signals_to("b") == list(names)
        )

    await eventually(has_got)
    await clusters.handle.signal("pause")
    await eventually(lambda: has_got("pause"))
    await clusters.handle.signal("skip", {"cluster": clusters.prefix + "b", "reason": "why"})
    await eventually(lambda: has_got("pause", "abort"))
    assert "c" not in clusters.started
    await clusters.handle.signal("resume")
    assert (await clusters.end()).state == "incomplete" and "c" in clusters.started


async def test_an_abort_ends_a_soak(clusters):
    clusters.unwell.add("a")
    await clusters.start()
    await clusters.waits("it is unwell")
    await clusters.handle.signal("abort", {"by": "me"})
    assert (await clusters.end()).state == "aborted" and list(clusters.started) == ["a"]


async def test_a_cluster_that_has_no_batch_yet_starts_none_once_another_has_failed(clusters):
    clusters.failing.add("b")
    clusters.busy.add("c")
    await clusters.start(max_parallel=2)
    status = await clusters.end()
    assert [each.state for each in status.fleet.clusters] == ["done", "failed", "to come"]
