"""An etcd client that runs etcdctl in an etcd pod, or through a configured command such as ssh."""

import asyncio
import base64
import json
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol

from offramp.etcd.client import (
    LONG_SECONDS,
    PROBE_SECONDS,
    REMOVE_SECONDS,
    TRANSFER_SECONDS,
    MemberClient,
    Value,
)
from offramp.etcd.errors import SILENT, EtcdRequestError, read_error
from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.streams import execute
from offramp.local.running import run
from offramp.model.base import Json
from offramp.model.etcd import Member, MemberStatus, Sizes
from offramp.model.kubernetes import StaticPod

START_SECONDS = 4.0
_RKE2_CONFIG = "/var/lib/rancher/rke2/server/db/etcd/config"


class Runner(Protocol):
    async def run(self, arguments: Sequence[str], seconds: float) -> bytes: ...

    def snapshot_path(self, name: str) -> str: ...


@dataclass(frozen=True)
class EtcdctlClient:
    runner: Runner

    async def status(self) -> MemberStatus:
        answer = await self._query(PROBE_SECONDS, "endpoint", "status")
        with _parsing_output():
            (only,) = answer  # With several endpoints, later replies could be from any member.
            status = only["Status"]
            return MemberStatus(
                member_id=f"{status['header']['member_id']:x}",
                cluster_id=f"{status['header']['cluster_id']:x}",
                leader=f"{status['leader']:x}" if status.get("leader") else None,
                errors=tuple(status.get("errors", ())),
                version=status.get("version", ""),
                revision=status["header"].get("revision", 0),
                applied_index=status.get("raftAppliedIndex", 0),
                sizes=Sizes(*(status.get(k, 0) for k in ("dbSize", "dbSizeInUse", "dbSizeQuota"))),
            )

    async def read(self, key: str) -> Value | None:
        answer = await self._query(PROBE_SECONDS, "get", key)
        with _parsing_output():
            for found in answer.get("kvs", ()):
                return Value(base64.b64decode(found["value"]), found["mod_revision"])
        return None

    async def members(self) -> list[Member]:
        answer = await self._query(PROBE_SECONDS, "member", "list")
        with _parsing_output():
            return [_parse_member(raw) for raw in answer["members"]]

    async def move_leader(self, member_id: str) -> None:
        await self._run(TRANSFER_SECONDS, "move-leader", member_id)

    async def remove(self, member_id: str) -> None:
        await self._run(REMOVE_SECONDS, "member", "remove", member_id)

    async def defragment(self) -> None:
        await self._run(LONG_SECONDS, "defrag")

    async def compact(self, revision: int) -> None:
        await self._run(LONG_SECONDS, "compact", str(revision), "--physical")

    async def disarm(self) -> None:
        await self._run(REMOVE_SECONDS, "alarm", "disarm")

    async def save_snapshot(self, name: str) -> None:
        await self._run(LONG_SECONDS, "snapshot", "save", self.runner.snapshot_path(name))

    async def _query(self, seconds: float, *arguments: str) -> Any:
        output = await self._run(seconds, *arguments, "--write-out=json")
        with _parsing_output():
            return json.loads(output.strip().splitlines()[-1])  # A login banner may come first.

    async def _run(self, seconds: float, *arguments: str) -> bytes:
        limits = [f"--dial-timeout={PROBE_SECONDS:g}s", f"--command-timeout={seconds:g}s"]
        return await self.runner.run([*limits, *arguments], seconds + START_SECONDS)


def _flags(pod: StaticPod) -> dict[str, str]:
    """RKE2 gives etcd only a configuration file, whose path shows where the others are."""
    server = pod.flags.get("config-file", _RKE2_CONFIG).rpartition("/db/etcd/")[0]
    return {
        "data-dir": f"{server}/db/etcd",
        "trusted-ca-file": f"{server}/tls/etcd/server-ca.crt",
        "cert-file": f"{server}/tls/etcd/server-client.crt",
        "key-file": f"{server}/tls/etcd/server-client.key",
        **pod.flags,
    }


def _parse_member(raw: Json) -> Member:
    peers, clients = tuple(raw.get("peerURLs", ())), tuple(raw.get("clientURLs", ()))
    name, learner = raw.get("name", ""), raw.get("isLearner", False)
    return Member(f"{raw['ID']:x}", name, peers, clients, learner)


@contextmanager
def _parsing_output() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError):
        raise EtcdRequestError("did not print the JSON of etcdctl with one endpoint") from None


@dataclass(frozen=True)
class InPod:
    """Runs etcdctl against one member's URL, in the first of `pods` that accepts an exec.

    Any pod can reach any member, so a member is still reachable if its node's kubelet is dead.
    """

    kube: Kube
    pods: list[StaticPod]
    name: str
    url: str

    @asynccontextmanager
    async def open(self) -> AsyncIterator[MemberClient]:
        yield EtcdctlClient(self)

    def snapshot_path(self, name: str) -> str:
        """etcd's data folder is the only one in its pod that outlasts the pod."""
        return f"{_flags(self.pods[0])['data-dir']}/{name}"

    def snapshot_place(self, name: str) -> str:
        return f"{self.snapshot_path(name)} on {self.pods[0].node}"

    async def run(self, arguments: Sequence[str], seconds: float) -> bytes:
        failure: Exception = EtcdRequestError("has no etcd pod to be asked from")
        # A write is sent once, through the pod that answered last. A read may try every pod.
        is_read = "--write-out=json" in arguments
        for pod in list(self.pods) if is_read else self.pods[:1]:
            flags = _flags(pod)
            command = [
                "etcdctl",
                f"--endpoints={self.url}",
                f"--cacert={flags['trusted-ca-file']}",
                f"--cert={flags.get('peer-cert-file', flags['cert-file'])}",
                f"--key={flags.get('peer-key-file', flags['key-file'])}",
                *arguments,
            ]
            try:
                async with asyncio.timeout(seconds):
                    ok, stdout, stderr = await execute(self.kube, pod.name, pod.container, command)
            except TimeoutError:
                failure = EtcdRequestError(SILENT)
            except ApiError as error:
                failure = error
            else:
                self.pods.insert(0, self.pods.pop(self.pods.index(pod)))
                if ok:
                    return stdout
                raise read_error(stderr.decode(errors="replace"), SILENT)
        raise failure


@dataclass(frozen=True)
class ByCommand:
    command: tuple[str, ...]
    folder: Path
    name: str
    member: str

    @asynccontextmanager
    async def open(self) -> AsyncIterator[MemberClient]:
        # These names come from the cluster, and ssh would pass them to a shell.
        if not all(re.fullmatch(r"[A-Za-z0-9][\w.:-]*", text) for text in (self.name, self.member)):
            raise EtcdRequestError("has a name that is not safe to put in a command")
        yield EtcdctlClient(self)

    def snapshot_path(self, name: str) -> str:
        return f"/var/tmp/{name}"

    def snapshot_place(self, name: str) -> str:
        return f"{self.snapshot_path(name)} where etcd.command runs for {self.name}"

    async def run(self, arguments: Sequence[str], seconds: float) -> bytes:
        words = [word.replace("{host}", self.name) for word in self.command]
        words = [word.replace("{name}", self.member) for word in words]
        result = await run([*words, *arguments], self.folder, timedelta(seconds=seconds))
        if result.status != 0:
            stderr = result.stderr.decode(errors="replace")
            raise read_error(stderr, f"{SILENT}: etcd.command {result.fault}")
        return result.stdout
