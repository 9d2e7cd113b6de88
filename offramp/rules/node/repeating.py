"""What a repeated command does with a node on which an earlier maintenance has left its claim."""

from datetime import datetime

from offramp.model.claim import Claim
from offramp.model.kubernetes import Node
from offramp.model.maintenance import (
    GOES_ON_WITHIN,
    HostWork,
    MaintenanceRequest,
    MaintenanceState,
    Work,
)
from offramp.model.provider import POWER_OFF, POWER_ON, REBOOT
from offramp.rules.node.proof import has_rebooted
from offramp.work.kinds import kind_of


def is_new_work(claim: Claim, work: Work, now: datetime) -> bool:
    """An upgrade is never new, since the versions that run show what is left of it."""
    kind = kind_of(work)
    if (state := claim.maintenance) is None or kind.changes_version or not kind.touches_host:
        return False
    times = [state.left_at, state.uncordoned_at, state.out_since, claim.cordoned_at]
    times += [each.ended_at or each.started_at for each in state.host_work.values()]
    is_old = now - max(filter(None, times), default=now) >= GOES_ON_WITHIN
    return work.restart or is_old or not kind.is_same(state.work)


def begun_again(claim: Claim, request: MaintenanceRequest) -> Claim:
    """Keeps only what Offramp has done to the Node, and that the node is still to be proved."""
    state = claim.maintenance
    assert state is not None
    attempts = max((each.attempt for each in state.host_work.values()), default=0)
    state = state.but(
        work=request.work,
        batch=request.batch,
        host_work={},
        attempts_before=max(attempts, state.attempts_before),
        expected_since=None,
        heartbeat=None,
        skips_drain=False,
    )
    return _with_provider(claim, request).but(
        maintenance=state,
        is_repair=request.is_repair,
        committed=False,
        drained=False,
        drain=None,
        any_time=False,
        recordons=0,
    )


def taken_up(claim: Claim, request: MaintenanceRequest, node: Node | None) -> Claim:
    """Returns the claim with which a new run goes on with the same work.

    After a terminated run nothing is repeated. After an abort, what did not happen is tried again.
    """
    state, work = claim.maintenance, request.work
    assert state is not None
    if state.batch:
        state = state.but(batch=state.batch.but(is_parent=False))
    if kind_of(work).only_returns:
        state = state.but(work=state.work.but(min_ready=work.min_ready))
        return claim.but(maintenance=state, committed=claim.committed or state.is_unproved)
    # An upgrade that ran to its end and was never proved has not done its work.
    done = {name for name, each in state.host_work.items() if each.done}
    all_again = kind_of(work).changes_version and (
        done.issuperset(kind_of(state.work).steps) or work.version != state.work.version
    )
    state = state.but(work=work, batch=request.batch or state.batch)
    if not claim.run:
        state = _with_unfinished_work_due(state, node, all_again)
    return _with_provider(claim, request).but(maintenance=state, is_repair=request.is_repair)


def _with_provider(claim: Claim, request: MaintenanceRequest) -> Claim:
    provider = claim.victim.provider if request.provider is None else request.provider or None
    return claim.but(victim=claim.victim.but(provider=provider))


def _with_unfinished_work_due(
    state: MaintenanceState, node: Node | None, all_again: bool
) -> MaintenanceState:
    host_work = dict(state.host_work)
    for name, each in state.host_work.items():
        happened = each.done and not each.released
        if name in (REBOOT, POWER_OFF, POWER_ON):
            happened = has_rebooted(state, node)
        if all_again or not happened:
            host_work[name] = HostWork(attempt=each.attempt + 1, started_at=each.started_at)
    return state.but(host_work=host_work, expected_since=None, heartbeat=None)
