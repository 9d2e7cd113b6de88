"""Requests to the API server, in raw JSON and with no hidden retries of anything that writes.

The client library supplies credentials. Its generated models take four times as long to
read a list, and its retries would hide the answers on which a drain depends.
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp

from offramp.kube.credentials import Credentials, Kubeconfig
from offramp.kube.errors import ApiError
from offramp.kube.pool import Pool
from offramp.kube.resources import NAMESPACES, SYSTEM, Resource
from offramp.model.base import Json
from offramp.model.wording import one_line
from offramp.tracing import span

_TIMEOUT = 10.0
_PAGE = 500
_CLOSE = {"Connection": "close"}


class Kube:
    def __init__(self, kubeconfig: Kubeconfig) -> None:
        self.kubeconfig = kubeconfig
        self._credentials: Credentials | None = None
        self._loading = asyncio.Lock()
        self._pool = Pool()
        self._watches: set[aiohttp.ClientResponse] = set()
        self._skew = timedelta(0)

    async def close(self) -> None:
        await self._pool.close()

    def reconnect(self) -> None:
        """Leaves every open connection, since it may lead to a server that has lost etcd."""
        self._pool.reset()
        for watch in self._watches:
            watch.close()

    def now(self) -> datetime:
        """The API server's time, against which its timestamps can be compared."""
        return datetime.now(UTC) + self._skew

    async def get(self, resource: Resource, name: str, namespace: str = "") -> Json | None:
        try:
            return await self.request("GET", resource.path(name, namespace))
        except ApiError as error:
            if error.absent or await self._not_installed(resource, error):
                return None
            raise

    async def items(self, resource: Resource, namespace: str = "", **query: str) -> list[Json]:
        return [
            item
            async for page in self.pages(resource, namespace, **query)
            for item in page["items"]
        ]

    async def pages(
        self, resource: Resource, namespace: str = "", **query: str
    ) -> AsyncIterator[Json]:
        query["limit"] = str(_PAGE)
        while True:
            try:
                page = await self.request(
                    "GET", resource.path("", namespace), query=query, timeout=3 * _TIMEOUT
                )
            except ApiError as error:
                if await self._not_installed(resource, error):
                    return
                raise
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token
            query.pop("resourceVersion", None)

    async def create(self, resource: Resource, body: Json) -> Json:
        path = resource.path("", body["metadata"].get("namespace", ""))
        return await self.request("POST", path, body)

    async def patch(
        self, resource: Resource, name: str, patch: Json, namespace: str = "", subresource: str = ""
    ) -> Json:
        path = resource.path(name, namespace, subresource)
        return await self.request("PATCH", path, patch, kind="application/merge-patch+json")

    async def apply(self, resource: Resource, body: Json) -> Json:
        path = resource.path(body["metadata"]["name"], body["metadata"].get("namespace", ""))
        query = {"fieldManager": "offramp", "force": "true"}
        return await self.request("PATCH", path, body, query, "application/apply-patch+yaml")

    async def edit(
        self,
        resource: Resource,
        name: str,
        uid: str,
        change: Callable[[Json], Json | None],
        namespace: str = "",
    ) -> Json | None:
        """Patches the object with this UID as it stands now. None if it is gone or replaced."""
        while (found := await self.get(resource, name, namespace)) and found["metadata"][
            "uid"
        ] == uid:
            if not (patch := change(found)):
                return found
            version = found["metadata"]["resourceVersion"]
            patch.setdefault("metadata", {})["resourceVersion"] = version
            try:
                return await self.patch(resource, name, patch, namespace)
            except ApiError as error:
                if error.status != 409 and not error.absent:
                    raise
        return None

    async def delete(
        self, resource: Resource, name: str, namespace: str = "", **preconditions: str
    ) -> bool:
        """False if it is already gone, or no longer meets the preconditions."""
        try:
            await self.request(
                "DELETE", resource.path(name, namespace), {"preconditions": preconditions}
            )
        except ApiError as error:
            if error.status == 409 or error.absent or await self._not_installed(resource, error):
                return False
            raise
        return True

    async def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        query: Mapping[str, str] | None = None,
        kind: str = "application/json",
        timeout: float = _TIMEOUT,
    ) -> Json:
        with span(f"kubernetes {method}", {"http.request.method": method, "url.path": path}):
            async with self.open(
                method,
                path,
                {"Content-Type": kind},
                params=query,
                data=None if body is None else json.dumps(body),
                timeout=aiohttp.ClientTimeout(total=timeout),
            ) as response:
                content = await response.read()
        try:
            answer: Json = json.loads(content)
        except ValueError:
            raise ApiError(502, f"{path} did not answer as an API server would") from None
        return answer

    @asynccontextmanager
    async def watch(
        self, path: str, query: Mapping[str, str], silence: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A server that has lost etcd still serves watches, from a cache that no longer changes.

        So a watch's connection ends with it, and the load balancer places the next one.
        """
        timeout = aiohttp.ClientTimeout(connect=_TIMEOUT, sock_read=silence)
        async with self.open("GET", path, _CLOSE, params=query, timeout=timeout) as response:
            self._watches.add(response)
            try:
                yield response
            finally:
                self._watches.discard(response)

    @asynccontextmanager
    async def open(
        self, method: str, path: str, headers: Mapping[str, str], **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        for renewed in (False, True):
            async with (
                self.connection(headers, reusable=headers is not _CLOSE) as (
                    session,
                    server,
                    access,
                ),
                session.request(
                    method, server + path, allow_redirects=False, **access, **options
                ) as response,
            ):
                self._note_time(response)
                if response.status == 401 and not renewed:
                    self._credentials = None
                    continue
                if response.status >= 300:
                    raise await _refusal(response)
                yield response
                return

    @asynccontextmanager
    async def connection(
        self, headers: Mapping[str, str], reusable: bool = False
    ) -> AsyncIterator[tuple[aiohttp.ClientSession, str, dict[str, Any]]]:
        """A session, the server, and the options that authenticate a request to it."""
        credentials = await self.credentials()
        secure = credentials.server.startswith("https")
        common = {"User-Agent": "offramp", **credentials.headers}
        access: dict[str, Any] = {
            "headers": common,
            "ssl": credentials.tls,
            "server_hostname": credentials.server_name if secure else None,
            "proxy": credentials.proxy,
        }

        async def read_from_etcd(session: aiohttp.ClientSession) -> None:
            async with session.get(credentials.server + NAMESPACES.path(SYSTEM), **access) as reply:
                await reply.read()

        try:
            async with self._pool.session(read_from_etcd, reusable) as session:
                yield session, credentials.server, access | {"headers": {**common, **headers}}
        except aiohttp.WSServerHandshakeError as error:
            if error.status == 401:
                self._credentials = None
            raise ApiError(error.status, f"the API server answered {error.status}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            if isinstance(error, TimeoutError) and not self._pool.is_checking:
                self.reconnect()
            raise _unreachable(credentials.server, error) from None

    async def credentials(self) -> Credentials:
        async with self._loading:
            if self._credentials is None or self._credentials.good_until < time.time():
                self._credentials = await self.kubeconfig.load()
            return self._credentials

    async def _not_installed(self, resource: Resource, error: ApiError) -> bool:
        if resource.optional and error.status == 403:
            # RBAC answers before the API server looks whether there is such a resource.
            try:
                await self.request("GET", f"/apis/{resource.api}")
            except ApiError as discovery:
                error = discovery
        return resource.optional and error.status == 404

    def _note_time(self, response: aiohttp.ClientResponse) -> None:
        with suppress(KeyError, TypeError, ValueError):
            skew = parsedate_to_datetime(response.headers["Date"]) - datetime.now(UTC)
            # The header is good to a second, so clocks that agree are left alone.
            self._skew = skew if abs(skew) > timedelta(seconds=3) else timedelta(0)


async def _refusal(response: aiohttp.ClientResponse) -> ApiError:
    status: Json = {}
    with suppress(ValueError, TypeError):
        status = dict(json.loads(await response.read()))
    details = status.get("details") or {}
    hint = response.headers.get("Retry-After", "")
    remedies = {
        401: "Renew the kubeconfig's credentials.",
        403: "Grant that right; `offramp doctor` lists those that are missing.",
    }
    return ApiError(
        response.status,
        one_line(str(status.get("message") or f"the API server answered {response.status}"), 500),
        remedies.get(response.status, ""),
        causes=[cause.get("reason", "") for cause in details.get("causes") or []],
        retry_after=float(hint) if hint.isdigit() else None,
        absent=status.get("reason") == "NotFound",
    )


def _unreachable(server: str, error: Exception) -> ApiError:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return ApiError(
            0,
            f"the certificate of the API server at {server} does not match the kubeconfig",
            "Check its server and certificate-authority.",
        )
    # One wording for every network fault, so that a flapping server is one blocker.
    return ApiError(
        0,
        f"the API server at {server} does not answer",
        "Check the network, the load balancer and the kubeconfig's server.",
    )
