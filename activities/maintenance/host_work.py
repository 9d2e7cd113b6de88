"""Starting work on a host once, and following it. Stopping this activity does not stop the work."""

import time
from dataclasses import dataclass

from activities.maintenance.boot import with_boot_id
from activities.maintenance.closing import tell_batch_of_failure
from activities.maintenance.last_checks import (
    await_new_heartbeats,
    check_before_stopping,
    with_baseline,
)
from activities.node.claim import require_maintenance, update_claim
from activities.node.etcd import MemberInput
from activities.runtime import ActivityLoop, ActivityResult, After, define_activity
from offramp.cluster.cluster import Cluster
from offramp.cluster.control_plane_plan import why_outdated
from offramp.etcd.errors import EtcdError
from offramp.kube.nodes import last_heartbeat, lift_fence, read_node
from offramp.model.blocker import Blocker
from offramp.model.claim import Claim
from offramp.model.errors import RetryableError, Superseded
from offramp.model.grant import releasing
from offramp.model.maintenance import HostWork, MaintenanceState
from offramp.model.provider import POWER_ON, REBOOT, UPGRADE_KUBELET
from offramp.model.reply import Reply
from offramp.providers.manual.provider import ManualProvider
from offramp.providers.provider import Action, Provider
from offramp.rules.node.hooks import release_command
from offramp.rules.node.host_work import (
    AwaitedWork,
    NextStep,
    after_action,
    after_reboot,
    out_of_reach,
)
from offramp.rules.node.last_checks import FRESH_SECONDS
from offramp.rules.node.proof import has_rebooted
from offramp.work.kind import WorkKind
from offramp.work.kinds import kind_of

_HAND_OVER_SECONDS = 10


class HostWorkInput(MemberInput):
    name: str
    may_start: bool = True
    """False during a pause, an abort or a return. Work that is running is still waited for."""
    is_released: bool = False
    """A person has said to go on, whatever the result. That never cuts running work short."""

    def overrides(self) -> set[str]:
        return {*super().overrides(), *[releasing(self.name)] * self.is_released}


class HostWorkResult(ActivityResult):
    committed: bool = False
    again: bool = False
    """The workflow is to run the activity again, once it has shown this result."""
    failure: str = ""
    may_be_well: bool = False
    """True if the node is to be proved and put back, in spite of the failure."""

    @property
    def is_urgent(self) -> bool:
        return super().is_urgent or self.again or bool(self.failure)


@define_activity("run-host-work", waits_long=True, after=After.DRAIN)
async def run_host_work(
    cluster: Cluster, params: HostWorkInput, loop: ActivityLoop
) -> HostWorkResult:
    claim, state = await require_maintenance(cluster, params)
    if params.name not in (
        *kind_of(state.work).steps,
        *kind_of(state.work).provider_actions,
        *state.host_work,
    ):
        raise Superseded(f"{params.name} is no part of the work on {params.victim.name}")
    if params.name == REBOOT and not (state.work.drains or claim.drained):
        raise Superseded(f"{params.victim.name} has not been drained for its reboot")
    provider = cluster.runner(state.work, params.name, params.victim.provider, params.operation_id)
    result = await _Pass(cluster, params, loop, provider, claim, state).run()
    return result.but(committed=result.committed or claim.committed)


@dataclass
class _Pass:
    cluster: Cluster
    params: HostWorkInput
    loop: ActivityLoop
    provider: Provider
    claim: Claim
    state: MaintenanceState

    @property
    def kind(self) -> WorkKind:
        return kind_of(self.state.work.part(self.params.name))

    async def run(self) -> HostWorkResult:
        name = self.params.name
        if name == UPGRADE_KUBELET and not await self._has_kubelet_to_upgrade():
            return await self._finish(HostWork(started_at=self.cluster.kube.now()))  # It did both.
        if (work := self.state.host_work.get(name)) is None:
            attempt = self.state.attempts_before + 1
            return await self._start(HostWork(attempt=attempt, started_at=self.cluster.kube.now()))
        if work.done:
            return HostWorkResult(done=True)
        if name == REBOOT and await self._has_rebooted():
            if work.location == self.provider.location:
                await self.provider.stop(self._action(work))
            return await self._finish(work.but(failed=False, result=""))
        if work.location not in ("", self.provider.location):
            return await self._started_elsewhere(work)
        if (reply := await self.provider.poll(self._action(work))) is None:
            if not self.params.is_released:
                return await self._start(work)
            # With a manual provider, the release is the person's word that the work is done.
            is_confirmed = isinstance(self.provider, ManualProvider)
            return await self._finish(work.but(released=not is_confirmed))
        return await self._follow(work, reply)

    async def _follow(self, work: HostWork, reply: Reply) -> HostWorkResult:
        params, kube = self.params, self.cluster.kube
        if reply.outcome == "running":
            self.loop.back_off(least=0.05, most=1 if work.location else 3)
            return HostWorkResult(blockers=self._blockers(work, "running"))
        is_waiting = params.may_start and not params.is_released and params.name != REBOOT
        if reply.outcome == "unreachable" and is_waiting:
            return self._out_of_reach(reply)
        # A host that is rebooting does not answer.
        is_away = params.name == REBOOT and reply.outcome == "unreachable"
        failed = reply.outcome not in ("done", "not-yet") and not is_away
        work = work.but(failures=work.failures + (failed and work.ended_at is None))
        result = "" if is_away else reply.message
        work = work.but(ended_at=work.ended_at or kube.now(), failed=failed, result=result)
        assert work.ended_at is not None
        if params.name == REBOOT:
            heartbeat = await last_heartbeat(kube, params.victim.name)
            step = after_reboot(reply.outcome, work.ended_at, heartbeat, kube.now())
        else:
            step = after_action(reply.outcome, kube.now() - work.ended_at, self.kind.retry_after)
        if step is NextStep.GO_ON or params.is_released:
            return await self._finish(work.but(released=step is not NextStep.GO_ON))
        await self._save(work)
        if params.name != REBOOT and self.kind.has_failed_for_good(work, reply.outcome):
            if not self.kind.changes_version:
                await tell_batch_of_failure(self.cluster, self.claim, reply.message)
            return HostWorkResult(failure=reply.message, may_be_well=not self.kind.changes_version)
        if step is NextStep.START_AGAIN or not params.may_start:
            return await self._start(work.but(attempt=work.attempt + 1, ended_at=None))
        self.loop.again_in(1)
        return HostWorkResult(blockers=self._blockers(work, reply.outcome))

    async def _start(self, work: HostWork) -> HostWorkResult:
        cluster, params = self.cluster, self.params
        if not params.may_start:
            return HostWorkResult(skipped="it was told to start nothing more")
        if params.name != REBOOT and (why := self.kind.why_not_configured(cluster.config)):
            remedy = f"To run the new one, end this first: offramp abort {params.victim.name}"
            raise RetryableError(why.cause, remedy)
        if params.name == POWER_ON:  # This can only help, so nothing is checked.
            await lift_fence(cluster.kube, self.claim)
            return await self._run_command(work, checked_at=None)
        await await_new_heartbeats(cluster, params)
        checked_at = time.monotonic()
        checked = await check_before_stopping(
            cluster, params, self.claim, self.loop, self.state.work.drains or params.name == REBOOT
        )
        if isinstance(checked, ActivityResult):
            return HostWorkResult(blockers=checked.blockers)
        planned = self.state.work.configuration
        if planned and (outdated := await why_outdated(cluster, planned)):
            remedy = f"Plan it anew, after: offramp abort {params.victim.name}"
            raise RetryableError(outdated, remedy)
        if params.name not in self.state.host_work:
            self.state = await with_baseline(cluster, self.state, checked)
        elif params.name == REBOOT and has_rebooted(self.state, checked.node):
            return await self._finish(work)
        return await self._run_command(work, checked_at)

    async def _run_command(self, work: HostWork, checked_at: float | None) -> HostWorkResult:
        cluster, params = self.cluster, self.params
        if not work.location and self.provider.location:
            work = work.but(location=self.provider.location, started_at=cluster.kube.now())
        await self.loop.confirm()  # Once the work is recorded, an abort can no longer undo it.
        await self._save(work)
        await self.loop.confirm()
        if (
            params.victim.control_plane
            and checked_at
            and time.monotonic() - checked_at > FRESH_SECONDS
        ):
            raise EtcdError("the API server is too slow for a verdict on quorum to stay fresh")
        reply = await self.provider.start(self._action(work))
        if reply.outcome == "needs-a-person":
            self.loop.back_off(most=5)
            await self.loop.watch_node(params.victim.name)
            remedy = "Offramp goes on by itself when the Node reports a new boot ID."
            if params.name != REBOOT:
                remedy = f"When it is done: {release_command(params.victim.name, params.name)}"
            asked = Blocker(kind="provider", name=params.name, message=reply.message, remedy=remedy)
            return HostWorkResult(blockers=[asked], committed=True)
        if self.provider.ends_in_start:
            return await self._follow(work, reply)
        if reply.outcome in ("unreachable", "not-started"):
            return self._out_of_reach(reply).but(committed=True)
        notes = [reply.message] if work.attempt == self.state.attempts_before + 1 else []
        blockers = self._blockers(work, "running")
        return HostWorkResult(again=True, committed=True, notes=notes, blockers=blockers)

    def _out_of_reach(self, reply: Reply) -> HostWorkResult:
        self.loop.back_off(least=1, most=10)
        work, now = self.state.host_work.get(self.params.name), self.cluster.kube.now()
        blocker = out_of_reach(self.params.name, reply.message, self._waiting.give_up)
        is_overdue = work is not None and self._waiting.is_overdue(work, now)
        return HostWorkResult(blockers=[self._waiting.overdue(blocker) if is_overdue else blocker])

    async def _started_elsewhere(self, work: HostWork) -> HostWorkResult:
        """A reboot shows in the boot ID. An action's result is known only where it was started."""
        if self.params.name == REBOOT or self.params.is_released:
            return await self._finish(work.but(released=self.params.is_released))
        handing_over = self.loop.keep(_HandOver, _HandOver)
        self.loop.again_in(1)
        again = time.monotonic() - handing_over.since > _HAND_OVER_SECONDS
        return HostWorkResult(blockers=self._blockers(work, "elsewhere"), again=again)

    async def _finish(self, work: HostWork) -> HostWorkResult:
        await self._save(work.but(done=True))
        if self.params.victim.control_plane:
            self.cluster.kube.reconnect()  # Connections to its API server may be about to hang.
        return HostWorkResult(done=True, notes=[work.result] if work.result else [])

    async def _save(self, work: HostWork) -> None:
        self.state = self.state.but(host_work=self.state.host_work | {self.params.name: work})
        await update_claim(self.cluster, self.params, committed=True, maintenance=self.state)

    async def _has_kubelet_to_upgrade(self) -> bool:
        config = self.cluster.config.provider(self.params.victim.provider or "")
        return config.runs_host_steps and not (await self.cluster.distribution()).facts.releases

    async def _has_rebooted(self) -> bool:
        name = self.params.victim.name
        await self.loop.watch_node(name)  # The new boot ID then triggers a pass at once.
        node = await read_node(self.cluster.kube, name)
        node = node and await with_boot_id(self.cluster, self.params.victim, node)
        return has_rebooted(self.state, node)

    def _action(self, work: HostWork) -> Action:
        name, machine, state = self.params.name, self.params.victim.machine, self.state
        action = self.kind.action(self.cluster.config) if name != REBOOT else None
        return Action(
            name,
            machine.but(version=state.work.version or machine.version),
            boot_id=state.boot_id,
            attempt=work.attempt,
            first=state.first,
            on_host=(action.on_host if action else None) or (),
            configuration=state.work.configuration if name == state.work.action else None,
        )

    def _blockers(self, work: HostWork, outcome: str) -> list[Blocker]:
        return self._waiting.blockers(work, outcome, self.cluster.kube.now())

    @property
    def _waiting(self) -> AwaitedWork:
        config, name = self.cluster.config, self.params.name
        action = self.kind.action(config) if name != REBOOT else None
        return AwaitedWork(
            node=self.params.victim.name,
            name=name,
            what=self.kind.describe_step(name),
            limit=action.timeout if action else config.return_timeout,
            in_batch=self.claim.batch is not None,
        )


class _HandOver:
    """The activity ends now and then, so that the service that started the action may get it."""

    def __init__(self) -> None:
        self.since = time.monotonic()
