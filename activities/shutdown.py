"""The last step of a control-plane machine's removal when no provider has destroyed it."""

import time

from activities.protocol import AboutVictim, Progress
from activities.record import own_record
from activities.step import step
from activities.wait import Wait
from offramp.rules.departure import rejoined
from offramp.rules.shutdown import left_running, shutdown_blocker
from offramp.site import Site
from offramp.survey.api_servers import api_server_runs

_RESTART_SECONDS = 15  # k3s exits when its member is removed, and systemd soon starts it again.


class _Stopped:
    since: float | None = None


class AwaitShutdown(AboutVictim):
    wait: bool | None = None
    """None leaves it to the configuration."""


@step("await-shutdown", long=True)
async def await_shutdown(site: Site, ask: AwaitShutdown, wait: Wait) -> Progress:
    victim = ask.victim
    if site.etcd.external:
        return Progress(skipped="etcd is external, so its API server keeps working")
    await own_record(site, ask)
    topology = await site.topology()
    distribution = topology.distribution
    if not (site.config.await_shutdown if ask.wait is None else ask.wait):
        return Progress(skipped="not asked to wait", warnings=[left_running(victim, distribution)])
    wait.again_in(1)
    runs, stopped = await api_server_runs(site, victim, topology), wait.keep(_Stopped, _Stopped)
    stopped.since = None if runs is not False else stopped.since or time.monotonic()
    patience = _RESTART_SECONDS if distribution.rejoins else 0
    if stopped.since is None or time.monotonic() - stopped.since < patience:
        return Progress(blockers=[shutdown_blocker(victim, distribution, seen=runs is not None)])
    if distribution.rejoins and (blocker := rejoined(victim, await site.with_etcd(topology))):
        return Progress(blockers=[blocker])
    return Progress(done=True, notes=[f"the API server of {victim.name} no longer answers"])
