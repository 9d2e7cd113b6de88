"""Every machine of a real kubeadm cluster reboots, with one command."""

import json

import pytest

from tests.real.bed.processes import until
from tests.real.watching import budget_is_kept, node_info, objects, offramp

pytestmark = [pytest.mark.real, pytest.mark.timeout(2400)]


def test_every_machine_reboots_once(bed, tmp_path):
    # The provider runs inside the bed's network, so it asks the test to cut the power.
    (asked := tmp_path / "asked").touch()
    reboot = ["sh", "-c", f'echo "$OFFRAMP_NODE" >>{asked}']
    config = {"defaultProvider": "metal", "providers": {"metal": {"reboot": reboot}}}
    (tmp_path / "offramp.yaml").write_text(json.dumps(config))
    before, rebooted = node_info(bed, "bootID"), []
    term = bed.control_plane()[0].etcdctl("endpoint", "status")[0]["Status"]["raftTerm"]

    with budget_is_kept(bed), offramp(bed, tmp_path, "reboot", "--all", "--yes") as command:
        while len(rebooted) < len(before):
            until("the provider", lambda: len(asked.read_text().split()) > len(rebooted), 600)
            rebooted.append(machine := bed.machine(asked.read_text().split()[len(rebooted)]))
            machine.power_off()
            machine.power_on()
        assert command.wait(600) == 0

    assert sorted(asked.read_text().split()) == sorted(before)
    assert not set(node_info(bed, "bootID").values()) & set(before.values())
    assert not any(node["spec"].get("unschedulable") for node in objects(bed, "nodes"))
    # One transfer takes one term. An election for a lost leader would have taken another.
    assert rebooted[0].etcdctl("endpoint", "status")[0]["Status"]["raftTerm"] == term + 1
