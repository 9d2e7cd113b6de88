"""Simulated kubelets: they register Nodes, renew their leases, and start and stop pods."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from functools import partial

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
from offramp.model.names import STOPS_API_SERVER_LABEL

STOP_SECONDS = "lab.offramp.dev/stop-seconds"
NEVER_READY = "lab.offramp.dev/never-ready"


class Kubelets:
    """The kubelets that share an API address: one control-plane machine's, or all the workers'."""

    def __init__(self, kube: Kube, shape: Shape, only: str = "") -> None:
        self._kube = kube
        self._shape = shape
        self._heartbeats: dict[str, asyncio.Task[None]] = {}
        self._boot_ids: dict[str, str] = {}
        self._pod_tasks: dict[tuple[str, str, bool], asyncio.Task[None]] = {}
        fields = f"spec.nodeName={only}" if only else "spec.nodeName!="
        self._watch = Informer(kube, Scope(PODS, self._sync_pod, fields=fields)).task
        self.stopping_pods: set[str] = set()
        """The UIDs of the running pods that wait to stop this machine's API server."""
        self.failures = 0
        """How many requests failed and were retried."""

    async def start(self, machine: Machine, etcd_servers: str) -> None:
        kube, node = self._kube, manifests.node(machine)

        async def register() -> Json:
            if await kube.get(NODES, machine.name):
                status = {"status": node["status"]}
                return await kube.patch(NODES, machine.name, status, subresource="status")
            return await kube.create(NODES, node)

        uid = (await until(f"{machine.name} to register", register))["metadata"]["uid"]
        self._boot_ids[machine.name] = machine.boot_id
        self._heartbeats[machine.name] = asyncio.create_task(self.beat(machine.name, uid))
        if machine.role is Role.CONTROL_PLANE:
            for pod in manifests.mirror_pods(machine, uid, etcd_servers):
                name = pod["metadata"]["name"]
                path = PODS.path(name, SYSTEM)
                await self._retry(kube.request, "DELETE", path, {"gracePeriodSeconds": 0})
                await self._retry(kube.create, PODS, pod)
                await self._retry(kube.patch, PODS, name, self._running(pod), SYSTEM, "status")
        selector = f"spec.nodeName={machine.name}"
        for pod in await until("its pods", lambda: kube.items(PODS, fieldSelector=selector)):
            self._sync_pod(pod)

    def stop(self, name: str) -> None:
        if heartbeat := self._heartbeats.pop(name, None):
            heartbeat.cancel()
        for key in [key for key in self._pod_tasks if key[0] == name]:
            self._pod_tasks.pop(key).cancel()

    def close(self) -> None:
        self._watch.cancel()
        for name in list(self._heartbeats):
            self.stop(name)

    def _sync_pod(self, raw: Json) -> None:
        pod, annotations = parse.pod(raw), raw["metadata"].get("annotations", {})
        key = (pod.node, pod.uid, pod.deletion_timestamp is not None)
        if STOPS_API_SERVER_LABEL in raw["metadata"].get("labels", {}):
            is_running = pod.phase == "Running" and not pod.deletion_timestamp
            (self.stopping_pods.add if is_running else self.stopping_pods.discard)(pod.uid)
        if pod.node not in self._heartbeats or key in self._pod_tasks:
            return
        if pod.mirror and (pod.deletion_timestamp or not _was_marked_not_ready(raw)):
            return
        if pod.deletion_timestamp is not None:
            if raw["metadata"].get("deletionGracePeriodSeconds") == 0:
                return
            seconds = float(annotations.get(STOP_SECONDS, self._shape.pod_seconds))
            body = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}}
            call = partial(self._kube.request, "DELETE", PODS.path(pod.name, pod.namespace), body)
        elif pod.phase == "Pending" or (
            pod.phase == "Running" and self._boot_ids[pod.node] not in pod.start
        ):
            seconds = self._shape.pod_seconds
            status = self._running(raw) | {"metadata": {"uid": pod.uid}}
            call = partial(self._kube.patch, PODS, pod.name, status, pod.namespace, "status")
        elif _was_marked_not_ready(raw):
            seconds = 0
            conditions = self._running(raw)["status"]["conditions"]
            status = {"metadata": {"uid": pod.uid}, "status": {"conditions": conditions}}
            call = partial(self._kube.patch, PODS, pod.name, status, pod.namespace, "status")
        else:
            return

        async def call_after_delay() -> None:
            await asyncio.sleep(seconds)
            await self._retry(call)
            del self._pod_tasks[key]

        self._pod_tasks[key] = asyncio.create_task(call_after_delay())

    def _running(self, pod: Json) -> Json:
        """A container's ID holds its machine's boot ID, so a reboot starts every pod again."""
        ready = NEVER_READY not in pod["metadata"].get("annotations", {})
        now = self._kube.now().strftime("%Y-%m-%dT%H:%M:%SZ")
        conditions = [
            {"type": kind, "status": str(ready), "lastTransitionTime": now}
            for kind in ("Ready", "ContainersReady")
        ]
        state = {
            "ready": ready,
            "restartCount": 0,
            "imageID": "",
            "state": {"running": {"startedAt": now}},
        }
        state["containerID"] = f"lab://{self._boot_ids[pod['spec']['nodeName']]}"
        containers = [
            {"name": c["name"], "image": c["image"], **state} for c in pod["spec"]["containers"]
        ]
        return {
            "status": {
                "phase": "Running",
                "conditions": conditions,
                "containerStatuses": containers,
            }
        }

    async def beat(self, lease: str, node_uid: str | None = None) -> None:
        owner = {"apiVersion": "v1", "kind": "Node", "name": lease, "uid": node_uid}
        owners = [owner] if node_uid else []
        while True:
            now = self._kube.now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            body = {
                "apiVersion": LEASES.api,
                "kind": "Lease",
                "metadata": {"name": lease, "namespace": NODE_LEASES, "ownerReferences": owners},
                "spec": {"holderIdentity": lease, "leaseDurationSeconds": 40, "renewTime": now},
            }
            await self._retry(self._kube.apply, LEASES, body)
            await asyncio.sleep(self._shape.heartbeat_seconds * random.uniform(0.8, 1.0))

    async def _retry(self, call: Callable[..., Awaitable[Json]], *arguments: object) -> None:
        while True:
            try:
                await call(*arguments)
                return
            except ApiError as error:
                if error.status in (404, 409, 422):
                    return
                self.failures += 1
            await asyncio.sleep(0.5)


def _was_marked_not_ready(pod: Json) -> bool:
    """The node controller does that to the pods of a lost Node, and a live kubelet undoes it."""
    status = pod.get("status", {})
    containers, ready = (parse.condition(status, kind) for kind in ("ContainersReady", "Ready"))
    return containers.get("status") == "True" and ready.get("status") == "False"
