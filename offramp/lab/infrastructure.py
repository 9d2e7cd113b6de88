"""The folder, addresses, certificates and settings that all parts of a lab share."""

import asyncio
import json
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

from offramp.etcd.credentials import TlsCredentials
from offramp.kube.api import Kube
from offramp.kube.connection.credentials import Kubeconfig
from offramp.lab.flavour import Flavour
from offramp.lab.pki import Authority, Pair
from offramp.local.folders import make_private
from offramp.local.processes import ChildProcess, free_port, last_lines
from offramp.model.base import Json
from offramp.model.errors import OfframpError, RetryableError

T = TypeVar("T")


class K0sLeave(StrEnum):
    """What k0s does about an EtcdMember's `spec.leave`, which depends on its version."""

    REMOVES = "removes"
    """Up to 1.34.3. The controller runs on, and its API server hangs."""
    STOPS_FIRST = "stops-first"
    """From 1.34.4 and 1.35.1. The others remove the member once its controller has stopped."""
    REMOVES_ITSELF = "removes-itself"
    """From 1.35.5. The controller removes its member, and then stops."""


@dataclass(frozen=True)
class Shape:
    control_planes: int = 3
    workers: int = 2
    version: str = "v1.34.3"
    flavour: Flavour = Flavour.KUBEADM
    k0s_leave: K0sLeave = K0sLeave.STOPS_FIRST
    pod_seconds: float = 1.0
    """How long a pod takes to start, and to stop."""
    heartbeat_seconds: float = 5.0
    etcd_flags: dict[str, str] = field(default_factory=dict)
    audit: bool = False
    temporal_tuning: dict[str, int] = field(default_factory=dict)


class Infrastructure:
    """Each machine has a loopback address of its own, so all can use the same ports."""

    def __init__(self, folder: Path, shape: Shape, after: "Infrastructure | None" = None) -> None:
        self.folder = make_private(folder)
        self.shape = shape
        self._network: int = 1 + (after._network % 254 if after else secrets.randbelow(254))
        self._hosts = 0
        self.address = self.next_address()
        """This is the load balancer's address for users and for Offramp."""
        self.own_address = self.next_address()
        """This is the load balancer's address for the lab's own clients."""
        self.etcd_port, self.peer_port, self.api_port, self.kubelet_port = (
            free_port(self.address, usual) for usual in (2379, 2380, 6443, 10250)
        )
        self.kube_ca = Authority(folder / "pki" / "kubernetes")
        self.etcd_ca = Authority(folder / "pki" / "etcd")
        # With two users, the audit log can tell the lab's own requests from an operator's.
        self.admin = self.kube_ca.issue("lab", group="system:masters")
        self.operator = self.kube_ca.issue("operator", group="system:masters")
        self.tokens = self.kube_ca.issue("service-accounts")
        self.etcd_client = self.etcd_ca.issue("client")
        files = (self.etcd_ca.cert, self.etcd_client.cert, self.etcd_client.key)
        self.etcd_credentials = TlsCredentials("the lab", *(file.read_bytes() for file in files))
        operator = _user(self.operator)
        self.kubeconfig = self.write_kubeconfig(folder / "kubeconfig", self.address, operator)
        self.own_kubeconfig = self.write_kubeconfig(folder / "pki" / "kubeconfig", self.own_address)
        self.kube = Kube(Kubeconfig(self.own_kubeconfig))

    def next_address(self) -> str:
        block, host = divmod(self._hosts, 250)
        self._hosts += 1
        return f"127.{self._network}.{block}.{host + 1}"

    def write_kubeconfig(self, path: Path, address: str, user: Json | None = None) -> Path:
        server = f"https://{address}:{self.api_port}"
        cluster = {"server": server, "certificate-authority": str(self.kube_ca.cert)}
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": user or _user(self.admin)}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        }
        path.write_text(json.dumps(content, indent=2))
        return path


def _user(pair: Pair) -> Json:
    return {"client-certificate": str(pair.cert), "client-key": str(pair.key)}


async def until(
    what: str,
    attempt: Callable[[], Awaitable[T]],
    process: ChildProcess | None = None,
    seconds: float = 120,
) -> T:
    """Repeats `attempt` until it stops raising RetryableError."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return await attempt()
        except RetryableError as problem:
            if process and not process.alive:
                raise OfframpError(f"{what} exited: {last_lines(process.log)}") from None
            if time.monotonic() > deadline:
                raise OfframpError(f"the lab gave up waiting for {what}: {problem}") from None
        await asyncio.sleep(0.1)
