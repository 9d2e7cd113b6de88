"""Targets for shell completion."""

import asyncio

from offramp.cluster.cluster import Cluster
from offramp.files.settings import load_settings
from offramp.kube.groups import read_groups
from offramp.kube.nodes import ALL_NODES
from offramp.model.errors import OfframpError


def targets() -> list[str]:
    async def find() -> list[str]:
        async with Cluster.open(load_settings()) as cluster, asyncio.timeout(3):
            nodes = [node.name for node in await ALL_NODES.fetch(cluster.kube)]
            return nodes + [f"group/{name}" for name in await read_groups(cluster.kube)]

    try:
        return asyncio.run(find())
    except (OfframpError, TimeoutError):
        return []
