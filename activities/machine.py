"""The end of a removal: the machine, the Node, and our own traces; or the undoing of it."""

from activities.hooks import retry
from activities.protocol import AboutVictim, Ask, Progress
from activities.record import commit, own_machine
from activities.step import step
from activities.wait import Wait
from offramp.kube import nodes
from offramp.kube.records import GROUP_RECORDS, REMOVALS
from offramp.model.cluster_api import ABORTED
from offramp.model.config import ProviderType
from offramp.model.rollout import GroupRecord
from offramp.model.status import Blocker
from offramp.providers.machines import Power
from offramp.rules.hooks import release_command
from offramp.site import Site
from offramp.survey.owners import management_of

DESTROY = "destroy"


class Undo(Ask):
    target: str
    why: str


class Undoing(Progress):
    too_late: bool = False
    not_ours: bool = False
    had_drained: bool = False


@step("destroy-machine", long=True)
async def destroy_machine(site: Site, ask: AboutVictim, wait: Wait) -> Progress:
    victim, commands = ask.victim, site.commands(ask.operation_id)
    machine, name = victim.machine, victim.provider or ""
    provider = commands.provider(name)
    await commit(site, ask)

    def waiting(message: str, first: str = "If it is gone") -> Progress:
        remedy = f"{first}: {release_command(victim.target, DESTROY)}"
        return Progress(
            blockers=[Blocker(kind="provider", name=DESTROY, message=message, remedy=remedy)]
        )

    if provider.type is ProviderType.MANUAL:
        wait.again_in(3600)
        identity = machine.provider_id or machine.system_uuid or "no provider ID"
        return waiting(f"a person must destroy {machine.node} ({identity})", "When it is gone")
    node = await nodes.read_node(site.kube, victim.name)
    if node and node.uid != victim.node_uid:
        # A provider may go by name, and would then destroy the newcomer.
        if (await commands.power(name, machine))[0] is Power.ABSENT:
            return Progress(done=True)
        wait.back_off(most=30)
        message = f"another Node now has the name {victim.name}, so the provider is not called"
        return waiting(message, "Destroy the old machine by hand, then")
    wait.fence()
    reply = await commands.ask(name, "destroy", machine)
    power = (await commands.power(name, machine))[0]
    if not provider.status:
        gone = reply.done
    else:
        # After a failed destroy, a kubelet that still reports in overrules "absent".
        alive = not reply.done and node and await nodes.kubelet_is_alive(site.kube, node)
        gone = power is Power.ABSENT and not alive
    if gone:
        return Progress(done=True, notes=[f"provider {name} destroyed {machine.node}"])
    retry(reply, wait)
    return waiting(reply.message + (f"; its status is {power}" if provider.status else ""))


@step("delete-node")
async def delete_node(site: Site, ask: AboutVictim, wait: Wait) -> Progress:
    victim = ask.victim
    assert victim.node_uid is not None
    await commit(site, ask)
    wait.fence()
    node = await nodes.delete_node(site.kube, victim.name, victim.node_uid)
    notes = [f"deleted Node {victim.name}"]
    if node:
        message = f"Node {victim.name} is held by the finalizer {', '.join(node.finalizers)}"
        remedy = "Let its owner finish, or remove it with kubectl edit node."
        await wait.watch(nodes.named(victim.name))
        wait.back_off(most=60)
        return Progress(
            blockers=[Blocker(kind="finalizer", name=victim.name, message=message, remedy=remedy)]
        )
    return Progress(done=True, notes=notes)


@step("close-removal")
async def close_removal(site: Site, ask: AboutVictim, wait: Wait) -> Progress:
    await _release_locks(site, ask.operation_id, ask.victim.control_plane)
    stored = await REMOVALS.read(site.kube, ask.victim.target)
    if stored and stored.value.operation_id == ask.operation_id:
        return Progress(done=await REMOVALS.delete(site.kube, ask.victim.target, stored))
    return Progress(done=True)


@step("undo")
async def undo(site: Site, ask: Undo, wait: Wait) -> Undoing:
    """Takes back exactly what the record says was ours."""
    stored = await REMOVALS.read(site.kube, ask.target)
    if stored is None or stored.value.run != ask.envelope.run:
        return Undoing(done=True, not_ours=stored is not None)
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
            site.kube, group, lambda old: (old or GroupRecord(name=group)).but(stopped=stopped)
        )
    notes = []
    if machine := await own_machine(site, victim):
        # Keeps the controller from starting it again. Our hooks stay, so nothing else goes on.
        found = await nodes.read_node(site.kube, victim.name)
        if machine.deleted or (found and found.deleted):
            await management_of(site).annotate(machine, {ABORTED: "true"})
            notes.append(f"{machine} stays held. To take it up: offramp remove {victim.target}")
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


async def _release_locks(site: Site, operation_id: str, control_plane: bool) -> None:
    """Also those of this operation's earlier runs, whose member is gone or was never asked for."""
    for lock in (site.membership, site.turn) if control_plane else ():
        if (held := await lock.read()) and held.value.operation_id == operation_id:
            await lock.release(held.value.run)
