"""The steps that only a maintenance has."""

from temporalio import workflow

from activities.maintenance import (
    admission,
    dead_node,
    fetch,
    host_work,
    needs_reboot,
    out_of_service,
    putting_back,
    upgrade,
)
from activities.maintenance import verify as proof
from activities.maintenance.closing import CloseInput, close_maintenance
from activities.node import fencing
from activities.node.etcd import MemberInput
from activities.runtime.definition import ActivityDefinition
from activities.runtime.messages import ActivityResult, VictimInput
from offramp.model.blocker import Blocker, Need
from offramp.model.config import Phase, RebootPolicy
from offramp.model.maintenance import FENCE
from offramp.model.node import Step
from offramp.model.provider import FETCH, NEEDS_REBOOT, POWER_ON, REBOOT
from offramp.model.status import State
from offramp.rules.node.hooks import release_command, still_running
from offramp.work.kinds import kind_of
from workflows.node.maintenance_operation import DRAINING, MaintenanceOperation
from workflows.node.operation import step
from workflows.node.steps import adopt_claim, run_hooks, wait_until_it_may_begin, with_releases
from workflows.runtime.activities import Unsuccessful
from workflows.runtime.patches import (
    EVERY_WAIT_ENDS,
    FETCHES_BEFORE_THE_DRAIN,
    LEFT_AS_IT_IS_IS_INCOMPLETE,
    RETURN_GIVES_UP_AN_UPGRADE,
)
from workflows.runtime.steps import always, execute, execute_while

_BEFORE_THE_HOST = [Step.TRANSFER_LEADERSHIP, Step.PRE_ACTION_HOOKS]
_UNTIL_BACK = [
    Step.OUT_OF_SERVICE,
    Step.ACT_IN_SERVICE,
    Step.ACT,
    Step.VERIFY,
    Step.POST_ACTION_HOOKS,
]


@step(Step.ADMIT)
async def admit(op: MaintenanceOperation) -> None:
    state = op.state
    params = admission.AdmitInput(request=op.request)
    summary = "Identify the node, and check that it may stop"
    result = await execute_while(op, admission.admit, summary, lambda: with_releases(op, params))
    assert result is not None
    if result.skipped:
        state.nothing_to_do = "is in service already"
        return
    claim = adopt_claim(op, result)
    assert claim.maintenance is not None
    if kind_of(claim.maintenance.work).stays_out:
        state.pending_hooks[Phase.POST_ACTION] = []
    # A run that was terminated or aborted may have got further than this one.
    needs_no_drain = op.kind.only_returns and not claim.maintenance.work.drains
    state.done += DRAINING if claim.drained or (needs_no_drain and claim.committed) else []
    state.done += _UNTIL_BACK if claim.maintenance.uncordoned_at else []
    if claim.committed:
        state.done += _BEFORE_THE_HOST
        op.status.reversible = False
    elif op.kind.only_returns:
        op.return_early()
        await op.handle_interruptions()
    elif await _has_work(op) or claim.maintenance.is_unproved:
        if op.kind.changes_version and workflow.patched(FETCHES_BEFORE_THE_DRAIN):
            state.failure = await _fetch_upgrade(op)
        if state.failure:
            state.nothing_to_do = "is still in service"
        else:
            await wait_until_it_may_begin(op, claim)
    elif state.returned:
        state.nothing_to_do = "was left as it is"
        if workflow.patched(LEFT_AS_IT_IS_IS_INCOMPLETE):
            state.not_done = "it may need a reboot"
    else:
        state.nothing_to_do = "needs no reboot"


async def _fetch_upgrade(op: MaintenanceOperation) -> str:
    """Returns why it has failed, if it has."""
    slow = Blocker(
        kind="host-work",
        name=FETCH,
        needs=Need.TIME,
        message=f"it is downloading {op.request.work.version}, and is still in service",
    )
    params, summary = VictimInput(**op.victim_input), "Fetch the new version on the host"
    op.status.host_step = FETCH
    result = await execute_while(op, fetch.fetch_upgrade, summary, lambda: params, if_slow=slow)
    op.status.host_step = ""
    return result.failure if result else ""


async def _has_work(op: MaintenanceOperation) -> bool:
    return not op.kind.only_reboots_if_needed or await _must_reboot(op)


@step(Step.CORDON)
async def cordon_if_dead(op: MaintenanceOperation) -> str:
    if Step.DRAIN in op.state.done:
        return "it was cordoned before"
    result = await execute(
        op, dead_node.cordon_if_dead, "Cordon the node", VictimInput(**op.victim_input)
    )
    op.state.done += [Step.DRAIN, Step.DETACH_VOLUMES] if result.done else []
    return result.skipped


@step(Step.OUT_OF_SERVICE)
async def stay_out_of_service(op: MaintenanceOperation) -> None:
    def current_input() -> MemberInput | None:
        is_over = (op.state.returned or op.state.stopping) and not op.status.reversible
        return None if is_over else MemberInput(**op.victim_input, **op.releases_since_drain)

    def note_commit(result: ActivityResult) -> None:
        op.status.reversible &= not op.status.is_out_of_service

    activity, summary = out_of_service.stay_out_of_service, "Wait until it is returned"
    await execute_while(op, activity, summary, current_input, note_commit)


@step(Step.PRE_ACTION_HOOKS)
async def run_pre_action_hooks(op: MaintenanceOperation) -> str:
    return await run_hooks(op, Phase.PRE_ACTION)


async def act_in_service(op: MaintenanceOperation) -> bool:
    """Returns True if the node must now be drained, for a reboot."""
    await run_pre_action_hooks(op)
    await _act_in_service(op)
    return op.state.drains_for_reboot and not op.has_given_up


@step(Step.ACT_IN_SERVICE)
async def _act_in_service(op: MaintenanceOperation) -> None:
    if op.kind.backs_up_first:
        await _save_etcd(op, upgrade.back_up_first)
    has_run = await _run_on_host(op, op.request.work.action)
    op.state.drains_for_reboot = has_run and await _must_reboot(op)


@step(Step.ACT)
async def act(op: MaintenanceOperation) -> None:
    work = op.request.work
    if op.kind.changes_version and op.victim.control_plane:
        await _save_etcd(op, upgrade.prepare_upgrade)
    elif op.kind.backs_up_first and work.drains:
        await _save_etcd(op, upgrade.back_up_first)
    for name in op.kind.steps if work.drains else ():
        if name == POWER_ON:
            await _fence(op)
        if not await _run_on_host(op, name):
            return
    if await _must_reboot(op):
        await _run_on_host(op, REBOOT)
    elif work.reboot is RebootPolicy.IF_NEEDED:
        op.log.note("no reboot follows" if op.state.returned else "no reboot is needed")


async def _fence(op: MaintenanceOperation) -> None:
    """Whatever ends this wait, the machine is then switched on again."""

    def current_input() -> VictimInput | None:
        return VictimInput(**op.victim_input) if op.may_start_host_work else None

    op.host_work = FENCE
    try:
        summary = "Release its pods and volumes while it is off"
        await execute_while(op, fencing.fence, summary, current_input)
    finally:
        op.host_work = ""


async def _save_etcd(
    op: MaintenanceOperation, activity: ActivityDefinition[VictimInput, ActivityResult]
) -> None:
    summary = "Save a snapshot of etcd, if this node is the first"
    slow = Blocker(
        kind=upgrade.SNAPSHOT,
        name=upgrade.SNAPSHOT,
        needs=Need.TIME,
        message="the snapshot of etcd is still running",
        remedy=f"To go on without it: {release_command(op.request.target, upgrade.SNAPSHOT)}",
    )
    await execute_while(op, activity, summary, op.input_with_releases, if_slow=slow)


async def _run_on_host(op: MaintenanceOperation, name: str) -> bool:
    """Returns False if the work has failed, or if an abort or a return has called it off."""

    def current_input() -> host_work.HostWorkInput:
        return host_work.HostWorkInput(
            **op.victim_input,
            **op.releases_since_drain,
            name=name,
            accepts_outage=op.request.work.accept_outage,
            may_start=op.may_start_host_work or name == POWER_ON,
            is_released=name in op.released_in_step(hooks=True)
            or (
                name in op.released_in_step()
                and (name == REBOOT or not op.request.work.has_command)
            ),
        )

    def note_commit(result: host_work.HostWorkResult) -> None:
        op.status.reversible &= not result.committed

    op.status.host_step = name
    summary = "Reboot the machine" if name == REBOOT else f"Run {name} on the host"
    while True:
        op.host_work = name
        try:
            result = await execute_while(
                op, host_work.run_host_work, summary, current_input, note_commit
            )
        finally:
            op.host_work = ""
        assert result is not None
        if result.failure and result.may_be_well:
            op.state.failure = result.failure
            return False
        if result.failure:
            raise Unsuccessful(State.FAILED, f"{result.failure}. The node stays cordoned")
        if not result.again:
            op.defer_abort()
            if result.done or op.state.stopping or op.state.returned:
                return result.done
            await op.handle_interruptions()


def _is_decided(op: MaintenanceOperation) -> bool:
    return op.has_given_up or NEEDS_REBOOT in op.released_in_step()


async def _must_reboot(op: MaintenanceOperation) -> bool:
    state, policy = op.state, op.request.work.reboot
    if policy is not RebootPolicy.IF_NEEDED:
        return policy is RebootPolicy.ALWAYS

    def current_input() -> needs_reboot.NeedsRebootInput | None:
        return None if _is_decided(op) else needs_reboot.NeedsRebootInput(**op.victim_input)

    if state.must_reboot is None:
        result = await execute_while(
            op,
            needs_reboot.ask_if_reboot_is_needed,
            "Ask whether it needs a reboot",
            current_input,
            may_overlap=always,
            if_slow=still_running("provider", NEEDS_REBOOT, op.request.target),
        )
        state.must_reboot = result.needed if result else not (state.returned or state.stopping)
    return bool(state.must_reboot)


@step(Step.VERIFY)
async def verify(op: MaintenanceOperation) -> str:
    def current_input() -> proof.VerifyInput:
        is_stopping = op.state.stopping is not None
        is_given_up = op.kind.only_returns or bool(
            op.kind.changes_version
            and op.state.returned
            and workflow.patched(RETURN_GIVES_UP_AN_UPGRADE)
        )
        return proof.VerifyInput(
            **op.victim_input,
            accepts_outage=op.request.work.accept_outage,
            force=op.is_forced,
            once=is_stopping,
            at_any_version=is_given_up,
        )

    def follow_node(result: proof.VerifyResult) -> None:
        op.state.victim = result.victim or op.victim

    op.defer_abort()
    summary = "Wait for the proof that it is back"
    result = await execute_while(op, proof.verify, summary, current_input, follow_node)
    assert result is not None
    if result.not_proved:
        raise Unsuccessful(State.ABORTED, f"{op.aborted_by()} while {result.not_proved}")
    if op.state.must_reboot and not (result.skipped or op.state.stopping):
        await _ask_again_if_needed(op)
    return result.skipped


async def _ask_again_if_needed(op: MaintenanceOperation) -> None:
    """The node is proved by now, so whatever ends this wait puts it back."""

    def current_input() -> needs_reboot.NeedsRebootInput | None:
        if _is_decided(op) and workflow.patched(EVERY_WAIT_ENDS):
            return None
        return needs_reboot.NeedsRebootInput(**op.victim_input, once=True)

    summary = "Ask whether it still needs a reboot"
    result = await execute_while(op, needs_reboot.ask_if_reboot_is_needed, summary, current_input)
    if result and result.needed:
        op.state.failure = needs_reboot.STILL_NEEDED


@step(Step.POST_ACTION_HOOKS)
async def run_post_action_hooks(op: MaintenanceOperation) -> str:
    return await run_hooks(op, Phase.POST_ACTION)


@step(Step.UNCORDON)
async def uncordon(op: MaintenanceOperation) -> None:
    state = op.state
    needs_none = state.must_reboot is False and not (state.returned or state.stopping)
    params = putting_back.UncordonInput(**op.victim_input, needs_no_reboot=needs_none)
    state.not_done = (
        await execute(op, putting_back.uncordon, "Uncordon the node", params)
    ).not_done


@step(Step.SOAK)
async def soak(op: MaintenanceOperation) -> str:
    def current_input() -> VictimInput | None:
        params = VictimInput(**op.victim_input, released=op.released_in_step())
        return None if op.is_forced else params

    if op.state.stopping:
        return "aborted"
    summary = "Wait until it and the evicted workloads have settled"
    if not await execute_while(op, putting_back.soak, summary, current_input, may_overlap=always):
        return "forced"
    if op.request.is_unattended and op.state.pending_hooks.get(Phase.BETWEEN_NODES):
        await run_hooks(op, Phase.BETWEEN_NODES)
    return ""


async def release_claim(op: MaintenanceOperation) -> None:
    op.begin_cleanup()
    if op.state.victim:
        failure, not_done = op.state.failure, op.state.not_done
        params = CloseInput(**op.victim_input, failed=bool(failure), not_done=failure or not_done)
        await execute(op, close_maintenance, "Release locks and records", params)
