"""The provider that reaches a host through a privileged pod, for those with only a kubeconfig."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import timedelta

from offramp.kube import parse
from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.nodes import clock_at_last_heartbeat, read_node
from offramp.kube.records import NODE_CLAIMS
from offramp.kube.resources import LEASES, PODS, SYSTEM
from offramp.kube.rights import Right, missing_verbs
from offramp.model.base import Json, digest
from offramp.model.config import ProviderConfig
from offramp.model.errors import Refused
from offramp.model.maintenance import NEEDS_REBOOT
from offramp.model.names import DRAIN_LABEL
from offramp.model.node import Machine
from offramp.model.wording import one_line
from offramp.providers.built_in.script import Answer, job_name, program, work_program
from offramp.providers.provider import PLAN, Action, Provider, ProviderCheck, Reply

_RIGHT = Right(PODS, "create get delete", "run work on a host", SYSTEM)
# Given a bare "sh", BusyBox would run its own shell and its own programs on the host.
_ENTER_HOST = 'nsenter -t 1 -m -u -i -n -p -- /bin/sh -c "$0" >/dev/termination-log'
_STARTING = ("", "ContainerCreating")
# A pod may start hours late, when quorum, the window and the wish to go on have long been checked.
_BEGIN_WITHIN = timedelta(seconds=40)


@dataclass(frozen=True)
class PodProvider(Provider):
    name: str
    config: ProviderConfig
    kube: Kube
    operation_id: str

    async def start(self, action: Action) -> Reply:
        """The host keeps a record of the job too, so a pod that runs again repeats nothing."""
        job = job_name(self.operation_id, action)
        if action.attempt > 1:
            await self.stop(replace(action, attempt=action.attempt - 1))
        deadline = await clock_at_last_heartbeat(self.kube, action.machine.node) + _BEGIN_WITHIN
        words = ("job", job, "wait", str(int(deadline.timestamp())))
        work = program(*words, text=work_program(action, self.config))
        await self._create(job, action.machine, work)
        return Reply("running", f"{self._label(action)} has started")

    async def poll(self, action: Action) -> Reply | None:
        if not action.attempt:
            return None
        label = self._label(action)
        found = await self._read(job_name(self.operation_id, action), label)
        if isinstance(found, Answer):
            return found.job_reply(label) or Reply("failed", f"{label} ended without an answer")
        return found

    async def stop(self, action: Action) -> None:
        await self._delete(job_name(self.operation_id, action))

    async def needs_reboot(self, machine: Machine) -> Reply:
        if self.operation_id == PLAN:
            return Reply("not-yet", "a plan creates no pod")
        job = f"{self.operation_id}-{NEEDS_REBOOT}"
        if (found := await self._read(job, f"the check of {machine.node}")) is None:
            await self._create(job, machine, program("needs-reboot"))
        if not isinstance(found, Answer):
            return Reply("not-yet", found.message if found else "its pod is starting")
        await self._delete(job)
        return found.needs_reboot_reply(machine.node)

    async def check(self, machine: Machine | None, actions: Collection[str]) -> ProviderCheck:
        if self.operation_id != PLAN and (verbs := await missing_verbs(self.kube, _RIGHT)):
            cause = f"provider {self.name} may not {', '.join(verbs)} pods in {SYSTEM}"
            return ProviderCheck(Refused(cause, "Grant that with deploy/host-pods."))
        return ProviderCheck()

    async def _read(self, job: str, label: str) -> Answer | Reply | None:
        """Returns the script's answer once the pod has ended, and None if there is no pod."""
        if (pod := await self.kube.get(PODS, name := _pod_name(job), SYSTEM)) is None:
            return None
        status = pod.get("status", {})
        state = (status.get("containerStatuses") or [{}])[0].get("state", {})
        if "terminated" in state or status.get("phase") in ("Succeeded", "Failed"):
            return Answer.read(state.get("terminated", {}).get("message", ""))
        node = await read_node(self.kube, pod["spec"]["nodeName"])
        if node is None or node.unreachable:
            return Reply(
                "unreachable", f"{label} cannot be followed, because its kubelet is silent"
            )
        waiting = state.get("waiting", {}).get("reason", "")
        is_late = self.kube.now() - parse.pod(pod).created > _BEGIN_WITHIN
        if waiting not in _STARTING or (is_late and status.get("phase") == "Pending"):
            why = f"pod {SYSTEM}/{name} is in {one_line(waiting or 'Pending', 60)}"
            return Reply("unreachable", f"{label} has not begun, because {why}")
        return Reply("running", f"{label} is running in pod {SYSTEM}/{name}")

    async def _create(self, job: str, machine: Machine, work: str) -> None:
        # The claim owns the pod, so Kubernetes deletes the pod whenever the operation ends.
        claim = await self.kube.request(
            "GET", LEASES.path(NODE_CLAIMS.lease_name(machine.node), SYSTEM)
        )
        owner = {key: claim["metadata"][key] for key in ("name", "uid")}
        owner |= {"apiVersion": LEASES.api, "kind": "Lease"}
        try:
            await self.kube.create(PODS, self._manifest(job, machine.node, work, owner))
        except ApiError as error:
            if error.status != 409:
                raise

    def _manifest(self, job: str, node: str, work: str, owner: Json) -> Json:
        # The kubelet expands $(NAME) in a command, and turns $$ into $.
        command = [word.replace("$", "$$") for word in ("sh", "-c", _ENTER_HOST, work)]
        container = {"name": "host", "image": self.config.image, "command": command}
        container |= {"imagePullPolicy": "IfNotPresent"}
        return {
            "metadata": {
                "name": _pod_name(job),
                "namespace": SYSTEM,
                "labels": {"app.kubernetes.io/name": "offramp-host", DRAIN_LABEL: "skip"},
                "ownerReferences": [owner],
            },
            "spec": {
                "nodeName": node,
                "hostPID": True,
                "hostNetwork": True,
                "restartPolicy": "Never",
                "automountServiceAccountToken": False,
                "priorityClassName": "system-node-critical",
                "tolerations": [{"operator": "Exists"}],
                "containers": [container | {"securityContext": {"privileged": True}}],
            },
        }

    async def _delete(self, job: str) -> None:
        if pod := await self.kube.get(PODS, _pod_name(job), SYSTEM):
            await self.kube.delete(PODS, _pod_name(job), SYSTEM, uid=pod["metadata"]["uid"])

    def _label(self, action: Action) -> str:
        return f"{action.name} on {action.machine.node}"


def _pod_name(job: str) -> str:
    return f"offramp-host-{digest(job)}"
