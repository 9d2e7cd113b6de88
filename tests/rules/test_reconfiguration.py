"""A planned reconfiguration holds only for the configuration that it was planned from."""

import pytest

from offramp.distributions.kubeadm.reconfiguration import CLUSTER, is_outdated, reconfiguration

OLD, KUBELET = {"kubernetesVersion": "v1.33.4"}, {"maxPods": 110}
NEW = OLD | {"apiServer": {"certSANs": ["api.example.com"]}}


@pytest.mark.parametrize(
    ("cluster", "kubelet", "outdated"),
    [
        (OLD, KUBELET, False),
        (NEW, KUBELET, False),
        (OLD | {"kubernetesVersion": "v1.34.3"}, KUBELET, True),
        (OLD, {"maxPods": 50}, True),
        (None, KUBELET, True),
    ],
)
def test_an_upgrade_or_an_edit_outdates_it_and_its_own_storing_does_not(cluster, kubelet, outdated):
    planned, _ = reconfiguration({CLUSTER: NEW}, OLD, KUBELET)
    assert is_outdated(planned, cluster, kubelet) == outdated
