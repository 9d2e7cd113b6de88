"""Putting machines, workloads, groups and accounts on a lab."""

import itertools

from offramp.cluster.install import install, resource_of
from offramp.kube import parse
from offramp.kube import resources as r
from offramp.kube.pods import ALL_BUDGETS
from offramp.lab import workloads
from offramp.model.kubernetes import Role
from tests.harness.inspection import Inspection
from tests.harness.waiting import eventually


class Staging(Inspection):
    def __init__(self, lab):
        super().__init__(lab)
        self._installed = False
        self._numbers = itertools.count(100)  # So that names sort as machines were made.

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
                async with leader.etcd_client() as link:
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
                pod := parse.pod(await self.kube.get(r.PODS, name, "default"))
            ).phase == "Running" and pod

        return await eventually(running)

    async def edit_node(self, machine, **metadata):
        await self.kube.patch(r.NODES, machine.name, {"metadata": metadata})

    async def group(self, name, role="Worker", **spec):
        """A NodeGroup object. Workers are those labelled pool=<name>."""
        await self._install()
        await self.kube.apply(r.GROUPS, self.manifest(name, role, **spec))
        return await self.offramp.operation(f"group/{name}")

    async def _install(self):
        if not self._installed:
            self._installed = bool([line async for line in install(self.kube)])

    async def apply(self, kind, name, **spec):
        """A MaintenancePolicy or a NodeRequest."""
        await self._install()
        manifest = {
            "apiVersion": r.GROUPS.api,
            "kind": kind,
            "metadata": {"name": name},
            "spec": spec,
        }
        await self.kube.apply(resource_of(manifest), manifest)

    async def policy(self, name, action="reboot", **spec):
        usual = {"selector": {"matchLabels": {"pool": "a"}}, "when": {"rebootNeeded": True}}
        await self.apply(
            "MaintenancePolicy", name, action=action, **usual | {"checkEvery": "1s"} | spec
        )

    async def shows(self, resource, name, kind, seconds=60, message="", **wanted):
        """The object's status, once its condition of that type has these fields."""

        async def look():
            found = await self.kube.get(resource, name)
            condition = parse.condition(status := found.get("status", {}), kind)
            assert status.get("observedGeneration") == found["metadata"]["generation"], status
            assert wanted.items() <= condition.items() and message in condition["message"], status
            return status

        return await eventually(look, seconds)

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

    async def group_says(self, name, reason, message="", seconds=60):
        """Its Ready condition, once that gives this reason for the current spec."""

        async def look():
            group = await self.kube.get(r.GROUPS, name)
            ready = parse.condition(group.get("status", {}), "Ready")
            seen = (ready.get("reason"), ready.get("observedGeneration"))
            assert seen == (reason, group["metadata"]["generation"]), ready
            assert message in ready["message"], ready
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
        return self.lab.infra.write_kubeconfig(self.folder / name, self.lab.infra.address, user)

    def etcdctl_flags(self, host):
        infra = self.lab.infra
        keys = {
            "cacert": infra.etcd_ca.cert,
            "cert": infra.etcd_client.cert,
            "key": infra.etcd_client.key,
        }
        return [
            f"--endpoints=https://{host}:{infra.etcd_port}",
            *(f"--{k}={v}" for k, v in keys.items()),
        ]

    def uninstalled(self):
        self._installed = False
