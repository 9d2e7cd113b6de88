"""Seeing to it that a control-plane machine's API server stops when its etcd member goes."""

import time

from activities.node.claim import require_claim, update_claim
from activities.runtime import ActivityLoop, ActivityResult, After, VictimInput, define_activity
from offramp.cluster.api_server_stop import stopping_manifest, stopping_pod
from offramp.cluster.api_servers import api_server_runs
from offramp.cluster.cluster import Cluster
from offramp.hosts.script import Answer
from offramp.kube.records import NODE_CLAIMS
from offramp.model.claim import Claim
from offramp.rules.node import shutdown
from offramp.rules.node.last_checks import rejoined
from offramp.rules.node.protections import protections_of
from offramp.rules.topology import Topology

_RESTART_SECONDS = 15  # k3s exits when its member is removed, and systemd soon starts it again.
_STOP_SECONDS = 15  # A pod needs a second or two, and that is no wait to tell anybody of.


async def prepare_shutdown(
    cluster: Cluster, params: VictimInput, claim: Claim, topology: Topology, loop: ActivityLoop
) -> ActivityResult | None:
    """Returns None once the member may go. The pod does nothing until it has gone."""
    victim, config = params.victim, cluster.config
    if not protections_of(claim, config).stops_api_server or shutdown.SHUTDOWN in params.released:
        return None
    stops_itself = shutdown.stops_by_leaving(victim, topology)
    if shutdown.is_left_hanging(victim, topology):
        why, is_expected = await _start_pod(cluster, params, topology, loop)
        if why is None:
            loop.again_in(0.1)
            return ActivityResult()
        is_attended = claim.is_attended and is_expected
        if why and not is_attended and shutdown.needs_somebody(victim, topology, config):
            loop.back_off(least=1, most=10)
            return ActivityResult(
                blockers=[shutdown.pod_blocker(victim, topology.distribution, why)]
            )
        stops_itself = not why
    if stops_itself != claim.stops_itself:
        await update_claim(cluster, params, stops_itself=stops_itself)
    return None


async def _start_pod(
    cluster: Cluster, params: VictimInput, topology: Topology, loop: ActivityLoop
) -> tuple[str | None, bool]:
    """Gives None while it starts, an empty string once it waits, and otherwise why it does not.

    With that comes whether the plan has told of this case.
    """
    victim, pod = params.victim, stopping_pod(cluster.kube, params.operation_id)
    if why := shutdown.why_no_pod_can_stop_it(victim, topology):
        return why, True
    if not loop.keep(_Pod, _Pod).is_allowed:
        manifest = await stopping_manifest(pod, victim, topology)
        if why := await pod.why_it_is_denied(manifest):
            return why, True
        loop.keep(_Pod, _Pod).is_allowed = True
    if (found := await pod.read()) is None:
        await loop.confirm()
        manifest = await stopping_manifest(pod, victim, topology)
        await pod.create(manifest, NODE_CLAIMS.lease_name(victim.target))
        return None, False
    if isinstance(found, Answer):
        return found.reason or f"pod {pod.name} ended with status {found['exit']}", False
    if found.outcome != "running":
        return found.message, False
    if found.fields["ready"]:
        return "", False
    return f"pod {pod.name} has not become Ready" if found.fields["late"] else None, False


class _Pod:
    is_allowed = False


class _Wait:
    def __init__(self) -> None:
        self.began = time.monotonic()
        self.stopped_since: float | None = None


class ShutdownInput(VictimInput):
    wait: bool | None = None
    """True if a person is there to stop it, and False if it is left to them without a wait."""


@define_activity("await-shutdown", waits_long=True, after=After.CLAIM)
async def await_shutdown(
    cluster: Cluster, params: ShutdownInput, loop: ActivityLoop
) -> ActivityResult:
    victim, config = params.victim, cluster.config
    if cluster.etcd.external:
        return ActivityResult(skipped="etcd is external, so its API server keeps working")
    claim, topology = await require_claim(cluster, params), await cluster.topology()
    distribution, wait, now = topology.distribution, loop.keep(_Wait, _Wait), time.monotonic()
    is_asked_for = config.await_shutdown and "await_shutdown" in config.given()
    waits_for_a_person = is_asked_for if params.wait is None else params.wait
    left_running = [shutdown.left_running(victim, distribution)]
    if not (claim.stops_itself or waits_for_a_person):
        return ActivityResult(skipped="stopping it is left to you", warnings=left_running)
    loop.back_off(least=0.1, most=1)
    runs = await api_server_runs(cluster, victim, topology)
    wait.stopped_since = None if runs is not False else wait.stopped_since or time.monotonic()
    min_downtime = _RESTART_SECONDS if distribution.rejoins else 0
    if wait.stopped_since is None or time.monotonic() - wait.stopped_since < min_downtime:
        if claim.stops_itself and (runs is False or now - wait.began < _STOP_SECONDS):
            return ActivityResult()
        if runs is None and not waits_for_a_person:
            return ActivityResult(done=True, warnings=[shutdown.not_seen(victim, distribution)])
        running = shutdown.shutdown_blocker(victim, distribution, seen=runs is not None)
        return ActivityResult(blockers=[running])
    if distribution.rejoins and (blocker := rejoined(victim, await cluster.with_etcd(topology))):
        return ActivityResult(blockers=[blocker])
    return ActivityResult(done=True, notes=[f"the API server of {victim.name} no longer answers"])
