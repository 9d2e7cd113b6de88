"""The distributions that a lab can imitate."""

from enum import StrEnum


class Flavour(StrEnum):
    KUBEADM = "kubeadm"
    KUBESPRAY = "kubespray"
    K0S = "k0s"
    K3S = "k3s"
    RKE2 = "rke2"

    @property
    def is_rancher(self) -> bool:
        return self in (Flavour.K3S, Flavour.RKE2)
