"""Keeps one client's credentials current. All requests that need new ones share one attempt."""

import asyncio
import time
from collections.abc import Callable

from offramp.kube.connection.credentials import Credentials, Kubeconfig


class Renewal:
    def __init__(self, kubeconfig: Kubeconfig, reopen: Callable[[str | None], None]) -> None:
        """`reopen` is given the proxy whenever the open connections no longer fit."""
        self._kubeconfig = kubeconfig
        self._reopen = reopen
        self._credentials: Credentials | None = None
        self._must_reload = True
        self._attempt: asyncio.Task[Credentials] | None = None

    async def current(self) -> Credentials:
        if self._attempt is None or self._attempt.done():
            known = self._credentials
            if known and not self._must_reload and time.time() < known.good_until:
                return known
            self._attempt = asyncio.create_task(self._replace())
            # Its error needs no report if every request has stopped waiting.
            self._attempt.add_done_callback(lambda task: task.cancelled() or task.exception())
        # A request that gives up must not end a plugin while a person is signing in.
        return await asyncio.shield(self._attempt)

    def reject(self, credentials: Credentials) -> None:
        """A late 401 for credentials that were already replaced must not run the plugin again."""
        self._must_reload |= credentials is self._credentials

    async def close(self) -> None:
        if attempt := self._attempt:
            attempt.cancel()
            await asyncio.wait([attempt])

    async def _replace(self) -> Credentials:
        old = self._credentials
        read = self._kubeconfig.load if self._must_reload else self._kubeconfig.renew
        self._must_reload = True  # After a failure, someone may mend the kubeconfig.
        new = await read()
        self._credentials, self._must_reload = new, False
        if old is None or (old.tls, old.proxy) != (new.tls, new.proxy):
            self._reopen(new.proxy)
        return new
