"""Running many requests or commands, a few at a time."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

T = TypeVar("T")

_AT_ONCE = 16


async def gather_some(work: Iterable[Awaitable[T]]) -> list[T]:
    """Raises the first error only once all have ended, so that none has its effect later."""
    slots = asyncio.Semaphore(_AT_ONCE)

    async def in_a_slot(each: Awaitable[T]) -> T:
        async with slots:
            return await each

    tasks = [asyncio.ensure_future(in_a_slot(each)) for each in work]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]
