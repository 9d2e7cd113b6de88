"""Tells operators on other Temporal servers whether a run here is still open."""

from offramp.kube.records import INQUIRIES, Stored
from offramp.ownership import answer_for
from worker.watching import Watching


class InquiryController(Watching):
    async def look(self) -> None:
        for stored in await self.reader(self.site.watches)(INQUIRIES.scope):
            if not isinstance(stored, Stored) or stored.value.is_open is not None:
                continue
            if answer := await answer_for(self.site, self.client, stored.value):
                await INQUIRIES.write(self.site.kube, answer.run, answer, stored)
