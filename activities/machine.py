"""Destroying the machine, and deleting its Node."""

from activities.hooks import retry
from activities.protocol import AboutVictim, Progress
from activities.record import commit
from activities.step import step
from activities.wait import Wait
from offramp.kube import nodes
from offramp.model.config import ProviderType
from offramp.model.removal import Power
from offramp.model.status import Blocker
from offramp.rules.departure import machine_is_gone
from offramp.rules.hooks import release_command
from offramp.site import Site

DESTROY = "destroy"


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
        identity = machine.identity or "no provider ID"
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
    alive = node is not None and not reply.done and await nodes.kubelet_is_alive(site.kube, node)
    if machine_is_gone(reply.done, power if provider.status else None, alive):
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
        await wait.watch_node(victim.name)
        wait.back_off(most=60)
        return Progress(
            blockers=[Blocker(kind="finalizer", name=victim.name, message=message, remedy=remedy)]
        )
    return Progress(done=True, notes=notes)
