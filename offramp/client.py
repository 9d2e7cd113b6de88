"""Start, follow and steer operations from Python. The `offramp` command is built on this.

async with Offramp.open() as offramp:
    plan = await offramp.plan_removal(["cp-2"], drain_timeout="10m")
    (removal,) = await offramp.remove(plan)
    async for status in removal.follow():
        print(status.step, status.blockers)
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from offramp.connections import Connections
from offramp.files.manifests import load_group
from offramp.host.processes import this_host, whoami
from offramp.model.claim import Holder
from offramp.model.controls import checked
from offramp.model.errors import BadInput, OfframpError, Refused
from offramp.model.group import NodeGroup
from offramp.model.kinds import KINDS
from offramp.model.limits import GivenLimits, Limits
from offramp.model.names import Target, shortened
from offramp.model.plan import Plan
from offramp.model.rollout import Confirmation, GroupRecord, RolloutRequest
from offramp.model.status import State, Status
from offramp.temporal import operations
from offramp.temporal.connection import configured
from offramp.temporal.handle import Operation

if TYPE_CHECKING:
    from offramp.cluster.plans import PlanOptions

__all__ = [
    "BadInput",
    "Holder",
    "NodeGroup",
    "Offramp",
    "OfframpError",
    "Operation",
    "Plan",
    "Refused",
    "RolloutPlan",
    "State",
    "Status",
    "load_group",
]


@dataclass(frozen=True)
class RolloutPlan:
    plan: Plan
    group: NodeGroup
    _seen: Confirmation


class Offramp:
    """A client for one cluster. Create it with `Offramp.open`."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        config: Path | str | None = None,
        kubeconfig: Path | str | None = None,
        context: str | None = None,
    ) -> AsyncIterator["Offramp"]:
        """Connects to nothing until it is needed."""
        files = [Path(file) if file else None for file in (config, kubeconfig)]
        async with Connections.open(files[0], files[1], context) as connections:
            yield cls(connections)

    async def cluster(self) -> str:
        """Returns the cluster's readable name."""
        return await self._connections.cluster_name()

    async def ui(self) -> str | None:
        """Returns the URL of the embedded Temporal's UI, once an operation was started or read."""
        return (await self._connections.session()).ui

    async def plan_removal(
        self,
        targets: Sequence[str],
        provider: str | None = None,
        *,
        await_shutdown: bool | None = None,
        **limits: Unpack[GivenLimits],
    ) -> Plan:
        """Changes nothing. A `provider` of "" leaves the machines on.

        `await_shutdown` applies unless offramp.yaml sets `awaitShutdown`.
        """
        from offramp.cluster.plans import plan_removal

        parsed, given = [Target.parse(target) for target in targets], checked(Limits, dict(limits))
        if provider:
            self._connections.settings.config.provider(provider)
        cluster, options = await self._connections.cluster(), self._plan_options(await_shutdown)
        return await plan_removal(cluster, parsed, provider, given, options)

    async def remove(self, plan: Plan, reason: str | None = None) -> list[Operation]:
        """Starts what the plan shows, or joins it. Control-plane machines go in its order."""
        from offramp.rules.node.request import removal_request

        if plan.kind != "removal":
            raise BadInput("that is a rollout's plan", "Pass it to rollout, which keeps capacity.")
        _check(plan)
        session, launch = await self._connections.session(), await self._connections.launch()
        await session.client(launch)
        targets = [removal.victim.target for removal in plan.removals if removal.resumes]
        runs = await asyncio.gather(*map(self._abandoned_run, targets))
        abandoned = dict(zip(targets, runs, strict=True))
        started, before = [], None
        for removal in plan.removals:
            victim = removal.victim
            request = removal_request(plan, removal, whoami(), reason or "", before)
            request.expected.abandoned_run = abandoned.get(victim.target)
            running = await self.running(victim.target) if removal.resumes else None
            if running and (given := request.limits.model_dump(exclude_none=True)):
                await running.set_timeouts(reason=reason or None, **given)
            if running and running.workflow_id != shortened(request.workflow_id):
                started.append(running)
            else:
                started.append(Operation(session, await session.start(request, launch)))
            before = request.workflow_id if victim.control_plane else before
        return started

    async def plan_rollout(
        self, group: NodeGroup, *, await_shutdown: bool | None = None
    ) -> RolloutPlan:
        """Changes nothing. `load_group` makes a NodeGroup from a manifest."""
        from offramp.cluster.plans import plan_rollout

        cluster, options = await self._connections.cluster(), self._plan_options(await_shutdown)
        plan, seen = await plan_rollout(cluster, group, options)
        return RolloutPlan(plan, group, seen)

    async def rollout(self, planned: RolloutPlan) -> Operation:
        """Stores the spec in the cluster, and starts the group's rollout or updates it."""
        from offramp.kube.groups import read_groups, save_spec
        from offramp.kube.records import GROUP_RECORDS

        _check(planned.plan)
        name, spec = planned.group.name, planned.group.spec
        assert spec is not None
        kube = (await self._connections.cluster()).kube
        session, launch = await self._connections.session(), await self._connections.launch()
        await session.client(launch)
        abandoned = await self._abandoned_run(f"group/{name}")
        existing = (await read_groups(kube)).get(name)
        is_object = bool(existing and existing.uid)
        if existing and is_object:
            await save_spec(kube, existing, spec)

        def confirm(old: GroupRecord | None) -> GroupRecord:
            record = (old or GroupRecord(name=name)).resumed(planned._seen)
            record.await_shutdown = planned.plan.await_shutdown
            record.run = "" if record.run == abandoned else record.run
            return record if is_object else record.but(spec=spec)

        await GROUP_RECORDS.update(kube, name, confirm)
        request = RolloutRequest(cluster=planned.plan.cluster, group=name)
        return Operation(session, await session.start(request, launch, operations.CHANGED))

    async def operation(self, target: str) -> Operation:
        """Returns the target's open operation, or else its latest one."""
        parsed, cluster = Target.parse(target), await self.cluster()
        session = await self._connections.session()
        if parsed.kind == "group":
            workflow_id = shortened(parsed.workflow_id(cluster))
            return Operation(session, workflow_id, lambda: self._start_rollout(parsed.name))
        if session.may_have_operations:
            client = await session.client()
            ids = [
                k.workflow_id(cluster, str(parsed)) for k in KINDS.values() if not k.targets_group
            ]
            found = await asyncio.gather(*(operations.describe(client, each) for each in ids))
            if runs := [run for run in found if run]:
                latest = max(runs, key=lambda run: (run.close_time is None, run.start_time))
                return Operation(session, latest.id)
        raise BadInput(f"{parsed} has no operation in cluster {cluster}", "See: offramp status")

    async def running(self, target: str) -> Operation | None:
        """Returns the target's removal or rollout, if it is open."""
        session = await self._connections.session()
        workflow_id = Target.parse(target).workflow_id(await self.cluster())
        if not session.may_have_open_operations:
            return None
        run = await operations.describe(await session.client(), workflow_id)
        return Operation(session, run.id) if run and run.close_time is None else None

    async def operations(self, finished: int = 10) -> list[Status]:
        """Returns brief statuses of all open operations, and then of the latest finished ones."""
        session, cluster = await self._connections.session(), await self.cluster()
        if not session.may_have_operations:
            return []
        client = await session.client()
        running = [status async for status in operations.listed(client, cluster, True)]
        ended = [status async for status in operations.listed(client, cluster, False, finished)]
        return running + ended

    async def unlock(self) -> list[Holder]:
        """Frees the cluster's locks, once any attempt in flight has had time to end."""
        cluster, freed = await self._connections.cluster(), []
        for lock in (cluster.membership_lock, cluster.control_plane_lock):
            if (held := await lock.read()) is None:
                continue
            if (await self.running(held.value.target)) and await self._is_latest_run(held.value):
                raise Refused(
                    f"the removal of {held.value.target} holds the {lock.name} lock and is running",
                    f"Let it finish, or: offramp abort {held.value.target}",
                )
            while not await lock.clear(held):
                await asyncio.sleep(0.5)
                if (now := await lock.read()) is None:
                    break
                if now.revision != held.revision:
                    raise Refused(
                        f"the removal of {now.value.target} is still renewing the {lock.name} lock",
                        f"Stop it first, on the Temporal at {now.value.server}.",
                    )
            freed.append(held.value)
        return freed

    async def _abandoned_run(self, target: str) -> str | None:
        """Returns the closed run that began this. Refuses if it is open on another server."""
        from offramp.kube.errors import ApiError
        from offramp.kube.records import GROUP_RECORDS, NODE_CLAIMS
        from offramp.ownership import refuse_if_owned

        cluster, parsed = await self._connections.cluster(), Target.parse(target)
        client = await (await self._connections.session()).client()
        try:
            if parsed.kind == "group":
                group = await GROUP_RECORDS.read(cluster.kube, parsed.name)
                run, by = group.value.run if group else "", ""
            else:
                removal = await NODE_CLAIMS.read(cluster.kube, target)
                run, by = (removal.value.run, removal.value.by) if removal else ("", "")
            if not run or await operations.is_open(client, parsed.workflow_id(cluster.name), run):
                return None
            await refuse_if_owned(cluster, client, target, run, by)
        except ApiError as error:
            if error.status != 403:
                raise
            return None  # The service has the rights to ask, and does.
        return run

    def _plan_options(self, await_shutdown: bool | None) -> "PlanOptions":
        from offramp.cluster.plans import PlanOptions

        given = self._connections.settings.config.await_shutdown
        address = str((configured() or {}).get("target_host", "127.0.0.1"))
        return PlanOptions(
            address, await_shutdown if given is None else given, self._service_runs_here
        )

    async def _service_runs_here(self) -> bool:
        """True unless Temporal says that every service for this cluster is on another host."""
        session = await self._connections.session()
        with suppress(OfframpError):
            if session.embedded is None:
                services = await operations.pollers(await session.client(), await self.cluster())
                return not services or any(each.endswith(this_host()) for each in services)
        return True

    async def _is_latest_run(self, holder: Holder) -> bool:
        client = await (await self._connections.session()).client()
        run = await operations.describe(client, holder.workflow_id)
        return run is not None and run.raw_info.first_run_id == holder.run

    async def _start_rollout(self, group: str) -> None:
        """A group at rest has no workflow, and needs one to receive a control."""
        from offramp.kube.groups import read_groups

        if await self.running(f"group/{group}"):
            return
        if group not in await read_groups((await self._connections.cluster()).kube):
            raise BadInput(
                f"there is no NodeGroup {group}, and no unfinished rollout of that name",
                "See: kubectl get nodegroups, or offramp status",
            )
        request = RolloutRequest(cluster=await self.cluster(), group=group)
        await (await self._connections.session()).start(request, await self._connections.launch())


def _check(plan: Plan) -> None:
    if plan.refusals:
        raise Refused(plan.refusals[0].message)
