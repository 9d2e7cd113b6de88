"""A removal's record in the cluster: the fence that every effect passes first."""

from temporalio import activity

from activities.protocol import AboutVictim
from activities.wait import Wait
from offramp.kube.nodes import read_node
from offramp.kube.records import REMOVALS
from offramp.model.cluster import Node
from offramp.model.cluster_api import Managed
from offramp.model.errors import Superseded
from offramp.model.names import Target
from offramp.model.removal import RemovalRecord, Victim
from offramp.model.rollout import GroupRecord
from offramp.site import Site
from offramp.survey.owners import management_of, why_paused
from offramp.temporal.operations import is_open


async def own_record(site: Site, ask: AboutVictim, **changes: object) -> RemovalRecord:
    """Reads the record, and writes `changes` to it. A run that does not own it stops here."""

    def change(record: RemovalRecord | None) -> RemovalRecord:
        if record is None or record.operation_id != ask.operation_id or record.aborting:
            raise Superseded(
                f"this removal of {ask.victim.target} has already been finished or aborted",
                "To remove it anew, run offramp remove.",
            )
        if record.run != ask.envelope.run:
            raise taken_over(record)
        return record.but(**changes)

    if ask.victim.owner and (machine := await own_machine(site, ask.victim)):
        management = management_of(site)
        if paused := why_paused(machine, await management.cluster(management.fresh)):
            raise paused
    return await REMOVALS.update(site.kube, ask.victim.target, change)


def taken_over(record: RemovalRecord) -> Superseded:
    started = f", started by {record.by}," if record.by else ""
    return Superseded(
        f"another run{started} has taken over the removal of {record.victim.target}, and goes on",
        "Follow, steer or abort it on the Temporal server where it runs.",
    )


async def commit(site: Site, ask: AboutVictim) -> None:
    """The point of no return, for a victim whose member we have not removed."""
    if not (await own_record(site, ask)).committed:
        await own_node(site, ask.victim)
        await own_record(site, ask, committed=True)


async def own_group(site: Site, record: GroupRecord) -> None:
    """Stops an addition whose group was taken over from another Temporal server."""
    rollout = Target("group", record.name).workflow_id(site.name)
    if record.run and await is_open(activity.client(), rollout, record.run) is None:
        raise Superseded(f"a rollout on another Temporal server has taken over group {record.name}")


async def own_machine(site: Site, victim: Victim) -> Managed | None:
    if victim.owner is None:
        return None
    management = management_of(site)
    return await management.machine(victim.owner.name, victim.owner.uid, management.fresh)


async def own_node(site: Site, victim: Victim) -> Node | None:
    """The victim's Node, or None if it is gone. A namesake ends the removal."""
    found = await read_node(site.kube, victim.name) if victim.node_uid else None
    if found and found.uid != victim.node_uid:
        raise Superseded(
            f"the Node {victim.name} was replaced by another of that name, which is left alone",
            "If that one should go too, run offramp remove again.",
        )
    return found


async def watch_own_node(site: Site, victim: Victim, wait: Wait) -> Node | None:
    """A watch may lag, so only a fresh read can say that it is gone or replaced."""
    node = await wait.watch_node(victim.name)
    return node if node and node.uid == victim.node_uid else await own_node(site, victim)
