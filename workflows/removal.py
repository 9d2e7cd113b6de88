"""Taking one machine out of service. `_runbook` is the whole order."""

from collections.abc import Awaitable, Callable

from temporalio import workflow

from activities.admission import Admit, admit, take_turn
from activities.closing import Undo, close_removal, undo
from activities.cluster_api import await_last_hook, delete_machine
from activities.cordon import check_drained
from activities.drain import Drain, Limited, detach_volumes, drain, end_draining
from activities.etcd import AboutMember, check_member, remove_member, transfer_leadership
from activities.hooks import AwaitAnnotations, RunHook, await_annotations, run_hook
from activities.machine import DESTROY, delete_node, destroy_machine
from activities.protocol import AboutVictim, Progress
from activities.shutdown import AwaitShutdown, await_shutdown
from offramp.model.config import Phase
from offramp.model.removal import RemovalRequest, Step
from offramp.model.status import Blocker, State, Status, Subject
from offramp.model.wording import count, some
from offramp.rules.drain import Mode
from offramp.rules.hooks import still_running
from offramp.rules.shutdown import SHUTDOWN
from offramp.temporal.operations import REMOVAL
from workflows.operation import Aborted, Ended
from workflows.removal_state import RemovalState


@workflow.defn(name=REMOVAL)
class Removal(RemovalState):
    @workflow.init
    def __init__(self, request: RemovalRequest) -> None:
        super().__init__(request)

    @workflow.run
    async def run(self, request: RemovalRequest) -> Status:
        return await self.conduct(self._remove)

    async def _runbook(self) -> None:
        steps = {
            Step.ADMIT: self._admit,
            Step.TRANSFER_LEADERSHIP: self._transfer_leadership,
            Step.PRE_DRAIN_HOOKS: lambda: self._hooks(Phase.PRE_DRAIN),
            Step.DRAIN: self._drain,
            Step.DETACH_VOLUMES: self._detach_volumes,
            Step.PRE_TERMINATE_HOOKS: lambda: self._hooks(Phase.PRE_TERMINATE),
            # All of the above need a live kubelet, and a kubelet dies with its etcd member.
            Step.REMOVE_ETCD_MEMBER: self._remove_member,
            Step.DESTROY_MACHINE: self._destroy_machine,
            # Last, or a kubelet that restarted would register it again, uncordoned.
            Step.DELETE_NODE: self._delete_node,
            # After that, because kubeadm reset is quick only when it finds no Node.
            Step.AWAIT_SHUTDOWN: self._await_shutdown,
        }

        def next_step() -> Step | None:
            return next((step for step in steps if step not in self.memory.done), None)

        while step := next_step():
            if step is Step.AWAIT_SHUTDOWN and not self._leaves_api_server():
                break
            self.journal.enter(step)
            if skipped := await steps[step]():
                self.journal.skip(skipped)
            if step is next_step():  # Unless a late pod has sent us back to the drain.
                self.memory.done.append(step)

    async def _remove(self) -> str:
        memory = self.memory
        if memory.undoing is None:
            try:
                await self._runbook()
            except Aborted:
                by = memory.abort.by if memory.abort else None
                memory.undoing = State.ABORTED, f"aborted by {by}" if by else "aborted"
            except Ended as ended:
                if memory.victim is None:
                    raise
                memory.undoing = ended.state, str(ended)
        if memory.undoing:
            state, why = memory.undoing
            ending = await self._undo(why)
            if ending or state is not State.ABORTED:
                raise Ended(state, ending if ending and state is State.ABORTED else why)
            memory.undoing = None
            return await self._remove()
        self.become_unstoppable()
        await self.do(close_removal, "Release locks and records", AboutVictim(**self._about))
        stays = "" if self._victim.provider else "; its machine is still on"
        return f"{self.request.target} is out of service{stays}"

    # Each step returns why it had nothing to do, if so.

    async def _admit(self) -> None:
        memory, request = self.memory, self.request
        admission = await self.do(admit, "Pin identities and check safety", Admit(request=request))
        record = admission.record
        assert record is not None
        memory.victim, memory.operation_id = record.victim, record.operation_id
        memory.machine, memory.hooks = record.victim.machine, admission.hooks
        memory.inherited, self.status.group = admission.inherited, record.victim.group
        if record.victim.node_uid:
            memory.subject = Subject(
                kind="Node", name=record.victim.name, uid=record.victim.node_uid
            )
        if request.chosen_because:
            self.journal.note(f"chosen by group {request.group}: {request.chosen_because}")
        if record.drain:
            self._take_up(record.drain)
        self._apply_limits()
        if request.hold and not record.committed:
            await self._await_resume(request.hold)
        # An earlier run may have got further than this one knows.
        if record.drained:
            memory.done += [Step.PRE_DRAIN_HOOKS, Step.DRAIN, Step.DETACH_VOLUMES]
        if record.committed:
            memory.done += [Step.TRANSFER_LEADERSHIP, Step.PRE_TERMINATE_HOOKS]
            self._pass_the_point_of_no_return()
        elif record.victim.control_plane:
            await self.do(
                take_turn, "Wait for the control plane's turn", AboutVictim(**self._about)
            )

    async def _await_resume(self, why: str) -> None:
        remedy = f"To go on: offramp resume {self.request.target}"
        self.journal.block(
            [Blocker(kind="resume", name="MassDeletion", message=why, remedy=remedy)]
        )
        await self.wait(lambda: self.memory.resumed or self.memory.abort is not None)
        await self.checkpoint()
        self.journal.block([])

    async def _transfer_leadership(self) -> str:
        if not self._victim.member_id:
            return "no etcd member"
        ask = AboutMember(**self._about, successors=self.request.successors)
        return (await self.do(transfer_leadership, "Move etcd leadership away", ask)).skipped

    async def _hooks(self, phase: Phase) -> str:
        memory = self.memory
        commands = memory.hooks.get(phase, [])
        had_commands = bool(commands)
        while commands:
            await self._run_hook(phase, commands[0])
            commands.pop(0)
        if self._victim.node_uid:
            await self.until(
                await_annotations,
                f"Wait for {phase} hook annotations",
                lambda: AwaitAnnotations(**self._about, phase=phase, released=self._released()),
                hurry=lambda: True,
            )
        return "" if had_commands or self.journal.was_blocked else "none"

    async def _run_hook(self, phase: Phase, name: str) -> None:
        self._hook, self.memory.ran = name, sorted({*self.memory.ran, name})
        ask = RunHook(**self._about, phase=phase, name=name)
        await self.until(
            run_hook,
            f"Run hook {name}",
            lambda: None if name in self._released() else ask,
            hurry=lambda: True,
            if_slow=still_running("hook", name, self.request.target),
        )
        self._hook = ""

    async def _drain(self) -> str:
        memory = self.memory
        if not self._victim.node_uid:
            return "no Node"
        memory.clock = memory.clock or memory.drain_clock or workflow.now()
        while True:
            progress = await self.until(
                drain,
                "Cordon, and evict the pods",
                self._ask_to_drain,
                self._hear_of_drain,
                hurry=lambda: memory.mode is Mode.FORCE,
            )
            if progress and (progress.done or progress.skipped):
                break
        memory.drain_clock, memory.clock = memory.clock, None
        if memory.evicted:
            self.journal.note(f"evicted {count(memory.evicted, 'pod')}")
        return progress.skipped

    async def _detach_volumes(self) -> str:
        memory = self.memory
        memory.clock = memory.clock or workflow.now()
        attached: list[str] = []

        def ask() -> Limited | None:
            attached[:] = [b.name for b in self.status.blockers if b.kind == "volume"]
            # A limit overrides only volumes that have been seen and shown.
            given_up = attached and self.ran_out(self._limits.volume_detach_timeout)
            return None if given_up else Limited(**self._limited)

        while self._victim.node_uid:
            progress = await self.until(
                detach_volumes, "Wait for volumes to detach", ask, self._hear_of_drain, lambda: True
            )
            if progress is None:
                what = f"went on with {some(attached)} attached"
                self._limit_overrides(
                    "volumeDetachTimeout", self._limits.volume_detach_timeout, what
                )
            if progress is None or progress.done:
                break
        memory.clock = None
        last_look = Drain(**self._limited, mode=memory.mode)
        if (await self.do(end_draining, "Look once more for pods", last_look)).again:
            self.journal.note("a pod landed after the drain, so it begins again")
            memory.done.remove(Step.DRAIN)
        return "" if self.journal.was_blocked else "none attached"

    async def _remove_member(self) -> str:
        if not self._victim.control_plane:
            return "a worker"
        memory, owner, ask = self.memory, self._victim.owner, self._ask_after_drain
        while True:
            if not memory.removing_member:
                checked = await self.until(
                    check_member, "Check quorum again", ask, hurry=lambda: True
                )
                if checked and checked.skipped:
                    return checked.skipped
                if owner and not owner.member_is_ours:
                    await self._transfer_leadership()  # Weeks may have passed.
                    return "its control plane provider removes the member"
                await self._last_chance_to_stop()
                if owner and (theirs := await self._await_cluster_api()):
                    return theirs
            memory.removing_member = True
            removal = await self.do(
                remove_member,
                "Remove the etcd member (point of no return)",
                ask(),
                interruptible=False,
            )
            memory.removing_member = False
            if not removal.withdrawn:
                return ""
            self.status.reversible = owner is None

    async def _await_cluster_api(self) -> str:
        summary = "Let Cluster API drain, and wait for its other hooks"
        return (await self.do(await_last_hook, summary, AboutVictim(**self._about))).skipped

    async def _destroy_machine(self) -> str:
        if not (provider := self._victim.provider):
            return "no provider: the machine stays on"
        if owner := self._victim.owner:
            await self._last_chance_to_stop()
            ask = AboutVictim(**self._about)
            await self.do(delete_machine, f"Delete Machine {owner.name}, and follow it", ask)
            return ""
        await self._irreversibly(
            lambda: self.until(
                destroy_machine,
                f"Destroy the machine through provider {provider}",
                lambda: None if DESTROY in self._released() else self._ask_after_drain(),
                hurry=lambda: DESTROY in self._released(),
                if_slow=still_running("provider", DESTROY, self.request.target),
            )
        )
        return ""

    async def _delete_node(self) -> str:
        if not self._victim.node_uid:
            return "no Node"
        await self._irreversibly(
            lambda: self.until(delete_node, "Delete the Node", self._ask_after_drain)
        )
        return ""

    def _leaves_api_server(self) -> bool:
        victim = self._victim
        return victim.control_plane and not victim.provider and workflow.patched("await-shutdown")

    async def _await_shutdown(self) -> str:
        ask = AwaitShutdown(**self._about, wait=self.request.await_shutdown)
        progress = await self.until(
            await_shutdown,
            "Wait until its API server has stopped",
            lambda: None if SHUTDOWN in self._released() else ask,
            hurry=lambda: True,
        )
        return progress.skipped if progress else ""

    async def _irreversibly(self, step: Callable[[], Awaitable[Progress | None]]) -> None:
        """If the step finds that the node is no longer empty, it waits where abort still works."""
        while True:
            await self._last_chance_to_stop()
            if (progress := await step()) is None or not progress.withdrawn:
                return
            self.status.reversible = True
            await self.until(
                check_drained, "Wait until the node is empty again", self._ask_after_drain
            )

    async def _last_chance_to_stop(self) -> None:
        await self.checkpoint()
        self._pass_the_point_of_no_return()

    def _pass_the_point_of_no_return(self) -> None:
        self.status.reversible = False
        if self.memory.abort:
            self.memory.abort = None
            self.reject("abort", self.why_irreversible())

    async def _undo(self, why: str) -> str | None:
        """How it ended, or None if an earlier run had already passed the point of no return."""
        self.become_unstoppable()
        await self.settle()
        ask = Undo(
            target=self.request.target,
            why=why,
            owner_uid=self.request.owner_uid,
            admitted=self.memory.victim is not None,
        )
        undone = await self.do(undo, "Undo the cordon, labels and locks", ask)
        if undone.too_late:
            self.become_stoppable()
            self._pass_the_point_of_no_return()
            return None
        if undone.not_ours:
            return f"{why} before it took up an earlier removal, whose changes remain"
        memory, lasting = self.memory, []
        if undone.had_drained:
            lasting.append("evictions")
        if memory.ran:
            lasting.append(f"hooks {', '.join(memory.ran)}")
        if any(r.step == Step.TRANSFER_LEADERSHIP and not r.skipped for r in self.status.timeline):
            lasting.append("the move of etcd leadership")
        return f"{why}; " + (
            f"not undone: {', '.join(lasting)}" if lasting else "nothing was changed"
        )
