"""How many tasks a Temporal worker takes on. The rest wait in Temporal, where they cost nothing."""

from temporalio.worker import (
    CustomSlotSupplier,
    FixedSizeSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
    WorkerTuner,
)

from activities.runtime.first_passes import FirstPasses

_WORKFLOW_TASKS = 16  # They all share one core, so more would only make each of them time out.


class _ActivitySlots(CustomSlotSupplier):
    """Limits only the activities that are starting.

    With a limit on all of them, those that wait could take every slot, and a repair or an abort
    could not run.
    """

    def __init__(self, first_passes: FirstPasses) -> None:
        self._first_passes = first_passes

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        await self._first_passes.wait_for_room()
        return SlotPermit()

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        return SlotPermit() if self._first_passes.has_room else None

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        """The activity counts itself, since only it knows when its first pass ends."""

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        """A permit holds nothing that must be given back."""


def tuner(first_passes: FirstPasses) -> WorkerTuner:
    unused = FixedSizeSlotSupplier(1)
    return WorkerTuner.create_composite(
        workflow_supplier=FixedSizeSlotSupplier(_WORKFLOW_TASKS),
        activity_supplier=_ActivitySlots(first_passes),
        local_activity_supplier=unused,
        nexus_supplier=unused,
    )
