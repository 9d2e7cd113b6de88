"""Reading what other operations have out of service, for a check or for a plan."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from offramp.cluster.cluster import Cluster
from offramp.kube.groups import read_groups
from offramp.kube.records import BATCH_RECORDS, GROUP_RECORDS, NODE_CLAIMS
from offramp.model.batch import BatchRecord
from offramp.model.claim import Claim, Places
from offramp.rules.disruption.situation import Others
from offramp.rules.topology import Topology

IsActive = Callable[[BatchRecord], Awaitable[bool]]


async def read_others(cluster: Cluster, topology: Topology, places: Places) -> Others:
    """Call this after `places` was read, so that each place's claim is among those found."""
    kube = cluster.kube
    claims, listed = await asyncio.gather(NODE_CLAIMS.all(kube), BATCH_RECORDS.readable(kube))
    return Others(topology, places, claims, {each.name: each for each in listed})


async def as_seen_by(cluster: Cluster, claim: Claim, others: Others, is_active: IsActive) -> Others:
    """Adds the batches and the group that bind this node in particular."""
    kube, listed = cluster.kube, others.batches.values()
    rivals = [b for b in listed if claim.batch and b.run and b.name != claim.batch.name]
    active = [each.name for each in rivals if await is_active(each)]
    groups, name = {}, claim.victim.group
    if name and any(each.chosen_by_group == name for each in (claim, *others.claims)):
        group = (await read_groups(kube)).get(name)
        if group and group.spec and (record := await GROUP_RECORDS.read(kube, group.name)):
            groups[group.name] = group.spec, record.value
    return replace(others, active_batches=active, groups=groups)
