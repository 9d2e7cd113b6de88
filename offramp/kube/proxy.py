"""Chooses the proxy for an API server from the environment, by the same rules as kubectl.

aiohttp would repeat the lookup in a thread for each request, and ignores CIDR ranges in NO_PROXY.
"""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]


def proxy_for(server: str) -> str | None:
    url, proxies = urlsplit(server), getproxies_environment()
    if url.hostname == "localhost" or proxy_bypass_environment(url.netloc, proxies):
        return None
    for entry in ["127.0.0.0/8", "::1", *proxies.get("no", "").split(",")]:
        with suppress(ValueError):
            if ip_address(url.hostname or "") in ip_network(entry.strip(), strict=False):
                return None
    proxy = proxies.get(url.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
