"""The addresses at which Offramp and the kubelets reach the API server."""

import asyncio
import socket
from urllib.parse import urlsplit

from offramp.kube.api import Kube
from offramp.rules.topology import Endpoint

_RESOLVE_SECONDS = 2


async def own_server(kube: Kube) -> Endpoint:
    return await resolve((await kube.credentials()).server)


async def resolve(url: str) -> Endpoint:
    """If the host does not resolve here, as behind a proxy, it is compared by name only."""
    host = urlsplit(url).hostname or ""
    try:
        async with asyncio.timeout(_RESOLVE_SECONDS):
            loop = asyncio.get_running_loop()
            found = await loop.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return Endpoint(host)
    return Endpoint(host, frozenset(str(address[0]) for *_, address in found))
