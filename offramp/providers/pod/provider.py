"""The provider that reaches a host through a privileged pod, for those with only a kubeconfig."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from offramp.hosts.pod import BEGIN_WITHIN, HostPod, ask_through, why_host_pods_are_forbidden
from offramp.hosts.script import Answer, HostError, program
from offramp.hosts.steps import HostSteps
from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.nodes import clock_at_last_heartbeat, read_node
from offramp.kube.records import NODE_CLAIMS
from offramp.kube.resources import PODS, SYSTEM
from offramp.model.errors import Refused
from offramp.model.names import HOST_POD_LABELS, STANDBY_LABELS
from offramp.model.node import Machine
from offramp.model.provider import NEEDS_REBOOT
from offramp.model.reply import Reply
from offramp.providers.pod.config import PodConfig
from offramp.providers.provider import PLAN, Action, Provider, ProviderCheck

_ANSWER_SECONDS = 30


@dataclass(frozen=True)
class PodProvider(Provider):
    name: str
    config: PodConfig
    kube: Kube
    operation_id: str
    steps: Callable[[], Awaitable[HostSteps]]

    async def start(self, action: Action) -> Reply:
        """The host keeps a record of the job too, so a pod that runs again repeats nothing."""
        job = action.job(self.operation_id)
        if action.attempt > 1:
            await self.stop(replace(action, attempt=action.attempt - 1))
        deadline = await clock_at_last_heartbeat(self.kube, action.machine.node) + BEGIN_WITHIN
        words = ("job", job, "wait", str(int(deadline.timestamp())))
        work = program(*words, text=action.program(await self.steps()))
        pod = HostPod(self.kube, job, action.name)
        await self._create(pod, action.machine, work, action.owning_lease)
        return Reply("running", f"{self._label(action)} has started")

    async def poll(self, action: Action) -> Reply | None:
        if not action.attempt:
            return None
        label = self._label(action)
        found = await HostPod(self.kube, action.job(self.operation_id), label).read()
        if isinstance(found, Answer):
            return action.reply(found, label) or Reply("failed", f"{label} ended without an answer")
        return found

    async def stop(self, action: Action) -> None:
        await HostPod(self.kube, action.job(self.operation_id), action.name).delete()

    async def needs_reboot(self, machine: Machine) -> Reply:
        if answer := await self._through_running_pod(
            machine, program("needs-reboot"), STANDBY_LABELS
        ):
            return answer.needs_reboot_reply(machine.node)
        if self.operation_id == PLAN:
            return Reply("not-yet", "a plan creates no pod")
        job = f"{self.operation_id}-{NEEDS_REBOOT}"
        pod = HostPod(self.kube, job, f"the check of {machine.node}")
        if (found := await pod.read()) is None:
            await self._create(pod, machine, program("needs-reboot"))
        if not isinstance(found, Answer):
            is_asking = found is None or (found.outcome == "running" and not found.fields["late"])
            message = found.message if found else "its pod is starting"
            return Reply("not-yet", message, {"asking": is_asking})
        await pod.delete()
        return found.needs_reboot_reply(machine.node)

    async def ask(self, machine: Machine, script: str, may_start_pod: bool) -> Answer:
        """It asks through a pod of Offramp's that runs there anyway, or else through a new one."""
        if answer := await self._through_running_pod(machine, script, HOST_POD_LABELS):
            return answer
        if not may_start_pod:
            raise HostError(f"no pod of Offramp's runs on {machine.node}")
        pod = HostPod(self.kube, uuid.uuid4().hex, f"the question to {machine.node}")
        async with pod.briefly(await pod.manifest(machine.node, "sleep 60", self.config.image)):
            return await ask_through(self.kube, pod.name, script)

    async def _through_running_pod(
        self, machine: Machine, script: str, labels: Mapping[str, str]
    ) -> Answer | None:
        query = {
            "labelSelector": ",".join(f"{key}={value}" for key, value in labels.items()),
            "fieldSelector": f"spec.nodeName={machine.node},status.phase=Running",
            "resourceVersion": "0",  # The API server's cache has an index by node.
        }
        with suppress(ApiError, TimeoutError):  # The pod may just have ended.
            for raw in await self.kube.items(PODS, SYSTEM, **query):
                async with asyncio.timeout(_ANSWER_SECONDS):
                    return await ask_through(self.kube, raw["metadata"]["name"], script)
        return None

    async def check(self, machine: Machine | None, actions: Collection[str]) -> ProviderCheck:
        if self.operation_id != PLAN and (why := await why_host_pods_are_forbidden(self.kube)):
            cause = f"provider {self.name} {why}"
            return ProviderCheck(Refused(cause, "Grant that with deploy/host-pods."))
        if machine and (node := await read_node(self.kube, machine.node)) and not node.has_kubelet:
            cause = f"provider {self.name} needs a pod on {machine.node}, which has no kubelet"
            return ProviderCheck(Refused(cause, "Use a provider of type ssh."))
        return ProviderCheck((await self.steps()).why_it_cannot(actions))

    async def _create(self, pod: HostPod, machine: Machine, work: str, lease: str = "") -> None:
        manifest = await pod.manifest(machine.node, work, self.config.image)
        await pod.create(manifest, lease or NODE_CLAIMS.lease_name(machine.node))

    def _label(self, action: Action) -> str:
        return f"{action.name} on {action.machine.node}"
