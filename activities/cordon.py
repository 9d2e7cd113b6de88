"""Keeping a node cordoned, and checking before an irreversible step that it is still empty."""

from activities.hooks import annotation_blockers
from activities.protocol import AboutVictim, Progress
from activities.record import own_node, own_record
from activities.step import step
from activities.wait import Wait
from offramp.kube.nodes import read_node, set_out_of_service
from offramp.kube.pods import pods_on
from offramp.model.cluster import Node
from offramp.model.config import Phase
from offramp.model.names import EXCLUDE_FROM_LOAD_BALANCERS
from offramp.model.removal import RemovalRecord
from offramp.model.status import Blocker
from offramp.rules.new_pods import NEW_PODS, why_drain_no_longer_holds
from offramp.site import Site


async def cordon(
    site: Site, ask: AboutVictim, record: RemovalRecord, node: Node, wait: Wait
) -> RemovalRecord:
    """`node` must be freshly read. Does nothing if it is out of service already."""
    cordons, excludes = not node.cordoned, EXCLUDE_FROM_LOAD_BALANCERS not in node.labels
    if record.cordoned_at and not cordons and not excludes:
        return record
    again = cordons and record.cordoned_at is not None
    now = site.kube.now().replace(microsecond=0)
    record = await own_record(
        site,
        ask,
        cordoned=record.cordoned or cordons,
        excluded=record.excluded or excludes,
        cordoned_at=now if cordons else record.cordoned_at or now,
    )
    if cordons or excludes:
        wait.fence()
        await set_out_of_service(site.kube, node.name, node.uid, True, cordons, excludes)
    if again:
        wait.notes.append(f"{node.name} was found uncordoned, and has been cordoned again")
    elif cordons or excludes:
        wait.mention(f"cordoned {node.name} and took it out of load balancers")
    return record


async def changes_since_drain(
    site: Site, ask: AboutVictim, record: RemovalRecord, wait: Wait
) -> list[Blocker]:
    """Days may have passed since the drain and the hooks, so nothing they found is assumed."""
    victim = ask.victim
    # A kubelet whose etcd member has gone starts no pod.
    if record.member_gone:
        return []
    # Until the point of no return, a Node of the same name ends the removal.
    node = await (read_node(site.kube, victim.name) if record.committed else own_node(site, victim))
    if node is None or node.uid != victim.node_uid:
        return []
    blockers = annotation_blockers(victim, node, Phase.PRE_TERMINATE, ask.released)
    if victim.owner:  # Cluster API drains once more by itself.
        return blockers
    await cordon(site, ask, record, node, wait)
    if NEW_PODS not in ask.released:
        pods = await site.fresh(pods_on(victim.name))
        if landed := why_drain_no_longer_holds(record, node, pods, site.kube.now()):
            blockers.append(landed)
    return blockers


@step("check-drained", long=True)
async def check_drained(site: Site, ask: AboutVictim, wait: Wait) -> Progress:
    """Waits, while abort is still possible, until nothing new is on the node."""
    blockers = await changes_since_drain(site, ask, await own_record(site, ask), wait)
    if blockers:
        await wait.watch_node(ask.victim.name)
        await wait.watch(pods_on(ask.victim.name))
        wait.back_off(most=30)
    return Progress(done=not blockers, blockers=blockers)
