"""Cluster-wide locks. They are stored as Leases, so they also work across Temporal servers."""

import time
from collections.abc import Awaitable, Callable

from offramp.kube.api import Kube
from offramp.kube.records import LOCKS, Stored
from offramp.model.blocker import Blocker
from offramp.model.claim import Holder
from offramp.model.kinds import WorkflowId


class Lock:
    def __init__(self, kube: Kube, name: str, settle: float) -> None:
        self._kube = kube
        self.name = name
        self.settle = settle
        self._seen_revision = ""
        self._seen_at = 0.0

    async def read(self) -> Stored[Holder] | None:
        return await LOCKS.read(self._kube, self.name)

    async def take(self, me: Holder) -> Stored[Holder] | None:
        """Takes or renews the lock. Returns None if another run holds it."""
        stored = await self.read()
        if stored and stored.value.run != me.run:
            return None
        return await self.renew(me, stored)

    async def renew(self, me: Holder, held: Stored[Holder] | None) -> Stored[Holder] | None:
        """Returns None if the lock has changed since `held` was read."""
        now = self._kube.now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": f"{me.server} {me.workflow_id} {me.run}", "renewTime": now}
        return await LOCKS.write(self._kube, self.name, me, held, spec)

    async def release(self, run: str) -> None:
        while (stored := await self.read()) and stored.value.run == run:
            await LOCKS.delete(self._kube, self.name, stored)

    async def obstacle(
        self, run: str, is_closed: Callable[[Holder], Awaitable[bool | None]]
    ) -> Blocker | None:
        """Returns a blocker if another run holds the lock. Only a closed run's lock is cleared."""
        stored = await self.read()
        if stored is None or stored.value.run == run:
            return None
        holder = stored.value
        kind = WorkflowId.parse(holder.workflow_id).kind.name
        message = f"the {kind} of {holder.target} holds the {self.name} lock"
        match await is_closed(holder):
            case True if await self.clear(stored):
                return None
            case True:
                message += "; it has ended, and its last attempt is being waited out"
                remedy = ""
            case False:
                remedy = f"See why: offramp status {holder.target}"
            case _:
                message += f" from a Temporal server that this one does not know, {holder.server}"
                remedy = f"If that {kind} is over: offramp unlock"
        return Blocker(kind="lock", name=self.name, message=message, remedy=remedy)

    async def clear(self, stored: Stored[Holder]) -> bool:
        """Deletes the lock once it has gone unrenewed for `settle` seconds on the local clock."""
        if self._seen_revision != stored.revision:
            self._seen_revision, self._seen_at = stored.revision, time.monotonic()
        if time.monotonic() - self._seen_at < self.settle:
            return False
        return await LOCKS.delete(self._kube, self.name, stored)
