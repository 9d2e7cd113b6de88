"""Informers, which cache API objects. All operations that read a scope share one watch."""

import asyncio
import contextvars
import hashlib
import logging
import random
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.resources import Resource
from offramp.model.base import Json
from offramp.model.errors import OfframpError, RetryableError

T = TypeVar("T")
Interest = Callable[[T], bool]

_LINGER = 10.0  # An activity that returns to report its progress is restarted well within this.
# A quiet resource gets no bookmarks. So the server is asked to end each watch after its lifetime,
# and longer silence means that the server has hung. Watches of one node's pods are numerous, so
# they last longer and rely on the shared watches to detect a hung server.
_LIFETIME, _NARROW_LIFETIME, _SILENCE_MARGIN = 30, 60, 10
_RENEWALS_A_SECOND = 3  # Each is a TLS handshake, so hundreds of watches last longer still.
_MIN_BACKOFF, _MAX_BACKOFF = 0.1, 3.0
_JITTER_PER_INFORMER, _MAX_JITTER = 0.025, 5.0
_UNREAD_SPREAD = 5
_CRD_POLL_INTERVAL, _OTHERS_POLL_INTERVAL = 5.0, 2.0


@dataclass(frozen=True)
class Scope(Generic[T]):
    resource: Resource
    read: Callable[[Json], T]
    namespace: str = ""
    fields: str = ""
    labels: str = ""
    from_cache: bool = False
    """Whether the informer may list from the API server's cache, which is cheap but can lag."""
    others: Callable[[Kube], Awaitable[list[T]]] | None = None
    """Reads more items, which are no objects of the resource. An informer polls for them."""
    reuses_items: bool = False
    """Whether a list parses only the items that differ from the last. They must be immutable."""

    @property
    def query(self) -> dict[str, str]:
        selectors = {"fieldSelector": self.fields, "labelSelector": self.labels}
        return {key: value for key, value in selectors.items() if value}

    async def fetch(self, kube: Kube) -> list[T]:
        """Makes one consistent list, for decisions that must not rely on a watch that can lag."""
        pages = kube.pages(self.resource, self.namespace, **self.query)
        known, found = kube.last_listed.get(self, {}), dict[bytes, T]()
        async for page in pages:
            for item in page.items:
                key = hashlib.sha256(item).digest()
                found[key] = known[key] if key in known else self.read(msgspec.json.decode(item))
        if self.reuses_items:
            kube.last_listed[self] = found
        return [*found.values(), *(await self.others(kube) if self.others else ())]


class Informer(Generic[T]):
    def __init__(self, kube: Kube, scope: Scope[T], count: Callable[[], int] = lambda: 0) -> None:
        self._kube = kube
        self._scope = scope
        self._count_informers = count
        self._items: dict[str, T] = {}
        self._others: list[T] = []
        self._error: OfframpError | None = None
        self._attempted = asyncio.Event()
        self._was_read = asyncio.Event()
        self._connected = False
        self._backoff = _MIN_BACKOFF
        self.listeners: set[tuple[asyncio.Event, Interest[T] | None]] = set()
        self.expiry: asyncio.TimerHandle | None = None
        # An empty context keeps a shared watch out of any one operation's trace and log fields.
        self.task = asyncio.create_task(self._run(), context=contextvars.Context())

    async def items(self) -> list[T]:
        """Raises while the watch is down, because the cached objects may be stale."""
        self._was_read.set()
        await self._attempted.wait()
        if self._error:
            raise self._error.with_traceback(None)
        return [*self._items.values(), *self._others]

    async def _run(self) -> None:
        await asyncio.gather(self._list_and_watch(), self._poll_others())

    async def _poll_others(self) -> None:
        while self._scope.others:
            await asyncio.sleep(_OTHERS_POLL_INTERVAL)
            with suppress(OfframpError):  # The watch reports an API server that does not answer.
                await self._read_others()

    async def _read_others(self) -> None:
        if self._scope.others:
            before, self._others = self._others, await self._scope.others(self._kube)
            self._notify([item for item in before if item not in self._others])
            self._notify([item for item in self._others if item not in before])

    async def _list_and_watch(self) -> None:
        while True:
            self._connected = False
            try:
                if (version := await self._list()) is None:
                    self._set_error(None)
                    await asyncio.sleep(_CRD_POLL_INTERVAL)
                while version:
                    version = await self._watch(version)
                    self._backoff = _MIN_BACKOFF
                    await asyncio.sleep(_MIN_BACKOFF)
            except ApiError as error:
                # A broken stream is routine. It is reported only if a new one cannot be opened.
                if not self._connected and error.status != 410:
                    self._set_error(error)
                await self._wait_to_reconnect(max(self._backoff, error.retry_after or 0))
                self._backoff = min(self._backoff * 2, _MAX_BACKOFF)
            except Exception as error:
                if not isinstance(error, OfframpError):
                    logging.getLogger(__name__).exception("a watch failed")
                    error = RetryableError(f"cannot read {self._scope.resource.plural}")
                self._set_error(error)
                await asyncio.sleep(_MAX_BACKOFF)

    async def _wait_to_reconnect(self, backoff: float) -> None:
        """Spreads out reconnections after an API server has gone, so that other work goes on.

        Shared watches come first. Those of one node's pods come last, or as soon as they are read.
        """
        spread = min(_JITTER_PER_INFORMER * self._count_informers(), _MAX_JITTER)
        jitter = random.uniform(0, spread) / max(len(self.listeners), 1)
        self._was_read.clear()
        if self._error or not self._scope.fields:
            await asyncio.sleep(backoff + jitter)
        else:
            await asyncio.sleep(backoff)
            with suppress(TimeoutError):
                async with asyncio.timeout(jitter * _UNREAD_SPREAD):
                    await self._was_read.wait()

    async def _list(self) -> str | None:
        """Returns the list's resourceVersion, or None if the resource is not installed."""
        scope, version = self._scope, None
        items: dict[str, T] = {}
        query = scope.query | ({"resourceVersion": "0"} if scope.from_cache else {})
        async for page in self._kube.pages(scope.resource, scope.namespace, **query):
            version = page.metadata["resourceVersion"]
            for item in map(msgspec.json.decode, page.items):
                items[item["metadata"]["uid"]] = scope.read(item)
        await self._read_others()
        before, self._items = self._items, items
        self._notify([item for uid, item in before.items() if items.get(uid) != item])
        self._notify([item for uid, item in items.items() if before.get(uid) != item])
        return version

    async def _watch(self, version: str) -> str:
        scope = self._scope
        query = {"watch": "1", "allowWatchBookmarks": "true", "resourceVersion": version}
        narrow = max(_NARROW_LIFETIME, self._count_informers() // _RENEWALS_A_SECOND)
        lifetime = narrow if scope.fields else _LIFETIME
        query |= scope.query | {"timeoutSeconds": str(lifetime)}
        path = scope.resource.path("", scope.namespace)
        async with self._kube.watch(path, query, silence=lifetime + _SILENCE_MARGIN) as response:
            if not self._connected:
                self._connected = True
                self._set_error(None)
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    version = self._apply(msgspec.json.decode(line))
        return version

    def _apply(self, event: Json) -> str:
        raw = event["object"]
        if event["type"] == "ERROR":
            raise ApiError(raw.get("code", 500), "the API server ended a watch")
        uid, self._backoff = raw["metadata"].get("uid", ""), _MIN_BACKOFF
        old = self._items.get(uid)
        if event["type"] == "DELETED":
            self._notify([self._items.pop(uid)] if uid in self._items else [])
        elif event["type"] != "BOOKMARK" and (new := self._scope.read(raw)) != old:
            self._items[uid] = new
            self._notify([new] if old is None else [old, new])
        return str(raw["metadata"]["resourceVersion"])

    def _set_error(self, error: OfframpError | None) -> None:
        if error is None and self._error is None and self._attempted.is_set():
            return
        self._error = error
        self._attempted.set()
        for listener, _ in self.listeners:
            listener.set()

    def _notify(self, items: list[T]) -> None:
        for listener, interest in self.listeners:
            if items and (interest is None or any(map(interest, items))):
                listener.set()


class Watches:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._informers: dict[Scope[Any], Informer[Any]] = {}

    @contextmanager
    def listen(
        self, scope: Scope[T], changed: asyncio.Event, interest: Interest[T] | None = None
    ) -> Iterator[Informer[T]]:
        """With an `interest`, changes to other objects do not set `changed`."""
        if scope not in self._informers:
            self._informers[scope] = Informer(self._kube, scope, lambda: len(self._informers))
        informer = self._informers[scope]
        if informer.expiry:
            informer.expiry.cancel()
        informer.listeners.add((changed, interest))
        try:
            yield informer
        finally:
            informer.listeners.discard((changed, interest))
            if not informer.listeners:
                informer.expiry = asyncio.get_running_loop().call_later(_LINGER, self._drop, scope)

    def warm(self, *scopes: Scope[Any]) -> None:
        """Starts these informers concurrently, ahead of a listener that will soon need them."""
        for scope in scopes:
            with self.listen(scope, asyncio.Event()):
                pass

    def _drop(self, scope: Scope[Any]) -> None:
        if informer := self._informers.pop(scope, None):
            informer.task.cancel()

    async def close(self) -> None:
        tasks = [informer.task for informer in self._informers.values()]
        for scope in list(self._informers):
            self._drop(scope)
        await asyncio.gather(*tasks, return_exceptions=True)


class Subscriber:
    """Subscribes to each scope when it is first read. A change in any of them sets `changed`."""

    def __init__(self) -> None:
        self.changed = asyncio.Event()
        self._informers: dict[Scope[Any], Informer[Any]] = {}
        self._subscriptions = ExitStack()

    @property
    def is_watching(self) -> bool:
        return bool(self._informers)

    async def read(
        self, watches: Watches, scope: Scope[T], interest: Interest[T] | None = None
    ) -> list[T]:
        """Only the `interest` given at the first read of a scope takes effect."""
        if scope not in self._informers:
            listening = watches.listen(scope, self.changed, interest)
            self._informers[scope] = self._subscriptions.enter_context(listening)
        return await self._informers[scope].items()

    def close(self) -> None:
        self._subscriptions.close()
