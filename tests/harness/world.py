"""A lab as a test sees it: an operator's tools, the service, and a way back to the start."""

import json
import re
import shlex
import sys
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import yaml
from temporalio.service import RPCError

from offramp.client import Offramp
from offramp.kube import resources as r
from offramp.kube.errors import ApiError
from offramp.kube.node_conditions import own_conditions
from offramp.kube.nodes import set_out_of_service, set_taint
from offramp.kube.records import KEY
from offramp.lab import workloads
from offramp.local.processes import ChildProcess, module_command
from offramp.model.kubernetes import Role
from offramp.model.names import BATCH_TAINT
from offramp.operations.connections import Connections
from offramp.rules.node.claims import LEAVE_ALONE_ANNOTATIONS, LEAVE_ALONE_LABELS
from offramp.temporal.connection import connect
from offramp.temporal.operations import pollers
from tests.harness.commands import run
from tests.harness.referee import is_up
from tests.harness.staging import Staging
from tests.harness.waiting import eventually


class World(Staging):
    def __init__(self, lab):
        super().__init__(lab)
        self.spoiled = False
        """Set by a test that leaves the lab unfit for the next."""
        self.worker = None
        self._usual = lab.config()
        self._customised = False

    @asynccontextmanager
    async def scene(self, folder):
        self.folder = folder
        self._log_from = 0
        self._log_from = len(self.worker_log())
        self._hook_log = folder / "hooks.log"
        self.temporal = await connect({"target_host": self.lab.temporal_address})
        if self._customised or not (self.worker and self.worker.alive):
            self.lab.config_file.write_text(yaml.safe_dump(self._usual))
            self.restart_worker()
            self._customised = False
            await self.is_served()
        await eventually(self._has_no_conditions)
        async with AsyncExitStack() as self.stack:
            await self._connect()
            async with self.referee.watching():
                yield self
        assert "unexpected" not in self.worker_log()
        assert "Failed activation" not in self.worker_log()
        if not self.spoiled:
            await self._clear()

    # An operator's tools.

    async def cli(self, *words, env=None, stdin=""):
        return await run(module_command("offramp", *words), self.env(env), self.folder, stdin)

    async def tool(self, name, *words, stdin=""):
        ran = await run([self.lab.programs[name], *words], self.env(), self.folder, stdin)
        assert ran.status == 0, ran
        return ran

    def env(self, changes=None):
        env = self.lab.environment() | (changes or {})
        return {name: str(value) for name, value in env.items() if value is not None}

    async def remove(self, target, **options):
        """Starts a removal as `offramp remove --yes --detach` would."""
        plan = await self.offramp.plan_removal([getattr(target, "name", target)], **options)
        return (await self.offramp.remove(plan))[0]

    async def maintain(self, action, *nodes, reason=None, force=False, **options):
        """Starts what `offramp ACTION --yes --detach` would, and returns its first operation."""
        names, offramp = [node.name for node in nodes], self.offramp
        own = getattr(offramp, f"plan_{action}", None) or partial(offramp.plan_maintenance, action)
        return (await offramp.maintain(await own(names, **options), reason, force=force))[0]

    def handle(self, operation):
        return self.temporal.get_workflow_handle(operation.workflow_id)

    # The service.

    def restart_worker(self, *arguments, env=None):
        if self.worker:
            self.worker.kill()
        self._customised |= bool(arguments or env)
        self.worker = self.lab.start_worker(*arguments, env=env)

    def adopt_worker(self, command, env):
        self.worker.kill()
        self.worker = ChildProcess(command, self.lab.folder / "worker.log", env)
        self._customised = True

    def run_as_worker(self, script, *arguments):
        """`script` is one in this folder."""
        command = [sys.executable, "-P", Path(__file__).with_name(script), *arguments]
        self.adopt_worker(command, self.env())

    def write_config(self, name="offramp.yaml", **changes):
        config = {key: value for key, value in (self._usual | changes).items() if value is not None}
        (self.folder / name).write_text(yaml.safe_dump(config))
        return self.folder / name

    async def configure(self, **changes):
        self.lab.config_file.write_text(self.write_config(**changes).read_text())
        self.restart_worker()
        self._customised = True
        await self._connect()
        await self.is_served()

    async def is_served(self):
        """Until then, a command would make its plan by itself."""

        async def polls():
            identities = await pollers(self.temporal, self.lab.name)
            return not self.worker.alive or any(
                each.startswith(f"{self.worker.pid}@") for each in identities
            )

        await eventually(polls)

    async def _connect(self):
        self.connections = await self.stack.enter_async_context(Connections.open())
        self.offramp = Offramp(self.connections)

    def hook(self, name, phase):
        """A hook that says "not yet" until `let_go(name)`, and logs each request."""
        log, flag = (shlex.quote(str(p)) for p in (self._hook_log, self.folder / f"{name}.done"))
        return {
            "name": name,
            "phase": phase,
            "command": ["sh", "-c", f"cat >>{log}; test -e {flag} || exit 75"],
        }

    def let_go(self, name):
        (self.folder / f"{name}.done").touch()

    def hook_calls(self, name):
        lines = self._hook_log.read_text().splitlines() if self._hook_log.exists() else []
        return [call for call in map(json.loads, lines) if call["hook"] == name]

    def worker_log(self):
        log = self.lab.folder / "worker.log"
        return log.read_text()[self._log_from :] if log.exists() else ""

    # The way back.

    async def _clear(self):
        kube, lab = self.kube, self.lab
        lab.cloud.boot, lab.balancer.pinned = self.fleet.boot, None
        lab.cloud.calls.clear()
        await eventually(lambda: kube.request("GET", "/version"))
        for group in await kube.items(r.GROUPS):
            await kube.delete(r.GROUPS, group["metadata"]["name"])
        for resource in (r.MAINTENANCE_POLICIES, r.NODE_REQUESTS):
            await self.purge(resource)
        await self._terminate_all()
        for resource in (r.GROUPS, r.ATTACHMENTS, r.VOLUMES):
            await self.purge(resource)
        for resource in (
            workloads.DEPLOYMENTS,
            r.DAEMON_SETS,
            r.REPLICA_SETS,
            r.BUDGETS,
            r.PODS,
            r.VOLUME_CLAIMS,
        ):
            await self.purge(resource, "default")
        for machine in [m for m in self.fleet.machines.values() if m.role is Role.WORKER]:
            await self.fleet.destroy(machine)
        for node in await self.nodes():
            if node.name not in self.fleet.machines:
                await self.purge(r.NODES, fieldSelector=f"metadata.name={node.name}")
                continue
            left = [key for key in node.annotations if re.search("hook|offramp|kured", key)]
            if node.cordoned or left or LEAVE_ALONE_LABELS.keys() & node.labels.keys():
                await set_out_of_service(kube, node.name, node.uid, False, True, True)
                annotations = dict.fromkeys([*left, *LEAVE_ALONE_ANNOTATIONS])
                await self.edit_node(
                    node, annotations=annotations, labels=dict.fromkeys(LEAVE_ALONE_LABELS)
                )
            if BATCH_TAINT in node.taints:
                await set_taint(kube, node, BATCH_TAINT, False)
            self.fleet.machines[node.name].reboots = 0
        await self.purge(r.LEASES, r.SYSTEM, labelSelector=KEY)
        self.spoiled |= not all(map(is_up, self.fleet.control_plane))

    async def _has_no_conditions(self):
        """The service takes the last test's off the Nodes, and that must not count for this one."""
        return not await own_conditions(self.kube)

    async def _terminate_all(self):
        async for each in self.temporal.list_workflows("ExecutionStatus = 'Running'"):
            handle = self.temporal.get_workflow_handle(each.id)
            with suppress(RPCError):
                await eventually(partial(self._has_published, handle))
                await handle.terminate()

    async def _has_published(self, handle):
        """An operation publishes its last Events after it has ended. They belong to this test."""
        pending = (await handle.describe()).raw_description.pending_activities
        names = [each.activity_type.name for each in pending]
        return self._customised or not self.worker.alive or "publish-events" not in names

    async def purge(self, resource, namespace="", **query):
        for item in await self.kube.items(resource, namespace, **query):
            path = resource.path(item["metadata"]["name"], namespace)
            with suppress(ApiError):
                if "finalizers" in item["metadata"]:
                    await self.kube.patch(
                        resource,
                        item["metadata"]["name"],
                        {"metadata": {"finalizers": None}},
                        namespace,
                    )
                await self.kube.request("DELETE", path, {"gracePeriodSeconds": 0})
