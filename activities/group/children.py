"""Finding a group's removals and additions from records in the cluster, not from workflow handles.

This way a rollout loses none when it continues as new, or is terminated and started again.
"""

import asyncio
from collections.abc import Sequence

from activities.runtime.runs import latest_run
from offramp.cluster.cluster import Cluster
from offramp.kube.records import NODE_CLAIMS
from offramp.model.rollout import GroupRecord
from offramp.rules.group.children import Children, Run


async def read_children(cluster: Cluster, record: GroupRecord) -> Children:
    async def runs_of(ids: Sequence[str]) -> dict[str, Run | None]:
        return dict(zip(ids, await asyncio.gather(*map(latest_run, ids)), strict=True))

    runs = await runs_of(list(record.children()))
    listed, unreadable = await NODE_CLAIMS.listing(cluster.kube)
    claims = [claim for claim in listed if not claim.is_maintenance]
    ours = [claim for claim in claims if claim.victim.group == record.name]
    others = {each.workflow_id(cluster.name) for each in ours}
    return Children(
        runs | await runs_of(sorted(others - runs.keys())),
        [claim.victim for claim in claims],
        max((claim.voters_after for claim in ours if not claim.committed), default=0),
        unreadable,
        [claim for claim in listed if claim.is_maintenance],
        [claim.victim.target for claim in claims if claim.is_waiting],
    )
