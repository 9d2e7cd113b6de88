"""Clearing away a removal's record and locks, after it has finished or by undoing it."""

from activities.protocol import AboutVictim, Ask, Progress
from activities.record import own_machine, taken_over
from activities.step import step
from activities.wait import Wait
from offramp.kube import nodes
from offramp.kube.records import GROUP_RECORDS, REMOVALS
from offramp.model.cluster_api import ABORTED, Managed
from offramp.model.rollout import GroupRecord
from offramp.site import Site
from offramp.survey.owners import management_of


class Undo(Ask):
    target: str
    why: str
    owner_uid: str | None = None
    admitted: bool = False


class Undoing(Progress):
    too_late: bool = False
    not_ours: bool = False
    had_drained: bool = False


@step("close-removal")
async def close_removal(site: Site, ask: AboutVictim, wait: Wait) -> Progress:
    stored = await REMOVALS.read(site.kube, ask.victim.target)
    if stored is None or stored.value.run != ask.envelope.run:
        return Progress(done=True)
    await _release_locks(site, ask.operation_id, ask.victim.control_plane)
    return Progress(done=await REMOVALS.delete(site.kube, ask.victim.target, stored))


@step("undo")
async def undo(site: Site, ask: Undo, wait: Wait) -> Undoing:
    """Takes back exactly what the record says was ours."""
    stored = await REMOVALS.read(site.kube, ask.target)
    if ask.admitted and stored and stored.value.run != ask.envelope.run:
        raise taken_over(stored.value)
    if stored is None or stored.value.run != ask.envelope.run:
        machines: list[Managed] = []
        if ask.owner_uid and site.management:
            machines = await site.management.machines(site.management.fresh)
        notes = [await _keep_held(site, m, ask.target) for m in machines if m.uid == ask.owner_uid]
        return Undoing(done=True, notes=notes, not_ours=stored is not None)
    record, victim = stored.value, stored.value.victim
    if record.committed:
        return Undoing(done=True, too_late=True)
    # This swap and a stale attempt's swap to `committed` cannot both succeed.
    stored = await REMOVALS.write(site.kube, ask.target, record.but(aborting=True), stored)
    if stored is None:
        wait.again_in(0)
        return Undoing()
    if group := victim.group:
        stopped = f"the removal of {victim.target} ended early: {ask.why}"
        await GROUP_RECORDS.update(
            site.kube,
            group,
            lambda old: (old or GroupRecord(name=group)).after_abort_of(victim.target, stopped),
        )
    notes = []
    if machine := await own_machine(site, victim):
        found = await nodes.read_node(site.kube, victim.name)
        if machine.deleted or (found and found.deleted):
            notes.append(await _keep_held(site, machine, victim.target))
    node = await nodes.read_node(site.kube, victim.name)
    if node and node.uid == victim.node_uid:
        await nodes.set_out_of_service(
            site.kube, node.name, node.uid, False, record.cordoned, record.excluded
        )
        if record.cordoned:
            notes.append(f"uncordoned {node.name}")
        if node.deleted:
            notes.append(f"Node {node.name} stays marked for deletion, which cannot be withdrawn")
    await _release_locks(site, record.operation_id, victim.control_plane)
    done = await REMOVALS.delete(site.kube, ask.target, stored)
    return Undoing(done=done, notes=notes, had_drained=record.cordoned_at is not None)


async def _keep_held(site: Site, machine: Managed, target: str) -> str:
    """Keeps the controller from starting it again. Our hooks stay, so nothing else goes on."""
    await management_of(site).annotate(machine, {ABORTED: "true"})
    return f"{machine} stays held. To take it up: offramp remove {target}"


async def _release_locks(site: Site, operation_id: str, control_plane: bool) -> None:
    """Also those of this operation's earlier runs, whose member is gone or was never asked for."""
    for lock in (site.membership, site.turn) if control_plane else ():
        if (held := await lock.read()) and held.value.operation_id == operation_id:
            await lock.release(held.value.run)
