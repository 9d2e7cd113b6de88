"""Small CRDs and a stand-in for Cluster API's Machine controller.

The lab's API server is both the management cluster and the workload cluster.
"""

import asyncio
import base64
import json
from contextlib import asynccontextmanager, suppress

from offramp.cluster.install import until_established
from offramp.kube import resources as r
from offramp.kube.pods import evict
from offramp.lab.manifests import open_definition
from offramp.model.errors import RetryableError
from offramp.model.kubernetes import Role
from tests.harness.waiting import eventually

GROUP = "cluster.x-k8s.io"
FINALIZER = "machine.cluster.x-k8s.io"
PRE_DRAIN, PRE_TERMINATE = (
    f"{phase}.delete.hook.machine.{GROUP}" for phase in ("pre-drain", "pre-terminate")
)
KINDS = ("Cluster", "Machine", "MachineSet", "MachineDeployment", "MachineDrainRule")
CONTROL_PLANES = ("KubeadmControlPlane", "PlainControlPlane")


class ClusterApi:
    def __init__(self, world, version):
        self.world, self.kube, self.version = world, world.kube, version
        self.drained = []
        """Machines whose own drain is over."""

    def resource(self, kind):
        group = f"controlplane.{GROUP}" if kind in CONTROL_PLANES else GROUP
        return r.Resource(f"{group}/{self.version}", f"{kind.lower()}s", optional=True)

    @asynccontextmanager
    async def running(self):
        names = []
        for kind in (*KINDS, *CONTROL_PLANES):
            definition = open_definition(self.resource(kind), kind, "Namespaced")
            names.append((await self.kube.apply(r.DEFINITIONS, definition))["metadata"]["name"])
        for name in names:
            await until_established(self.kube, name)
        for server in self.world.fleet.control_plane:
            await eventually(
                lambda server=server: server.kube.request("GET", self.resource(kind).path())
            )
        await self.make("Cluster", "prod", {})
        controller = asyncio.create_task(self._control())
        try:
            yield self
        finally:
            controller.cancel()
            self.world.worker.kill()
            for kind in (*KINDS, *CONTROL_PLANES):
                await self.world.purge(self.resource(kind), "default")
            for name in names:
                await self.kube.delete(r.DEFINITIONS, name)
            for name in names:
                await eventually(lambda name=name: self._gone(name))

    async def _gone(self, name):
        return await self.kube.get(r.DEFINITIONS, name) is None

    async def configure(self, **options):
        """With no kubeconfig and no etcd settings of its own: both come from the Secrets."""
        infra = self.world.lab.infra
        files = {
            "client-certificate-data": infra.operator.cert,
            "client-key-data": infra.operator.key,
        }
        await self.publish_kubeconfig(
            {key: encoded(path.read_bytes()) for key, path in files.items()}
        )
        authority = infra.etcd_ca.cert
        await self.secret(
            "etcd",
            {
                "tls.crt": authority.read_bytes(),
                "tls.key": authority.with_suffix(".key").read_bytes(),
            },
        )
        provider = {
            "type": "cluster-api",
            "kubeconfig": str(infra.kubeconfig),
            "cluster": "prod",
            **options,
        }
        await self.world.configure(
            kubeconfig=None, etcd=None, defaultProvider=None, providers={"capi": provider}
        )

    async def publish_kubeconfig(self, user):
        content = json.loads(self.world.kubeconfig("workload", **user).read_text())
        cluster = content["clusters"][0]["cluster"]
        del cluster["certificate-authority"]
        cluster["certificate-authority-data"] = encoded(
            self.world.lab.infra.kube_ca.cert.read_bytes()
        )
        await self.secret("kubeconfig", {"value": json.dumps(content).encode()})

    async def secret(self, purpose, data):
        metadata = {
            "name": f"prod-{purpose}",
            "namespace": "default",
            "labels": {f"{GROUP}/cluster-name": "prod"},
        }
        data = {key: encoded(value) for key, value in data.items()}
        await self.kube.apply(
            r.SECRETS, {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
        )

    async def make(self, kind, name, spec, owner=None, status=None, **metadata):
        if owner:
            reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
            metadata["ownerReferences"] = [
                reference | {key: owner["metadata"][key] for key in ("name", "uid")}
            ]
        metadata |= {"name": name, "namespace": "default"}
        body = {
            "apiVersion": self.resource(kind).api,
            "kind": kind,
            "metadata": metadata,
            "spec": spec,
        }
        return await self.kube.create(self.resource(kind), body | {"status": status or {}})

    async def machine(self, machine, owner=None, cluster="prod", name="", **annotations):
        labels = {f"{GROUP}/cluster-name": cluster}
        labels |= {f"{GROUP}/control-plane": ""} if machine.role is Role.CONTROL_PLANE else {}
        return await self.make(
            "Machine",
            name or f"m-{machine.name}",
            {"clusterName": cluster, "providerID": machine.provider_id},
            owner,
            {"nodeRef": {"name": machine.name}},
            labels=labels,
            annotations=annotations,
            finalizers=[FINALIZER],
        )

    async def get(self, machine):
        return await self.kube.get(self.resource("Machine"), f"m-{machine.name}", "default")

    async def edit(self, kind, name, **patch):
        await self.kube.patch(self.resource(kind), name, patch, "default")

    async def delete(self, kind, name):
        await self.kube.delete(self.resource(kind), name, "default")

    def drain_timeout(self, seconds):
        if self.version == "v1beta1":
            return {"nodeDrainTimeout": f"{seconds}s"}
        return {"deletion": {"nodeDrainTimeoutSeconds": seconds}}

    async def hooks(self, machine):
        annotations = (await self.get(machine))["metadata"].get("annotations", {})
        return sorted(key for key in annotations if ".hook." in key)

    async def _control(self):
        while True:
            with suppress(RetryableError):
                for machine in await self.kube.items(self.resource("Machine"), "default"):
                    if "deletionTimestamp" in machine["metadata"]:
                        await self._delete(machine)
            await asyncio.sleep(0.2)

    async def _delete(self, raw):
        world, name = self.world, raw["metadata"]["name"]
        machine, annotations = (
            world.fleet.machines.get(raw["status"]["nodeRef"]["name"]),
            raw["metadata"].get("annotations", {}),
        )
        cluster = await self.kube.get(self.resource("Cluster"), "prod", "default")
        teardown = "deletionTimestamp" in cluster["metadata"]
        if cluster["spec"].get("paused"):
            return None
        if not teardown and any(key.startswith(PRE_DRAIN) for key in annotations):
            return await self._say(name, "WaitingForPreDrainHook")
        if not teardown and machine and name not in self.drained:
            skipped = f"machine.{GROUP}/exclude-node-draining" in annotations
            pods = [
                p
                for p in await world.pods(machine)
                if p.labels.get("app") not in world.referee.excused
            ]
            if pods and not skipped:
                await asyncio.gather(
                    *(evict(self.kube, pod) for pod in pods if not pod.deletion_timestamp)
                )
                return await self._say(name, "DrainingNode")
            self.drained.append(name)
        if hooks := [key for key in annotations if key.startswith(PRE_TERMINATE)]:
            await self._say(name, "WaitingForPreTerminateHook", f"hooks: {','.join(hooks)}")
            if hooks == [f"{PRE_TERMINATE}/kcp-cleanup"]:  # It, too, waits to be the last.
                await world.fleet.remove_member(machine)
                await self.edit("Machine", name, metadata={"annotations": {hooks[0]: None}})
            return None
        if machine:
            await world.lab.cloud.answer(
                {"action": "destroy", "node": machine.name, "providerID": machine.provider_id}
            )
        if not teardown:
            await self.kube.delete(
                r.NODES, raw["status"]["nodeRef"]["name"]
            )  # It waits for no finalizer.
        return await self.edit("Machine", name, metadata={"finalizers": None})

    async def _say(self, name, reason, message=""):
        status = {
            "conditions": [
                {"type": "Deleting", "status": "True", "reason": reason, "message": message}
            ]
        }
        await self.edit(
            "Machine", name, status={"v1beta2": status} if self.version == "v1beta1" else status
        )


def encoded(data):
    return base64.b64encode(data).decode()
