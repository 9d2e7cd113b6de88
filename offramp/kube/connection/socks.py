"""Connections through a SOCKS5 proxy, with the same errors as those through an HTTP proxy."""

import ssl
from typing import Any
from urllib.parse import unquote, urlsplit

import aiohttp
import aiohttp_socks
from aiohttp.connector import Connection


class SocksConnector(aiohttp_socks.ProxyConnector):
    def __init__(self, proxy: str) -> None:
        url = urlsplit(proxy)
        super().__init__(
            url.hostname or "",
            url.port or 1080,
            username=unquote(url.username or "") or None,
            password=unquote(url.password or "") or None,
            rdns=True,  # As with kubectl, the proxy resolves the server's name.
            limit=0,
        )

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **kwargs: Any) -> Connection:
        key = req.connection_key
        try:
            return await super().connect(req, *args, **kwargs)
        except ssl.CertificateError as error:
            raise aiohttp.ClientConnectorCertificateError(key, error) from None
        except (aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError):
            raise aiohttp.ClientProxyConnectionError(key, OSError()) from None
        except aiohttp_socks.ProxyError as error:
            # Only a proxy that tried to reach the server gives a code.
            status = 502 if error.error_code else 407
            raise aiohttp.ClientHttpProxyError(req.request_info, (), status=status) from None
