"""The watches, timers and background tasks of one running activity."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from temporalio import activity

from activities.runtime.heartbeats import Heartbeats
from offramp.cluster.cluster import Cluster
from offramp.cluster.owners import management_of
from offramp.kube.nodes import ALL_NODES
from offramp.kube.watch import Interest, Scope, Subscriber
from offramp.model.kubernetes import Node

T = TypeVar("T")

_POLL_SECONDS = 1.0
_LATER_NOTE_SECONDS = 5.0
_MAX_DEBOUNCE_SECONDS = 0.05  # This delay merges a burst of changes into a few passes.


class ActivityLoop:
    def __init__(self, cluster: Cluster, heartbeats: Heartbeats) -> None:
        self.notes: list[str] = []
        self.report_by: float | None = None
        self.later_notes: list[str] = []
        self.exceptions: dict[str, str] = {}
        self.is_authorized = False
        self._cluster = cluster
        self._heartbeats = heartbeats
        self._subscriber = Subscriber()
        self._changed = self._subscriber.changed
        self._kept: dict[object, Any] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._reads: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None
        self._retry_at: float | None = None
        self._backoff = 0.0
        self._closed = False
        self._pass_at = time.monotonic()

    async def __aenter__(self) -> "ActivityLoop":
        self._heartbeats.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closed = True
        self._subscriber.close()
        self._heartbeats.stop()
        for read in self._reads:
            read.cancel()
        await asyncio.gather(*self._reads, return_exceptions=True)
        # Writes in flight are awaited, so that none takes effect after the workflow has moved on.
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def watch(self, scope: Scope[T], interest: Interest[T] | None = None) -> list[T]:
        """Returns the cached objects. A change to one of interest triggers the next pass."""
        return await self._subscriber.read(self._cluster.watches, scope, interest)

    async def watch_node(self, name: str) -> Node | None:
        nodes = await self.watch(ALL_NODES, lambda node: node.name == name)
        return next((node for node in nodes if node.name == name), None)

    async def watch_management(self, scope: Scope[T]) -> list[T]:
        return await self._subscriber.read(management_of(self._cluster).watches, scope)

    def note_later(self, note: str) -> None:
        """Adds a note that may wait a few seconds, so a short activity need not return early."""
        self.later_notes.append(note)
        self.report_by = self.report_by or time.monotonic() + _LATER_NOTE_SECONDS

    def again_in(self, seconds: float) -> None:
        due = time.monotonic() + seconds
        self._retry_at = min(due, self._retry_at or due)

    def back_off(self, most: float, least: float = 0.25) -> None:
        self._backoff = min(max(self._backoff * 2, least), most)
        self.again_in(self._backoff)

    def keep(self, key: type[T], make: Callable[[], T]) -> T:
        """Returns state that lasts from one pass to the next, but not beyond this activity."""
        if key not in self._kept:
            self._kept[key] = make()
        kept: T = self._kept[key]
        return kept

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs a task in the background. Its end triggers a pass, which raises its error."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)

    def spawn_read(self, question: Coroutine[Any, Any, None]) -> None:
        """Runs a read in the background. It is cancelled, not awaited, when the activity ends."""
        task = asyncio.create_task(question)
        self._reads.add(task)
        task.add_done_callback(self._reads.discard)
        task.add_done_callback(lambda _: self._changed.set())

    @property
    def is_idle(self) -> bool:
        """Whether the activity could return now without cutting anything short."""
        return not (self._tasks or self._reads or self._failure)

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            self._failure = task.exception() or self._failure
        self._changed.set()

    async def confirm(self) -> None:
        """Call this before each effect. A pause may have been stored while this process was cut
        off from Temporal, and a retry may have taken over while it was frozen.
        """
        self._stop_if_cancelled()
        await self._heartbeats.confirm()
        self._stop_if_cancelled()

    def _stop_if_cancelled(self) -> None:
        if self._closed or self._heartbeats.have_timed_out or activity.is_cancelled():
            raise asyncio.CancelledError

    def begin_pass(self) -> None:
        self._changed.clear()
        self._retry_at, self._pass_at = None, time.monotonic()
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    async def wait_for_next_pass(self, unless: float | None) -> bool:
        """Waits for a reason to try again. Returns False if the time `unless` comes first."""
        if self._retry_at is None and not self._subscriber.is_watching:
            self.again_in(_POLL_SECONDS)
        until = min((due for due in (self._retry_at, unless) if due is not None), default=None)
        elapsed = time.monotonic() - self._pass_at
        earliest = self._pass_at + min(10 * elapsed, _MAX_DEBOUNCE_SECONDS)
        with suppress(TimeoutError):
            async with asyncio.timeout(None if until is None else until - time.monotonic()):
                await self._changed.wait()
                self._backoff = 0  # One change is often followed by another that no watch shows.
                await asyncio.sleep(earliest - time.monotonic())
        return unless is None or time.monotonic() < unless
