"""Making one machine for a group, seeing it join, and preparing its removal if it does not."""

from activities.hooks import retry
from activities.protocol import Ask, Progress
from activities.record import own_group
from activities.step import step
from activities.wait import Wait
from offramp.kube.nodes import read_node, set_metadata
from offramp.kube.records import GROUP_RECORDS, REMOVALS
from offramp.model.base import Json, digest
from offramp.model.cluster import Node, Role
from offramp.model.config import ProviderType
from offramp.model.duration import format_duration
from offramp.model.errors import Refused, Superseded, Trouble
from offramp.model.names import ZONE_LABEL, is_object_name
from offramp.model.removal import Power, RemovalRecord, RemovalRequest
from offramp.model.rollout import AdditionRequest, GroupRecord, Joining, Known
from offramp.model.status import Blocker, Subject
from offramp.rules.hooks import release_command
from offramp.rules.joining import (
    is_anothers,
    left_behind,
    why_join_failed,
    why_not_joined,
)
from offramp.site import Site

CREATE = "create"


class AboutJoin(Ask):
    request: AdditionRequest
    last: bool = False
    """Its time is up. It still gets one look, for the time may have passed with no worker."""


class Create(AboutJoin):
    confirmed: bool = False
    """A person says that the machine exists."""


class Watch(AboutJoin):
    soaking: bool = False


class GiveUp(AboutJoin):
    why: str


class Joined(Progress):
    failed: str = ""
    subject: Subject | None = None
    rollback: RemovalRequest | None = None

    @property
    def urgent(self) -> bool:
        return super().urgent or bool(self.failed)


async def _joining(site: Site, request: AdditionRequest, **changes: object) -> Joining:
    name = request.machine.node

    def change(record: GroupRecord | None) -> GroupRecord:
        if record is None or name not in record.joining:
            raise Superseded(f"group {request.group} is no longer waiting for {name}")
        record.joining[name] = record.joining[name].but(**changes)
        return record

    if stored := await GROUP_RECORDS.read(site.kube, request.group):
        await own_group(site, stored.value)
    return (await GROUP_RECORDS.update(site.kube, request.group, change)).joining[name]


@step("create-machine", long=True)
async def create_machine(site: Site, ask: Create, wait: Wait) -> Joined:
    request, commands = ask.request, site.commands(ask.request.operation_id)
    machine, joining = request.machine, await _joining(site, request)
    if joining.created or joining.failed:
        return Joined(done=True, failed=joining.failed)

    async def created(said: Json) -> Joined:
        node, provider_id = str(said.get("node") or machine.node), str(said.get("providerID") or "")
        if not is_object_name(node):
            return Joined(failed="the provider printed a node that is not a Node's name")
        await _joining(site, request, created=True, node=node, provider_id=provider_id[:500])
        return Joined(done=True, notes=[f"provider {request.provider} created {node}"])

    def waiting(message: str, remedy: str) -> Joined:
        return Joined(
            blockers=[Blocker(kind="provider", name=CREATE, message=message, remedy=remedy)]
        )

    release = release_command(machine.node, CREATE)
    manual = commands.provider(request.provider).type is ProviderType.MANUAL
    if ask.confirmed or (manual and await wait.watch_node(machine.node)):
        return await created({})
    if manual and not ask.last:
        where = f" in zone {machine.zone}" if machine.zone else ""
        message = f"a person must create {machine.node} ({machine.role} {machine.version}){where}"
        return waiting(message, f"Join it under that name, or: {release}")
    if joining.asked:
        # The last call's answer was lost. If the machine exists, it is not asked for again.
        power, said = await commands.power(request.provider, machine)
        if power in (Power.RUNNING, Power.OFF) or await read_node(site.kube, machine.node):
            return await created(said)
    if ask.last:
        return _too_late(request, "it was never created")
    await _joining(site, request, asked=True)
    wait.fence()
    reply = await commands.ask(
        request.provider,
        "create",
        machine,
        template=request.template,
        labels=request.labels,
        group=request.group,
    )
    if reply.done:
        return await created(reply.fields)
    await _joining(site, request, asked=not reply.exited)
    retry(reply, wait)
    return waiting(reply.message, f"Mend the provider, or: offramp abort group/{request.group}")


@step("await-join", long=True)
async def await_join(site: Site, ask: Watch, wait: Wait) -> Joined:
    """Waits until it has joined; while soaking, watches that it stays so."""
    request = ask.request
    joining = await _joining(site, request)
    await wait.watch_node(joining.node)  # Only for when to look: a verdict may destroy a machine.
    node = await read_node(site.kube, joining.node)
    if node is None:
        why: str | None = f"Node {joining.node} has not registered"
    elif failed := await _why_failed(site, joining, node):
        return Joined(failed=failed)
    else:
        await _claim(site, joining, node)
        topology = None
        if request.machine.role is Role.CONTROL_PLANE:
            wait.again_in(0.5)
            topology = await site.with_etcd(await site.topology())
            if topology.etcd_trouble:
                raise topology.etcd_trouble
        why = why_not_joined(node, topology, stacked=joining.members_before is not None)
    if why is None:
        assert node is not None
        return Joined(
            done=not ask.soaking, subject=Subject(kind="Node", name=node.name, uid=node.uid)
        )
    if ask.soaking:
        return Joined(failed=f"{why}, within minReady of joining")
    if ask.last:
        return _too_late(request, why)
    remedy = f"Look at the machine, or roll it back: offramp abort group/{request.group}"
    return Joined(blockers=[Blocker(kind="join", name=joining.node, message=why, remedy=remedy)])


def _too_late(request: AdditionRequest, why: str) -> Joined:
    return Joined(failed=f"it did not join within {format_duration(request.join_timeout)} ({why})")


async def _why_failed(site: Site, joining: Joining, node: Node) -> str | None:
    if joining.node_uid is None and is_anothers(joining, node, await GROUP_RECORDS.all(site.kube)):
        return f"the provider named Node {node.name}, which is another machine's"
    return why_join_failed(joining.request, joining.provider_id, node)


async def _claim(site: Site, joining: Joining, node: Node) -> None:
    request = joining.request
    if joining.node_uid != node.uid:
        await _joining(site, request, node_uid=node.uid)
    labels = dict(request.labels)
    if request.machine.zone and not node.zone:
        labels[ZONE_LABEL] = request.machine.zone
    if any(node.labels.get(key) != value for key, value in labels.items()):
        await set_metadata(site.kube, node, "labels", labels)


@step("enrol")
async def enrol(site: Site, ask: AboutJoin, wait: Wait) -> Progress:
    """One write moves it from joining to the fleet, so that it never counts twice or not at all."""

    def change(record: GroupRecord | None) -> GroupRecord:
        if record is None:
            raise Superseded(f"group {ask.request.group} is gone")
        joining = record.joining.pop(ask.request.machine.node, None)
        if joining and joining.node_uid and not joining.failed:
            stamp = digest(ask.request.template)
            record.fleet[joining.node_uid] = Known(name=joining.node, stamp=stamp, newcomer=True)
        return record

    if stored := await GROUP_RECORDS.read(site.kube, ask.request.group):
        await own_group(site, stored.value)
    await GROUP_RECORDS.update(site.kube, ask.request.group, change)
    return Progress(done=True)


@step("give-up-on-join")
async def give_up(site: Site, ask: GiveUp, wait: Wait) -> Joined:
    """Stops the group, and pins what the join left behind for an ordinary removal to take."""
    request = ask.request
    joining = await _joining(site, request, failed=ask.why)

    def stop(record: GroupRecord | None) -> GroupRecord:
        assert record is not None
        return record.but(stopped=record.stopped or f"{joining.node} failed to join: {ask.why}")

    if not joining.ended:  # Or the group has stopped already, and may have been resumed since.
        await GROUP_RECORDS.update(site.kube, request.group, stop)
    topology = await site.topology()
    if joining.members_before is not None:
        topology = await site.with_etcd(topology)
        if topology.etcd_trouble:
            raise topology.etcd_trouble
    try:
        victim = left_behind(joining, topology, await GROUP_RECORDS.all(site.kube))
    except Refused as doubt:
        raise Trouble(doubt.cause, doubt.remedy) from None
    name = victim.target
    record = RemovalRecord(operation_id=request.operation_id, victim=victim)
    await REMOVALS.update(site.kube, name, lambda old: old or record)
    reason = "it failed to join"
    rollback = RemovalRequest(
        cluster=request.cluster, target=name, group=request.group, reason=reason
    )
    return Joined(done=True, rollback=rollback)
