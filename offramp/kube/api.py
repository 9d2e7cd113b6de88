"""A Kubernetes API client that uses raw JSON and has no hidden retries of writes.

The official library's generated models take four times as long to read a list, and its retries
would hide the responses that a drain depends on.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar, cast

import aiohttp
import msgspec

from offramp.kube.connection.credentials import Credentials, Kubeconfig
from offramp.kube.connection.pool import Pool
from offramp.kube.connection.proxy import http_proxy, without_password
from offramp.kube.connection.renewal import Renewal
from offramp.kube.errors import ApiError
from offramp.kube.resources import ETCD_MEMBERS, EVENTS, LEASES, NAMESPACES, SYSTEM, Resource
from offramp.model.base import Json
from offramp.model.errors import OfframpError
from offramp.model.wording import one_line
from offramp.tracing import span

_TIMEOUT = 10.0
_WRITE_TIMEOUT = 65.0  # The API server gives a request a minute, and webhooks may use much of it.
_PAGE_SIZE = 500
_CLOSE = {"Connection": "close"}

T = TypeVar("T")


class Page(msgspec.Struct):
    """Part of a list. Its items are still JSON, so that a reader can skip those that it knows."""

    metadata: Json
    items: list[msgspec.Raw]


class Kube:
    def __init__(self, kubeconfig: Kubeconfig) -> None:
        self.kubeconfig = kubeconfig
        self._pool = Pool()
        self._renewal = Renewal(kubeconfig, self._pool.renew)
        self._reconnects = 0
        self._watches: set[aiohttp.ClientResponse] = set()
        self._skew = timedelta(0)
        self._version = ""
        self.last_listed: dict[object, dict[bytes, Any]] = {}
        """For a scope that is listed often, its parsed items by a digest of their JSON."""

    async def close(self) -> None:
        await self._renewal.close()
        await self._pool.close()

    def reconnect(self) -> None:
        """Abandons every open connection, because its API server may have lost etcd."""
        self._pool.reset()
        self._reconnects += 1
        for watch in self._watches:
            _cut(watch)
            watch.close()

    def now(self) -> datetime:
        """Returns the time on the API server's clock, for comparison with its timestamps."""
        return datetime.now(UTC) + self._skew

    async def version(self) -> str:
        self._version = str((await self.request("GET", "/version"))["gitVersion"])
        return self._version

    async def is_alive(self) -> bool:
        """An API server answers this even when it cannot read from etcd."""
        with suppress(ApiError):
            async with self.open("GET", "/livez/ping", _CLOSE, timeout=aiohttp.ClientTimeout(2)):
                return True
        return False

    async def last_version(self) -> str:
        """Asks only once, which is enough to tell a distribution by its suffix."""
        return self._version or await self.version()

    async def get(self, resource: Resource, name: str, namespace: str = "") -> Json | None:
        try:
            return await self.request("GET", resource.path(name, namespace))
        except ApiError as error:
            if error.absent or await self._not_installed(resource, error):
                return None
            raise

    async def items(self, resource: Resource, namespace: str = "", **query: str) -> list[Json]:
        pages = self.pages(resource, namespace, **query)
        return [msgspec.json.decode(item) async for page in pages for item in page.items]

    async def pages(
        self, resource: Resource, namespace: str = "", **query: str
    ) -> AsyncIterator[Page]:
        path = resource.path("", namespace)
        query["limit"] = str(_PAGE_SIZE)
        while True:
            try:
                page = await self._request(Page, "GET", path, query=query, timeout=3 * _TIMEOUT)
            except ApiError as error:
                if await self._not_installed(resource, error):
                    return
                raise
            yield page
            if not (token := page.metadata.get("continue")):
                return
            query["continue"] = token
            query.pop("resourceVersion", None)

    async def create(self, resource: Resource, body: Json) -> Json:
        path = resource.path("", body["metadata"].get("namespace", ""))
        return await self.request("POST", path, body, brief=_must_be_brief(resource))

    async def patch(
        self, resource: Resource, name: str, patch: Json, namespace: str = "", subresource: str = ""
    ) -> Json:
        path = resource.path(name, namespace, subresource)
        kind, brief = "application/merge-patch+json", _must_be_brief(resource, patch)
        return await self.request("PATCH", path, patch, kind=kind, brief=brief)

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
        """Patches the object, retrying on conflict. Returns None if it is gone or replaced."""
        while found := await self.get(resource, name, namespace):
            if found["metadata"]["uid"] != uid:
                return None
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
        """Returns False if the object is already gone or no longer meets the preconditions."""
        path, brief = resource.path(name, namespace), _must_be_brief(resource)
        try:
            await self.request("DELETE", path, {"preconditions": preconditions}, brief=brief)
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
        brief: bool = False,
    ) -> Json:
        """A write that is not `brief` may outlast `timeout`, while the API server answers reads."""
        answer = await self._request(object, method, path, body, query, kind, timeout, brief)
        return cast(Json, answer)

    async def _request(
        self,
        answer: type[T],
        method: str,
        path: str,
        body: Json | None = None,
        query: Mapping[str, str] | None = None,
        kind: str = "application/json",
        timeout: float = _TIMEOUT,
        brief: bool = False,
    ) -> T:
        patient = method != "GET" and not brief
        headers = {"Content-Type": kind}
        data = None if body is None else json.dumps(body)
        limit = aiohttp.ClientTimeout(total=_WRITE_TIMEOUT if patient else timeout)
        with span(f"kubernetes {method}", {"http.request.method": method, "url.path": path}):
            request = self.open(method, path, headers, params=query, data=data, timeout=limit)
            guard = self._while_reads_are_answered(timeout) if patient else nullcontext()
            async with guard, request as response:
                content = await response.read()
        try:
            return msgspec.json.decode(content, type=answer)
        except ValueError:
            raise ApiError(502, f"{path} did not answer as an API server would") from None

    @asynccontextmanager
    async def _while_reads_are_answered(self, at_least: float) -> AsyncIterator[None]:
        """Tells a write that waits for an admission webhook from one on a hung API server."""
        server = (await self.credentials()).server  # A person may take a while to sign in.
        reconnects = self._reconnects

        async def give_up() -> None:
            await asyncio.sleep(at_least)
            while reconnects == self._reconnects and await self._answers(at_least / 2):
                await asyncio.sleep(at_least / 2)
            limit.reschedule(0)

        try:
            async with asyncio.timeout(None) as limit:
                watching = asyncio.create_task(give_up())
                try:
                    yield
                finally:
                    watching.cancel()
        except TimeoutError:
            raise _no_answer(server) from None

    async def _answers(self, timeout: float) -> bool:
        try:
            await self.request("GET", NAMESPACES.path(SYSTEM), timeout=timeout)
        except OfframpError as error:
            return not isinstance(error, ApiError) or 0 < error.status < 500
        return True

    @asynccontextmanager
    async def watch(
        self, path: str, query: Mapping[str, str], silence: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Opens a watch on a connection that is never reused, so the load balancer picks again.

        An API server that has lost etcd still serves watches, from a cache that no longer changes.
        """
        timeout = aiohttp.ClientTimeout(connect=_TIMEOUT, sock_read=silence)
        async with self.open("GET", path, _CLOSE, params=query, timeout=timeout) as response:
            self._watches.add(response)
            try:
                yield response
            finally:
                self._watches.discard(response)
                _cut(response)

    @asynccontextmanager
    async def open(
        self, method: str, path: str, headers: Mapping[str, str], **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        reusable = headers is not _CLOSE
        options["allow_redirects"] = False
        for renewed in (False, True):
            credentials = await self.credentials()
            async with (
                self.connection(headers, reusable, credentials) as (session, server, auth),
                session.request(method, server + path, **auth, **options) as response,
            ):
                self._update_clock_skew(response)
                if response.status < 300:
                    yield response
                    return
                if (error := await _response_error(response)).status >= 500:
                    raise error
            # Any other error is raised out here, so that the pool keeps the connection.
            if error.status != 401 or renewed:
                raise error
            self._renewal.reject(credentials)

    @asynccontextmanager
    async def connection(
        self,
        headers: Mapping[str, str],
        reusable: bool = False,
        credentials: Credentials | None = None,
    ) -> AsyncIterator[tuple[aiohttp.ClientSession, str, dict[str, Any]]]:
        """Yields a session, the server's URL, and the options that authenticate a request."""
        credentials = credentials or await self.credentials()
        common = [("User-Agent", "offramp"), *credentials.headers]
        auth: dict[str, Any] = {
            "headers": common,
            "ssl": credentials.tls,
            "proxy": http_proxy(credentials.proxy),
        }

        async def read_from_etcd(session: aiohttp.ClientSession) -> None:
            async with session.get(credentials.server + NAMESPACES.path(SYSTEM), **auth) as reply:
                await reply.read()
                if reply.status >= 500:  # A server fails its reads once, as its member stops.
                    reply.raise_for_status()

        try:
            async with self._pool.session(read_from_etcd, reusable) as session:
                yield session, credentials.server, auth | {"headers": [*common, *headers.items()]}
        except aiohttp.WSServerHandshakeError as error:
            if error.status == 401:
                self._renewal.reject(credentials)
            raise ApiError(error.status, f"the API server answered {error.status}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            if isinstance(error, TimeoutError) and not self._pool.is_checking:
                self.reconnect()
            raise _connection_error(credentials, error) from None

    async def credentials(self) -> Credentials:
        return await self._renewal.current()

    async def _not_installed(self, resource: Resource, error: ApiError) -> bool:
        if resource.optional and error.status == 403:
            # RBAC refuses a request before the API server checks that the resource exists.
            try:
                await self.request("GET", f"/apis/{resource.api}")
            except ApiError as discovery:
                error = discovery
        return resource.optional and error.status == 404

    def _update_clock_skew(self, response: aiohttp.ClientResponse) -> None:
        with suppress(KeyError, TypeError, ValueError):
            skew = parsedate_to_datetime(response.headers["Date"]) - datetime.now(UTC)
            # The header is only accurate to a second, so small differences are ignored.
            self._skew = skew if abs(skew) > timedelta(seconds=3) else timedelta(0)


def _cut(watch: aiohttp.ClientResponse) -> None:
    """In Python 3.11.7, an orderly close through an HTTPS proxy fails if an event arrives."""
    if watch.connection and watch.connection.transport:
        watch.connection.transport.abort()


def _must_be_brief(resource: Resource, patch: Json | None = None) -> bool:
    """A lock, or a request that an etcd member leave, must not land long after it was checked.

    k3s and RKE2 take that request as an annotation. An Event is not worth waiting for.
    """
    annotations = (patch or {}).get("metadata", {}).get("annotations") or ()
    asks_to_leave = any(key.endswith(".cattle.io/remove") for key in annotations)
    return asks_to_leave or resource in (LEASES, ETCD_MEMBERS, EVENTS)


async def _response_error(response: aiohttp.ClientResponse) -> ApiError:
    status: Json = {}
    with suppress(ValueError, TypeError):
        status = dict(json.loads(await response.read()))
    details = status.get("details") or {}
    retry_after = response.headers.get("Retry-After", "")
    remedies = {
        401: "Renew the kubeconfig's credentials.",
        403: "Grant that right; `offramp doctor` lists those that are missing.",
    }
    if response.url.scheme == "http" and not status:
        remedies[400] = "If it expects TLS, start the kubeconfig's server with https://."
    return ApiError(
        response.status,
        one_line(str(status.get("message") or f"the API server answered {response.status}"), 500),
        remedies.get(response.status, ""),
        causes=[cause.get("reason", "") for cause in details.get("causes") or []],
        retry_after=float(retry_after) if retry_after.isdigit() else None,
        absent=status.get("reason") == "NotFound",
    )


def _connection_error(credentials: Credentials, error: Exception) -> ApiError:
    server, proxy = credentials.server, without_password(credentials.proxy or "")
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        whose = f"the API server at {server}"
        if proxy.startswith("https:"):
            whose += f", or of the proxy at {proxy},"
        why = getattr(error.certificate_error, "verify_message", "it is not trusted").rstrip(".")
        cause = f"the certificate of {whose} does not match the kubeconfig ({one_line(why)})"
        return ApiError(0, cause, "Check its server, tls-server-name and certificate-authority.")
    remedy = "Check the proxy, and the kubeconfig's proxy-url or else HTTPS_PROXY."
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return ApiError(0, f"the proxy at {proxy} does not answer", remedy)
    if isinstance(error, aiohttp.ClientHttpProxyError) and error.status < 500:
        return ApiError(0, f"the proxy at {proxy} refuses to connect to {server}", remedy)
    return _no_answer(server)


def _no_answer(server: str) -> ApiError:
    # All network errors share one message, so that a flapping server shows as a single blocker.
    cause = f"the API server at {server} does not answer"
    remedy = "Check the network, the load balancer and the kubeconfig's server."
    return ApiError(0, cause, remedy, is_silent=True)
