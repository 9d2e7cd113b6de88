"""A simulation of what k0s's controllers keep in the API, and of how they leave etcd."""

from collections.abc import Awaitable, Callable

from offramp.cluster.install import until_established
from offramp.kube import resources as r
from offramp.lab.infrastructure import Infrastructure, K0sLeave
from offramp.lab.machine import Machine
from offramp.lab.manifests import open_definition
from offramp.model.base import Json

OnMachine = Callable[[Machine], Awaitable[None]]
# An EndpointSlice cannot hold the balancer's real address, which is loopback. Nothing dials this.
_EXTERNAL_ADDRESS = "192.0.2.1"


def lease_name(machine: Machine) -> str:
    return f"k0s-ctrl-{machine.name}"


class K0sControllers:
    """Like the real ones, they do not check quorum or transfer leadership."""

    def __init__(self, infra: Infrastructure, remove: OnMachine, power_off: OnMachine) -> None:
        self._kube = infra.kube
        self._leave = infra.shape.k0s_leave
        self._remove = remove
        self._power_off = power_off

    async def install(self) -> None:
        for resource, kind in ((r.ETCD_MEMBERS, "EtcdMember"), (r.CONTROL_NODES, "ControlNode")):
            definition = await self._kube.apply(r.DEFINITIONS, open_definition(resource, kind))
            await until_established(self._kube, definition["metadata"]["name"])
        await self.publish_external_address()

    async def publish_external_address(self) -> None:
        metadata: Json = {"name": "kubernetes-lab", "namespace": "default"}
        metadata["labels"] = {"kubernetes.io/service-name": "kubernetes"}
        body = {"apiVersion": r.ENDPOINT_SLICES.api, "kind": "EndpointSlice", "metadata": metadata}
        addresses = {"addressType": "IPv4", "endpoints": [{"addresses": [_EXTERNAL_ADDRESS]}]}
        await self._kube.apply(r.ENDPOINT_SLICES, body | addresses)

    async def join(self, machine: Machine) -> None:
        labels = {}
        if self._leave is not K0sLeave.REMOVES:
            labels["k0s.k0sproject.io/controller-lease"] = lease_name(machine)
            labels["k0s.k0sproject.io/shutdown-on-leave"] = lease_name(machine)
        member: Json = {"apiVersion": r.ETCD_MEMBERS.api, "kind": "EtcdMember", "spec": {}}
        member["metadata"] = {"name": machine.name, "labels": labels}
        member["status"] = {"memberID": machine.member_id, "peerAddress": machine.address}
        member["status"] |= _joined("True")
        await self._kube.apply(r.ETCD_MEMBERS, member)
        control: Json = {"apiVersion": r.CONTROL_NODES.api, "kind": "ControlNode"}
        control["metadata"] = {"name": machine.name}
        control["status"] = {"k0sVersion": f"{machine.version}+k0s.0"}
        await self._kube.apply(r.CONTROL_NODES, control)

    async def stop(self, machine: Machine) -> None:
        """As `k0s stop` does, it lets its Lease go, which makes the Lease look fresh."""
        await self._power_off(machine)
        now = self._kube.now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        released = {"spec": {"holderIdentity": "", "leaseDurationSeconds": 1, "renewTime": now}}
        await self._kube.patch(r.LEASES, lease_name(machine), released, r.NODE_LEASES)

    async def reconcile(self, machine: Machine) -> bool:
        """Returns True once the member has left."""
        member = await self._kube.get(r.ETCD_MEMBERS, machine.name)
        if not (member and member["spec"].get("leave")):
            return False
        if self._leave is K0sLeave.STOPS_FIRST and not machine.is_off:
            await self.stop(machine)
        await self._remove(machine)
        if self._leave is K0sLeave.REMOVES_ITSELF:
            await self._power_off(machine)
        await self._kube.patch(r.ETCD_MEMBERS, machine.name, {"status": _joined("False")})
        return True


def _joined(status: str) -> Json:
    return {"conditions": [{"type": "Joined", "status": status}]}
