"""What all plans share. Nothing here writes, and nothing needs Temporal."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypeVar

from offramp.cluster.checks import Candidate, first_objection
from offramp.cluster.cluster import Cluster
from offramp.etcd.errors import NotPermitted
from offramp.kube import surge
from offramp.kube.errors import ApiError
from offramp.kube.pods import ALL_BUDGETS, ALL_PODS, orphaned, pods_on
from offramp.kube.scheduling import ALL_NEEDS
from offramp.kube.volumes import ALL_VOLUMES
from offramp.local.concurrency import gather_some
from offramp.model.batch import BatchRecord
from offramp.model.blocker import Blocker
from offramp.model.errors import Refused
from offramp.model.kubernetes import Pod
from offramp.model.node import MachineState, Victim
from offramp.model.plan import Finding, Plan
from offramp.providers.provider import PLAN, ProviderCheck
from offramp.rules.drain.planning import Workloads
from offramp.rules.drain.surge import wants_surge
from offramp.rules.drain.volumes import bound_to_one_node
from offramp.rules.drain.workloads import is_replaced
from offramp.rules.node.admission import (
    why_provider_cannot,
)
from offramp.rules.topology import Topology

T = TypeVar("T")

_MAX_POD_LISTS = 10


@dataclass(frozen=True)
class PlanOptions:
    """The facts about how the operation will be run that affect its plan."""

    temporal_address: str
    batch_ended: Callable[[BatchRecord], Awaitable[datetime | None]]
    """When its workflow closed, or the present if that is open, or None if that is not known."""
    service_runs_here: bool = True
    has_own_disk: bool = True
    """False if the snapshot of etcd may be taken on another host than this."""
    worker_boots: Callable[[], Awaitable[Collection[str]]] | None = None
    await_shutdown: bool | None = None
    surge: bool = False
    is_shared: bool = True
    """False for the embedded service."""

    def candidate(self, victim: Victim, topology: Topology, is_forecast: bool = False) -> Candidate:
        if isinstance(topology.etcd_error, NotPermitted):  # The plan lists that as unknown.
            topology = replace(topology, etcd_error=None)
        about = victim, topology, self.temporal_address, None, self.await_shutdown
        return Candidate(*about, self.worker_boots, is_forecast)


async def new_plan(
    cluster: Cluster, topology: Topology, summary: str, options: PlanOptions
) -> Plan:
    plan = Plan(
        cluster=await cluster.identify(),
        cluster_uid=cluster.uid,
        distribution=topology.distribution.name,
        summary=summary,
        await_shutdown=options.await_shutdown,
        surge=options.surge,
    )
    if isinstance(problem := topology.etcd_error, NotPermitted):
        message = f"etcd's members, leader and quorum: {problem}"
        plan.unknown.append(Finding(kind="etcd", name="etcd", message=message))
    return plan


async def check_node(cluster: Cluster, plan: Plan, candidate: Candidate) -> None:
    if objection := await first_objection(cluster, candidate):
        refuse(plan, candidate.victim.target, objection.refusal)


async def check_provider(
    cluster: Cluster,
    plan: Plan,
    name: str,
    victim: Victim | None,
    actions: Collection[str],
    options: PlanOptions,
) -> None:
    if problem := why_provider_cannot(cluster.config, name, actions):
        raise problem
    checked = await cluster.provider(name, PLAN).check(victim.machine if victim else None, actions)
    note_check(plan, name, checked, options, victim.name if victim else None)
    if victim and victim.node_uid and checked.state is MachineState.ABSENT:
        message = f"provider {name} says that {victim.name} is absent; is it the right provider?"
        plan.warnings.append(Finding(kind="provider", name=name, message=message))


def note_check(
    plan: Plan, name: str, checked: ProviderCheck, options: PlanOptions, node: str | None = None
) -> None:
    if checked.refusal and options.service_runs_here:
        refuse(plan, node or name, checked.refusal)
    elif checked.refusal:
        message = f"{checked.refusal.cause}. The service runs elsewhere, and checks its own copy"
        plan.unknown.append(Finding(kind="provider", name=name, message=message))
    elif checked.warning:
        plan.warnings.append(Finding(kind="provider", name=name, message=checked.warning))


def refuse(plan: Plan, name: str, refusal: Refused) -> None:
    if all(each.message != str(refusal) for each in plan.refusals):
        plan.refusals.append(Finding(kind="unsafe", name=name, message=str(refusal)))


def wait_warning(blocker: Blocker) -> Finding:
    message = f"it will wait: {blocker.message}. {blocker.remedy}".strip()
    return Finding(kind=blocker.kind, name=blocker.name, message=message)


async def read_workloads(
    cluster: Cluster,
    topology: Topology,
    victims: Collection[Victim],
    options: PlanOptions,
    everywhere: bool = False,
) -> Workloads:
    kube, workloads = cluster.kube, Workloads(cluster.kube.now())
    if not (names := {victim.name for victim in victims if victim.node_uid}):
        return workloads

    async def read_pods() -> list[Pod]:
        is_few = len(names) <= _MAX_POD_LISTS and not everywhere
        scopes = [pods_on(name) for name in names] if is_few else [ALL_PODS]
        lists = await asyncio.gather(*(scope.fetch(kube) for scope in scopes))
        return [pod for pods in lists for pod in pods if everywhere or pod.node in names]

    unknown = workloads.unknown
    pods, budgets, volumes = await asyncio.gather(
        if_allowed(read_pods(), "pods", unknown),
        if_allowed(ALL_BUDGETS.fetch(kube), "disruption budgets", unknown),
        if_allowed(ALL_VOLUMES.fetch(kube), "node-bound volumes", unknown),
    )
    by_node = defaultdict(list)
    for pod in pods or ():
        by_node[pod.node].append(pod)
    workloads.pods = by_node
    workloads.budgets = budgets or ()
    leaving = [pod for name in names for pod in by_node[name]]
    workloads.orphaned = await if_allowed(orphaned(kube, leaving), "DaemonSets", unknown) or ()
    workloads.volumes = volumes or ()
    workloads.bound = bound_to_one_node(workloads.volumes, topology.nodes)
    if any(map(is_replaced, leaving)):
        workloads.needs = (
            await if_allowed(ALL_NEEDS.fetch(kube), "other nodes' pods", unknown) or ()
        )
    surging = [
        pod for pod in leaving if wants_surge(pod, options.surge or cluster.config.drain.surge)
    ]
    workloads.surges = await if_allowed(_examine(cluster, surging), "Deployments", unknown) or {}
    return workloads


async def _examine(cluster: Cluster, pods: list[Pod]) -> dict[str, str]:
    """The pods of one controller are alike, so one of each is looked at."""
    samples = {pod.owner or pod.uid: pod for pod in pods}
    results = await gather_some(surge.examine(cluster.kube, pod) for pod in samples.values())
    reasons = {
        key: each if isinstance(each, str) else ""
        for key, each in zip(samples, results, strict=True)
    }
    return {pod.key: reasons[pod.owner or pod.uid] for pod in pods}


async def if_allowed(reading: Awaitable[T], what: str, unknown: list[Finding]) -> T | None:
    try:
        return await reading
    except ApiError as error:
        if error.status != 403:
            raise
        message = f"{what}: these credentials may not read them"
        if (finding := Finding(kind="forbidden", name=what, message=message)) not in unknown:
            unknown.append(finding)
        return None


async def never_ended(_: BatchRecord) -> None:
    """For a plan that has no batch."""
