"""The one list of what refuses a node's operation. Its plan and its admission both go by it."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from offramp.cluster.api_server_stop import stopping_manifest, stopping_pod
from offramp.cluster.cluster import Cluster
from offramp.cluster.hosting import why_offramp_needs
from offramp.local.processes import boot_id
from offramp.model.errors import Refused
from offramp.model.maintenance import Work
from offramp.model.node import Victim
from offramp.rules.node import shutdown
from offramp.rules.node.admission import (
    why_control_plane_needs,
    why_etcd_is_unreachable,
    why_leaving_is_unsafe,
    why_not_ours,
)
from offramp.rules.node.control_plane import why_clients_need
from offramp.rules.node.protections import configured_protections
from offramp.rules.node.turn import why_outage_is_refused
from offramp.rules.topology import Topology
from offramp.work.kinds import kind_of


@dataclass(frozen=True)
class Candidate:
    victim: Victim
    topology: Topology
    temporal_address: str
    work: Work | None = None
    """None means that the machine is to be removed."""
    await_shutdown: bool | None = None
    worker_boots: Callable[[], Awaitable[Collection[str]]] | None = None
    is_forecast: bool = False
    """True if earlier nodes must change the cluster first. The plan then judges the whole way."""
    may_try_writes: bool = False
    """True at admission, which asks the API server with dry runs. A plan only reads."""


class Objection(NamedTuple):
    refusal: Refused
    may_pass: bool
    """If true, an operation that nobody is watching waits, and is not refused."""


Check = Callable[[Cluster, Candidate], Awaitable[Refused | None]]


async def first_objection(cluster: Cluster, candidate: Candidate) -> Objection | None:
    for check, may_pass in _MAINTENANCE if candidate.work else _REMOVAL:
        if refusal := await check(cluster, candidate):
            return Objection(refusal, may_pass)
    return None


async def _is_not_ours(cluster: Cluster, it: Candidate) -> Refused | None:
    return why_not_ours(it.victim, it.topology)


async def _offramp_needs_it(cluster: Cluster, it: Candidate) -> Refused | None:
    node = it.topology.node_of(it.victim)
    is_here = node is not None and node.boot_id == boot_id()
    boots = await it.worker_boots() if is_here and it.worker_boots else ()
    return await why_offramp_needs(cluster, node, it.temporal_address, boots)


async def _control_plane_needs_it(cluster: Cluster, it: Candidate) -> Refused | None:
    victim, topology = it.victim, it.topology
    if it.is_forecast:
        return why_clients_need(victim, topology) or why_leaving_is_unsafe(victim, topology)
    return why_control_plane_needs(victim, topology)


async def _nothing_would_stop_it(cluster: Cluster, it: Candidate) -> Refused | None:
    victim, topology, config = it.victim, it.topology, cluster.config
    is_wanted = configured_protections(config).stops_api_server and it.await_shutdown is None
    if not (is_wanted and shutdown.needs_somebody(victim, topology, config)):
        return None
    if why := shutdown.why_no_pod_can_stop_it(victim, topology):
        return shutdown.nobody_would_stop_it(victim, why)
    if not it.may_try_writes:
        return None
    pod = stopping_pod(cluster.kube, "admission")
    why = await pod.why_it_is_denied(await stopping_manifest(pod, victim, topology))
    return shutdown.nobody_would_stop_it(victim, why, lacks_a_right=True) if why else None


async def _etcd_is_unreachable(cluster: Cluster, it: Candidate) -> Refused | None:
    return why_etcd_is_unreachable(it.topology) if it.victim.control_plane else None


async def _is_an_outage(cluster: Cluster, it: Candidate) -> Refused | None:
    return why_outage_is_refused(it.victim, it.topology, bool(it.work and it.work.accept_outage))


async def _its_work_forbids(cluster: Cluster, it: Candidate) -> Refused | None:
    if it.work is None or it.is_forecast:
        return None
    return kind_of(it.work).why_refused(it.victim, it.topology)


_REMOVAL: Sequence[tuple[Check, bool]] = (
    (_is_not_ours, False),
    (_offramp_needs_it, False),
    (_control_plane_needs_it, True),
    (_nothing_would_stop_it, True),
)
_MAINTENANCE: Sequence[tuple[Check, bool]] = (
    (_etcd_is_unreachable, True),
    (_is_an_outage, False),
    (_its_work_forbids, False),
)
