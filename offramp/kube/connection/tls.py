"""TLS settings that accept the same servers as kubectl."""

import os
import re
import ssl
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from offramp.model.errors import BadInput

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


class _Context(ssl.SSLContext):
    """Holds tls-server-name itself, because the SOCKS connector would not pass it on."""

    server_name = ""

    def wrap_bio(
        self,
        incoming: ssl.MemoryBIO,
        outgoing: ssl.MemoryBIO,
        server_side: bool = False,
        server_hostname: str | bytes | None = None,
        session: Any = None,
    ) -> ssl.SSLObject:
        name = self.server_name or server_hostname
        return super().wrap_bio(incoming, outgoing, server_side, name, session)


@dataclass(frozen=True)
class Tls:
    authority: bytes | None = None
    """With None, the system's authorities are trusted."""
    insecure: bool = False
    server_name: str = ""
    certificate: bytes = field(default=b"", repr=False)
    key: bytes = field(default=b"", repr=False)

    def context(self) -> ssl.SSLContext:
        context = _Context(ssl.PROTOCOL_TLS_CLIENT)
        context.server_name = self.server_name
        # Go trusts each certificate that it is given, whether or not that is a root.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if self.server_name and not re.fullmatch(
            r"[\w:*-]{1,63}(\.[\w-]{1,63})*\.?", self.server_name
        ):
            raise BadInput("tls-server-name is not a host name", "Give a name with no scheme.")
        if self.insecure:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif self.authority is None:
            context.load_default_certs()
        else:
            _trust(context, self.authority)
        if self.certificate:
            _present(context, self.certificate, self.key)
        return context


def _trust(context: ssl.SSLContext, authority: bytes) -> None:
    """Like Go, it skips whatever else the bundle holds."""
    for certificate in _CERTIFICATE.findall(authority):
        with suppress(ssl.SSLError, ValueError):
            context.load_verify_locations(cadata=certificate.decode("ascii"))
    if not context.cert_store_stats()["x509"]:
        cause = "the certificate-authority holds no certificate"
        raise BadInput(cause, "It must be PEM, which starts with -----BEGIN CERTIFICATE-----.")


def _present(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    try:
        with _as_file(certificate) as certificate_file, _as_file(key) as key_file:
            context.load_cert_chain(certificate_file, key_file, password=b"")
    except ssl.SSLError as error:
        if error.reason in ("EE_KEY_TOO_SMALL", "CA_KEY_TOO_SMALL", "CA_MD_TOO_WEAK"):
            cause = "the client-certificate has an RSA key under 2048 bits, or a weak signature"
            raise BadInput(cause, "Issue a new one.") from None
        raise BadInput(
            "the client-certificate and client-key are not a usable pair",
            "They must be PEM, and the key must be the certificate's own, with no password.",
        ) from None


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """OpenSSL reads a key only from a path. On Linux, that path can lead to memory."""
    if sys.platform == "linux":
        with open(os.memfd_create("offramp"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name
