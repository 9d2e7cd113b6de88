"""Starts and stops a lab: its machines, the Kubernetes controllers, Temporal and their config."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import yaml

from offramp.kube.resources import NODES
from offramp.lab.balancer import Balancer
from offramp.lab.cloud import Cloud
from offramp.lab.flavour import Flavour
from offramp.lab.fleet import Fleet
from offramp.lab.infrastructure import Infrastructure, Shape, until
from offramp.lab.machine import Machine
from offramp.lab.storage import provision
from offramp.local import programs
from offramp.local.processes import ChildProcess, free_port, module_command, module_environment
from offramp.model.base import Json
from offramp.model.errors import BadInput, RetryableError
from offramp.model.kubernetes import Role
from offramp.temporal.server import start_server

_ZONES = "abc"
_CONTROLLERS = (
    "clusterrole-aggregation,daemonset,deployment,disruption,garbagecollector,job,namespace,"
    "nodelifecycle,podgc,replicaset,serviceaccount,statefulset,taint-eviction-controller,"
    "persistentvolume-binder,pv-protection,pvc-protection"
)
_CONTROLLER_FLAGS = "--leader-elect=false --secure-port=0 --kube-api-qps=500 --kube-api-burst=1000"


async def install(version: str) -> dict[str, Path]:
    if sys.platform != "linux":
        remedy = "Run it in a Linux VM or WSL 2."
        raise BadInput("the lab needs Linux, as kube-apiserver does", remedy)
    if version not in programs.KUBERNETES_VERSIONS:
        remedy = f"Use {' or '.join(programs.KUBERNETES_VERSIONS)}."
        raise BadInput(f"the lab has no Kubernetes {version}", remedy)
    found: dict[str, Path] = {}
    kubernetes = programs.kubernetes(version)
    for package in (programs.ETCD, kubernetes, programs.KUBECTL, programs.TEMPORAL):
        found |= await programs.provide(package)
    return found


class Lab:
    def __init__(
        self,
        folder: Path,
        shape: Shape,
        found: dict[str, Path],
        cleanup: AsyncExitStack,
        after: "Lab | None" = None,
    ) -> None:
        """A lab that comes `after` another is one more cluster, and shares its Temporal."""
        self.number: int = after.number + 1 if after else 1
        self.name = f"lab-{self.number}" if after else "lab"
        self.folder, self.shape, self.programs = folder, shape, found
        self._cleanup = cleanup
        self.infra: Infrastructure = Infrastructure(folder, shape, after.infra if after else None)
        self.kube = self.infra.kube
        self.fleet = Fleet(self.infra)
        self.cloud = Cloud(self.infra, self.fleet)
        self.balancer = Balancer(self.infra, lambda: self.fleet.in_service)
        self.config_file = folder / "offramp.yaml"
        self._temporal_ports: tuple[int, int] = (
            after._temporal_ports if after else (free_port(), free_port())
        )
        self.temporal_address = f"127.0.0.1:{self._temporal_ports[0]}"
        self.ui = f"http://127.0.0.1:{self._temporal_ports[1]}"

    @classmethod
    @asynccontextmanager
    async def running(
        cls, folder: Path, shape: Shape, after: "Lab | None" = None
    ) -> AsyncIterator["Lab"]:
        """The lab's processes end when the block exits, or when this process is killed."""
        found = await install(shape.version)
        async with AsyncExitStack() as cleanup:
            lab = cls(folder, shape, found, cleanup, after)
            await lab._start()
            yield lab

    def exports(self) -> dict[str, str]:
        return {
            "KUBECONFIG": str(self.infra.kubeconfig),
            "OFFRAMP_CONFIG": str(self.config_file),
            "TEMPORAL_ADDRESS": self.temporal_address,
            "TEMPORAL_CONFIG_FILE": str(self.folder / "temporal.toml"),
        }

    def shell_exports(self) -> dict[str, str]:
        """Adds what etcdctl needs."""
        infra = self.infra
        return self.exports() | {
            "ETCDCTL_ENDPOINTS": ",".join(each.client_url for each in self.fleet.control_plane),
            "ETCDCTL_CACERT": str(infra.etcd_ca.cert),
            "ETCDCTL_CERT": str(infra.etcd_client.cert),
            "ETCDCTL_KEY": str(infra.etcd_client.key),
        }

    def environment(self) -> dict[str, str]:
        """Returns this process's environment without variables that could reach a real cluster."""
        prefixes = ("TEMPORAL_", "ETCDCTL_", "OFFRAMP_", "KUBERNETES_", "OTEL_")
        env = {k: v for k, v in module_environment().items() if not k.startswith(prefixes)}
        path = os.pathsep.join([str(self.folder / "bin"), env.get("PATH", os.defpath)])
        return env | self.exports() | {"PATH": path, "NO_PROXY": "*", "no_proxy": "*"}

    def config(self) -> Json:
        infra = self.infra
        etcd = {
            "endpoints": [machine.client_url for machine in self.fleet.control_plane],
            "caFile": str(infra.etcd_ca.cert),
            "certFile": str(infra.etcd_client.cert),
            "keyFile": str(infra.etcd_client.key),
        }
        return {
            "cluster": self.name,
            "kubeconfig": str(infra.kubeconfig),
            "temporalUi": self.ui,
            "etcd": etcd,
            "defaultProvider": "lab",
            "providers": {"lab": self.cloud.provider()},
            "upgradeSettle": "1s",
        }

    def start_worker(
        self, *arguments: object, env: dict[str, str] | None = None, log: Path | None = None
    ) -> ChildProcess:
        log, env = log or self.folder / "worker.log", self.environment() | (env or {})
        return self._kill_on_exit(ChildProcess(module_command("worker", *arguments), log, env))

    async def start_temporal(self) -> None:
        program, tuning = self.programs["temporal"], self.shape.temporal_tuning
        server = await start_server(program, self.folder, *self._temporal_ports, tuning)
        self.temporal = self._kill_on_exit(server)

    async def _start(self) -> None:
        shape, fleet = self.shape, self.fleet
        self._cleanup.push_async_callback(self.kube.close)
        self._cleanup.push_async_callback(fleet.close)
        self._run_in_background(self.balancer.run())
        self._run_in_background(self.cloud.run())
        control_plane = self._make_machines("cp", Role.CONTROL_PLANE, shape.control_planes)
        if shape.flavour in (Flavour.KUBESPRAY, Flavour.K0S) and len(control_plane) > 2:
            # Kubespray's etcd hosts and k0s's controllers may run no kubelet.
            control_plane[-1].has_node = False
        if self.number == 1:
            await self.start_temporal()
        await fleet.bootstrap(control_plane)
        await fleet.controller.install()
        self._run_in_background(fleet.controller.run())
        self._run_in_background(fleet.run_stopping_pods())
        self._start_controllers()
        self._run_in_background(provision(self.kube))
        workers = self._make_machines("worker", Role.WORKER, shape.workers)
        for machine in control_plane + workers:
            await fleet.join_cluster(machine)
        self.config_file.write_text(yaml.safe_dump(self.config(), sort_keys=False))
        (self.folder / "temporal.toml").touch()
        (self.folder / "bin").mkdir()
        for name in ("kubectl", "temporal", "etcdctl"):
            (self.folder / "bin" / name).symlink_to(self.programs[name])
        await until("the controller manager", self._require_schedulable)

    def _make_machines(self, prefix: str, role: Role, size: int) -> list[Machine]:
        return [self.fleet.make(f"{prefix}-{i + 1}", role, zone=_ZONES[i % 3]) for i in range(size)]

    def _start_controllers(self) -> None:
        common = [f"--kubeconfig={self.infra.own_kubeconfig}", *_CONTROLLER_FLAGS.split()]
        grace = max(60, 8 * self.shape.heartbeat_seconds)
        manager = [f"--controllers={_CONTROLLERS}", f"--node-monitor-grace-period={grace:g}s"]
        for name, flags in (("kube-controller-manager", manager), ("kube-scheduler", [])):
            command = [self.programs[name], *common, *flags]
            self._kill_on_exit(ChildProcess(command, self.folder / f"{name}.log", {}))

    async def _require_schedulable(self) -> None:
        for node in await self.kube.items(NODES):
            if any(taint["key"].endswith("/not-ready") for taint in node["spec"].get("taints", ())):
                raise RetryableError(f"{node['metadata']['name']} is still tainted as not ready")

    def _kill_on_exit(self, child: ChildProcess) -> ChildProcess:
        self._cleanup.callback(child.kill)
        return child

    def _run_in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)

        async def stop() -> None:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

        self._cleanup.push_async_callback(stop)
