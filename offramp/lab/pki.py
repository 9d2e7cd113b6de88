"""The lab's certificate authorities."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


@dataclass(frozen=True)
class Pair:
    cert: Path
    key: Path


class Authority:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"offramp lab {folder.name}")
        self.cert = self._write("ca", self._name, self._key, x509.BasicConstraints(True, None)).cert

    def issue(self, name: str, addresses: Sequence[str] = (), group: str | None = None) -> Pair:
        """Like kubeadm's etcd certificates, this one is valid for both a server and a client."""
        hosts = [x509.IPAddress(ipaddress.ip_address(a)) for a in (*addresses, "127.0.0.1")]
        names = x509.SubjectAlternativeName([*hosts, x509.DNSName("localhost")])
        usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        key = ec.generate_private_key(ec.SECP256R1())
        return self._write(name, _name(name, group), key, names, x509.ExtendedKeyUsage(usages))

    def _write(
        self,
        file: str,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        *extensions: x509.ExtensionType,
    ) -> Pair:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(),
            now - timedelta(hours=1), now + timedelta(days=365),
        )  # fmt: skip
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        pair = Pair(self._folder / f"{file}.crt", self._folder / f"{file}.key")
        pem = serialization.Encoding.PEM
        pair.cert.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        form = serialization.PrivateFormat.TraditionalOpenSSL
        pair.key.write_bytes(key.private_bytes(pem, form, serialization.NoEncryption()))
        return pair


def _name(common: str, group: str | None = None) -> x509.Name:
    parts = {NameOID.COMMON_NAME: common[:64], NameOID.ORGANIZATION_NAME: group}
    return x509.Name([x509.NameAttribute(oid, text) for oid, text in parts.items() if text])
