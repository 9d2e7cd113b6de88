"""Every machine of a real kubeadm cluster reboots, with one command."""

import pytest

from tests.real.test_upgrade import HOSTS, configure
from tests.real.watching import budget_is_kept, node_info, objects, offramp

pytestmark = [pytest.mark.real, pytest.mark.timeout(2400)]


def test_every_machine_reboots_once(bed, tmp_path):
    configure(tmp_path, HOSTS)
    before = node_info(bed, "bootID")
    term = bed.control_plane()[0].etcdctl("endpoint", "status")[0]["Status"]["raftTerm"]

    with budget_is_kept(bed), offramp(bed, tmp_path, "reboot", "--all", "--yes") as command:
        assert command.wait(1800) == 0

    for machine in map(bed.machine, before):
        assert len(list(machine.root.glob("var/lib/offramp/jobs/*-reboot-*"))) == 1
    assert not set(node_info(bed, "bootID").values()) & set(before.values())
    assert not any(node["spec"].get("unschedulable") for node in objects(bed, "nodes"))
    # One transfer takes one term. An election for a lost leader would have taken another.
    assert bed.control_plane()[0].etcdctl("endpoint", "status")[0]["Status"]["raftTerm"] == term + 1
