"""What the plan of an upgrade finds out before anything changes."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta

from offramp.model.base import LenientEnum


class UpgradeCheck(LenientEnum):
    """The checks that refuse an upgrade unless `--ignore-check` names them."""

    PACKAGES = "packages"
    REMOVED_APIS = "removed-apis"
    ETCD_VERSION = "etcd-version"
    HAND_EDITS = "hand-edits"
    CERTIFICATES = "certificates"
    CGROUPS = "cgroups"
    SNAPSHOT = "snapshot"


@dataclass(frozen=True)
class DeprecatedApi:
    name: str
    removed_in: str
    """A release such as 1.32, or empty if none is planned."""


@dataclass(frozen=True)
class HostFacts:
    unreachable: str = ""
    cannot_install: str = ""
    """Why the version could not be installed, in the words of whatever would install it."""
    clock_ahead: timedelta = timedelta(0)
    needs_cgroup_v1: bool = False
    """True if the host has only cgroup v1, and kubeadm or the new kubelet would not accept that."""
    certificates: str = ""
    """The JSON that `kubeadm certs check-expiration` printed."""
    diff: str | None = None
    """What `kubeadm upgrade diff` printed for the running version."""
    patched_flags: Collection[str] = ()
    kubelet_edits: Collection[str] | None = ()
    """The settings of its kubelet that kubeadm would replace, or None if that is not known."""
