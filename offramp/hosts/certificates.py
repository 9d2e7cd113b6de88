"""Reading the certificates that a host has printed."""

from base64 import b64decode
from datetime import datetime

from offramp.hosts.script import Answer
from offramp.model.control_plane import Certificate, HostCertificates
from offramp.model.wording import one_line


def host_certificates(host: str, answer: Answer) -> HostCertificates:
    found = HostCertificates(
        host=host,
        missing_keys=answer.lines.get("keyless", []),
        is_half_renewed=bool(answer["unfinished"]),
    )
    for kind in ("leaf", "kubelet", "authority"):
        for name, _, text in (line.partition(" ") for line in answer.lines.get(kind, ())):
            try:
                expires_at = expiry_of(b64decode(text))
            except ValueError:
                found.error = f"its certificate {one_line(name, 60)} cannot be read"
                continue
            flags = {"is_authority": kind == "authority", "is_renewable": kind == "leaf"}
            found.certificates.append(
                Certificate(name=one_line(name, 60), expires_at=expires_at, **flags)
            )
    return found


def expiry_of(pem: bytes) -> datetime:
    from cryptography import x509

    return x509.load_pem_x509_certificate(pem).not_valid_after_utc


def addresses_in(certificates: str) -> set[str]:
    """Only the first is read: an API server's also names the other controllers, if told to."""
    from cryptography import x509

    try:
        extensions = x509.load_pem_x509_certificate(certificates.encode()).extensions
        names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, x509.ExtensionNotFound):
        return set()
    return {str(name.value) for name in names}
