"""A lab as a test sees it: things to stage, an operator's tools, and a way back to the start."""

import asyncio
import itertools
import json
import shlex
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

import yaml
from temporalio.service import RPCError

from offramp.client import Offramp
from offramp.host.processes import module_command
from offramp.kube import facts
from offramp.kube import resources as r
from offramp.kube.errors import ApiError
from offramp.kube.install import install, resource_of
from offramp.kube.nodes import ALL_NODES, read_node, set_out_of_service
from offramp.kube.pods import ALL_BUDGETS, pods_on
from offramp.kube.records import KEY
from offramp.lab import workloads
from offramp.model.cluster import Role
from offramp.temporal.connection import connect
from tests.harness import histories
from tests.harness.referee import Referee, is_up
from tests.harness.waiting import eventually


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        """As one line, however it was wrapped."""
        return " ".join(f"{self.out} {self.err}".split())


async def run(command, env, cwd, stdin=""):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *map(str, command), stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd
    )
    try:
        out, err = await asyncio.wait_for(process.communicate(stdin.encode()), 240)
    finally:
        if process.returncode is None:
            process.kill()
    assert b"Traceback" not in err, err.decode()
    return Ran(process.returncode, out.decode(), err.decode())


async def blocked(operation, kind, name=None):
    """Its status, once it shows such a blocker."""

    async def look():
        status = await operation.status()
        assert any(b.kind == kind and name in (None, b.name) for b in status.blockers), status
        return status

    status = await eventually(look)
    await histories.keep(operation, f"{status.kind}-{status.step}-{kind}")
    return status


async def ended(operation, state="succeeded", seconds=90):
    async def look():
        status = await operation.status()
        assert status.state.is_final, status
        return status

    status = await eventually(look, seconds)
    assert status.state == state, status
    member = any("removed etcd member" in note.text for note in status.notes)
    await histories.keep(operation, f"{status.kind}-{state}-at-{status.step}{'-member' * member}")
    return status


class World:
    def __init__(self, lab):
        self.lab, self.kube, self.fleet = lab, lab.kube, lab.fleet
        self.referee = Referee(lab)
        self.spoiled = False
        """Set by a test that leaves the lab unfit for the next."""
        self.worker = None
        self._usual = lab.config()
        self._customised = False
        self._installed = False
        self._numbers = itertools.count(100)  # So that names sort as machines were made.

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
        async with AsyncExitStack() as self.stack:
            self.offramp = await self.stack.enter_async_context(Offramp.open())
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

    def handle(self, operation):
        return self.temporal.get_workflow_handle(operation.workflow_id)

    # The service.

    def restart_worker(self, *arguments, env=None):
        if self.worker:
            self.worker.kill()
        self._customised |= bool(arguments or env)
        self.worker = self.lab.start_worker(*arguments, env=env)

    def adopt_worker(self, worker):
        self.worker.kill()
        self.worker, self._customised = worker, True

    def write_config(self, name="offramp.yaml", **changes):
        config = {key: value for key, value in (self._usual | changes).items() if value is not None}
        (self.folder / name).write_text(yaml.safe_dump(config))
        return self.folder / name

    async def configure(self, **changes):
        self.lab.config_file.write_text(self.write_config(**changes).read_text())
        self.restart_worker()
        self._customised = True
        self.offramp = await self.stack.enter_async_context(Offramp.open())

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

    # Staging.

    async def workers(self, count=1, version="", zone="", **labels):
        machines = [
            self.fleet.make(f"worker-{next(self._numbers)}", Role.WORKER, version, zone)
            for _ in range(count)
        ]
        for machine in machines:
            await self.fleet.boot(machine)
            await self.edit_node(machine, labels=labels)
        for machine in machines:
            await eventually(lambda machine=machine: self._untainted(machine))
        return machines

    async def a_worker(self, **options):
        return (await self.workers(1, **options))[0]

    async def _untainted(self, machine):
        return "node.kubernetes.io/not-ready" not in (await self.node(machine)).taints

    async def control_plane(self, size=3):
        """Grows it to this size. Returns the leader, then the others."""
        while len(self.fleet.control_plane) < size:
            zone = "abc"[len(self.fleet.control_plane) % 3]
            machine = self.fleet.make(f"cp-{next(self._numbers)}", Role.CONTROL_PLANE, zone=zone)
            await self.fleet.boot(machine)
            await eventually(lambda machine=machine: self._untainted(machine))
        leader = await eventually(self.fleet.leader)
        return [leader, *(m for m in self.fleet.control_plane if m is not leader)]

    async def make_leader(self, machine):
        async def lead():
            if (leader := await self.fleet.leader()) is not machine:
                async with leader.link() as link:
                    await link.move_leader(machine.member_id)
            return await self.fleet.leader() is machine

        await eventually(lead)

    async def kill_etcd(self, machine):
        self.referee.unreachable.add(machine.name)
        machine.etcd.kill()

    async def revive_etcd(self, machine):
        await machine.start_etcd({machine.member_name: machine.peer_url})
        await machine.await_etcd()

    async def app(self, name, machine, replicas=1, budget=None, **spec):
        """A Deployment whose pods start on this machine, and may then go to any other."""
        deployment = workloads.deployment(name, replicas, prefer=machine.name, **spec)
        await self.kube.apply(workloads.DEPLOYMENTS, deployment)

        async def running():
            pods = await self.pods(machine)
            return sum(pod.ready and pod.labels.get("app") == name for pod in pods) == replicas

        await eventually(running)
        if budget:
            await self.budget(name, healthy=replicas, **budget)

    async def budget(self, app, name="", healthy=1, **spec):
        await self.kube.apply(r.BUDGETS, workloads.budget(app, name=name, **spec))

        async def counted():
            budgets = await ALL_BUDGETS.fetch(self.kube)
            return any(
                b.name == (name or app) and b.current and b.healthy >= healthy for b in budgets
            )

        await eventually(counted)

    async def wedge(self, machine, name="ledger"):
        await self.app(name, machine, budget={"minAvailable": 1})

    async def unwedge(self, name="ledger"):
        await self.kube.delete(r.BUDGETS, name, "default")

    async def pod(self, name, machine, metadata=None, **spec):
        body = workloads.pod_template(name, nodeName=machine.name, **spec)
        for key, value in {"name": name, "namespace": "default", **(metadata or {})}.items():
            body["metadata"][key] = (
                body["metadata"].get(key, {}) | value if key == "labels" else value
            )
        await self.kube.create(r.PODS, body)

        async def running():
            return (
                pod := facts.pod(await self.kube.get(r.PODS, name, "default"))
            ).phase == "Running" and pod

        return await eventually(running)

    async def edit_node(self, machine, **metadata):
        await self.kube.patch(r.NODES, machine.name, {"metadata": metadata})

    async def group(self, name, role="Worker", **spec):
        """A NodeGroup object. Workers are those labelled pool=<name>."""
        if not self._installed:
            self._installed = bool([line async for line in install(self.kube)])
        await self.kube.apply(r.GROUPS, self.manifest(name, role, **spec))
        return await self.offramp.operation(f"group/{name}")

    def manifest(self, name, role="Worker", **spec):
        labels = (
            {"pool": name} if role == "Worker" else {"node-role.kubernetes.io/control-plane": ""}
        )
        spec = {"role": role, "selector": {"matchLabels": labels}, **spec}
        return {
            "apiVersion": r.GROUPS.api,
            "kind": "NodeGroup",
            "metadata": {"name": name},
            "spec": spec,
        }

    async def edit_group(self, name, **spec):
        await self.kube.patch(r.GROUPS, name, {"spec": spec})

    async def group_says(self, name, reason, seconds=60):
        """Its Ready condition, once that gives this reason for the current spec."""

        async def look():
            group = await self.kube.get(r.GROUPS, name)
            ready = facts.condition(group.get("status", {}), "Ready")
            seen = (ready.get("reason"), ready.get("observedGeneration"))
            assert seen == (reason, group["metadata"]["generation"]), ready
            return ready

        return await eventually(look, seconds)

    async def account(self, name, rules=None, namespace="default"):
        """A ServiceAccount's token. With rules, it is made and granted those."""
        accounts, rbac = r.Resource("v1", "serviceaccounts"), "rbac.authorization.k8s.io"
        if rules is not None:
            subject = {"kind": "ServiceAccount", "name": name, "namespace": namespace}
            role = {"apiGroup": rbac, "kind": "ClusterRole", "name": name}
            for api, kind, body in (
                ("v1", "ServiceAccount", {"metadata": {"name": name, "namespace": namespace}}),
                (f"{rbac}/v1", "ClusterRole", {"rules": rules}),
                (f"{rbac}/v1", "ClusterRoleBinding", {"roleRef": role, "subjects": [subject]}),
            ):
                manifest = {"apiVersion": api, "kind": kind, "metadata": {"name": name}} | body
                await self.kube.apply(resource_of(manifest), manifest)
        issued = await self.kube.request(
            "POST", accounts.path(name, namespace, "token"), {"spec": {}}
        )
        return issued["status"]["token"]

    def kubeconfig(self, name, **user):
        return self.lab.ground.write_kubeconfig(self.folder / name, self.lab.ground.address, user)

    def etcdctl_flags(self, host):
        ground = self.lab.ground
        keys = {
            "cacert": ground.etcd_ca.cert,
            "cert": ground.etcd_client.cert,
            "key": ground.etcd_client.key,
        }
        return [
            f"--endpoints=https://{host}:{ground.etcd_port}",
            *(f"--{k}={v}" for k, v in keys.items()),
        ]

    def uninstalled(self):
        self._installed = False

    # Looking.

    async def node(self, machine):
        return await read_node(self.kube, machine.name)

    async def nodes(self, **labels):
        return [n for n in await ALL_NODES.fetch(self.kube) if labels.items() <= n.labels.items()]

    async def pods(self, machine):
        return [pod for pod in await pods_on(machine.name).fetch(self.kube) if not pod.mirror]

    async def members(self):
        return sorted(member.name for member in await eventually(self.fleet.members))

    async def records(self):
        leases = await self.kube.items(r.LEASES, r.SYSTEM, labelSelector=KEY)
        return sorted(lease["metadata"]["name"] for lease in leases)

    def provider_calls(self, action, machine=None):
        calls = [call for call in self.lab.cloud.calls if call["action"] == action]
        return [call for call in calls if machine is None or call["node"] == machine.name]

    async def assert_gone(self, machine):
        assert machine.member_name not in await self.members()
        assert machine.name not in self.fleet.machines
        assert await self.node(machine) is None

    async def assert_untouched(self, machine):
        node = await self.node(machine)
        assert not node.cordoned
        assert not any("exclude-from" in label for label in node.labels)
        assert self.provider_calls("destroy", machine) == []
        assert machine.role is Role.WORKER or machine.member_name in await self.members()

    async def assert_control_plane_agrees(self, size):
        machines = self.fleet.control_plane
        nodes = [node.name for node in await self.nodes() if node.labelled_control_plane]
        assert await self.members() == sorted(machine.member_name for machine in machines)
        assert sorted(nodes) == sorted(machine.name for machine in machines if machine.has_node)
        assert len(machines) == size

    # The way back.

    async def _clear(self):
        kube, lab = self.kube, self.lab
        lab.cloud.boot, lab.balancer.pinned = self.fleet.boot, None
        lab.cloud.calls.clear()
        await eventually(lambda: kube.request("GET", "/version"))
        for group in await kube.items(r.GROUPS):
            await kube.delete(r.GROUPS, group["metadata"]["name"])
        await self._terminate_all()
        for resource in (r.GROUPS, r.ATTACHMENTS, r.VOLUMES):
            await self.purge(resource)
        for resource in (
            workloads.DEPLOYMENTS,
            r.DAEMON_SETS,
            REPLICA_SETS,
            r.BUDGETS,
            r.PODS,
            r.CLAIMS,
        ):
            await self.purge(resource, "default")
        for machine in [m for m in self.fleet.machines.values() if m.role is Role.WORKER]:
            await self.fleet.destroy(machine)
        for node in await self.nodes():
            if node.name not in self.fleet.machines:
                await self.purge(r.NODES, fieldSelector=f"metadata.name={node.name}")
            elif node.cordoned or any("hook" in key for key in node.annotations):
                hooks = dict.fromkeys(key for key in node.annotations if "hook" in key)
                await set_out_of_service(kube, node.name, node.uid, False, True, True)
                await self.edit_node(node, annotations=hooks)
        await self.purge(r.LEASES, r.SYSTEM, labelSelector=KEY)
        self.spoiled |= not all(map(is_up, self.fleet.control_plane))

    async def _terminate_all(self):
        async for run in self.temporal.list_workflows("ExecutionStatus = 'Running'"):
            with suppress(RPCError):
                await self.temporal.get_workflow_handle(run.id).terminate()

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


REPLICA_SETS = r.Resource("apps/v1", "replicasets")
