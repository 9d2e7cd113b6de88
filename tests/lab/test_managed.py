"""A cluster whose control plane is out of sight, as on EKS, GKE and AKS."""

import json

import pytest

from offramp.kube import resources as r
from tests.harness.operations import ended


@pytest.mark.faults
async def test_doctor_passes_and_workers_are_rebooted_and_removed(world):
    first, second = await world.workers(2)
    world.spoiled = True
    for machine in world.fleet.control_plane:
        await world.fleet.stop_kubelet(machine)
        await world.kube.delete(r.NODES, machine.name)
    await world.edit_node(first, labels={"kubernetes.azure.com/cluster": "MC_shop"})
    await world.configure(etcd=None)
    ran = await world.cli("doctor", "-o", "json")
    assert (ran.status, json.loads(ran.out)["distribution"]) == (0, "aks"), ran.out
    await ended(await world.maintain("reboot", first, second))
    await ended(await world.remove(second))
    await world.assert_gone(second)
