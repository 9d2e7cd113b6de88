"""Fetching an upgrade's packages and images, so that what can fail does so before the drain."""

from dataclasses import dataclass, replace

from activities.node.claim import require_maintenance
from activities.runtime import ActivityLoop, ActivityResult, After, VictimInput, define_activity
from offramp.cluster.cluster import Cluster
from offramp.model.provider import FETCH
from offramp.model.upgrade import UpgradeCheck
from offramp.providers.provider import Action
from offramp.rules.node.hooks import give_up_command
from offramp.rules.node.host_work import out_of_reach
from offramp.work.upgrade.versions import goes_first

_TRIES = 3
_RETRY_SECONDS = 5


class FetchResult(ActivityResult):
    failure: str = ""

    @property
    def is_urgent(self) -> bool:
        return super().is_urgent or bool(self.failure)


@dataclass
class _Attempts:
    """A host remembers each attempt, and a repeated one does no harm, so the claim has none."""

    action: Action | None = None
    has_started_one: bool = False


@define_activity("fetch-upgrade", waits_long=True, after=After.CLAIM)
async def fetch_upgrade(cluster: Cluster, params: VictimInput, loop: ActivityLoop) -> FetchResult:
    victim, (claim, state) = params.victim, await require_maintenance(cluster, params)
    name, version = victim.provider or "", state.work.version
    if UpgradeCheck.PACKAGES in state.work.ignored_checks or claim.cordoned_at:
        return FetchResult(done=True)
    if not cluster.config.provider(name).runs_host_steps:
        return FetchResult(done=True)
    provider, attempts = (
        cluster.provider(name, params.operation_id),
        loop.keep(_Attempts, _Attempts),
    )
    before = state.attempts_before * _TRIES
    if attempts.action is None:
        topology = await cluster.topology()
        configured = await cluster.distribution_of(topology).configured_version()
        first = victim.control_plane and goes_first(victim.name, topology, version, configured)
        machine = victim.machine.but(version=version)
        attempts.action = Action(FETCH, machine, attempt=before + 1, first=first)
    if (reply := await provider.poll(action := attempts.action)) is None:
        await loop.confirm()
        attempts.has_started_one = True
        reply = await provider.start(action)
    if reply.done:
        return FetchResult(done=True)
    if reply.outcome == "running":
        loop.back_off(least=0.25, most=2)
        return FetchResult()
    if reply.outcome == "unreachable":
        loop.back_off(least=1, most=10)
        give_up = give_up_command(victim.name, claim.batch is not None)
        return FetchResult(blockers=[out_of_reach(FETCH, reply.message, give_up)])
    if action.attempt >= before + _TRIES:
        return FetchResult(failure=reply.message)
    attempts.action = replace(action, attempt=action.attempt + 1)
    loop.again_in(_RETRY_SECONDS if attempts.has_started_one else 0)
    return FetchResult()
