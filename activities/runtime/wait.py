"""One running activity's means of waiting: watches, timers, heartbeats and background work."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from temporalio import activity

from offramp.cluster.cluster import Cluster
from offramp.cluster.owners import management_of
from offramp.kube.nodes import ALL_NODES
from offramp.kube.watch import Interest, Scope, Subscriber
from offramp.model.kubernetes import Node

T = TypeVar("T")

HEARTBEAT_TIMEOUT_SECONDS = 8.0
_SLOWEST_BEAT_SECONDS = 5.0  # Each beat is a write to Temporal's database.
_POLL_SECONDS = 1.0
_MENTION_SECONDS = 5.0
_GATHER_SECONDS = 0.05  # At most, so that a burst of changes brings only a few attempts.


class Wait:
    _running = 0

    def __init__(self, cluster: Cluster) -> None:
        self.notes: list[str] = []
        self.report_by: float | None = None
        self.mentions: list[str] = []
        self._cluster = cluster
        self._watching = Subscriber()
        self._changed = self._watching.changed
        self._kept: dict[object, Any] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._questions: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None
        self._again: float | None = None
        self._backoff = 0.0
        self._over = False
        self._beat = self._began = time.monotonic()

    async def __aenter__(self) -> "Wait":
        Wait._running += 1
        self._heart = asyncio.create_task(self._keep_beating(asyncio.current_task()))
        return self

    async def __aexit__(self, *_: object) -> None:
        Wait._running -= 1
        self._over = True
        self._watching.close()
        self._heart.cancel()
        for question in self._questions:
            question.cancel()
        await asyncio.gather(*self._questions, return_exceptions=True)
        # Work in flight is let finish, so that nothing lands after the workflow has moved on.
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def watch(self, scope: Scope[T], interest: Interest[T] | None = None) -> list[T]:
        """The objects as they are now. A change to one of interest brings the next attempt."""
        return await self._watching.read(self._cluster.watches, scope, interest)

    async def watch_node(self, name: str) -> Node | None:
        nodes = await self.watch(ALL_NODES, lambda node: node.name == name)
        return next((node for node in nodes if node.name == name), None)

    async def watch_management(self, scope: Scope[T]) -> list[T]:
        return await self._watching.read(management_of(self._cluster).watches, scope)

    def mention(self, note: str) -> None:
        """A note that is not worth interrupting a short step for."""
        self.mentions.append(note)
        self.report_by = self.report_by or time.monotonic() + _MENTION_SECONDS

    def again_in(self, seconds: float) -> None:
        due = time.monotonic() + seconds
        self._again = min(due, self._again or due)

    def back_off(self, most: float, least: float = 0.25) -> None:
        self._backoff = min(max(self._backoff * 2, least), most)
        self.again_in(self._backoff)

    def keep(self, key: type[T], make: Callable[[], T]) -> T:
        """State that lasts from one attempt to the next, but not beyond this activity."""
        if key not in self._kept:
            self._kept[key] = make()
        kept: T = self._kept[key]
        return kept

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs beside the attempts. Its end brings the next one, which fails if it did."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)

    def spawn_read(self, question: Coroutine[Any, Any, None]) -> None:
        """Runs a read beside the attempts. It holds nothing, and is dropped with the activity."""
        task = asyncio.create_task(question)
        self._questions.add(task)
        task.add_done_callback(self._questions.discard)
        task.add_done_callback(lambda _: self._changed.set())

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            self._failure = task.exception() or self._failure
        self._changed.set()

    def fence(self) -> None:
        """Call before an effect. A worker that was frozen has long been replaced by another."""
        if self._over or self._lapsed or activity.is_cancelled():
            raise asyncio.CancelledError

    def begin_attempt(self) -> None:
        self._changed.clear()
        self._again, self._began = None, time.monotonic()
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    async def next_attempt(self, unless: float | None) -> bool:
        """Waits until there is reason to try again. False if the time `unless` comes first."""
        if self._again is None and not self._watching.is_watching:
            self.again_in(_POLL_SECONDS)
        until = min((due for due in (self._again, unless) if due is not None), default=None)
        rested = self._began + min(10 * (time.monotonic() - self._began), _GATHER_SECONDS)
        with suppress(TimeoutError):
            async with asyncio.timeout(None if until is None else until - time.monotonic()):
                await self._changed.wait()
                self._backoff = 0  # One change is often followed by another that no watch shows.
                await asyncio.sleep(rested - time.monotonic())
        return unless is None or time.monotonic() < unless

    @property
    def _lapsed(self) -> bool:
        return time.monotonic() - self._beat > HEARTBEAT_TIMEOUT_SECONDS

    async def _keep_beating(self, owner: "asyncio.Task[Any] | None") -> None:
        while True:
            # Cancellation arrives with a heartbeat. Beat fast, unless many are waiting.
            await asyncio.sleep(min(max(Wait._running / 20, 0.25), _SLOWEST_BEAT_SECONDS))
            if self._lapsed:
                break
            self._beat = time.monotonic()
            activity.heartbeat()
        if owner:
            owner.cancel()
