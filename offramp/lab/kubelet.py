"""Simulated kubelets: they register Nodes, renew their leases, and start and stop pods."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from offramp.kube import parse
from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.resources import LEASES, NODE_LEASES, NODES, PODS, SYSTEM
from offramp.kube.watch import Informer, Scope
from offramp.lab import manifests
from offramp.lab.infrastructure import Shape, until
from offramp.lab.machine import Machine
from offramp.model.base import Json
from offramp.model.kubernetes import Role

STOP_SECONDS = "lab.offramp.dev/stop-seconds"
NEVER_READY = "lab.offramp.dev/never-ready"


class Kubelets:
    """Those that talk to one API address: a control-plane machine's own, or all the workers."""

    def __init__(self, kube: Kube, shape: Shape, only: str = "") -> None:
        self._kube = kube
        self._shape = shape
        self._hearts: dict[str, asyncio.Task[None]] = {}
        self._work: dict[tuple[str, str, bool], asyncio.Task[None]] = {}
        fields = f"spec.nodeName={only}" if only else "spec.nodeName!="
        self._watch = Informer(kube, Scope(PODS, self._see, fields=fields)).task
        self.failures = 0
        """Requests that their API server did not serve."""

    async def start(self, machine: Machine, etcd_servers: str) -> None:
        kube, wanted = self._kube, manifests.node(machine)

        async def register() -> Json:
            if await kube.get(NODES, machine.name):
                return await kube.patch(
                    NODES, machine.name, {"status": wanted["status"]}, subresource="status"
                )
            return await kube.create(NODES, wanted)

        uid = (await until(f"{machine.name} to register", register))["metadata"]["uid"]
        self._hearts[machine.name] = asyncio.create_task(self.beat(machine.name, uid))
        if machine.role is Role.CONTROL_PLANE:
            for pod in manifests.mirror_pods(machine, uid, etcd_servers):
                name = pod["metadata"]["name"]
                await self._insist(
                    kube.request, "DELETE", PODS.path(name, SYSTEM), {"gracePeriodSeconds": 0}
                )
                await self._insist(kube.create, PODS, pod)
                await self._insist(kube.patch, PODS, name, self._running(True), SYSTEM, "status")
        for pod in await until(
            "its pods", lambda: kube.items(PODS, fieldSelector=f"spec.nodeName={machine.name}")
        ):
            self._see(pod)

    def stop(self, name: str) -> None:
        if heart := self._hearts.pop(name, None):
            heart.cancel()
        for key in [key for key in self._work if key[0] == name]:
            self._work.pop(key).cancel()

    def close(self) -> None:
        self._watch.cancel()
        for name in list(self._hearts):
            self.stop(name)

    def _see(self, raw: Json) -> None:
        pod, notes = parse.pod(raw), raw["metadata"].get("annotations", {})
        key = (pod.node, pod.uid, pod.deadline is not None)
        if pod.node not in self._hearts or key in self._work or pod.mirror:
            return
        if pod.deadline is not None:
            if raw["metadata"].get("deletionGracePeriodSeconds") == 0:
                return
            seconds = float(notes.get(STOP_SECONDS, self._shape.pod_seconds))
            done = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}}
            self._later(
                key, seconds, self._kube.request, "DELETE", PODS.path(pod.name, pod.namespace), done
            )
        elif pod.phase == "Pending":
            status = self._running(NEVER_READY not in notes) | {"metadata": {"uid": pod.uid}}
            self._later(
                key,
                self._shape.pod_seconds,
                self._kube.patch,
                PODS,
                pod.name,
                status,
                pod.namespace,
                "status",
            )

    def _later(
        self,
        key: tuple[str, str, bool],
        seconds: float,
        call: Callable[..., Coroutine[Any, Any, Json]],
        *arguments: object,
    ) -> None:
        async def work() -> None:
            await asyncio.sleep(seconds)
            await self._insist(call, *arguments)
            del self._work[key]

        self._work[key] = asyncio.create_task(work())

    def _running(self, ready: bool) -> Json:
        conditions = [{"type": kind, "status": str(ready)} for kind in ("Ready", "ContainersReady")]
        return {"status": {"phase": "Running", "conditions": conditions}}

    async def beat(self, lease: str, node_uid: str | None = None) -> None:
        owners = (
            [{"apiVersion": "v1", "kind": "Node", "name": lease, "uid": node_uid}]
            if node_uid
            else []
        )
        while True:
            now = self._kube.now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            body = {
                "apiVersion": LEASES.api,
                "kind": "Lease",
                "metadata": {"name": lease, "namespace": NODE_LEASES, "ownerReferences": owners},
                "spec": {"holderIdentity": lease, "leaseDurationSeconds": 40, "renewTime": now},
            }
            await self._insist(self._kube.apply, LEASES, body)
            await asyncio.sleep(self._shape.heartbeat_seconds * random.uniform(0.8, 1.0))

    async def _insist(self, call: Callable[..., Awaitable[Json]], *arguments: object) -> None:
        while True:
            try:
                await call(*arguments)
                return
            except ApiError as error:
                if error.status in (404, 409, 422):
                    return
                self.failures += 1
            await asyncio.sleep(0.5)
