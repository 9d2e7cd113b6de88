"""Running many requests or commands, a few at a time."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_AT_ONCE = 16


async def gather_some(work: Iterable[Awaitable[T]], at_once: int = _AT_ONCE) -> list[T]:
    """Raises the first error only once all have ended, so that none has its effect later."""
    slots = asyncio.Semaphore(at_once)

    async def in_a_slot(each: Awaitable[T]) -> T:
        async with slots:
            return await each

    tasks = [asyncio.ensure_future(in_a_slot(each)) for each in work]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]


class SharedRead(Generic[T]):
    """Each caller gets a read that began after it asked, and those who wait together share one."""

    def __init__(self, read: Callable[[], Awaitable[T]]) -> None:
        self._read = read
        self._lock = asyncio.Lock()
        self._latest: tuple[float, T] | None = None

    async def __call__(self) -> T:
        asked_at = time.monotonic()
        async with self._lock:
            if self._latest is None or self._latest[0] < asked_at:
                self._latest = time.monotonic(), await self._read()
            return self._latest[1]


class Combined(Generic[T, R]):
    """Those who wait together are served by one call, which begins after each has asked."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._waiting: dict[object, T] = {}
        self._answers: dict[object, R] = {}

    async def ask(self, question: T, serve: Callable[[list[T]], Awaitable[list[R]]]) -> R:
        """An error reaches only the one whose `serve` it was, and the next one tries again."""
        self._waiting[key := object()] = question
        try:
            async with self._lock:
                if key not in self._answers:
                    asked = {k: each for k, each in self._waiting.items() if k not in self._answers}
                    answers = zip(asked, await serve(list(asked.values())), strict=True)
                    self._answers |= {k: each for k, each in answers if k in self._waiting}
                return self._answers[key]
        finally:
            del self._waiting[key]
            self._answers.pop(key, None)
