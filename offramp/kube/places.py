"""The one record in which every operation takes its node's place. It exists only while needed."""

import asyncio
from collections.abc import Callable

from offramp.kube.api import Kube
from offramp.kube.records import PLACES, Stored
from offramp.local.concurrency import Combined
from offramp.model.claim import Claim, Places
from offramp.rules.disruption.places import with_place, without_place
from offramp.rules.disruption.situation import Situation
from offramp.rules.disruption.verdict import GateReading, Verdict

_KEY = "taken"


class PlaceStore:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self.one_at_a_time = asyncio.Lock()
        """This only saves conflicts within a process. The compare-and-swap is what is relied on."""
        self.judged_together = Combined[tuple[Situation, dict[str, GateReading]], Verdict]()

    async def read(self) -> tuple[Places, Stored[Places] | None]:
        stored = await PLACES.read(self._kube, _KEY)
        return stored.value if stored else Places(), stored

    async def replace(self, stored: Stored[Places] | None, places: Places) -> bool:
        """Returns False if another operation has changed them since they were read."""
        if places == (stored.value if stored else Places()):
            return True
        if stored and not places.taken:
            return await PLACES.delete(self._kube, _KEY, stored)
        return await PLACES.write(self._kube, _KEY, places, stored) is not None

    async def take(self, claim: Claim) -> None:
        """For a node that is out already, so that others see its operation's limit."""
        await self._change(lambda places: with_place(places, claim))

    async def give_up(self, operation_id: str) -> None:
        await self._change(lambda places: without_place(places, operation_id))

    async def _change(self, change: Callable[[Places], Places]) -> None:
        async with self.one_at_a_time:
            while True:
                places, stored = await self.read()
                if await self.replace(stored, change(places)):
                    return
