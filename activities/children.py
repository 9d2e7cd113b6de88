"""A group's removals and additions, known from the cluster's records rather than from handles.

So a rollout that continues as new, or is terminated and started again, loses none.
"""

import asyncio
from collections.abc import Sequence

from activities.runs import latest_run
from offramp.kube.records import REMOVALS
from offramp.model.names import removal_id
from offramp.model.rollout import GroupRecord
from offramp.rules.children import Children, Run
from offramp.site import Site


async def follow_children(site: Site, record: GroupRecord) -> Children:
    async def runs_of(ids: Sequence[str]) -> dict[str, Run | None]:
        return dict(zip(ids, await asyncio.gather(*map(latest_run, ids)), strict=True))

    runs = await runs_of(list(record.decisions()))
    removals, unreadable = await REMOVALS.listing(site.kube)
    ours = [removal for removal in removals if removal.victim.group == record.name]
    others = {removal_id(site.name, removal.victim.target) for removal in ours}
    return Children(
        runs | await runs_of(sorted(others - runs.keys())),
        [removal.victim for removal in removals],
        max((removal.voters_after for removal in ours if not removal.committed), default=0),
        unreadable,
    )
