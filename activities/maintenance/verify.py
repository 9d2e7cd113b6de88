"""Waiting for the proof that a node is back and well."""

from datetime import timedelta

from activities.maintenance.boot import with_boot_id
from activities.node.claim import require_maintenance, update_claim
from activities.node.cordon import cordon
from activities.node.hooks import unless_annotated
from activities.runtime import ActivityLoop, ActivityResult, After, VictimInput, define_activity
from activities.runtime.messages import not_needed
from offramp.cluster.api_servers import api_server_runs
from offramp.cluster.cluster import Cluster
from offramp.kube.daemon_sets import not_wanted_on
from offramp.kube.nodes import last_heartbeat, read_node
from offramp.kube.pods import pods_on
from offramp.model.base import digest
from offramp.model.blocker import Blocker
from offramp.model.duration import format_duration
from offramp.model.grant import SKIP_PROOF
from offramp.model.kubernetes import Node
from offramp.model.maintenance import MaintenanceState
from offramp.model.node import Victim
from offramp.rules.node.hooks import give_up_command
from offramp.rules.node.node_pods import missing_pods, pod_starts
from offramp.rules.node.proof import (
    NO_NEW_HEARTBEAT,
    Evidence,
    has_rebooted,
    is_registered_again,
    why_control_plane_is_not_back,
    why_node_is_not_back,
)
from offramp.work.kinds import kind_of

_LOOK_AFTER = timedelta(seconds=45)
_SETTLING = "its etcd and API server may restart once more under the new kubelet"


class VerifyInput(VictimInput):
    force: bool = False
    once: bool = False
    """After an abort, the node gets no more time to come back."""
    at_any_version: bool = False
    """A person has given the upgrade up, so the node need only be well."""

    def overrides(self) -> set[str]:
        return {SKIP_PROOF} if self.force else set()


class VerifyResult(ActivityResult):
    victim: Victim | None = None
    """The victim as the claim has it now, since its Node may have registered again."""
    not_proved: str = ""


@define_activity("verify", waits_long=True, after=After.PERMISSION)
async def verify(cluster: Cluster, params: VerifyInput, loop: ActivityLoop) -> VerifyResult:
    name, kube = params.victim.name, cluster.kube
    await loop.watch_node(name)
    watched_pods = await loop.watch(pods_on(name))
    claim, state = await require_maintenance(cluster, params)
    node, heartbeat = await read_node(kube, name), await last_heartbeat(kube, name)
    spared = not_needed(*unless_annotated(claim.victim, node))
    node = node and await with_boot_id(cluster, claim.victim, node)
    if node and is_registered_again(claim.victim, node):
        claim = await update_claim(cluster, params, victim=claim.victim.but(node_uid=node.uid))
        loop.notes.append(f"Node {name} was deleted, and the same machine has registered again")
    victim = claim.victim
    if params.force:
        return VerifyResult(skipped="forced", victim=victim)
    if (since := state.expected_since) is None:
        state = state.but(expected_since=(since := kube.now()), heartbeat=heartbeat)
        claim = await update_claim(cluster, params, maintenance=state)
    if node and node.uid == victim.node_uid and (state.work.drains or claim.cordoned_at):
        await cordon(cluster, params, claim, node, loop)
    # Nothing watches DaemonSets, so only those whose pod is missing are read, at each pass.
    unwanted = await not_wanted_on(kube, node, missing_pods(state, watched_pods)) if node else []
    seen = Evidence(kube.now(), node, heartbeat, watched_pods, unwanted)
    # A list of pods is costly. A watch can lag, so it may delay the proof, but never gives it.
    if params.once or not why_node_is_not_back(victim, state, seen):
        seen = Evidence(kube.now(), node, heartbeat, await cluster.fresh(pods_on(name)), unwanted)
    why = why_node_is_not_back(victim, state, seen)
    if node and victim.control_plane and not why:
        why = await _why_control_plane_is_not_back(cluster, victim, node)
    if node and state.is_upgraded:
        if not params.at_any_version:
            why = why or kind_of(state.work).why_not_proved(node, await cluster.topology([node]))
        why = await _why_not_settled(cluster, params, state, seen, why)
    if node and not why:
        rebooted = ", with a new boot ID" if has_rebooted(state, node) else ""
        rebooted += f", at {node.version}" if state.is_upgraded else ""
        notes = [f"{name} is back{rebooted}"]
        return VerifyResult(done=True, victim=victim, notes=notes, not_needed=spared)
    if params.once and why not in (NO_NEW_HEARTBEAT, _SETTLING):
        return VerifyResult(done=True, victim=victim, not_proved=why or "")
    limit = cluster.config.return_timeout
    is_overdue = bool(limit) and kube.now() - since > limit
    loop.back_off(most=5 if is_overdue else 1)
    if why != _SETTLING and (is_overdue or kube.now() - since > _LOOK_AFTER):
        why = await cluster.diagnosis.what_is_wrong(victim.machine, is_overdue) or why
    blocker = Blocker(kind="verify", name=name, message=f"{name} is not back yet: {why}")
    if is_overdue:
        give_up = give_up_command(name, claim.batch is not None)
        message = f"{name} is not back after {format_duration(limit)}: {why}"
        remedy = f"Offramp goes on when it is. To give up, and leave it out of service: {give_up}"
        blocker = Blocker(kind="overdue", name=name, message=message, remedy=remedy)
    return VerifyResult(blockers=[blocker], victim=victim)


async def _why_control_plane_is_not_back(
    cluster: Cluster, victim: Victim, node: Node
) -> str | None:
    topology = await cluster.with_etcd(await cluster.topology(), victim)
    pods = (pod for pod in topology.static_pods if pod.node == node.name)
    serves = node.labelled_api_server or any(pod.component == "kube-apiserver" for pod in pods)
    now = victim.but(machine=victim.machine.but(addresses=list(node.addresses)))
    runs = await api_server_runs(cluster, now, topology) if serves else None
    return why_control_plane_is_not_back(victim, topology, runs)


async def _why_not_settled(
    cluster: Cluster, params: VerifyInput, state: MaintenanceState, seen: Evidence, why: str | None
) -> str | None:
    """A new kubelet replaces the static pods, after it has already reported its version."""
    if not (static := pod_starts(pod for pod in seen.pods if pod.mirror)):
        return why
    pods = "" if why else digest(static)
    if pods != state.well_pods:
        state = state.but(well_pods=pods, well_since=seen.now)
        await update_claim(cluster, params, maintenance=state)
    has_settled = seen.now - (state.well_since or seen.now) >= cluster.config.upgrade_settle
    return why or (None if has_settled else _SETTLING)
