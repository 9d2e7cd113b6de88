"""Targets for shell completion."""

import asyncio

from offramp.files.settings import load_settings
from offramp.kube.groups import read_groups
from offramp.kube.nodes import ALL_NODES
from offramp.model.errors import OfframpError
from offramp.site import Site


def targets() -> list[str]:
    async def find() -> list[str]:
        async with Site.open(load_settings()) as site, asyncio.timeout(3):
            nodes = [node.name for node in await ALL_NODES.fetch(site.kube)]
            return nodes + [f"group/{name}" for name in await read_groups(site.kube)]

    try:
        return asyncio.run(find())
    except (OfframpError, TimeoutError):
        return []
