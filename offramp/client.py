"""Start, follow and steer operations from Python. The `offramp` command is built on this.

async with Offramp.open() as offramp:
    plan = await offramp.plan_removal(["cp-2"], drain_timeout="10m")
    (removal,) = await offramp.remove(plan)
    async for status in removal.follow():
        print(status.step, status.blockers)
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from offramp.files.settings import Settings, load_settings
from offramp.host.processes import whoami
from offramp.model.controls import checked
from offramp.model.errors import BadInput, OfframpError, Refused, Trouble
from offramp.model.group import NodeGroup
from offramp.model.limits import Limits
from offramp.model.names import Target, addition_id
from offramp.model.plan import Plan
from offramp.model.removal import Expected, Holder, RemovalRequest
from offramp.model.rollout import Confirmation, GroupRecord, RolloutRequest
from offramp.model.status import State, Status
from offramp.model.wording import one_line
from offramp.temporal import operations
from offramp.temporal.connection import configured
from offramp.temporal.embedded import Embedded, Launch
from offramp.temporal.handle import Operation
from offramp.temporal.session import Session

# The Kubernetes client takes a second to import, and `status` mostly does without it.
if TYPE_CHECKING:
    from offramp.site import Site

__all__ = [
    "BadInput",
    "Offramp",
    "OfframpError",
    "Operation",
    "Plan",
    "Refused",
    "RolloutPlan",
    "State",
    "Status",
]


@dataclass(frozen=True)
class RolloutPlan:
    plan: Plan
    group: NodeGroup
    seen: Confirmation


class Offramp:
    """One cluster. Make it with `Offramp.open`."""

    def __init__(self, settings: Settings, cleanup: AsyncExitStack) -> None:
        self.settings = settings
        self._cleanup = cleanup
        self._site: Site | None = None
        self._session: Session | None = None
        self._cluster = settings.config.cluster

    @classmethod
    @asynccontextmanager
    async def open(
        cls, config: Path | None = None, kubeconfig: Path | None = None, context: str | None = None
    ) -> AsyncIterator["Offramp"]:
        """Connects to nothing until it is needed."""
        async with AsyncExitStack() as cleanup:
            yield cls(load_settings(config, kubeconfig, context), cleanup)

    async def plan_removal(
        self, targets: Sequence[str], provider: str | None = None, **limits: object
    ) -> Plan:
        """Only reads. `limits` are drain_timeout, on_drain_timeout and volume_detach_timeout."""
        from offramp.survey.plans import plan_removal

        parsed, given = [Target.parse(target) for target in targets], checked(Limits, limits)
        if provider:
            self.settings.config.provider(provider)
        return await plan_removal(await self.site(), parsed, provider, given, _temporal_address())

    async def remove(self, plan: Plan, reason: str = "") -> list[Operation]:
        """Starts what the plan shows, or joins it. Control-plane machines go in its order."""
        _check(plan)
        session, launch = await self.session(), await self._launch()
        started, before = [], None
        for removal in plan.removals:
            victim, limits = removal.victim, removal.limits
            request = RemovalRequest(
                cluster=plan.cluster,
                target=victim.target,
                provider=victim.provider or "",
                limits=limits.given_by("operator"),
                expected=Expected(
                    cluster_uid=plan.cluster_uid,
                    node_uid=victim.node_uid,
                    member_id=victim.member_id,
                    voters_after=None if removal.resumes else removal.voters_after,
                    hooks=[c.name for c in removal.commands if c.command and c.phase != "destroy"],
                ),
                by=whoami(),
                reason=one_line(reason),
                successors=removal.heirs,
                after=before if victim.control_plane else None,
            )
            given = request.limits.model_dump(exclude_none=True)
            if given and removal.resumes and (running := await self.running(victim.target)):
                await running.set_timeouts(reason or None, **given)
            workflow_id = await session.start(request, launch)
            started.append(Operation(session, workflow_id))
            before = workflow_id if victim.control_plane else before
        return started

    async def plan_rollout(self, group: NodeGroup) -> RolloutPlan:
        """Only reads. `offramp.files.manifests` makes a NodeGroup from a file."""
        from offramp.survey.plans import plan_rollout

        plan, seen = await plan_rollout(await self.site(), group, _temporal_address())
        return RolloutPlan(plan, group, seen)

    async def rollout(self, planned: RolloutPlan) -> Operation:
        """Stores the spec in the cluster, and starts the group's rollout or updates it."""
        from offramp.kube.groups import read_groups, save_spec
        from offramp.kube.records import GROUP_RECORDS

        _check(planned.plan)
        name, spec = planned.group.name, planned.group.spec
        assert spec is not None
        kube, session, launch = (await self.site()).kube, await self.session(), await self._launch()
        await session.client(launch)
        existing = (await read_groups(kube)).get(name)
        changes: dict[str, object] = {"confirmation": planned.seen, "stopped": "", "paused": False}
        if existing and existing.uid:
            await save_spec(kube, existing, spec)
        else:
            changes["spec"] = spec
        await GROUP_RECORDS.update(
            kube, name, lambda old: (old or GroupRecord(name=name)).but(**changes)
        )
        request = RolloutRequest(cluster=planned.plan.cluster, group=name)
        return Operation(session, await session.start(request, launch, operations.CHANGED))

    async def operation(self, target: str) -> Operation:
        """The target's open operation, or else its latest."""
        parsed, cluster, session = Target.parse(target), await self.cluster(), await self.session()
        if parsed.kind == "group":
            return Operation(session, parsed.workflow_id(cluster), lambda: self._wake(parsed.name))
        if session.may_have_operations:
            client = await session.client()
            ids = (parsed.workflow_id(cluster), addition_id(cluster, parsed.name))
            found = await asyncio.gather(*(operations.describe(client, each) for each in ids))
            if runs := [run for run in found if run]:
                latest = max(runs, key=lambda run: (run.close_time is None, run.start_time))
                return Operation(session, latest.id)
        raise BadInput(f"{parsed} has no operation in cluster {cluster}", "See: offramp status")

    async def running(self, target: str) -> Operation | None:
        """The target's removal or rollout, if it is open."""
        session = await self.session()
        workflow_id = Target.parse(target).workflow_id(await self.cluster())
        if not session.may_have_open_operations:
            return None
        run = await operations.describe(await session.client(), workflow_id)
        return Operation(session, workflow_id) if run and run.close_time is None else None

    async def operations(self, finished: int = 10) -> list[Status]:
        """Brief statuses of all open operations, then of the latest finished ones."""
        session, cluster = await self.session(), await self.cluster()
        if not session.may_have_operations:
            return []
        client = await session.client()
        running = [status async for status in operations.listed(client, cluster, True)]
        ended = [status async for status in operations.listed(client, cluster, False, finished)]
        return running + ended

    async def unlock(self) -> list[Holder]:
        """Frees the cluster's locks, once any attempt in flight has had time to end."""
        site, freed = await self.site(), []
        for lock in (site.membership, site.turn):
            if (held := await lock.read()) is None:
                continue
            if (await self.running(held.value.target)) and await self._runs(held.value):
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

    async def cluster(self) -> str:
        if self._cluster is None:
            try:
                self._cluster = (await self.site()).name
            except Trouble:
                # The API may be down because of the very operation that is asked about.
                if (remembered := self._remembered_cluster()) is None:
                    raise
                self._cluster = remembered
        return self._cluster

    async def site(self) -> "Site":
        from offramp.site import Site

        if self._site is None:
            self._site = await self._cleanup.enter_async_context(Site.open(self.settings))
        if not self._site.uid:
            await self._site.identify()
        return self._site

    async def session(self) -> Session:
        if self._session is None:
            self._session = Session(await self.cluster(), self.settings, self._cleanup)
        return self._session

    async def _runs(self, holder: Holder) -> bool:
        run = await operations.describe(await (await self.session()).client(), holder.workflow_id)
        return run is not None and run.raw_info.first_run_id == holder.run

    async def _wake(self, group: str) -> None:
        """A group at rest has no workflow, and needs one to hear a control."""
        from offramp.kube.groups import read_groups

        if await self.running(f"group/{group}"):
            return
        if group not in await read_groups((await self.site()).kube):
            raise BadInput(
                f"there is no NodeGroup {group}, and no unfinished rollout of that name",
                "See: kubectl get nodegroups, or offramp status",
            )
        request = RolloutRequest(cluster=await self.cluster(), group=group)
        await (await self.session()).start(request, await self._launch())

    async def _launch(self) -> Launch | None:
        if (await self.session()).embedded is None:
            return None
        site = await self.site()
        kubeconfig = site.kube.kubeconfig
        return Launch(
            cluster_uid=site.uid,
            config=self.settings.config.but(context=kubeconfig.context),
            file=self.settings.file,
            kubeconfigs=kubeconfig.search_path,
        )

    def _remembered_cluster(self) -> str | None:
        assert self._site is not None
        ours = self._site.kube.kubeconfig
        names = [
            embedded.cluster
            for embedded in Embedded.all()
            if embedded.open_marker.exists()
            and (launch := embedded.launch)
            and (launch.kubeconfigs, launch.config.context) == (ours.search_path, ours.context)
        ]
        return names[0] if len(names) == 1 else None


def _temporal_address() -> str:
    return str((configured() or {}).get("target_host", "127.0.0.1"))


def _check(plan: Plan) -> None:
    if plan.refusals:
        raise Refused(plan.refusals[0].message)
