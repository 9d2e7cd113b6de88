"""The last step of a control-plane machine's removal when no provider has destroyed it."""

import time

from activities.node.claim import require_claim
from activities.runtime import ActivityLoop, ActivityResult, VictimInput, define_activity
from offramp.cluster.api_servers import api_server_runs
from offramp.cluster.cluster import Cluster
from offramp.rules.node.last_checks import rejoined
from offramp.rules.node.shutdown import left_running, shutdown_blocker

_RESTART_SECONDS = 15  # k3s exits when its member is removed, and systemd soon starts it again.


class _Stopped:
    since: float | None = None


class ShutdownInput(VictimInput):
    wait: bool | None = None
    """If None, the configuration decides."""


@define_activity("await-shutdown", waits_long=True)
async def await_shutdown(
    cluster: Cluster, params: ShutdownInput, loop: ActivityLoop
) -> ActivityResult:
    victim = params.victim
    if cluster.etcd.external:
        return ActivityResult(skipped="etcd is external, so its API server keeps working")
    await require_claim(cluster, params)
    topology = await cluster.topology()
    distribution = topology.distribution
    if not (cluster.config.await_shutdown if params.wait is None else params.wait):
        warning = left_running(victim, distribution)
        return ActivityResult(skipped="awaitShutdown is off", warnings=[warning])
    loop.again_in(1)
    runs, stopped = await api_server_runs(cluster, victim, topology), loop.keep(_Stopped, _Stopped)
    stopped.since = None if runs is not False else stopped.since or time.monotonic()
    min_downtime = _RESTART_SECONDS if distribution.rejoins else 0
    if stopped.since is None or time.monotonic() - stopped.since < min_downtime:
        running = shutdown_blocker(victim, distribution, seen=runs is not None)
        return ActivityResult(blockers=[running])
    if distribution.rejoins and (blocker := rejoined(victim, await cluster.with_etcd(topology))):
        return ActivityResult(blockers=[blocker])
    return ActivityResult(done=True, notes=[f"the API server of {victim.name} no longer answers"])
