"""One cluster at a glance. No part of it may take long."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

from offramp.cluster.cluster import Cluster
from offramp.cluster.due import ask_nodes
from offramp.cluster.planning import PlanOptions, new_plan
from offramp.cluster.reports import certificate_report
from offramp.kube.policies import ALL_POLICIES
from offramp.kube.records import BATCH_RECORDS, NODE_CLAIMS, last_backup
from offramp.model.errors import OfframpError
from offramp.model.maintenance_policy import PolicyRecord, PolicySpec, Trigger
from offramp.model.overview import Overview
from offramp.model.planning import Planned
from offramp.model.provider import REBOOT
from offramp.rules.fleet import versions_of
from offramp.rules.topology import Topology

T = TypeVar("T")
_PART_SECONDS = 3
_MOST_HOSTS = 64


async def overview(cluster: Cluster, options: PlanOptions) -> Planned:
    kube, topology = cluster.kube, await cluster.topology()
    plan = await new_plan(cluster, topology, "", options)
    due, certificates, backup, claims, batches = await asyncio.gather(
        _if_in_time(_reboots_due(cluster, topology)),
        _if_in_time(certificate_report(cluster, may_start_pod=False)),
        _if_in_time(last_backup(kube)),
        _if_in_time(NODE_CLAIMS.readable(kube)),
        _if_in_time(BATCH_RECORDS.readable(kube)),
    )
    first = certificates.first if certificates else None
    operations = [f"batch/{each.name}" for each in batches or () if each.run]
    operations += [each.victim.target for each in claims or () if not (each.batch and each.run)]
    found = Overview(
        cluster=cluster.name,
        versions=versions_of(topology),
        nodes=len(topology.nodes),
        not_ready=sum(not node.ready for node in topology.nodes),
        reboots_due=due,
        certificate_expires_at=first[1].expires_at if first else None,
        last_backup_at=backup.taken_at if backup else None,
        operations=sorted(operations)[:100],
    )
    return Planned(plan=plan, overview=found)


async def _if_in_time(reading: Awaitable[T]) -> T | None:
    with suppress(OfframpError, TimeoutError):
        return await asyncio.wait_for(reading, _PART_SECONDS)
    return None


async def _reboots_due(cluster: Cluster, topology: Topology) -> int | None:
    """A policy has asked the hosts already. Without one, only a small cluster's are asked."""
    policies = await ALL_POLICIES.fetch(cluster.kube)
    if due := [each.status.due for each in policies if each.spec and each.spec.when.reboot_needed]:
        return sum(due)
    if len(nodes := [node for node in topology.nodes if node.ready]) > _MOST_HOSTS:
        return None
    spec = PolicySpec(action=REBOOT, when=Trigger(reboot_needed=True))
    answers = await ask_nodes(cluster, spec, PolicyRecord(name="", uid=""), nodes, topology, False)
    if any(isinstance(each, str) for each in answers.values()):
        return None
    return sum(each is True for each in answers.values())
