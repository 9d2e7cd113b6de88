"""Looking after the control plane: the names of that work, and the reports on its state."""

from datetime import datetime, timedelta

from pydantic import Field

from offramp.model.backup import BackupInfo
from offramp.model.base import Model

BACKUP, DEFRAGMENT, RECOVER = "backup", "defragment", "recover"
RENEW, RECONFIGURE = "renew-certificates", "reconfigure"
EXPIRES_SOON = timedelta(days=60)


class Reconfiguration(Model):
    """The documents are YAML. `kubelet` is empty if the kubelets stay as they are."""

    cluster: str
    kubelet: str = ""
    changes_control_plane: bool = False
    changes_etcd: bool = False
    changes_names: bool = False
    """True if the API servers need certificates for other names."""
    etcd_digest: str = ""
    names_digest: str = ""
    """A host keeps these two, so that it knows what an unfinished run has left on it."""
    based_on: list[str] = Field(default_factory=list)
    """The digests of the two documents that the cluster had stored when this was planned."""


class MemberReport(Model):
    name: str
    id: str
    is_leader: bool
    fault: str
    version: str
    size_bytes: int
    unused_bytes: int
    quota_bytes: int | None
    """None if neither etcd nor a pod of its shows it."""


class EtcdReport(Model):
    cluster: str
    members: list[MemberReport]
    has_quorum: bool
    alarms: list[str]
    last_backup: BackupInfo | None = None


class Certificate(Model):
    name: str
    expires_at: datetime
    is_authority: bool = False
    is_renewable: bool = False
    """True if `kubeadm certs renew` renews it, given its authority's key."""


class HostCertificates(Model):
    host: str
    certificates: list[Certificate] = Field(default_factory=list)
    missing_keys: list[str] = Field(default_factory=list)
    """The authorities whose keys are kept elsewhere."""
    is_half_renewed: bool = False
    error: str = ""

    def expiring(self, by: datetime) -> list[Certificate]:
        return [each for each in self.certificates if each.expires_at <= by]


class CertificateReport(Model):
    cluster: str
    hosts: list[HostCertificates]

    @property
    def first(self) -> tuple[str, Certificate] | None:
        """The one that expires first, and its host."""
        found = ((host.host, each) for host in self.hosts for each in host.certificates)
        return min(found, key=lambda pair: pair[1].expires_at, default=None)
