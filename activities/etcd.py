"""Moving etcd's leadership, and removing a member."""

import time
from dataclasses import dataclass

from pydantic import Field
from temporalio import activity

from activities.cordon import changes_since_drain
from activities.protocol import AboutVictim, Progress
from activities.record import own_record
from activities.runs import as_holder, is_closed
from activities.step import step
from activities.wait import Wait
from offramp.etcd.cluster import Sighting
from offramp.etcd.errors import EtcdError, EtcdTrouble, Fault
from offramp.kube.records import GROUP_RECORDS, REMOVALS
from offramp.model.removal import RemovalRecord, Victim
from offramp.model.status import Blocker
from offramp.rules.departure import (
    FRESH_SECONDS,
    may_withdraw,
    member_namesake,
    why_it_must_wait,
    why_it_waits_for_a_join,
)
from offramp.rules.successor import successors
from offramp.rules.topology import Topology
from offramp.site import Site


class AboutMember(AboutVictim):
    successors: list[str] = Field(default_factory=list)


@step("transfer-leadership")
async def transfer_leadership(site: Site, ask: AboutMember, wait: Wait) -> Progress:
    await own_record(site, ask)
    topology = await site.topology()
    sighting = await site.etcd.sight(topology, ask.victim)
    if not sighting.view.probed:
        return Progress(skipped=f"{sighting.access} offers no way to move leadership")
    moved = await _move_leadership_away(site, ask, topology, sighting, wait)
    return Progress(done=True) if moved else Progress(skipped="not a reachable leader")


async def _move_leadership_away(
    site: Site, ask: AboutMember, topology: Topology, sighting: Sighting, wait: Wait
) -> bool:
    """True once a survivor confirms that it moved; False if there is nothing to move."""
    view = sighting.view
    member = view.member(ask.victim.member_id)
    if member is None or not member.answers or not view.probed:
        return False
    if view.leader is None:
        raise EtcdTrouble("etcd has no agreed leader", "Check its members: offramp doctor")
    if view.leader != member.id:
        return False
    leaving = [record.victim.member_id or "" for record in await REMOVALS.readable(site.kube)]
    for heir in successors(view, member.id, leaving, ask.successors):
        wait.fence()
        try:
            await sighting.move_leader(heir.id)
        except EtcdError as error:
            if error.fault is Fault.NEEDS_A_PERSON:
                raise
        sighting = await site.etcd.sight(topology, ask.victim)
        if (leader := sighting.view.member(sighting.view.leader)) and leader.id != member.id:
            wait.notes.append(f"moved etcd leadership from {member.label} to {leader.label}")
            activity.metric_meter().create_counter(
                "offramp_leader_transfers", "Times that etcd leadership was moved"
            ).add(1, {"cluster": site.name})
            return True
        if leader is None:
            break
    raise EtcdTrouble(
        f"no healthy voter has taken etcd leadership from {member.label}",
        "Check the other members: offramp doctor",
    )


@step("check-etcd-member")
async def check_member(site: Site, ask: AboutMember, wait: Wait) -> Progress:
    """Waits, while abort is still possible, until the member could go."""
    victim, record = ask.victim, await own_record(site, ask)
    if record.committed and (record.member_gone or not victim.owner):
        return Progress(done=True) if victim.member_id else Progress(skipped="it has no member")
    blockers = await changes_since_drain(site, ask, record, wait)
    topology = await site.with_etcd(await site.topology(), victim)
    group = await GROUP_RECORDS.read(site.kube, victim.group) if victim.group else None
    obstacle = (
        why_it_waits_for_a_join(victim, group.value if group else None, topology)
        or why_it_must_wait(victim, record, topology)
        or member_namesake(victim, topology)
    )
    if not obstacle and victim.member_id:
        obstacle = await site.membership.obstacle(ask.envelope.run, is_closed)
    if blockers := blockers + ([obstacle] if obstacle else []):
        return Progress(blockers=blockers)
    if victim.member_id is None:
        return Progress(skipped="etcd is external" if site.etcd.external else "it has no member")
    return Progress(done=True)


@dataclass
class _InFlight:
    since: float | None
    """When a request last went out whose fate is unknown."""
    accepted: bool = False

    @property
    def age(self) -> float | None:
        return None if self.since is None else time.monotonic() - self.since


@step("remove-etcd-member")
async def remove_member(site: Site, ask: AboutMember, wait: Wait) -> Progress:
    """Under the lock, and all in one attempt: probe, move leadership, probe, remove."""
    victim, run = ask.victim, ask.envelope.run
    record = await own_record(site, ask)
    flight = wait.keep(_InFlight, lambda: _InFlight(time.monotonic() if record.committed else None))
    if not record.member_gone:
        if not record.committed and (
            blockers := await changes_since_drain(site, ask, record, wait)
        ):
            await site.membership.release(run)
            return Progress(blockers=blockers, withdrawn=True)
        if blocker := await site.membership.obstacle(run, is_closed):
            return Progress(blockers=[blocker], withdrawn=not record.committed)
        if progress := await _attempt(site, ask, record, flight, wait):
            return progress
        await own_record(site, ask, committed=True, member_gone=True)
        wait.notes.append(f"removed etcd member {victim.member_id}")
    await site.membership.release(run)
    await site.etcd.tidy(victim)
    return Progress(done=True)


async def _attempt(
    site: Site, ask: AboutMember, record: RemovalRecord, flight: _InFlight, wait: Wait
) -> Progress | None:
    """None once the member is confirmed gone."""
    victim, me = ask.victim, as_holder(ask)
    wait.again_in(0.5)
    if (held := await site.membership.take(me)) is None:
        return Progress()
    topology = await site.topology()
    try:
        sighting = await site.etcd.sight(topology, victim, to_remove=flight.since is None)
    except EtcdTrouble as trouble:
        return await _withdraw(site, ask, record, flight, Blocker.of(trouble), listed=False)
    probed_at = time.monotonic()
    topology = topology.seeing(sighting.view)
    if blocker := member_namesake(victim, topology):
        return await _withdraw(site, ask, record, flight, blocker, listed=False)
    if await sighting.has_left(victim):
        if sighting.registry:  # It acted in its own time, after we had reconnected.
            site.kube.reconnect()
        return None
    if (said := await sighting.standing_request(victim)) is not None:
        wait.again_in(0.25)
        return Progress(blockers=[_with_the_distribution(victim, topology, said)])
    listed = sighting.view.confirmed and sighting.view.member(victim.member_id) is not None
    if blocker := why_it_must_wait(victim, record, topology):
        return await _withdraw(site, ask, record, flight, blocker, listed)
    if not listed:
        raise EtcdTrouble(
            f"{sighting.access} no longer lists {victim.name}, but does not say that it left",
            "Configure a way to etcd in offramp.yaml, so that Offramp can see for itself.",
        )
    if not sighting.view.probed and flight.since is not None:
        flight.since = None  # No request stands after all; look again, at fresh heartbeats.
        return Progress()
    try:
        if await _move_leadership_away(site, ask, topology, sighting, wait):
            wait.again_in(0)
            return Progress()
    except EtcdTrouble as trouble:
        return Progress(blockers=[Blocker.of(trouble)])

    await own_record(site, ask, committed=True)
    if not await site.membership.renew(me, held):
        return Progress()
    if time.monotonic() - probed_at > FRESH_SECONDS:
        raise EtcdTrouble("the API server is too slow for a verdict on quorum to stay fresh")
    wait.fence()
    earlier, flight.since = flight.since, time.monotonic()
    try:
        await sighting.remove(victim)
    except EtcdError as error:
        if error.fault in (Fault.NOT_NOW, Fault.NEEDS_A_PERSON):
            flight.since = earlier
        if error.fault is not Fault.GONE:
            return Progress(blockers=[Blocker.of(error)])
    finally:
        if flight.since is not earlier:
            site.kube.reconnect()  # The victim's API server hangs from this moment on.
    if flight.accepted:
        raise EtcdTrouble(
            f"the removal of member {victim.member_id} was reported done, but etcd still lists it",
            "Check that etcd.command passes its arguments on to etcdctl.",
        )
    flight.accepted = True
    wait.again_in(0)
    return Progress()


async def _withdraw(
    site: Site,
    ask: AboutMember,
    record: RemovalRecord,
    flight: _InFlight,
    blocker: Blocker,
    listed: bool,
) -> Progress:
    """Steps back if it may, so that a repair can have the lock."""
    if not may_withdraw(flight.age, listed):
        return Progress(blockers=[blocker])
    if record.committed and not ask.victim.owner:  # A Machine's deletion cannot be withdrawn.
        await own_record(site, ask, committed=False)
    await site.membership.release(ask.envelope.run)
    return Progress(blockers=[blocker], withdrawn=True)


def _with_the_distribution(victim: Victim, topology: Topology, said: str) -> Blocker:
    message = f"{topology.distribution} has been asked to remove {victim.name}'s member"
    return Blocker(
        kind="distribution",
        name=topology.distribution,
        message=f"{message}: {said[:300]}" if said else message,
        remedy=f"If this lasts, read {topology.distribution}'s log on the other servers.",
    )
