"""Looking at a lab's cluster, and asserting how it stands."""

from offramp.kube import resources as r
from offramp.kube.nodes import ALL_NODES, read_node
from offramp.kube.pods import pods_on
from offramp.kube.records import KEY
from offramp.model.kubernetes import Role
from tests.harness.referee import Referee
from tests.harness.waiting import eventually


class Inspection:
    def __init__(self, lab):
        self.lab, self.kube, self.fleet = lab, lab.kube, lab.fleet
        self.referee = Referee(lab)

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
        assert not any("exclude-from-external" in label for label in node.labels)
        assert self.provider_calls("destroy", machine) == []
        assert machine.role is Role.WORKER or machine.member_name in await self.members()

    async def assert_control_plane_agrees(self, size):
        machines = self.fleet.control_plane
        nodes = [node.name for node in await self.nodes() if node.labelled_control_plane]
        assert await self.members() == sorted(machine.member_name for machine in machines)
        assert sorted(nodes) == sorted(machine.name for machine in machines if machine.has_node)
        assert len(machines) == size
