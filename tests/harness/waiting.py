import asyncio
import inspect
import time

from offramp.model.errors import RetryableError


async def eventually(look, seconds=45):
    """The first truthy thing that `look` gives. A failed assert or a Trouble means not yet."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            seen = look()
            if seen := await seen if inspect.isawaitable(seen) else seen:
                return seen
            raise AssertionError(f"still {seen!r} after {seconds}s")
        except (AssertionError, RetryableError):
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.1)
