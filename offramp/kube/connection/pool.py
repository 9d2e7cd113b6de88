"""A pool of HTTP connections that avoids API servers that have stopped answering.

An API server keeps running after its etcd member is removed. It keeps its connections open and
lets requests hang, and a load balancer sends it new connections until its health checks fail.
A client cannot tell which server a connection leads to. So for a while after a member is removed
or a request times out, a connection is used only after it has answered a read from etcd.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import aiohttp

from offramp.kube.connection.proxy import connector

Check = Callable[[aiohttp.ClientSession], Awaitable[object]]

_CHECKING_SECONDS = 60.0  # Load balancers notice a failed server well within this.
_NEXT_CANDIDATE_SECONDS = 0.15
_GIVE_UP_SECONDS = 8.0
_IDLE_SECONDS = 10.0  # aiohttp closes a connection after 15 s, and would open an unchecked one.


class Pool:
    def __init__(self) -> None:
        self._shared: aiohttp.ClientSession | None = None
        self._checked: list[tuple[aiohttp.ClientSession, float]] = []
        """Idle sessions of one connection each, with the time of their last use."""
        self._users: dict[aiohttp.ClientSession, int] = {}
        self._resets = 0
        self._checking_until = 0.0
        self._proxy: str | None = None

    @property
    def is_checking(self) -> bool:
        return time.monotonic() < self._checking_until

    def reset(self) -> None:
        """Stops reusing the connections that are open now. Requests in flight may finish."""
        self._shared, self._checked = None, []
        self._resets += 1
        self._checking_until = time.monotonic() + _CHECKING_SECONDS

    def renew(self, proxy: str | None) -> None:
        """Opens new connections from now on, because the certificate or the proxy has changed."""
        self._shared, self._checked, self._proxy = None, [], proxy
        self._resets += 1

    @asynccontextmanager
    async def session(self, check: Check, reusable: bool) -> AsyncIterator[aiohttp.ClientSession]:
        """`reusable` is False if the caller will close the connection, as a watch does."""
        resets, checking = self._resets, self.is_checking
        if checking:
            session = self._recently_checked() or await self._first_to_answer(check)
        else:
            session = self._shared = self._shared or self._new_session()
            self._checked = []
        self._users[session] = self._users.get(session, 0) + 1
        try:
            yield session
            if checking and reusable and resets == self._resets:
                self._checked.append((session, time.monotonic()))
        finally:
            if session in self._users:
                self._users[session] -= 1
            await self._close_unused()

    async def close(self) -> None:
        sessions = list(self._users)
        self._users = {}
        self._shared, self._checked = None, []
        await asyncio.gather(*(session.close() for session in sessions))

    def _recently_checked(self) -> aiohttp.ClientSession | None:
        oldest = time.monotonic() - _IDLE_SECONDS
        self._checked = [(session, used) for session, used in self._checked if used > oldest]
        return self._checked.pop()[0] if self._checked else None

    async def _first_to_answer(self, check: Check) -> aiohttp.ClientSession:
        """Opens more connections without cancelling earlier ones, so a slow network works too."""
        candidates: dict[asyncio.Future[object], aiohttp.ClientSession] = {}
        delay = _NEXT_CANDIDATE_SECONDS
        try:
            async with asyncio.timeout(_GIVE_UP_SECONDS):
                while True:
                    session = self._new_session()
                    candidates[asyncio.ensure_future(check(session))] = session
                    waiting = [attempt for attempt in candidates if not attempt.done()]
                    done, _ = await asyncio.wait(
                        waiting, timeout=delay, return_when=asyncio.FIRST_COMPLETED
                    )
                    for attempt in done:
                        if (error := attempt.exception()) is None:
                            return candidates.pop(attempt)
                        if len(candidates) > 2 and len(waiting) == 1:
                            raise error
                    delay *= 1.5
        finally:
            for attempt in candidates:
                attempt.cancel()
            await asyncio.gather(*candidates, return_exceptions=True)
            await asyncio.gather(*(session.close() for session in candidates.values()))

    async def _close_unused(self) -> None:
        kept = {self._shared, *(session for session, _ in self._checked)}
        unused = [each for each, users in self._users.items() if not users and each not in kept]
        for session in unused:
            del self._users[session]
        for session in unused:
            await session.close()

    def _new_session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(connector=connector(self._proxy))
