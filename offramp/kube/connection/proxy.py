"""Chooses the proxy for a server, by the same rules as kubectl.

aiohttp would repeat the lookup in a thread for each request. It and urllib read NO_PROXY by other
rules than Go's, without CIDR ranges or wildcards.
"""

import os
import re
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

import aiohttp

from offramp.model.errors import BadInput

_SCHEMES = ("http", "https", "socks5", "socks5h")
_ALWAYS_DIRECT = ("127.0.0.0/8", "::1")


def proxy_for(server: str, proxy_url: str = "") -> str | None:
    """The kubeconfig's `proxy_url` comes before the environment, and NO_PROXY does not apply."""
    if proxy_url:
        return _checked(proxy_url, "proxy-url")
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    name = f"{url.scheme.upper()}_PROXY"
    if not (proxy := _variable(name)) or host == "localhost":
        return None
    direct = [*_ALWAYS_DIRECT, *_variable("NO_PROXY").lower().split(",")]
    if any(_covers(entry.strip(), host, port) for entry in direct):
        return None
    return _checked(proxy if "://" in proxy else f"http://{proxy}", name)


def http_proxy(proxy: str | None) -> str | None:
    """aiohttp takes an HTTP proxy with each request, but a SOCKS proxy with the connector."""
    return proxy if proxy and proxy.lower().startswith("http") else None


def connector(proxy: str | None) -> aiohttp.TCPConnector:
    if proxy and not http_proxy(proxy):
        from offramp.kube.connection.socks import (
            SocksConnector,  # Few need it, and it is slow to import.
        )

        return SocksConnector(proxy)
    return aiohttp.TCPConnector(limit=0)


def without_password(proxy: str) -> str:
    url = urlsplit(proxy)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}"


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _covers(entry: str, host: str, port: int) -> bool:
    if entry == "*":
        return True
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):([0-9]+)", entry):
        return int(with_port[2]) == port and _covers(with_port[1].strip("[]"), host, port)
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and f".{host}".endswith(f".{entry}")


def _checked(proxy: str, setting: str) -> str:
    with suppress(ValueError):
        url = urlsplit(proxy)
        if url.scheme in _SCHEMES and url.hostname and url.port != 0:
            return proxy
    # The value is not repeated, because it may hold a password.
    cause = f"{setting} is not an http, https or socks5 URL"
    raise BadInput(cause, "Write it like this: http://proxy.example:3128")
