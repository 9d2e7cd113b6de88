"""Destroying the machine, and deleting its Node."""

from activities.cordon import changes_since_drain
from activities.hooks import retry
from activities.protocol import AboutVictim, Progress
from activities.record import own_record
from activities.step import step
from activities.wait import Wait
from offramp.kube import nodes
from offramp.model.config import ProviderType
from offramp.model.removal import Power
from offramp.model.status import Blocker
from offramp.rules.departure import machine_is_gone, rejoined
from offramp.rules.hooks import release_command
from offramp.rules.shutdown import left_running
from offramp.site import Site

DESTROY = "destroy"


async def _commit_if_unchanged(site: Site, ask: AboutVictim, wait: Wait) -> Progress | None:
    """Checks, before every attempt, what the earlier steps established."""
    victim, record = ask.victim, await own_record(site, ask)
    blockers = await changes_since_drain(site, ask, record, wait)
    if record.committed:  # A hook can no longer hold it, but a pod must still not be lost.
        blockers = [blocker for blocker in blockers if blocker.kind != "hook"]
    if record.member_gone and not victim.owner:
        topology = await site.topology()
        if topology.distribution.rejoins:
            blockers += filter(None, [rejoined(victim, await site.with_etcd(topology))])
    if blockers:
        wait.back_off(most=5)
        return Progress(blockers=blockers, withdrawn=not record.committed)
    if not record.committed:
        await own_record(site, ask, committed=True)
    return None


@step("destroy-machine", long=True)
async def destroy_machine(site: Site, ask: AboutVictim, wait: Wait) -> Progress:
    victim, commands = ask.victim, site.commands(ask.operation_id)
    machine, name = victim.machine, victim.provider or ""
    provider = commands.provider(name)
    if obstacle := await _commit_if_unchanged(site, ask, wait):
        return obstacle

    def waiting(message: str, first: str = "If it is gone") -> Progress:
        remedy = f"{first}: {release_command(victim.target, DESTROY)}"
        return Progress(
            blockers=[Blocker(kind="provider", name=DESTROY, message=message, remedy=remedy)]
        )

    if provider.type is ProviderType.MANUAL:
        wait.again_in(3600)
        identity = machine.identity or "no provider ID"
        message = f"a person must destroy {machine.node} ({identity})"
        if victim.member_id:
            message += "; be quick, for " + left_running(
                victim, (await site.topology()).distribution
            )
        return waiting(message, "When it is gone")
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
    alive = node is not None and not reply.done and await nodes.kubelet_is_alive(site.kube, node)
    if machine_is_gone(reply.done, power if provider.status else None, alive):
        return Progress(done=True, notes=[f"provider {name} destroyed {machine.node}"])
    retry(reply, wait)
    return waiting(reply.message + (f"; its status is {power}" if provider.status else ""))


@step("delete-node")
async def delete_node(site: Site, ask: AboutVictim, wait: Wait) -> Progress:
    victim = ask.victim
    assert victim.node_uid is not None
    if victim.provider:  # Its machine has gone, and with it anything that could be lost.
        await own_record(site, ask, committed=True)
    elif obstacle := await _commit_if_unchanged(site, ask, wait):
        return obstacle
    wait.fence()
    node = await nodes.delete_node(site.kube, victim.name, victim.node_uid)
    notes = [f"deleted Node {victim.name}"]
    if node:
        message = f"Node {victim.name} is held by the finalizer {', '.join(node.finalizers)}"
        remedy = "Let its owner finish, or remove it with kubectl edit node."
        await wait.watch_node(victim.name)
        wait.back_off(most=60)
        return Progress(
            blockers=[Blocker(kind="finalizer", name=victim.name, message=message, remedy=remedy)]
        )
    return Progress(done=True, notes=notes)
