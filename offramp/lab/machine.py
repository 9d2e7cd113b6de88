"""One lab machine, and the real servers that run on it."""

import json
import secrets
import uuid
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from offramp.etcd.direct import Direct, GrpcClient
from offramp.kube.api import Kube
from offramp.kube.connection.credentials import Kubeconfig
from offramp.lab.flavour import Flavour
from offramp.lab.infrastructure import Infrastructure, until
from offramp.local import programs
from offramp.local.processes import ChildProcess
from offramp.model.kubernetes import Role

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "None", "users": ["lab", "system:apiserver"]}, {"level": "Request"}],
}


class Machine:
    def __init__(
        self, infra: Infrastructure, name: str, role: Role, version: str, zone: str
    ) -> None:
        self.infra = infra
        self.name, self.role, self.version, self.zone = name, role, version, zone
        self.server_version = version
        self.has_node = True
        self.address = infra.next_address()
        self.uuid = str(uuid.uuid4())
        self.provider_id = f"lab://{name}/{self.uuid[:8]}"
        self.folder = infra.folder / "machines" / f"{name}-{self.uuid[:8]}"
        self.client_url = f"https://{self.address}:{infra.etcd_port}"
        self.peer_url = f"https://{self.address}:{infra.peer_port}"
        flavour = infra.shape.flavour
        self.member_name = name
        if flavour.is_rancher:
            self.member_name = f"{name}-{secrets.token_hex(4)}"
        elif flavour is Flavour.KUBESPRAY:
            self.member_name = f"etcd{self.address.rpartition('.')[2]}"
        self.member_id = ""
        self.is_off = False
        self.boot_id = str(uuid.uuid4())
        self.reboots = 0
        self.programs_in_etcd_pod = {"etcdctl"}  # The image has no shell.
        self.etcd: ChildProcess | None = None
        self.api_server: ChildProcess | None = None
        self.kube = infra.kube
        if role is Role.CONTROL_PLANE:
            self.folder.mkdir(parents=True)
            self.etcd_pair = infra.etcd_ca.issue(self.folder.name, [self.address])
            addresses = [self.address, infra.address, infra.own_address]
            self.serving = infra.kube_ca.issue(self.folder.name, addresses)
            # As with kubeadm, everything on this machine talks to this machine's API server.
            kubeconfig = infra.write_kubeconfig(self.folder / "kubeconfig", self.address)
            self.kube = Kube(Kubeconfig(kubeconfig))

    @property
    def serves(self) -> bool:
        return all(process and process.alive for process in (self.etcd, self.api_server))

    @property
    def was_removed(self) -> bool:
        if self.etcd is None or self.etcd.alive:
            return False
        return b"permanently removed from the cluster" in self.etcd.log.read_bytes()

    def etcd_client(self) -> AbstractAsyncContextManager[GrpcClient]:
        return Direct(self.client_url, self.infra.etcd_credentials).open()

    async def start_etcd(self, peers: dict[str, str], state: str = "existing") -> None:
        infra, pair = self.infra, self.etcd_pair
        advertised = self.client_url
        if infra.shape.flavour is Flavour.K0S:
            advertised = f"https://127.0.0.1:{infra.etcd_port}"
        flags = {
            "name": self.member_name,
            "data-dir": self.folder / "etcd",
            "listen-client-urls": self.client_url,
            "advertise-client-urls": advertised,
            "listen-peer-urls": self.peer_url,
            "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": ",".join(f"{name}={url}" for name, url in peers.items()),
            "initial-cluster-state": state,
            "initial-cluster-token": infra.address,
            "pre-vote": "true",
            "logger": "zap",
            **infra.shape.etcd_flags,
        }
        for side in ("", "peer-"):
            flags[f"{side}cert-file"], flags[f"{side}key-file"] = pair.cert, pair.key
            flags[f"{side}trusted-ca-file"] = infra.etcd_ca.cert
            flags[f"{side}client-cert-auth"] = "true"
        self.etcd = self._run((await programs.provide(programs.ETCD))["etcd"], flags)

    async def await_etcd(self) -> None:
        async def answers() -> None:
            async with self.etcd_client() as etcd_client:
                self.member_id = (await etcd_client.status()).member_id
                await etcd_client.read("/")

        await until(f"etcd on {self.name}", answers, self.etcd)

    async def start_api_server(self) -> None:
        infra = self.infra
        flags = {
            "bind-address": self.address,
            "advertise-address": self.address,
            "secure-port": infra.api_port,
            "endpoint-reconciler-type": "none",  # Endpoints cannot hold a loopback address.
            "etcd-servers": self.client_url,
            "etcd-cafile": infra.etcd_ca.cert,
            "etcd-certfile": infra.etcd_client.cert,
            "etcd-keyfile": infra.etcd_client.key,
            "tls-cert-file": self.serving.cert,
            "tls-private-key-file": self.serving.key,
            "client-ca-file": infra.kube_ca.cert,
            "kubelet-client-certificate": infra.admin.cert,
            "kubelet-client-key": infra.admin.key,
            "kubelet-certificate-authority": infra.kube_ca.cert,
            "kubelet-preferred-address-types": "InternalIP",
            "service-account-issuer": "https://lab.invalid",
            "service-account-key-file": infra.tokens.key,
            "service-account-signing-key-file": infra.tokens.key,
            "service-cluster-ip-range": "10.96.0.0/16",
            "authorization-mode": "Node,RBAC",
            "allow-privileged": "true",
            "disable-admission-plugins": "ServiceAccount",
        }
        if infra.shape.audit:
            (self.folder / "audit.json").write_text(json.dumps(_AUDIT_POLICY))
            flags["audit-policy-file"] = self.folder / "audit.json"
            flags["audit-log-path"] = self.folder / "audit.log"
        found = await programs.provide(programs.kubernetes(self.server_version))
        self.api_server = self._run(found["kube-apiserver"], flags)

        async def ready() -> None:
            async with self.kube.open("GET", "/readyz", {}):
                pass

        await until(f"the API server on {self.name}", ready, self.api_server)

    def _run(self, program: Path, flags: dict[str, object]) -> ChildProcess:
        command = [program, *(f"--{name}={value}" for name, value in flags.items())]
        # The environment is empty so that no stray ETCD_* or proxy variable affects the server.
        return ChildProcess(command, self.folder / f"{program.name}.log", {})

    async def power_on(self) -> None:
        self.boot_id, self.reboots = str(uuid.uuid4()), self.reboots + 1
        await self.restart()

    async def restart(self) -> None:
        """Its disk has stayed, so its etcd member knows its peers."""
        self.is_off = False
        if self.role is Role.CONTROL_PLANE:
            self.kube = Kube(Kubeconfig(self.folder / "kubeconfig"))
            await self.start_etcd({self.member_name: self.peer_url})
            await self.await_etcd()

    async def power_off(self) -> None:
        self.is_off = True
        for process in (self.api_server, self.etcd):
            if process:
                process.kill()
        if self.kube is not self.infra.kube:
            await self.kube.close()
