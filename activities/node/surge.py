"""Having a pod's replacement start, and become Ready, before the pod is evicted."""

from collections.abc import Sequence

from activities.runtime import ActivityLoop
from offramp.kube import surge
from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.resources import REPLICA_SETS
from offramp.model.kubernetes import Pod
from offramp.rules.drain.surge import why_replacement_is_awaited

_BEGUN = "its replacement is about to be created"


class Surges:
    def __init__(self, kube: Kube, loop: ActivityLoop) -> None:
        self._kube, self._loop = kube, loop
        self._unfit: set[str] = set()
        self._begun: dict[str, str] = {}
        """What each pod waits for until the watch shows its annotation, by UID."""

    async def waits(self, pods: Sequence[Pod]) -> dict[str, str]:
        """Returns what each surged pod still waits for, by its UID."""
        waiting = dict(self._begun)
        for pod in pods:
            if pod.surge and not pod.deletion_timestamp:
                waiting[pod.uid] = await self._why_awaited(pod)
        return waiting

    async def begin(self, pods: Sequence[Pod], on_node: Sequence[Pod]) -> None:
        # All are examined first, because each pod that leaves its ReplicaSet lowers that count.
        try:
            examined = [
                (p, await surge.examine(self._kube, p)) for p in pods if p.uid not in self._unfit
            ]
            for pod, found in examined:
                if isinstance(found, str):
                    self._unfit.add(pod.uid)
                    continue
                earlier = [
                    p.surge.ready
                    for p in on_node
                    if p.surge and pod.owner and p.surge.uid == pod.owner.uid
                ]
                await self._loop.confirm()
                await surge.begin(self._kube, pod, found.deployment, max([found.ready, *earlier]))
                self._begun[pod.uid] = _BEGUN
                self._loop.note_later(f"started a replacement for {pod.key} before evicting it")
        except ApiError as error:
            if error.status != 403:
                raise
            why = "Offramp may not read its Deployment or patch it, which deploy/surge grants"
            self._begun |= {pod.uid: why for pod in pods if pod.uid not in self._unfit}

    async def _why_awaited(self, pod: Pod) -> str:
        assert pod.surge is not None
        siblings = await self._loop.watch(surge.siblings(pod.namespace, pod.surge))
        found = await self._kube.get(REPLICA_SETS, pod.surge.replica_set, pod.namespace)
        replicas = found["spec"]["replicas"] if found else 0
        if why := why_replacement_is_awaited(pod, siblings, replicas):
            self._loop.again_in(10)  # No watch shows a ReplicaSet that is scaled down.
            return why
        if found and found["status"].get("availableReplicas", 0) < min(pod.surge.ready, replicas):
            self._loop.back_off(least=0.05, most=1)
            return "its replacement has not been Ready for minReadySeconds"
        return ""
