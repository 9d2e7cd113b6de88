"""Judges the promises from etcd's logs, the API server's audit log and the provider.

It asks Offramp nothing and uses none of its rules.
"""

import asyncio
import json
import re
import secrets
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

import psutil

from offramp.etcd.direct import translated
from offramp.kube.resources import NODES, PODS
from offramp.model.errors import RetryableError
from tests.harness.waiting import eventually

ROLE = re.compile(r"([0-9a-f]+) became (leader|follower|candidate) at term")


def is_up(machine):
    try:
        return machine.etcd.alive and psutil.Process(machine.etcd.pid).status() != "stopped"
    except (AttributeError, psutil.Error):
        return False


class Tail:
    """The JSON lines added to some files since the last look."""

    def __init__(self, folder, pattern):
        self._folder, self._pattern = folder, pattern
        self._read = {}

    def __iter__(self):
        for path in self._folder.glob(self._pattern):
            with path.open("rb") as file:
                file.seek(self._read.get(path, 0))
                whole = file.read().rpartition(b"\n")[0]
            self._read[path] = self._read.get(path, 0) + (len(whole) + 1 if whole else 0)
            yield from (json.loads(line) for line in whole.splitlines() if line.startswith(b"{"))


class Referee:
    def __init__(self, lab):
        self._lab = lab
        self._etcd_logs = Tail(lab.folder, "machines/*/etcd.log")
        self._audit_logs = Tail(lab.folder, "machines/*/audit.log")
        self._roles = []
        self._judged = set()
        self._judging = asyncio.Lock()

    @asynccontextmanager
    async def watching(self):
        await self._read_etcd_logs(judge=False)
        list(self._audit_logs)
        self._began = datetime.now(UTC)
        self.fouls, self.story, self._requests = [], [], []
        self.excused = set()
        """Members that the test removes itself, and pods that may be left behind."""
        self.unreachable = set()
        self._known, self._created, self._acknowledged = {}, set(), []
        self._prefix = f"/referee/{secrets.token_hex(4)}/"
        self._since = len(self._roles)
        cloud = self._lab.cloud
        answer, cloud.answer = cloud.answer, lambda request: self._provider_call(answer, request)
        tasks = [asyncio.create_task(self._watch()), asyncio.create_task(self._write())]
        try:
            yield self
        finally:
            cloud.answer = answer
            for task in tasks:
                task.cancel()
            ends = await asyncio.gather(*tasks, return_exceptions=True)
        assert all(isinstance(end, asyncio.CancelledError) for end in ends), ends
        assert await self.verdict() == []

    async def verdict(self):
        """The fouls since the last verdict."""
        await self._read_etcd_logs()
        for request in self.requests():
            if request.pop("unjudged", False):
                self._judge_request(request)
        acknowledged = set(self._acknowledged)
        if lost := acknowledged - (await eventually(self._stored))[0]:
            self.fouls.append(f"durability: {len(lost)} acknowledged writes were lost")
        fouls, self.fouls = self.fouls, []
        return fouls

    def requests(self):
        """What operators and workers have asked of the API servers."""
        self._requests += [
            line | {"unjudged": True}
            for line in self._audit_logs
            # A server whose etcd was down may only now log a request of an earlier test.
            if datetime.fromisoformat(line["requestReceivedTimestamp"]) >= self._began
        ]
        return self._requests

    def writes(self):
        reads = ("get", "list", "watch")
        return [
            f"{r['verb']} {r['requestURI']}"
            for r in self.requests()
            # Asking who one is takes a POST, but stores nothing.
            if r["verb"] not in reads and not r["requestURI"].endswith("/selfsubjectreviews")
        ]

    def new_leaders(self):
        return [member for _, member, role in self._roles[self._since :] if role == "leader"]

    def timed_out_elections(self):
        """A transfer skips the pre-vote; an election that a timeout started does not."""
        return self._pre_votes

    async def _watch(self):
        self._pre_votes = 0
        while True:
            await self._read_etcd_logs()
            await asyncio.sleep(0.05)

    async def _read_etcd_logs(self, judge=True):
        async with self._judging:
            if judge:
                self._known |= {m.member_id: m for m in self._lab.fleet.control_plane}
            for line in sorted(self._etcd_logs, key=lambda line: line.get("ts", "")):
                if role := ROLE.match(line["msg"]):
                    self._roles.append((line["ts"], *role.groups()))
                elif judge and "became pre-candidate" in line["msg"]:
                    self._pre_votes += line["msg"].split()[0] not in self._judged
                elif line["msg"] == "removed member":
                    member = line["removed-remote-peer-id"]
                    if member not in self._judged:  # Every member logs it, and so does a restart.
                        self._judged.add(member)
                        if judge and member in self._known:
                            await self._judge_removal(self._known[member], line["ts"])

    async def _judge_removal(self, victim, timestamp):
        self.story.append(f"member {victim.name} removed")
        if victim.name in self.excused:
            return
        others = [m for i, m in self._known.items() if i and i not in self._judged and m.etcd]
        if 2 * sum(map(is_up, others)) <= len(others):
            self.fouls.append(f"quorum: removing {victim.name} left no working majority")
        roles = [(who, role) for ts, who, role in self._roles if ts <= timestamp]
        leaders = [who for who, role in roles if role == "leader"]
        if leaders[-1] == victim.member_id and victim.name not in self.unreachable:
            self.fouls.append(f"leadership: {victim.name} led when it was removed")
        if (left := await self._pods_left_by_any_witness(others, victim.name)) is None:
            self.fouls.append(f"order: no API server could say what was left on {victim.name}")
        elif left:
            self.fouls.append(f"order: {victim.name}'s member went before its pods {left}")

    async def _pods_left_by_any_witness(self, machines, node):
        for witness in [m for m in machines if m.serves and is_up(m)] * 3:
            with suppress(RetryableError, TimeoutError):
                return await asyncio.wait_for(self._pods_left(witness.kube, node), 3)
        return None

    async def _pods_left(self, kube, node):
        def must_leave(pod):
            meta = pod["metadata"]
            kinds = {owner["kind"] for owner in meta.get("ownerReferences", [])}
            return not (
                kinds & {"Node", "DaemonSet"}
                or "deletionTimestamp" in meta
                or pod["status"]["phase"] in ("Succeeded", "Failed")
                or meta.get("labels", {}).get("cluster.x-k8s.io/drain") == "skip"
                or meta.get("labels", {}).get("app") in self.excused
            )

        pods = await kube.items(PODS, fieldSelector=f"spec.nodeName={node}")
        return [pod["metadata"]["name"] for pod in pods if must_leave(pod)]

    async def _provider_call(self, answer, request):
        name, fleet = request["node"], self._lab.fleet
        if request["action"] == "create":
            if name in self._created:
                self.fouls.append(f"durability: {name} was created a second time")
            self._created.add(name)
            self.story.append(f"machine {name} created")
        elif request["action"] == "destroy" and (machine := fleet.machines.get(name)):
            await self._judge_destruction(machine, request)
        elif request["action"] in ("reboot", "upgrade") and (machine := fleet.machines.get(name)):
            await self._judge_reboot(machine, request)
        elif request["action"] == "powerOff" and (machine := fleet.machines.get(name)):
            self._judge_quorum_without(machine)
        return await answer(request)

    async def _judge_reboot(self, machine, request):
        name, fleet = machine.name, self._lab.fleet
        self.story.append(f"machine {name} rebooted")
        if request["bootID"] != machine.boot_id or machine.is_off:
            self.fouls.append(f"durability: one request rebooted {name} twice")
        if machine.member_id and name not in self.excused:
            self._judge_quorum_without(machine)
            if await eventually(fleet.leader) is machine:
                self.fouls.append(f"leadership: {name} led when it was rebooted")
        if left := await self._pods_left(self._lab.kube, name):
            self.fouls.append(f"order: {name} was rebooted under its pods {left}")

    def _judge_quorum_without(self, machine):
        machines = self._lab.fleet.control_plane
        others = [m for m in machines if m is not machine and m.serves and is_up(m)]
        if machine.member_id and 2 * len(others) <= len(machines):
            self.fouls.append(f"quorum: rebooting {machine.name} left no working majority")

    async def _judge_destruction(self, machine, request):
        name, fleet = machine.name, self._lab.fleet
        if request["providerID"] not in ("", machine.provider_id):
            self.fouls.append(f"identity: asked to destroy a namesake of {name}")
        if machine.member_id and name not in self.excused:
            if machine.member_id in [member.id for member in await eventually(fleet.members)]:
                self.fouls.append(f"order: {name} was destroyed while it was an etcd member")
            await self._read_etcd_logs()
        witness = next(m for m in fleet.control_plane if m is not machine and m.serves and is_up(m))
        if left := await self._pods_left(witness.kube, name):
            self.fouls.append(f"order: {name} was destroyed under its pods {left}")
        self.story.append(f"machine {name} destroyed")
        if await witness.kube.get(NODES, name):
            self.story.append(f"Node {name} still there")

    def _judge_request(self, request):
        target, body = request.get("objectRef", {}), request.get("requestObject") or {}
        evicts = target.get("subresource") == "eviction"
        deletes = request["verb"] == "delete" and target.get("resource") in ("pods", "nodes")
        heard = request.get("responseStatus", {}).get("code") not in (401, 403)
        if (evicts or deletes) and heard and request["userAgent"] == "offramp":
            options = body.get("deleteOptions", {}) if evicts else body
            if not options.get("preconditions", {}).get("uid"):
                self.fouls.append(f"identity: {target['name']} was hit by name alone")

    async def _write(self):
        while True:
            for machine in filter(is_up, self._lab.fleet.control_plane):
                with suppress(RetryableError), translated():
                    async with machine.etcd_client() as link:
                        while True:
                            key = f"{self._prefix}{secrets.token_hex(4)}"
                            await link.kv.put(key, b"", timeout=1)
                            self._acknowledged.append(key)
                            await asyncio.sleep(0.1)
            await asyncio.sleep(0.1)

    async def _stored(self):
        async with (await self._lab.fleet.leader()).etcd_client() as link:
            with translated():
                found = await link.kv.get(self._prefix, self._prefix[:-1] + "0", timeout=5)
        return ({entry.key.decode() for entry in found.kvs},)
