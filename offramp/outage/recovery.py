"""Recovering etcd after quorum is lost. Every step can be repeated, so the command can too."""

import asyncio
from base64 import b64encode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from offramp.backups.reading import read_file, read_identities
from offramp.cluster.cluster import Cluster
from offramp.hosts.script import Answer, HostError
from offramp.kube.nodes import ALL_NODES
from offramp.local.concurrency import gather_some
from offramp.model.errors import OfframpError, Refused
from offramp.model.etcd import Member
from offramp.model.kubernetes import Node, Role
from offramp.model.node import Machine
from offramp.model.plan import Plan
from offramp.model.recovery import RecoveryInput, RecoveryRecord, SurveyedHost
from offramp.model.wording import count, join_some
from offramp.outage.aftermath import as_holder, await_api, conclude, end_runs, free_records
from offramp.outage.hosts import Hosts
from offramp.outage.lock import locked
from offramp.outage.own_run import OwnRun, until
from offramp.outage.survey import survey
from offramp.outage.upload import upload
from offramp.rules.etcd.recovery import (
    bump,
    is_listed,
    listed_members,
    member_of,
    under_way,
    writes_instead_of_a_bump,
)

_START_SECONDS = 300


async def recover(
    cluster: Cluster, plan: Plan, run: OwnRun, end_operations: Callable[[], Awaitable[list[str]]]
) -> None:
    """`end_operations` terminates the open workflows, whose records the restore takes back."""
    assert plan.recovery is not None and plan.recovery_input is not None
    hosts, record = Hosts.of(cluster, plan.distribution), plan.recovery
    record = record.but(by=record.by or run.by, reason=record.reason or run.reason)
    reached = {each.node: await hosts.ssh.reach(each) for each in plan.hosts}
    run.enter("lock")
    async with locked(reached, run.by) as check_locks:
        found = {each.name: each for each in await survey(hosts, plan.hosts)}
        _require_same(record, list(found.values()))
        for name in record.lost:
            run.override(f"went on with {name} lost", record.by, record.reason, record.started_at)
        if record.backup:
            what = f"went on from the backup {record.backup.path}"
            run.override(what, record.by, record.reason, record.started_at)
        recovery = _Recovery(cluster, hosts, record, found, plan.recovery_input, run, check_locks)
        await recovery.runbook(end_operations)


def _require_same(record: RecoveryRecord, hosts: list[SurveyedHost]) -> None:
    """The question may have waited for long."""
    target = next(each for each in hosts if each.name == record.target.node)
    if record.id in target.set_aside:
        return
    others = [each for each in hosts if is_listed(each, listed_members(hosts)) and not record.onto]
    newest = max((each.database.revision for each in hosts if each.database), default=0)
    is_back = any(each.answers and each.name in record.lost for each in others)
    if is_back or newest > record.highest_revision or under_way(hosts, record.lost):
        raise Refused("the hosts have changed since the plan was made", "Run the command again.")


@dataclass
class _Recovery:
    cluster: Cluster
    hosts: Hosts
    record: RecoveryRecord
    found: dict[str, SurveyedHost]
    given: RecoveryInput
    run: OwnRun
    check_locks: Callable[[], None]

    async def runbook(self, end_operations: Callable[[], Awaitable[list[str]]]) -> None:
        record, run = self.record, self.run
        others = [each for each in record.machines if each.node != record.target.node]
        await self._note_progress()
        if record.id not in self.found[record.target.node].set_aside:
            await self._stop_and_restore(others)
        await self._set_aside([record.target, *others])
        if "api" not in record.done:
            await end_runs(run, end_operations)
            await self._start_etcd()
            await self._start_api_server()
        await await_api(self.cluster, record)
        if "records" not in record.done:
            await free_records(self.cluster, record, run)
            await end_runs(run, end_operations)
            await self._note_progress("records")
        stale = await self._restart_kubelets()
        for machine in others:
            await self._rejoin(machine)
        await self._prove(stale)

    async def _stop_and_restore(self, others: list[Machine]) -> None:
        """Until this ends no data has changed, so a failure starts the members again."""
        record, target = self.record, self.record.target
        try:
            self.run.enter("copy")
            await self._bring_source()
            self.run.enter("stop")
            await gather_some(self._step(each, "stop") for each in (target, *others))
            self.run.note(
                f"stopped the control plane on {join_some(m.node for m in record.machines)}"
            )
            self.run.enter("restore")
            await self._step(target, "restore", str(bump(record)))
        except OfframpError:
            for machine in () if record.onto else record.machines:
                with suppress(HostError):
                    await self._step(machine, "give-up")
            raise
        self.run.note(f"restored revision {record.revision} beside the data on {target.node}")

    async def _bring_source(self) -> None:
        backup, target = self.record.backup, self.record.target
        identities = read_identities(self.given.identity, backup) if backup else []
        if backup and self.record.onto:
            parts: list[bytes] = []
            await asyncio.to_thread(read_file, backup, backup.files, identities, parts.append)
            await self._step(
                target, "prepare", target.node, text=b64encode(b"".join(parts)).decode()
            )
            self.run.note(f"gave {target.node} the cluster's certificates and settings")
        place = (await self._step(target, "make-room", str(backup.size_bytes) if backup else ""))[
            "place"
        ]
        if backup:
            await upload(await self.hosts.ssh.reach(target), backup, identities, place)
            self.run.note(f"copied {backup.name} to {target.node}")

    async def _set_aside(self, machines: list[Machine]) -> None:
        self.run.enter("set-aside")
        for machine in machines:
            if self.record.id not in self.found[machine.node].set_aside:
                await self._step(machine, "stop")
                if place := (await self._step(machine, "set-aside"))["place"]:
                    self.run.note(f"the old data of {machine.node} is in {place}")

    async def _start_etcd(self) -> None:
        record, target = self.record, self.record.target
        self.run.enter("start-etcd")
        peer = self.found[target.node].peer_url
        is_bumped = bool((await self._step(target, "start-restored", text=peer))["bumped"])
        route = await self.hosts.etcd(target)

        async def has_quorum() -> bool:
            async with route.open() as client:
                await client.read("health")
            return True

        await until(f"etcd on {target.node}", has_quorum, _START_SECONDS)
        async with route.open() as client:
            await client.disarm()  # A restore keeps the old members' alarms.
            (member,) = await client.members()
            if peer and peer not in member.peer_urls:
                await client.set_peer_url(member.id, peer)
            if not is_bumped and "revision" not in record.done:
                writes, is_enough = writes_instead_of_a_bump(
                    record, (await client.status()).revision
                )
                await client.raise_revision(writes)
                await client.compact((await client.status()).revision)
                await self._note_progress(*["revision"] * is_enough)
                self.run.note(f"made {writes} writes, as this etcd cannot bump its revision")
                if not is_enough:
                    self.run.warn(
                        "clients may have seen higher revisions than etcd has now. Restart the "
                        "pods that watch the API, such as kube-proxy, DNS and operators"
                    )
            self.run.note(
                f"etcd runs on {target.node}, at revision {(await client.status()).revision}"
            )

    async def _start_api_server(self) -> None:
        self.run.enter("start-api")
        await self._step(self.record.target, "start")
        await await_api(self.cluster, self.record)
        if self.record.onto:
            await self._step(self.record.target, "mark")
        await self._note_progress("api")
        self.run.note("the API answers")

    async def _restart_kubelets(self) -> list[str]:
        """Otherwise one may keep pods that the restored data does not have. Returns who has not."""
        if "kubelets" in self.record.done:
            return []
        self.run.enter("restart-kubelets")
        skipped = {*self.record.lost, *(each.node for each in self.record.machines)}
        nodes = [n for n in await ALL_NODES.fetch(self.cluster.kube) if n.name not in skipped]
        script = self.hosts.steps.recovery("restart-kubelet")

        async def fails(node: Node) -> bool:
            try:
                await self.hosts.run(Machine.of(node, Role.WORKER), script, timedelta(minutes=2))
            except HostError:
                return True
            return False

        failures = await gather_some(map(fails, nodes), 64)
        stale = [node.name for node, failed in zip(nodes, failures, strict=True) if failed]
        self.run.note(f"restarted {count(len(nodes) - len(stale), 'kubelet')}")
        await self._note_progress(*["kubelets"] * (not stale))
        return stale

    async def _rejoin(self, machine: Machine) -> None:
        """As a learner, so that a join that fails cannot cost the quorum again."""
        host, leader = self.found[machine.node], await self.hosts.etcd(self.record.target)
        self.run.enter("rejoin")
        take_lock = partial(self.cluster.membership_lock.take, as_holder(self.record, self.run))
        await until("the lock on etcd's membership", take_lock, _START_SECONDS)

        async def as_member() -> list[Member] | None:
            async with leader.open() as client:
                if member_of(host, members := await client.members()):
                    return members
                for stale in (each for each in members if each.learner):
                    await client.remove(stale.id)
                await client.add_learner(host.peer_url)
            return None

        members = await until(
            f"etcd to take {machine.node} as a learner", as_member, _START_SECONDS
        )
        member, own = member_of(host, members), await self.hosts.etcd(machine)
        assert member is not None
        names = {each.id: each.name for each in members} | {member.id: host.member_name}
        initial = ",".join(f"{names[m.id]}={url}" for m in members for url in m.peer_urls)

        async def has_caught_up() -> bool:
            async with leader.open() as first, own.open() as second:
                return (await first.status()).revision <= (await second.status()).revision

        async def is_voter() -> bool:
            async with leader.open() as client:
                if not any(each.learner for each in await client.members()):
                    return True
                if await has_caught_up():
                    await client.promote(member.id)
            return False

        if member.learner:
            await self._step(machine, "join", initial, text=host.peer_url)
            await until(
                f"the member on {machine.node} to catch up", has_caught_up, 4 * _START_SECONDS
            )
        await self._step(machine, "start")
        await until(f"the promotion of {machine.node}", is_voter, _START_SECONDS)
        self.run.note(f"{machine.node} is a voter")

    async def _prove(self, stale: list[str]) -> None:
        self.run.enter("verify")
        record, route = self.record, await self.hosts.etcd(self.record.target)
        async with route.open() as client:
            members = await client.members()
        state, message = await conclude(self.cluster, record, members, stale, self.run)
        self.run.end(state, message)
        await until("the API to take a write", self._store_run, _START_SECONDS)
        for machine in sorted(record.machines, key=lambda each: each.node == record.target.node):
            await self._step(machine, "finish")

    async def _store_run(self) -> bool:
        await self.run.store(self.cluster)
        return True

    async def _note_progress(self, *done: str) -> None:
        self.record.done += done
        text = self.record.model_dump_json()
        await gather_some(self._step(each, "note", text=text) for each in self.record.machines)

    async def _step(self, machine: Machine, *words: str, text: str = "") -> Answer:
        self.check_locks()
        script = self.hosts.steps.recovery("step", self.record.id, *words, text=text)
        if not (answer := await self.hosts.run(machine, script))["ended"]:
            raise HostError(f"the step {words[0]} has failed on {machine.node}")
        return answer
