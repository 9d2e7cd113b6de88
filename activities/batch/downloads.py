"""Fetching an upgrade on all of a batch's hosts side by side, before the first one is drained.

Each node still fetches when its turn comes, and only that counts. It then finds all it needs.
"""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from activities.runtime import ActivityLoop
from offramp.cluster.cluster import Cluster
from offramp.kube.groups import read_groups
from offramp.kube.records import BATCH_RECORDS
from offramp.local.concurrency import gather_some
from offramp.model.base import digest
from offramp.model.batch import BatchRecord
from offramp.model.blocker import Blocker, Need
from offramp.model.errors import OfframpError
from offramp.model.node import Victim
from offramp.model.provider import FETCH
from offramp.model.upgrade import UpgradeCheck
from offramp.model.wording import join_some
from offramp.providers.provider import Action
from offramp.rules.node.hooks import skip_command
from offramp.rules.node.providers import identify_for_maintenance
from offramp.rules.topology import Topology
from offramp.work.kinds import kind_of

_POLL_SECONDS = 1
_SLOW_SECONDS = 600


@dataclass
class _Downloads:
    has_begun: bool = False
    has_ended: bool = False
    slow: set[str] = field(default_factory=set)


async def await_downloads(
    cluster: Cluster,
    record: BatchRecord,
    topology: Topology,
    claimed: Collection[str],
    loop: ActivityLoop,
) -> Blocker | None:
    """Returns None once nodes may start, and notes that in the record."""
    work = record.spec.work
    if not kind_of(work).changes_version or record.fetched == work.version or record.running:
        return None
    downloads = loop.keep(_Downloads, _Downloads)
    if not downloads.has_begun:
        names = [name for name in record.pending.values() if name not in claimed]
        victims = await _with_host_steps(cluster, record, topology, names)
        if len(victims) > 1 and UpgradeCheck.PACKAGES not in work.ignored_checks:
            downloads.has_begun = True
            loop.spawn_read(_fetch_all(cluster, record, victims, downloads, loop))
    if downloads.has_ended or not downloads.has_begun:
        record.fetched, downloads.has_begun, downloads.has_ended = work.version, False, False
        return None
    message = f"the hosts are downloading {work.version}, and are still in service"
    blocker = Blocker(kind="host-work", name=FETCH, needs=Need.TIME, message=message)
    if slow := sorted(downloads.slow):
        message = f"{join_some(slow)} is still downloading {work.version}"
        remedy = f"To go on without it: {skip_command(slow[0])}"
        return blocker.but(needs=Need.ATTENTION, message=message, remedy=remedy)
    return blocker


async def _with_host_steps(
    cluster: Cluster, record: BatchRecord, topology: Topology, names: list[str]
) -> list[Victim]:
    config, groups, victims = cluster.config, (await read_groups(cluster.kube)).values(), []
    for name in names:
        with suppress(OfframpError):  # Its own maintenance will say what is wrong.
            victim = identify_for_maintenance(config, name, topology, record.spec.provider, groups)
            is_ready = (node := topology.node(name)) and node.ready
            if is_ready and victim.provider and config.provider(victim.provider).runs_host_steps:
                victims.append(victim)
    return victims


async def _fetch_all(
    cluster: Cluster,
    record: BatchRecord,
    victims: list[Victim],
    downloads: _Downloads,
    loop: ActivityLoop,
) -> None:
    version, lease = record.spec.work.version, BATCH_RECORDS.lease_name(record.name)

    async def fetch(victim: Victim) -> None:
        provider = cluster.provider(
            victim.provider or "", digest([record.run, version, victim.name])
        )
        machine = victim.machine.but(version=version)
        # Only the preflight of `kubeadm upgrade apply` pulls the new version's images.
        action = Action(FETCH, machine, attempt=1, first=victim.control_plane, owning_lease=lease)
        slow_at = time.monotonic() + _SLOW_SECONDS
        with suppress(OfframpError):
            if (reply := await provider.poll(action)) is None:
                await loop.confirm()
                reply = await provider.start(action)
            while reply and reply.outcome == "running":
                downloads.slow.update([victim.name] * (time.monotonic() > slow_at))
                await asyncio.sleep(_POLL_SECONDS)
                reply = await provider.poll(action)
        downloads.slow.discard(victim.name)

    try:
        await gather_some(map(fetch, victims))
    finally:
        downloads.has_ended = True
