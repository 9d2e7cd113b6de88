"""A kubeadm cluster of one machine, whose API is down whenever that machine is."""

import pytest

from tests.real.bed.kubeadm.cluster import KubeadmBed
from tests.real.test_upgrade import HOSTS, NEW, api_server_tags, configure
from tests.real.watching import node_info, offramp

pytestmark = [pytest.mark.real, pytest.mark.timeout(1800)]


def test_it_is_rebooted_and_upgraded_only_as_an_accepted_outage(new_bed, tmp_path):
    bed = new_bed(KubeadmBed, control_planes=1, workers=0)
    configure(tmp_path, HOSTS)
    boot = bed.machine("cp-1").boot_id()
    for words in (["reboot", "cp-1"], ["upgrade", NEW]):
        for flags, status in (([], 3), (["--accept-outage"], 0)):
            with offramp(bed, tmp_path, *words, "--yes", *flags) as command:
                assert command.wait(900) == status
    assert node_info(bed, "bootID")["cp-1"] != boot
    assert api_server_tags(bed) == [NEW] == list(node_info(bed, "kubeletVersion").values())
