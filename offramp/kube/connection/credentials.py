"""The API server's address and credentials, loaded from a kubeconfig and renewed on expiry."""

import base64
import json
import os
import shlex
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from offramp.files.documents import Document
from offramp.kube.connection import merging, oidc
from offramp.kube.connection.entries import Cluster, User
from offramp.kube.connection.merging import Merged, Selection
from offramp.kube.connection.plugin import run_plugin
from offramp.kube.connection.proxy import proxy_for
from offramp.kube.connection.tls import Tls
from offramp.model.errors import BadInput
from offramp.model.wording import one_line

Headers = list[tuple[str, str]]

_REREAD_AFTER = 60.0
_EXPIRY_MARGIN = 10.0
_NEVER = float("inf")
_PLUGINS_FOR_PROVIDERS = {"gcp": "gke-gcloud-auth-plugin", "azure": "kubelogin"}


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    proxy: str | None = field(default=None, repr=False)
    headers: Headers = field(default_factory=list, repr=False)
    good_until: float = _NEVER
    """When to renew them, as a Unix time. A 401 response causes a reload before that."""

    @property
    def is_service_account(self) -> bool:
        token = dict(self.headers).get("Authorization", "")
        return str(oidc.claim(token, "sub")).startswith("system:serviceaccount:")


@dataclass(frozen=True, repr=False)
class _Identity:
    authorization: str = ""
    certificate: bytes = b""
    key: bytes = b""
    good_until: float = _NEVER


class Kubeconfig:
    """The context is fixed at the first read, so `kubectl config use-context` cannot change it."""

    def __init__(
        self,
        path: Path | None = None,
        context: str | None = None,
        fetch: Callable[[], Awaitable[Any]] | None = None,
    ) -> None:
        listed = os.environ.get("KUBECONFIG", "").split(os.pathsep)
        paths = [path] if path else [Path(p).expanduser().absolute() for p in listed if p]
        usual = [Path.home() / ".kube" / "config"]
        self.paths = paths or usual
        # A mistyped path must not lead to the nodes of whichever cluster Offramp runs in.
        self._may_use_own_cluster = self.paths == usual and not (path or context or fetch)
        self.search_path = os.pathsep.join(map(str, self.paths))
        self.context = context
        self._fetch = fetch
        self._last: tuple[Selection, Tls, Credentials] | None = None

    def describe(self) -> str:
        return "of Cluster API" if self._fetch else self.search_path

    async def load(self) -> Credentials:
        return await self._credentials(await self._select())

    async def renew(self) -> Credentials:
        """Asks the plugin and the named files again. The kubeconfig itself is not read again."""
        if self._fetch or self._last is None:
            return await self.load()
        selection, _, credentials = self._last
        try:
            return await self._credentials(selection)
        except BadInput:
            if selection.user.exec or selection.user.auth_provider:
                raise
            # A certificate and its key are not replaced at one instant, and the old ones may do.
            return replace(credentials, good_until=time.time() + _REREAD_AFTER / 10)

    async def _select(self) -> Selection:
        if self._fetch:
            documents = [Document(f"the kubeconfig {self.describe()}", await self._fetch())]
        else:
            documents = list(filter(None, map(merging.read_kubeconfig, self.paths)))
        merged = Merged(documents, self.describe())
        if context := self.context or merged.current_context:
            self.context, self._may_use_own_cluster = context, False
            if documents:
                return merged.select(context)
        elif self._may_use_own_cluster and (own := merging.in_cluster()):
            return own
        if not documents:
            cause = f"there is no kubeconfig at {self.describe()}"
            raise BadInput(cause, "Pass --kubeconfig, or set KUBECONFIG.")
        raise BadInput(
            f"the kubeconfig {self.describe()} has no current context", "Pass --context."
        )

    async def _credentials(self, selection: Selection) -> Credentials:
        cluster, user = selection.cluster, selection.user
        try:
            server, login = _server(cluster.server)
            proxy = proxy_for(server, cluster.proxy_url)
            headers = _impersonation(user)
            # Like kubectl, Offramp sends none of the user's credentials over plain HTTP.
            tls, identity = Tls(), _Identity()
            if server.startswith("https:"):
                tls = _server_checks(cluster)
                identity = await self._identity(selection, tls.authority or b"")
                tls = replace(tls, certificate=identity.certificate, key=identity.key)
            if authorization := identity.authorization or login:
                headers.append(("Authorization", authorization))
            if cluster.disable_compression:
                headers.append(("Accept-Encoding", "identity"))
            if not all(value.isprintable() for _, value in headers):
                cause = "a token or a name to impersonate has a line break or a control character"
                raise BadInput(cause, "Put it on one line.")
            # Connections are reused only for as long as the TLS context is the same object.
            context = self._last[2].tls if self._last and self._last[1] == tls else tls.context()
        except BadInput as error:
            source = self.describe() if self.context else "of this pod"
            cause = f"cannot use the kubeconfig {source}: {error.cause}"
            raise BadInput(cause, error.remedy) from None
        good_until = identity.good_until
        if self._fetch or (cluster.certificate_authority and not (user.exec or user.auth_provider)):
            good_until = min(good_until, time.time() + _REREAD_AFTER)
        credentials = Credentials(server, context, proxy, headers, good_until)
        self._last = selection, tls, credentials
        return credentials

    async def _identity(self, selection: Selection, authority: bytes) -> _Identity:
        user = selection.user
        identity = _written_identity(user)
        if provider := user.auth_provider:
            if user.exec:
                raise BadInput("the user has both exec and auth-provider", "Keep one.")
            if provider.name != "oidc":
                plugin = _PLUGINS_FOR_PROVIDERS.get(provider.name, "of your cluster")
                cause = f"the auth-provider {one_line(provider.name)} is not supported"
                raise BadInput(cause, f"Use the credential plugin {plugin}, as kubectl requires.")
            if not identity.authorization and (file := selection.user_file):
                token, until = await oidc.id_token(provider.config, file, selection.user_name)
                return replace(identity, authorization=f"Bearer {token}", good_until=until)
        if not user.exec or identity.authorization or identity.certificate:
            return identity
        issued = await run_plugin(user.exec, selection.cluster, authority, self._sign_in())
        expiry = issued.expires.timestamp() if issued.expires else _NEVER
        return _Identity(
            f"Bearer {issued.token.strip()}" if issued.token else "",
            issued.certificate.encode(),
            issued.key.encode(),
            max(expiry - _EXPIRY_MARGIN, time.time() + 1),
        )

    def _sign_in(self) -> str:
        kubectl = shlex.join(["kubectl", "--context", self.context or "", "get", "nodes"])
        return f"KUBECONFIG={shlex.quote(self.search_path)} {kubectl}"


def _server(written: str) -> tuple[str, str]:
    """Returns the URL to put before each path, and the login that was written into it, if any."""
    with suppress(ValueError):
        # kubectl takes a server with no scheme for plain HTTP, even beside an authority.
        url = urlsplit(written.strip() if "://" in written else f"http://{written.strip()}")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            url.hostname.encode("idna")
            login = _basic(unquote(url.username or ""), unquote(url.password or ""))
            return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}", login
    raise BadInput("the server is not a URL", "Write it like this: https://api.example:6443")


def _server_checks(cluster: Cluster) -> Tls:
    file, data = cluster.certificate_authority, cluster.certificate_authority_data
    authority = _file_or_data("certificate-authority", file, data)
    if (file or data) and cluster.insecure_skip_tls_verify:
        cause = "the cluster has both insecure-skip-tls-verify and a certificate-authority"
        raise BadInput(cause, "Keep one.")
    trusted = authority if file or data else None
    return Tls(trusted, cluster.insecure_skip_tls_verify, cluster.tls_server_name)


def _written_identity(user: User) -> _Identity:
    """Returns what the kubeconfig and the files that it names hold, without running anything."""
    certificate, key = b"", b""
    if user.client_certificate or user.client_certificate_data:
        file, data = user.client_certificate, user.client_certificate_data
        certificate = _file_or_data("client-certificate", file, data)
        key = _file_or_data("client-key", user.client_key, user.client_key_data)
        if not (certificate and key):
            raise BadInput("the client-certificate or the client-key is empty", "Give both.")
    token, basic = _token(user), _basic(user.username, user.password)
    if token and basic:
        raise BadInput("the user has both a token and a username or password", "Keep one.")
    has_files = user.token_file or user.client_certificate or (certificate and user.client_key)
    good_until = time.time() + _REREAD_AFTER if has_files else _NEVER
    return _Identity(f"Bearer {token}" if token else basic, certificate, key, good_until)


def _token(user: User) -> str:
    """The tokenFile wins for as long as it can be read."""
    try:
        if user.token_file:
            content = _file_or_data("tokenFile", user.token_file, b"")
            if token := content.decode(json.detect_encoding(content), "replace").strip():
                return token
            raise BadInput(f"the tokenFile {user.token_file} is empty", "Put a token in it.")
    except BadInput:
        if not user.token:
            raise
    return user.token.strip()


def _basic(username: str, password: str) -> str:
    login = base64.b64encode(f"{username}:{password}".encode()).decode()
    return f"Basic {login}" if username else ""


def _impersonation(user: User) -> Headers:
    headers = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if headers and not user.as_user:
        cause = "the user has as-uid, as-groups or as-user-extra, but no name to impersonate"
        raise BadInput(cause, "Give that name in `as`.")
    return [("Impersonate-User", user.as_user), *headers] if user.as_user else []


def _file_or_data(name: str, file: str, data: bytes) -> bytes:
    if file and data:
        raise BadInput(f"both {name} and {name}-data are given", "Keep one.")
    try:
        return Path(file).read_bytes() if file else data
    except (OSError, ValueError) as error:
        # A key or a token that was put where its path belongs must not be repeated.
        shown = f" {file}" if file.isprintable() and len(file) < 200 else ""
        why = getattr(error, "strerror", "it is not a path")
        remedy = "Check its path; a relative one starts at the kubeconfig's folder."
        raise BadInput(f"cannot read the {name}{shown}: {why}", remedy) from None
