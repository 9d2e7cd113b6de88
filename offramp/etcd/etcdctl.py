"""etcd through its own etcdctl: inside an etcd pod, or by a configured command such as ssh."""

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

from offramp.etcd.client import PROBE_SECONDS, REMOVE_SECONDS, TRANSFER_SECONDS, MemberClient, Value
from offramp.etcd.errors import EtcdRequestError, read_error
from offramp.host.running import run
from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.streams import execute
from offramp.model.etcd import Member, MemberStatus
from offramp.model.kubernetes import StaticPod

START_SECONDS = 4.0
_RKE2 = "/var/lib/rancher/rke2/server/tls/etcd"
_RKE2_FLAGS = {
    "trusted-ca-file": f"{_RKE2}/server-ca.crt",
    "cert-file": f"{_RKE2}/server-client.crt",
    "key-file": f"{_RKE2}/server-client.key",
}


class Runner(Protocol):
    async def run(self, arguments: Sequence[str], seconds: float) -> bytes: ...


@dataclass(frozen=True)
class EtcdctlClient:
    runner: Runner

    async def status(self) -> MemberStatus:
        answer = await self._ask(PROBE_SECONDS, "endpoint", "status")
        with _well_formed():
            (only,) = answer  # With several endpoints we could not tell who answers what.
            status = only["Status"]
            return MemberStatus(
                member_id=f"{status['header']['member_id']:x}",
                cluster_id=f"{status['header']['cluster_id']:x}",
                leader=f"{status['leader']:x}" if status.get("leader") else None,
                errors=tuple(status.get("errors", ())),
            )

    async def read(self, key: str) -> Value | None:
        answer = await self._ask(PROBE_SECONDS, "get", key)
        with _well_formed():
            found = answer.get("kvs", ())
            return next(
                (Value(base64.b64decode(v["value"]), v["mod_revision"]) for v in found), None
            )

    async def members(self) -> list[Member]:
        answer = await self._ask(PROBE_SECONDS, "member", "list")
        with _well_formed():
            return [
                Member(
                    f"{m['ID']:x}",
                    m.get("name", ""),
                    tuple(m.get("peerURLs", ())),
                    tuple(m.get("clientURLs", ())),
                    m.get("isLearner", False),
                )
                for m in answer["members"]
            ]

    async def move_leader(self, member_id: str) -> None:
        await self._run(TRANSFER_SECONDS, "move-leader", member_id)

    async def remove(self, member_id: str) -> None:
        await self._run(REMOVE_SECONDS, "member", "remove", member_id)

    async def _ask(self, seconds: float, *arguments: str) -> Any:
        output = await self._run(seconds, *arguments, "--write-out=json")
        with _well_formed():
            return json.loads(output.strip().splitlines()[-1])  # A login banner may come first.

    async def _run(self, seconds: float, *arguments: str) -> bytes:
        limits = [f"--dial-timeout={PROBE_SECONDS:g}s", f"--command-timeout={seconds:g}s"]
        return await self.runner.run([*limits, *arguments], seconds + START_SECONDS)


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError):
        raise EtcdRequestError("did not print the JSON of etcdctl with one endpoint") from None


@dataclass(frozen=True)
class InPod:
    """etcdctl in the first of `pods` that will run it, aimed at one member's address.

    Any pod can reach any member, so a victim's dead kubelet does not hide its etcd.
    """

    kube: Kube
    pods: list[StaticPod]
    name: str
    url: str

    @asynccontextmanager
    async def open(self) -> AsyncIterator[MemberClient]:
        yield EtcdctlClient(self)

    async def run(self, arguments: Sequence[str], seconds: float) -> bytes:
        failure: Exception = EtcdRequestError("has no etcd pod to be asked from")
        # A change is sent once, through the pod that answered last. A question may try them all.
        for pod in self.pods[: None if "--write-out=json" in arguments else 1]:
            flags = _RKE2_FLAGS | dict(pod.flags)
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
                    done, stdout, stderr = await execute(
                        self.kube, pod.name, pod.container, command
                    )
            except TimeoutError:
                failure = EtcdRequestError("does not answer")
            except ApiError as error:
                failure = error
            else:
                self.pods.insert(0, self.pods.pop(self.pods.index(pod)))
                if done:
                    return stdout
                raise read_error(stderr.decode(errors="replace"), "does not answer")
        raise failure


@dataclass(frozen=True)
class ByCommand:
    command: tuple[str, ...]
    folder: Path
    name: str
    member: str

    @asynccontextmanager
    async def open(self) -> AsyncIterator[MemberClient]:
        # These come from the cluster, and ssh would hand them to a shell.
        if not all(re.fullmatch(r"[A-Za-z0-9][\w.:-]*", text) for text in (self.name, self.member)):
            raise EtcdRequestError("has a name that is not safe to put in a command")
        yield EtcdctlClient(self)

    async def run(self, arguments: Sequence[str], seconds: float) -> bytes:
        words = [
            w.replace("{host}", self.name).replace("{name}", self.member) for w in self.command
        ]
        finished = await run([*words, *arguments], self.folder, timedelta(seconds=seconds))
        if finished.status != 0:
            stderr = finished.stderr.decode(errors="replace")
            raise read_error(stderr, f"does not answer: etcd.command {finished.fault}")
        return finished.stdout
