"""What can be renewed, and what a person must still do."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from offramp.model.control_plane import HostCertificates
from offramp.model.errors import Refused
from offramp.model.wording import join_some

_A_RENEWAL_LASTS = timedelta(days=365)


def why_not_renewable(host: HostCertificates, now: datetime) -> Refused | None:
    if host.missing_keys:
        cause = f"{host.host} has no key for {join_some(host.missing_keys)}"
        return Refused(cause, "Have that authority sign requests from: kubeadm certs generate-csr")
    if names := [each.name for each in host.expiring(now) if each.is_authority]:
        cause = f"the authority {names[0]} has expired, and kubeadm cannot renew one"
        return Refused(cause, "Follow Kubernetes's guide to rotating CA certificates by hand.")
    return None


def renewal_warnings(hosts: Sequence[HostCertificates], now: datetime) -> Iterator[tuple[str, str]]:
    """Yields each one's subject and its text."""
    ending = {
        c.name: c for h in hosts for c in h.expiring(now + _A_RENEWAL_LASTS) if c.is_authority
    }
    for name, each in sorted(ending.items()):
        yield name, f"the authority {name} expires on {each.expires_at:%F}, and is not renewed"
    if hosts:
        yield "kubeconfigs", replace_kubeconfigs(hosts[0].host)


def replace_kubeconfigs(host: str) -> str:
    return (
        "copies of admin.conf and super-admin.conf keep their old dates, in ~/.kube/config and in "
        f"CI too. Replace them afterwards, from: ssh {host} sudo cat /etc/kubernetes/admin.conf"
    )
