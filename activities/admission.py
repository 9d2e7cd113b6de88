"""Before anything changes: pin the victim, judge its removal, and wait its turn."""

import uuid

from pydantic import Field
from temporalio import activity

from activities.protocol import AboutVictim, Ask, Progress
from activities.record import own_machine, own_record
from activities.runs import as_holder, is_closed, latest_run, worker_boots
from activities.step import STATION, step
from activities.wait import Wait
from offramp.host.processes import boot_id
from offramp.kube.nodes import ALL_NODES, read_node
from offramp.kube.records import REMOVALS
from offramp.model.cluster_api import ABORTED, PRE_TERMINATE_HOOK
from offramp.model.config import Phase
from offramp.model.errors import BadInput, Refused, Trouble
from offramp.model.limits import Inherited
from offramp.model.names import Target, WorkflowId
from offramp.model.removal import RemovalRecord, RemovalRequest, Victim
from offramp.model.status import Blocker
from offramp.ownership import refuse_if_owned
from offramp.rules.admission import (
    why_control_plane_needs,
    why_never,
    why_not_as_planned,
    why_not_this_worker,
)
from offramp.rules.cluster_api import inherit
from offramp.rules.control_plane import unknowns
from offramp.rules.departure import may_overtake, needed, why_it_must_wait
from offramp.rules.topology import Topology
from offramp.site import Site
from offramp.survey.hosting import why_we_depend_on
from offramp.survey.owners import inherited_from, management_of
from offramp.survey.victims import pin, survey


class Admit(Ask):
    request: RemovalRequest


class Admission(Progress):
    record: RemovalRecord | None = None
    inherited: Inherited = Field(default_factory=Inherited)
    hooks: dict[Phase, list[str]] = Field(default_factory=dict)


@step("admit")
async def admit(site: Site, ask: Admit, wait: Wait) -> Admission:
    request, expected = ask.request, ask.request.expected
    await site.identify()
    hooks = {
        p: [h.name for h in site.config.hooks_in(p)] for p in (Phase.PRE_DRAIN, Phase.PRE_TERMINATE)
    }
    if refusal := why_not_this_worker(request, site.uid, hooks.values()):
        raise refusal
    if request.after and (before := await latest_run(request.after)) and before.open:
        name = WorkflowId.parse(request.after).target
        wait.again_in(0.25)
        message, remedy = f"{name} leaves first", f"See how it goes: offramp status {name}"
        return Admission(blockers=[Blocker(kind="turn", name=name, message=message, remedy=remedy)])
    try:
        target = Target.parse(request.target)
        topology = await survey(site, [target], await _topology(site, target, wait))
        pinned = await pin(site, target, topology, request.provider, owner_uid=request.owner_uid)
    except BadInput as error:
        raise Refused(error.cause, error.remedy) from None

    record, is_new = pinned.record, pinned.record is None
    notes: list[str] = []
    if record is None:
        victim = pinned.victim.but(group=request.group or pinned.victim.group)
        if request.machine and not victim.node_uid:
            victim = victim.but(machine=request.machine)
        if refusal := why_never(victim, request, topology) or await _why_we_depend_on(
            site, victim, topology
        ):
            raise refusal
        if refusal := why_control_plane_needs(victim, topology):
            if not request.is_patient:
                raise refusal
            wait.again_in(1)
            return Admission(blockers=[needed(victim, refusal)])
        record = RemovalRecord(operation_id=str(uuid.uuid4()), victim=victim)
        if topology.etcd and victim.member_id and not request.owner_uid:
            record.voters_after = len(topology.etcd.without(victim.member_id).voters)
            if request.group and pinned.group and pinned.group.spec:
                # A group that shrinks may lose a dead member meanwhile, and need not replace it.
                record.voters_after = min(record.voters_after, pinned.group.spec.replicas)
        notes = [f"admitted {_describe(victim)}", *unknowns(victim, topology).values()]
    elif refusal := why_not_as_planned(record.victim, expected):
        raise refusal
    elif record.run not in ("", ask.envelope.run):
        if record.run != expected.abandoned_run:
            await refuse_if_owned(site, activity.client(), request.target, record.run, record.by)
        notes = [f"took up an earlier removal of {_describe(record.victim)}"]

    # The rollback of a failed join has a record and no run. Its member must go in any case.
    if (provider := record.victim.provider) and not record.committed and (record.run or is_new):
        checked = await site.commands(record.operation_id).check(provider, record.victim.machine)
        if checked.refusal and not request.is_patient:
            raise checked.refusal
        if checked.refusal:
            raise Trouble(checked.refusal.cause, checked.refusal.remedy)
        notes += filter(None, [checked.warning])

    def claim(current: RemovalRecord | None, seen: RemovalRecord = record) -> RemovalRecord:
        if current and current.run not in (seen.run, ask.envelope.run):
            return current  # Another run has claimed it since we looked.
        mine = (current or seen).but(run=ask.envelope.run, by=request.by, aborting=False)
        return mine.but(voters_after=expected.voters_after or mine.voters_after)

    wait.fence()
    inherited = inherited_from(pinned.group)
    if machine := await own_machine(site, record.victim):
        management, owner = management_of(site), record.victim.owner
        hook = {PRE_TERMINATE_HOOK: "offramp"} if owner and owner.member_is_ours else {}
        await management.annotate(machine, {ABORTED: None, **hook})
        inherited = inherit(inherited, await management.lineage(machine, management.fresh))
    record = await REMOVALS.update(site.kube, record.victim.target, claim)
    if record.run != ask.envelope.run:
        wait.again_in(0)
        return Admission()
    return Admission(done=True, notes=notes, record=record, inherited=inherited, hooks=hooks)


async def _topology(site: Site, target: Target, wait: Wait) -> Topology:
    """A worker needs only itself read afresh, which spares a scale-down one list for each."""
    node = await read_node(site.kube, target.name) if target.kind == "node" else None
    if node is None or node.labelled_control_plane:
        return await site.topology()
    others = [other for other in await wait.watch(ALL_NODES) if other.name != node.name]
    return await site.topology([node, *others])


async def _why_we_depend_on(site: Site, victim: Victim, topology: Topology) -> Refused | None:
    node = topology.node_of(victim)
    boots = await worker_boots(site.name) if node and node.boot_id == boot_id() else ()
    return await why_we_depend_on(site, node, STATION.get().temporal_address, boots)


@step("take-turn")
async def take_turn(site: Site, ask: AboutVictim, wait: Wait) -> Progress:
    """One live control-plane machine leaves at a time. A dead one may overtake."""
    victim, record = ask.victim, await own_record(site, ask)
    topology = await site.with_etcd(await site.topology(), victim)
    overtakes = may_overtake(victim, topology)
    wait.again_in(0.5)
    if not overtakes:
        held = await site.turn.read()
        ours = held is not None and held.value.operation_id == ask.operation_id
        if ours and held:
            await site.turn.renew(as_holder(ask), held)
        elif blocker := await site.turn.obstacle(ask.envelope.run, is_closed):
            return Progress(blockers=[blocker.but(kind="turn")])
    if not record.committed and (blocker := why_it_must_wait(victim, record, topology)):
        await site.turn.release(ask.envelope.run)
        return Progress(blockers=[blocker])
    return Progress(done=overtakes or await site.turn.take(as_holder(ask)) is not None)


def _describe(victim: Victim) -> str:
    parts = {
        "Node": victim.node_uid,
        "member": victim.member_id,
        "machine": victim.machine.identity,
    }
    return f"{victim.name} ({', '.join(f'{k} {v}' for k, v in parts.items() if v)})"
