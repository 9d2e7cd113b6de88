"""TLS credentials for etcd. They are read again on each use, so rotation needs no restart."""

import base64
import ssl
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from offramp.etcd.errors import EtcdError, EtcdErrorKind, EtcdRequestError
from offramp.kube.api import Kube
from offramp.kube.resources import SECRETS
from offramp.model.etcd_config import EtcdConfig
from offramp.providers.cluster_api.management import ManagementCluster

FROM_CLUSTER_API = "Cluster API's etcd Secrets"


@dataclass(frozen=True)
class TlsCredentials:
    source: str
    ca: bytes | None = None
    cert: bytes | None = None
    key: bytes | None = field(default=None, repr=False)


@lru_cache(maxsize=16)
def tls_context(credentials: TlsCredentials) -> ssl.SSLContext:
    """Also validates the credentials, because gRPC would only report a failure to connect."""
    try:
        ca = credentials.ca.decode() if credentials.ca else None
        context = ssl.create_default_context(cadata=ca)
        if credentials.cert and credentials.key:
            with tempfile.NamedTemporaryFile() as pair:
                pair.write(credentials.cert + b"\n" + credentials.key)
                pair.flush()
                context.load_cert_chain(pair.name, password=b"")
    except (ssl.SSLError, ValueError):
        raise EtcdRequestError(
            f"etcd's CA, certificate and key in {credentials.source} are not a usable set",
            EtcdErrorKind.NEEDS_A_PERSON,
            "They must be PEM, and the key must be the certificate's own, with no password.",
        ) from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


async def read_credentials(
    kube: Kube, config: EtcdConfig, management: ManagementCluster | None
) -> TlsCredentials:
    if config.secret:
        source = f"Secret {config.secret.namespace}/{config.secret.name}"
        secret = await kube.get(SECRETS, config.secret.name, config.secret.namespace) or {}
        try:
            data = [secret["data"][name] for name in ("ca.crt", "tls.crt", "tls.key")]
        except KeyError:
            remedy = "It needs ca.crt, tls.crt and tls.key."
            raise EtcdError(f"{source} is missing or incomplete", remedy) from None
        return TlsCredentials(source, *map(base64.b64decode, data))
    if management and not config.cert_file and (found := await _from_cluster_api(management)):
        return found
    files = (config.ca_file, config.cert_file, config.key_file)
    try:
        ca, cert, key = (path.read_bytes() if path else None for path in files)
    except OSError as error:
        cause = f"cannot read {error.filename}: {error.strerror}"
        raise EtcdError(cause, "Check etcd.caFile, certFile and keyFile.") from None
    return TlsCredentials("etcd.caFile, certFile and keyFile", ca, cert, key)


async def _from_cluster_api(management: ManagementCluster) -> TlsCredentials | None:
    source, authority = FROM_CLUSTER_API, await management.secret("etcd")
    if not (ca := authority.get("tls.crt")):
        return None
    if authority.get("tls.key"):
        try:
            return TlsCredentials(source, ca, *_sign_for_an_hour(ca, authority["tls.key"]))
        except (ValueError, TypeError):
            remedy = "Set etcd's keys in offramp.yaml."
            raise EtcdError(f"{source} hold no usable CA", remedy) from None
    if client := await management.secret("apiserver-etcd-client"):
        return TlsCredentials(source, ca, client.get("tls.crt"), client.get("tls.key"))
    return None


def _sign_for_an_hour(ca: bytes, ca_key: bytes) -> tuple[bytes, bytes]:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec, rsa
    from cryptography.x509.oid import ExtendedKeyUsageOID

    signer = serialization.load_pem_private_key(ca_key, None)
    key = ec.generate_private_key(ec.SECP256R1())
    if not isinstance(signer, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
        raise TypeError
    now, hour = datetime.now(UTC), timedelta(hours=1)
    certificate = (
        x509.CertificateBuilder()
        .serial_number(x509.random_serial_number())
        .public_key(key.public_key())
        .issuer_name(x509.load_pem_x509_certificate(ca).subject)
        .subject_name(x509.Name.from_rfc4514_string("CN=offramp"))
        .not_valid_before(now - hour)
        .not_valid_after(now + hour)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
        .sign(signer, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private_key = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    return certificate.public_bytes(pem), private_key
