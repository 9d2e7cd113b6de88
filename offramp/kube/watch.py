"""Live copies of API objects, each kept by one watch however many operations read it."""

import asyncio
import contextvars
import json
import logging
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.resources import Resource
from offramp.model.base import Json
from offramp.model.errors import OfframpError, RetryableError

T = TypeVar("T")
Interest = Callable[[T], bool]

_LINGER = 10.0  # An activity that returns to report is back within moments.
# A quiet resource gets no bookmarks. So the server is asked to end each watch after a while, and
# one that stays silent for longer is on a server that has hung. There are many watches of single
# nodes' pods, so those last longer, and the shared ones notice a hung server for them.
_LIFETIME, _NARROW_LIFETIME, _LATE = 30, 60, 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 3.0
_SPREAD_EACH, _LONGEST_SPREAD = 0.025, 5.0
_LOOK_FOR_CRD = 5.0


@dataclass(frozen=True)
class Scope(Generic[T]):
    resource: Resource
    read: Callable[[Json], T]
    namespace: str = ""
    fields: str = ""
    labels: str = ""
    from_cache: bool = False
    """Its watch may start from the API server's cache, which is cheap and may be far behind."""

    @property
    def query(self) -> dict[str, str]:
        selectors = {"fieldSelector": self.fields, "labelSelector": self.labels}
        return {key: value for key, value in selectors.items() if value}

    async def fetch(self, kube: Kube) -> list[T]:
        """One consistent read, for conclusions that a lagging watch must not draw."""
        pages = kube.pages(self.resource, self.namespace, **self.query)
        return [self.read(item) async for page in pages for item in page["items"]]


class Informer(Generic[T]):
    def __init__(self, kube: Kube, scope: Scope[T], crowd: Callable[[], int] = lambda: 0) -> None:
        self._kube = kube
        self._scope = scope
        self._crowd = crowd
        self._items: dict[str, T] = {}
        self._problem: OfframpError | None = None
        self._tried = asyncio.Event()
        self._open = False
        self._pause = _FIRST_PAUSE
        self.listeners: set[tuple[asyncio.Event, Interest[T] | None]] = set()
        self.expiry: asyncio.TimerHandle | None = None
        # A fresh context, so that a shared watch joins no operation's trace or log fields.
        self.task = asyncio.create_task(self._follow(), context=contextvars.Context())

    async def items(self) -> list[T]:
        """Raises while the watch is down: what it last saw is not what is."""
        await self._tried.wait()
        if self._problem:
            raise self._problem.with_traceback(None)
        return list(self._items.values())

    async def _follow(self) -> None:
        while True:
            self._open = False
            try:
                if (version := await self._list()) is None:
                    self._stands(None)
                    await asyncio.sleep(_LOOK_FOR_CRD)
                while version:
                    version = await self._watch(version)
                    self._pause = _FIRST_PAUSE
                    await asyncio.sleep(_FIRST_PAUSE)
            except ApiError as error:
                # A broken stream is routine. It is trouble once a new one cannot be opened.
                if not self._open and error.status != 410:
                    self._stands(error)
                await asyncio.sleep(max(self._pause, error.retry_after or 0) + self._turn())
                self._pause = min(self._pause * 2, _LONGEST_PAUSE)
            except Exception as error:
                if not isinstance(error, OfframpError):
                    logging.getLogger(__name__).exception("a watch failed")
                    error = RetryableError(f"cannot read {self._scope.resource.plural}")
                self._stands(error)
                await asyncio.sleep(_LONGEST_PAUSE)

    def _turn(self) -> float:
        """When an API server dies, its watches come back a few at a time, shared ones first."""
        spread = min(_SPREAD_EACH * self._crowd(), _LONGEST_SPREAD)
        return random.uniform(0, spread) / max(len(self.listeners), 1)

    async def _list(self) -> str | None:
        """None if the resource is not installed."""
        scope, version = self._scope, None
        items: dict[str, T] = {}
        query = scope.query | ({"resourceVersion": "0"} if scope.from_cache else {})
        async for page in self._kube.pages(scope.resource, scope.namespace, **query):
            version = page["metadata"]["resourceVersion"]
            items |= {item["metadata"]["uid"]: scope.read(item) for item in page["items"]}
        before, self._items = self._items, items
        self._wake_for([item for uid, item in before.items() if items.get(uid) != item])
        self._wake_for([item for uid, item in items.items() if before.get(uid) != item])
        return version

    async def _watch(self, version: str) -> str:
        scope = self._scope
        query = {"watch": "1", "allowWatchBookmarks": "true", "resourceVersion": version}
        lifetime = _NARROW_LIFETIME if scope.fields else _LIFETIME
        query |= scope.query | {"timeoutSeconds": str(lifetime)}
        path = scope.resource.path("", scope.namespace)
        async with self._kube.watch(path, query, silence=lifetime + _LATE) as response:
            if not self._open:
                self._open = True
                self._stands(None)
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    version = self._apply(json.loads(line))
        return version

    def _apply(self, event: Json) -> str:
        raw = event["object"]
        if event["type"] == "ERROR":
            raise ApiError(raw.get("code", 500), "the API server ended a watch")
        uid, self._pause = raw["metadata"].get("uid", ""), _FIRST_PAUSE
        old = self._items.get(uid)
        if event["type"] == "DELETED":
            self._wake_for([self._items.pop(uid)] if uid in self._items else [])
        elif event["type"] != "BOOKMARK" and (new := self._scope.read(raw)) != old:
            self._items[uid] = new
            self._wake_for([new] if old is None else [old, new])
        return str(raw["metadata"]["resourceVersion"])

    def _stands(self, problem: OfframpError | None) -> None:
        if problem is None and self._problem is None and self._tried.is_set():
            return
        self._problem = problem
        self._tried.set()
        for listener, _ in self.listeners:
            listener.set()

    def _wake_for(self, items: list[T]) -> None:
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
        """Has these connect now, side by side, for a listener who is about to come."""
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
    """One reader's watches, each joined when first read. Any of them sets `changed`."""

    def __init__(self) -> None:
        self.changed = asyncio.Event()
        self._informers: dict[Scope[Any], Informer[Any]] = {}
        self._joined = ExitStack()

    @property
    def is_watching(self) -> bool:
        return bool(self._informers)

    async def read(
        self, watches: Watches, scope: Scope[T], interest: Interest[T] | None = None
    ) -> list[T]:
        """It has one interest in each scope: the first that it gives."""
        if scope not in self._informers:
            listening = watches.listen(scope, self.changed, interest)
            self._informers[scope] = self._joined.enter_context(listening)
        return await self._informers[scope].items()

    def close(self) -> None:
        self._joined.close()
