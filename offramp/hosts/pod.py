"""A privileged pod that runs one script on its node's host."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta

from offramp.hosts.script import Answer, HostError
from offramp.kube import parse
from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.nodes import read_node
from offramp.kube.resources import LEASES, NODES, PODS, SYSTEM
from offramp.kube.rights import HOST_POD_RIGHTS, missing_verbs
from offramp.kube.streams import execute
from offramp.model.base import Json, digest
from offramp.model.names import DRAIN_LABEL, HOST_POD_LABELS
from offramp.model.reply import Reply
from offramp.model.wording import one_line

# A pod may start hours late, when quorum, the window and the wish to go on have long been checked.
BEGIN_WITHIN = timedelta(seconds=40)

# Given a bare "sh", BusyBox would run its own shell and its own programs on the host.
_NSENTER = "nsenter -t 1 -m -u -i -n -p -- /bin/sh -c"
_ENTER_HOST = f'{_NSENTER} "$0" >/dev/termination-log'
_STARTING = ("", "ContainerCreating")
_HOST_PROGRAMS = ("bin", "lib", "lib64", "usr")


async def why_host_pods_are_forbidden(kube: Kube) -> str | None:
    verbs = await missing_verbs(kube, HOST_POD_RIGHTS[0])
    return f"may not {', '.join(verbs)} pods in {SYSTEM}" if verbs else None


async def ask_through(kube: Kube, pod: str, script: str) -> Answer:
    """Runs one more script on the host of a running pod. No object ever holds its answer."""
    succeeded, output, _ = await execute(kube, pod, "host", [*_NSENTER.split(), script])
    if not (succeeded or output):
        raise ApiError(0, f"pod {pod} did not run Offramp's script")
    return Answer.read(output.decode(errors="replace"))


@dataclass(frozen=True)
class HostPod:
    kube: Kube
    job: str
    label: str
    """What messages call its work."""

    @property
    def name(self) -> str:
        return f"offramp-host-{digest(self.job)}"

    async def manifest(
        self, node: str, work: str, image: str | None = None, ready_file: str = ""
    ) -> Json:
        """With no `image`, nothing is pulled: any that the node has will run the host's own sh.

        The pod is Ready once the host has `ready_file`.
        """
        # The kubelet expands $(NAME) in a command, and turns $$ into $.
        command = [word.replace("$", "$$") for word in ("sh", "-c", _ENTER_HOST, work)]
        container: Json = {"name": "host", "image": image, "command": command}
        container |= {"imagePullPolicy": "IfNotPresent", "securityContext": {"privileged": True}}
        volumes = []
        if image is None:
            volumes = [{"name": each, "hostPath": {"path": f"/{each}"}} for each in _HOST_PROGRAMS]
            mounts = [{"name": n, "mountPath": f"/{n}", "readOnly": True} for n in _HOST_PROGRAMS]
            container |= {"image": await self._image_on(node), "volumeMounts": mounts}
            container |= {"workingDir": "/", "env": [{"name": "PATH", "value": "/usr/bin:/bin"}]}
            container["securityContext"]["runAsUser"] = 0
        if ready_file:
            probe = {"command": ["sh", "-c", 'test -e "/proc/1/root$0"', ready_file]}
            container["readinessProbe"] = {"exec": probe, "periodSeconds": 1, "timeoutSeconds": 5}
        labels = HOST_POD_LABELS | {DRAIN_LABEL: "skip"}
        return {
            "metadata": {"name": self.name, "namespace": SYSTEM, "labels": labels},
            "spec": {
                "nodeName": node,
                "hostPID": True,
                "hostNetwork": True,
                "restartPolicy": "Never",
                "automountServiceAccountToken": False,
                "priorityClassName": "system-node-critical",
                "tolerations": [{"operator": "Exists"}],
                "containers": [container],
                "volumes": volumes,
            },
        }

    async def why_it_is_denied(self, manifest: Json) -> str | None:
        """Asks RBAC, and then the admission controllers. It creates nothing."""
        if why := await why_host_pods_are_forbidden(self.kube):
            return f"Offramp {why}"
        try:
            await self.kube.request("POST", PODS.path("", SYSTEM), manifest, {"dryRun": "All"})
        except ApiError as error:
            if error.status in (400, 403, 422):
                return f"the cluster denies a privileged pod: {one_line(error.cause, 200)}"
            if error.status != 409:
                raise
        return None

    async def create(self, manifest: Json, owning_lease: str) -> None:
        """Kubernetes deletes the pod with that Lease, however the operation ends."""
        lease = (await self.kube.request("GET", LEASES.path(owning_lease, SYSTEM)))["metadata"]
        owner = {
            "apiVersion": LEASES.api,
            "kind": "Lease",
            "name": owning_lease,
            "uid": lease["uid"],
        }
        manifest["metadata"]["ownerReferences"] = [owner]
        try:
            await self.kube.create(PODS, manifest)
        except ApiError as error:
            if error.status != 409:
                raise

    async def read(self) -> Answer | Reply | None:
        """Returns the script's answer once the pod has ended, and None if there is no pod."""
        if (pod := await self.kube.get(PODS, self.name, SYSTEM)) is None:
            return None
        status, label = pod.get("status", {}), self.label
        state = (status.get("containerStatuses") or [{}])[0].get("state", {})
        if "terminated" in state or status.get("phase") in ("Succeeded", "Failed"):
            ended = state.get("terminated", {})
            return Answer.read(f"{ended.get('message', '')}\nofframp exit {ended.get('exitCode')}")
        node = await read_node(self.kube, pod["spec"]["nodeName"])
        if node is None or node.unreachable:
            return Reply(
                "unreachable", f"{label} cannot be followed, because its kubelet is silent"
            )
        waiting, parsed = state.get("waiting", {}).get("reason", ""), parse.pod(pod)
        is_late = self.kube.now() - parsed.created > BEGIN_WITHIN
        if waiting not in _STARTING or (is_late and status.get("phase") == "Pending"):
            why = f"pod {parsed.key} is in {one_line(waiting or 'Pending', 60)}"
            return Reply("unreachable", f"{label} has not begun, because {why}")
        fields = {"ready": parsed.ready and not parsed.deletion_timestamp, "late": is_late}
        return Reply("running", f"{label} is running in pod {parsed.key}", fields)

    @asynccontextmanager
    async def briefly(self, manifest: Json) -> AsyncIterator[None]:
        """Has the pod run for the length of the block."""
        manifest["spec"]["terminationGracePeriodSeconds"] = 0
        await self.kube.create(PODS, manifest)
        try:
            while not (isinstance(found := await self.read(), Reply) and found.fields.get("ready")):
                if not isinstance(found, Reply) or found.outcome != "running":
                    raise HostError(
                        found.message if isinstance(found, Reply) else "its pod has ended"
                    )
                await asyncio.sleep(0.25)
            yield
        finally:
            await self.delete()

    async def delete(self) -> None:
        if pod := await self.kube.get(PODS, self.name, SYSTEM):
            await self.kube.delete(PODS, self.name, SYSTEM, uid=pod["metadata"]["uid"])

    async def _image_on(self, node: str) -> str:
        """An image that a running pod uses cannot be collected meanwhile."""
        pods = await self.kube.items(PODS, SYSTEM, fieldSelector=f"spec.nodeName={node}")
        running = (pod for pod in pods if parse.pod(pod).ready)
        images = [pod["spec"]["containers"][0]["image"] for pod in running]
        if not images:
            listed = (await self.kube.get(NODES, node) or {}).get("status", {}).get("images", ())
            images = [each["names"][-1] for each in reversed(listed) if each.get("names")]
        return str(next(iter(images), "busybox"))
