"""Start, follow and steer operations from Python. The `offramp` command is built on this.

async with Offramp.open() as offramp:
    plan = await offramp.plan_removal(["cp-2"], drain_timeout="10m")
    (removal,) = await offramp.remove(plan)
    async for status in removal.follow():
        print(status.step, status.blockers)
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from temporalio.client import WorkflowExecutionStatus

from offramp.files.manifests import load_group
from offramp.local.concurrency import gather_some
from offramp.model.blocker import APPROVAL, Blocker
from offramp.model.claim import Holder
from offramp.model.control_plane import CertificateReport, EtcdReport
from offramp.model.controls import ForcePods, SetTimeouts, checked
from offramp.model.duration import parse_duration
from offramp.model.errors import BadInput, OfframpError, Refused
from offramp.model.fleet import FleetPlan
from offramp.model.group import NodeGroup
from offramp.model.history import History
from offramp.model.kinds import FLEET, KINDS
from offramp.model.limits import GivenLimits
from offramp.model.maintenance import DRAIN, RETURN, RUN
from offramp.model.maintenance_input import MaintenanceInput, MaintenanceOptions
from offramp.model.maintenance_policy import MaintenancePolicy
from offramp.model.names import Target, shortened
from offramp.model.output import LogLine
from offramp.model.overview import Overview
from offramp.model.plan import Plan
from offramp.model.planning import NewHost, PlanRequest, RemovalInput
from offramp.model.provider import REBOOT, UPGRADE
from offramp.model.rollout import Confirmation, RolloutRequest
from offramp.model.status import State, Status
from offramp.operations.connections import Connections
from offramp.operations.control_plane_api import ControlPlane
from offramp.operations.planning import get_plan
from offramp.operations.watching import Watcher
from offramp.temporal import operations
from offramp.temporal.handle import Operation
from offramp.temporal.statuses import full_status

if TYPE_CHECKING:
    from offramp.operations.fleets import FleetConnections
    from offramp.operations.objects import ObjectPlan

__all__ = [
    "BadInput",
    "CertificateReport",
    "ControlPlane",
    "EtcdReport",
    "Fleet",
    "FleetPlan",
    "History",
    "Holder",
    "LogLine",
    "NodeGroup",
    "Offramp",
    "OfframpError",
    "Operation",
    "Overview",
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
        self.watcher = Watcher(connections)
        self.control_plane = ControlPlane(connections)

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

    @property
    def has_own_service(self) -> bool:
        """Whether the cluster has been found to have the service that the chart installs."""
        return self._connections.service is not None

    async def ui(self) -> str | None:
        """Returns the URL of Temporal's UI. The embedded one has none until it is first used."""
        return (await self._connections.session()).ui

    async def plan_removal(
        self,
        targets: Sequence[str],
        provider: str | None = None,
        *,
        await_shutdown: bool | None = None,
        surge: bool = False,
        max_unavailable: int | str | None = None,
        **limits: Unpack[GivenLimits],
    ) -> Plan:
        """Changes nothing. A `provider` of "" leaves the machines on.

        With `await_shutdown=True` you undertake to stop an API server that Offramp cannot, and
        the removal waits for that. With False, Offramp leaves the API server alone.
        """

        names = [str(Target.parse(target)) for target in targets]
        given = {"targets": names, "provider": provider, "max_unavailable": max_unavailable}
        removal = checked(RemovalInput, given | dict(limits))
        request = PlanRequest(removal=removal, await_shutdown=await_shutdown, surge=surge)
        return (await get_plan(self._connections, request)).plan

    async def remove(
        self,
        plan: Plan,
        reason: str | None = None,
        *,
        ignore_window: bool = False,
        after: Sequence[Operation] = (),
    ) -> list[Operation]:
        """Starts or joins what the plan shows, in its order. The removals in `after` go first."""
        from offramp.operations.starting import Asked, start_removals

        if plan.kind != "removal":
            remedy = "Pass it to rollout, which keeps capacity." if plan.kind == "rollout" else ""
            raise BadInput(f"that is a {plan.kind}'s plan", remedy or "Pass it to maintain.")
        asked = await Asked.of(self._connections, reason, ignore_window)
        return await start_removals(self._connections, plan, asked, after)

    async def plan_rollout(
        self, group: NodeGroup, *, await_shutdown: bool | None = None, surge: bool = False
    ) -> RolloutPlan:
        """Changes nothing. `load_group` makes a NodeGroup from a manifest."""
        request = PlanRequest(group=group, await_shutdown=await_shutdown, surge=surge)
        planned = await get_plan(self._connections, request)
        assert planned.confirmation is not None
        return RolloutPlan(planned.plan, group, planned.confirmation)

    async def rollout(
        self, planned: RolloutPlan, *, reason: str | None = None, ignore_window: bool = False
    ) -> Operation:
        """Stores the spec in the cluster, and starts the group's rollout or updates it."""
        from offramp.operations.starting import Asked, start_rollout

        asked = await Asked.of(self._connections, reason, ignore_window)
        return await start_rollout(
            self._connections, planned.plan, planned.group, planned._seen, asked
        )

    async def plan_drain(
        self,
        nodes: Sequence[str] = (),
        *,
        duration: timedelta | str | int | None = None,
        **options: Unpack[MaintenanceOptions],
    ) -> Plan:
        """Changes nothing. After `duration`, a node that is still out is reported as overdue."""
        return await self._plan(DRAIN, nodes, duration=duration, **options)

    async def plan_return(
        self, nodes: Sequence[str] = (), **options: Unpack[MaintenanceOptions]
    ) -> Plan:
        return await self._plan(RETURN, nodes, **options)

    async def plan_reboot(
        self,
        nodes: Sequence[str] = (),
        *,
        if_needed: bool = False,
        **options: Unpack[MaintenanceOptions],
    ) -> Plan:
        return await self._plan(REBOOT, nodes, if_needed=if_needed, **options)

    async def plan_maintenance(
        self, action: str, nodes: Sequence[str] = (), **options: Unpack[MaintenanceOptions]
    ) -> Plan:
        """`action` is one of the `actions` in offramp.yaml."""
        if action in (DRAIN, RETURN, REBOOT, UPGRADE):  # These are never the names of actions.
            self._connections.settings.config.action(action)
        return await self._plan(action, nodes, **options)

    async def plan_run(
        self,
        command: Sequence[str],
        nodes: Sequence[str] = (),
        *,
        drain: bool = True,
        reboot: str = "never",
        **options: Unpack[MaintenanceOptions],
    ) -> Plan:
        """The command runs as root on each host. `reboot` is never, if-needed or always."""
        return await self._plan(RUN, nodes, command=command, drain=drain, reboot=reboot, **options)

    async def plan_upgrade(
        self,
        version: str,
        *,
        via: Sequence[str] = (),
        ignore_checks: Sequence[str] = (),
        **options: Unpack[MaintenanceOptions],
    ) -> Plan:
        """Changes nothing. Without a `selector`, it is for the whole cluster."""
        options["all_nodes"] = options.get("selector") is None
        return await self._plan(
            UPGRADE, (), version=version, via=via, ignore_checks=ignore_checks, **options
        )

    async def maintain(
        self,
        plan: Plan,
        reason: str | None = None,
        *,
        force: bool = False,
        ignore_window: bool = False,
    ) -> list[Operation]:
        """Starts or joins the batch, or the maintenances, that the plan shows.

        With a plan from `plan_return`, `force` skips the proof, and needs a reason.
        """
        from offramp.operations.starting import Asked, start_batch, start_maintenances

        if plan.kind != "maintenance":
            raise BadInput(f"that is a {plan.kind}'s plan", "Pass it to remove or to rollout.")
        asked = await Asked.of(self._connections, reason, ignore_window)
        if plan.batch and plan.maintenances:
            return [await start_batch(self._connections, plan, asked)]
        return await start_maintenances(self._connections, plan, asked, force)

    async def plan_addition(
        self, host: str, role: str, *, name: str | None = None, provider: str | None = None
    ) -> Plan:
        """Changes nothing. `role` is worker or control-plane."""
        given = checked(NewHost, {"host": host, "role": role, "name": name, "provider": provider})
        return (await get_plan(self._connections, PlanRequest(addition=given))).plan

    async def add(
        self, plan: Plan, reason: str | None = None, *, ignore_window: bool = False
    ) -> Operation:
        """Starts or joins the addition that the plan shows."""
        from offramp.operations.starting import Asked, start_addition

        if plan.kind != "addition":
            raise BadInput(f"that is a {plan.kind}'s plan", "Use plan_addition.")
        asked = await Asked.of(self._connections, reason, ignore_window)
        return await start_addition(self._connections, plan, asked)

    async def plan_objects(self, file: Path | str) -> list["ObjectPlan"]:
        """What each MaintenancePolicy or NodeRequest in the file would do now. Changes nothing."""
        from offramp.operations.objects import plan_objects

        return await plan_objects(self._connections, file)

    async def apply(self, planned: "ObjectPlan") -> None:
        from offramp.operations.objects import apply_object

        await apply_object(self._connections, planned)

    async def policies(self) -> list[MaintenancePolicy]:
        from offramp.kube.policies import ALL_POLICIES

        return await ALL_POLICIES.fetch((await self._connections.cluster()).kube)

    async def resume_policy(self, name: str, reason: str | None = None) -> None:
        """Resets a policy that has stopped, for some nodes or altogether."""
        from offramp.kube.policies import resume_policy

        kube = (await self._connections.cluster()).kube
        await resume_policy(kube, name, await self._connections.user(), reason)

    async def skip(self, node: str, reason: str) -> Status:
        """Has the node's batch give up on it and go on. Returns that batch's status."""
        from offramp.operations.steering import skip_node

        return await skip_node(self._connections, node, reason)

    async def logs(self, node: str, *, follow: bool = False) -> AsyncIterator[LogLine]:
        """Yields what the node's latest operation has printed. It is read with your own rights."""
        from offramp.operations.logs import read_logs

        Target.parse(node).must_be_a_machine()
        async for line in read_logs(self._connections, await self.operation(node), follow):
            yield line

    async def operation(self, target: str) -> Operation:
        """Returns the target's open operation, or else its latest one."""
        if (parsed := Target.parse(target)).kind == "fleet":
            if not (session := self._connections.fleet_session(parsed.name)).may_have_operations:
                raise BadInput(f"there is no run {parsed}", "Check its name, and TEMPORAL_ADDRESS.")
            return Operation(session, str(parsed))
        cluster, session = await self.cluster(), await self._connections.session()
        if not parsed.is_machine:
            revive = partial(self._start_rollout, parsed.name) if parsed.kind == "group" else None
            if revive or session.may_have_operations:
                return Operation(session, shortened(parsed.workflow_id(cluster)), revive)
        if session.may_have_operations:
            client = await session.client()
            ids = [
                k.workflow_id(cluster, str(parsed)) for k in KINDS.values() if not k.target_prefix
            ]
            found = await asyncio.gather(*(operations.describe(client, each) for each in ids))
            if runs := [run for run in found if run]:
                latest = max(runs, key=lambda run: (run.close_time is None, run.start_time))
                return Operation(session, latest.id)
        raise BadInput(f"{parsed} has no operation in cluster {cluster}", "See: offramp status")

    async def force(self, node: str, pods: Sequence[str], reason: str) -> Status:
        """Has the node's drain delete these pods, given as NAMESPACE/NAME, past their budgets."""
        from offramp.cluster.forcing import batch_that_awaits, named_pods

        names, cluster = checked(ForcePods, {"pods": pods}).pods, await self._connections.cluster()
        (target := Target.parse(node)).must_be_a_machine()
        operation = await self.operation(await batch_that_awaits(cluster, target.name) or node)
        return await operation.force_pods(await named_pods(cluster, target.name, names), reason)

    async def pods_deleted_by(self, target: str, **limits: Unpack[GivenLimits]) -> list[str]:
        """Returns the pods that would be deleted at once, because the limit has already passed."""
        from offramp.cluster.forcing import deleted_at_once

        given, cluster = checked(SetTimeouts, dict(limits)), await self._connections.cluster()
        if (operation := await (self.running if "/" in target else self.operation)(target)) is None:
            return []
        statuses, session = [await operation.status()], await self._connections.session()
        statuses += [await Operation(session, each).status() for each in statuses[0].children]
        return [pod for each in statuses for pod in await deleted_at_once(cluster, each, given)]

    async def running(self, target: str) -> Operation | None:
        """Returns the target's removal, rollout or batch, if it is open."""
        session = await self._connections.session()
        workflow_id = Target.parse(target).workflow_id(await self.cluster())
        if not session.may_have_open_operations:
            return None
        run = await operations.describe(await session.client(), workflow_id)
        return Operation(session, run.id) if run and run.close_time is None else None

    async def finished_removal(self, target: str) -> Operation | None:
        """Returns the target's latest removal, if that has succeeded."""
        session = await self._connections.session()
        workflow_id = Target.parse(target).workflow_id(await self.cluster())
        if not session.may_have_operations:
            return None
        run = await operations.describe(await session.client(), workflow_id)
        is_done = run and run.status is WorkflowExecutionStatus.COMPLETED
        return Operation(session, run.id) if run and is_done else None

    async def operations(self, finished: int = 10, *, full: bool = False) -> list[Status]:
        """Returns all open operations, and then the latest finished ones.

        Unless they are `full`, the statuses have no timeline, notes, overrides or children.
        """
        session, cluster = await self._connections.session(), await self.cluster()
        if not session.may_have_operations:
            return []
        client = await session.client()
        runs = [run async for run in operations.executions(client, cluster, operations.OPEN)]
        runs += [
            r async for r in operations.executions(client, cluster, operations.FINISHED, finished)
        ]
        return await gather_some(
            map(partial(full_status, client) if full else operations.remembered_status, runs)
        )

    async def awaiting_approval(self, target: str) -> list[tuple[Operation, Blocker]]:
        """Returns the nodes' operations that wait for one, each with what it would approve."""
        status = await (operation := await self.operation(target)).status()
        if status.kind == FLEET.name:
            return [(operation, each) for each in status.blockers if each.kind == APPROVAL]
        session = await self._connections.session()
        waiting = (
            [operation] if status.has_one_node else [Operation(session, c) for c in status.children]
        )
        statuses = zip(waiting, await gather_some(each.status() for each in waiting), strict=True)
        return [(each, b) for each, found in statuses for b in found.blockers if b.kind == APPROVAL]

    async def history(
        self,
        target: str | None = None,
        *,
        since: timedelta | str | None = None,
        forced: bool = False,
    ) -> History:
        """Returns every run that Temporal remembers, and that was open within the time `since`."""
        from offramp.temporal.history import read_history

        parsed = Target.parse(target) if target else None
        try:
            within = parse_duration(since or 0) or None
        except ValueError as error:
            raise BadInput(f"--since: {error}") from None
        from offramp.operations.control_plane import with_own_runs

        history = History(runs=[])
        if parsed and parsed.kind == "fleet":
            if (session := self._connections.fleet_session(parsed.name)).may_have_operations:
                return await read_history(await session.client(), "", parsed, within, forced)
            return history
        if (session := await self._connections.session()).may_have_operations:
            client, cluster = await session.client(), await self.cluster()
            history = await read_history(client, cluster, parsed, within, forced)
        return await with_own_runs(self._connections, history, parsed, within, forced)

    async def nodes(self, selector: str) -> list[str]:
        """Returns the names of the Nodes that a label selector matches. None is an error."""
        from offramp.rules.batch.selection import matching

        return matching(selector, await (await self._connections.cluster()).topology())

    async def unlock(self) -> list[Holder]:
        """Frees the cluster's locks, once any attempt in flight has had time to end."""
        from offramp.operations.ownership import free_locks

        cluster, session = await self._connections.cluster(), await self._connections.session()
        client = await session.client() if session.may_have_open_operations else None
        return await free_locks(cluster, client)

    async def _plan(self, action: str, nodes: Sequence[str], **options: object) -> Plan:

        given = checked(MaintenanceInput, {"action": action, "nodes": nodes, **options})
        request = PlanRequest(maintenance=given, surge=given.surge)
        return (await get_plan(self._connections, request)).plan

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


class Fleet:
    """A client for the clusters of a fleet's file. Create it with `Fleet.open`.

    plan = await fleet.plan(lambda cluster: cluster.plan_reboot(all_nodes=True))
    operation = await fleet.start(plan)
    """

    def __init__(self, connections: "FleetConnections") -> None:
        self._connections = connections

    @classmethod
    @asynccontextmanager
    async def open(cls, file: Path | str) -> AsyncIterator["Fleet"]:
        from offramp.operations.fleets import FleetConnections

        async with AsyncExitStack() as cleanup:
            yield cls(FleetConnections(Path(file), cleanup))

    async def overview(self) -> list[Overview]:
        return await self._connections.overview()

    async def plan(self, ask: Callable[[Offramp], Awaitable[Plan]]) -> FleetPlan:
        """Changes nothing. `ask` is called for each cluster, side by side."""
        return await self._connections.plan(lambda each: ask(Offramp(each)))

    async def start(
        self, plan: FleetPlan, reason: str | None = None, *, ignore_window: bool = False
    ) -> Operation:
        """Starts the run, or joins it if it is running."""
        return await self._connections.start(plan, reason, ignore_window)
