"""The deprecated APIs that clients have used, as one API server has counted them."""

import re

import aiohttp

from offramp.kube.api import Kube
from offramp.model.upgrade import DeprecatedApi

_GAUGE = "apiserver_requested_deprecated_apis{"


async def deprecated_apis(kube: Kube) -> list[DeprecatedApi]:
    async with kube.open("GET", "/metrics", {}, timeout=aiohttp.ClientTimeout(30)) as response:
        lines = (await response.text()).splitlines()
    found = (
        dict(re.findall(r'(\w+)="([^"]*)"', line)) for line in lines if line.startswith(_GAUGE)
    )
    return [
        DeprecatedApi(
            f"{each['resource']} in {'/'.join(filter(None, (each['group'], each['version'])))}",
            each["removed_release"],
        )
        for each in found
    ]
