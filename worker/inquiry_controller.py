"""Tells operators on other Temporal servers whether a run here is still open."""

from offramp.kube.records import INQUIRIES, Stored
from offramp.operations.ownership import answer_for
from worker.controller import Controller


class InquiryController(Controller):
    async def reconcile(self) -> None:
        for stored in await self.reader(self.cluster.watches)(INQUIRIES.scope):
            if not isinstance(stored, Stored) or stored.value.is_open is not None:
                continue
            if answer := await answer_for(self.cluster, self.client, stored.value):
                await INQUIRIES.write(self.cluster.kube, answer.run, answer, stored)
