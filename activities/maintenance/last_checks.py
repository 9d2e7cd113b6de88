"""What must hold at the moment when a host may be stopped, however long the drain took."""

from dataclasses import dataclass, replace

from activities.maintenance.boot import with_boot_id
from activities.node.claim import read_victim_node
from activities.node.cordon import changes_since_drain
from activities.node.etcd import MemberInput, move_leadership_away
from activities.node.permission import require_permission
from activities.node.turn import try_for_turn
from activities.runtime import ActivityLoop, ActivityResult
from offramp.cluster.cluster import Cluster
from offramp.kube.pods import pods_on
from offramp.model.claim import Claim
from offramp.model.errors import RetryableError, Superseded
from offramp.model.kubernetes import Node, Pod
from offramp.model.maintenance import MaintenanceState
from offramp.rules.node.node_pods import as_they_are, pod_starts
from offramp.rules.node.proof import is_same_machine


@dataclass
class MayStop:
    node: Node
    pods: list[Pod] | None = None
    """The node's pods, if the checks have just listed them."""

    def note_pods(self, pods: list[Pod]) -> None:
        self.pods = pods


async def await_new_heartbeats(cluster: Cluster, params: MemberInput) -> None:
    """This may take many seconds, so it comes before the checks that must be fresh."""
    if params.victim.member_id:
        await cluster.etcd.await_new_heartbeats(await cluster.topology())


async def check_before_stopping(
    cluster: Cluster, params: MemberInput, claim: Claim, loop: ActivityLoop, is_drained: bool = True
) -> MayStop | ActivityResult:
    """If the machine may not stop now, the result says what to wait for."""
    victim = params.victim
    node = await read_victim_node(cluster, victim)
    if node is None or not is_same_machine(victim.machine, node):
        raise Superseded(f"the Node {victim.name} is gone, or is now another machine's")
    node, state = await with_boot_id(cluster, victim, node), claim.maintenance
    if not (node.has_kubelet or node.boot_id):
        if not (state and state.work.by_power):
            raise RetryableError(f"the host of {victim.name} does not say which boot ID it has")
        node = replace(node, boot_id="unknown")  # Whichever it has after a power cut is new.
    await require_permission(cluster, params, claim, loop)
    seen = MayStop(node)
    if is_drained and (
        blockers := await changes_since_drain(cluster, params, claim, loop, seen.note_pods)
    ):
        loop.back_off(most=5)
        return ActivityResult(blockers=blockers)
    if not victim.control_plane:
        return seen
    topology = await cluster.with_etcd(await cluster.topology(), victim)
    if not (turn := await try_for_turn(cluster, params, claim, topology)).done:
        loop.again_in(0.5)
        return turn
    if topology.etcd and topology.etcd.leader in (None, victim.member_id):
        observation = await cluster.etcd.observe(topology, victim)
        if await move_leadership_away(cluster, params, topology, observation, loop):
            loop.again_in(0)
            return ActivityResult()
    return MayStop(node)  # Those checks take a while, so its pods are listed again.


async def with_baseline(
    cluster: Cluster, state: MaintenanceState, seen: MayStop
) -> MaintenanceState:
    """Adds what the proof will compare with."""
    node = seen.node
    pods = await cluster.fresh(pods_on(node.name)) if seen.pods is None else seen.pods
    return state.but(
        boot_id=node.boot_id,
        pod_starts=pod_starts(pods),
        # What earlier work on the host has broken must not pass for how the node was.
        node_pods=state.node_pods if state.out_since else as_they_are(node, pods),
        out_since=state.out_since or cluster.kube.now(),
    )
