"""The API server's address and credentials, loaded from a kubeconfig and renewed on expiry."""

import asyncio
import logging
import os
import ssl
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from offramp.kube.errors import ApiError
from offramp.kube.proxy import proxy_for
from offramp.model.errors import BadInput
from offramp.model.wording import one_line

_REREAD_AFTER = 60.0
_PLUGIN_TIMEOUT = 120.0


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    good_until: float = float("inf")
    """When to reload them, as a Unix time. A 401 response also causes a reload."""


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
        self._has_explicit_path = bool(paths)
        self.paths = paths or [Path.home() / ".kube" / "config"]
        self.search_path = os.pathsep.join(map(str, self.paths))
        self.context = context
        self._fetch = fetch
        self._content: Any = None

    def describe(self) -> str:
        return "of Cluster API" if self._fetch else self.search_path

    async def load(self) -> Credentials:
        # The library logs a failing plugin's output, which may hold a token.
        logging.getLogger("kubernetes.aio.config.kube_config").disabled = True
        from kubernetes.aio import client, config

        settings = client.Configuration()
        self._content = await self._fetch() if self._fetch else None
        try:
            if self._content or any(path.is_file() for path in self.paths):
                good_until, headers = await self._from_files(settings)
            elif not self._has_explicit_path and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(settings, try_refresh_token=False)
                good_until, headers = time.time() + _REREAD_AFTER, {}
            else:
                cause = f"there is no kubeconfig at {self.describe()}"
                raise BadInput(cause, "Pass --kubeconfig, or set KUBECONFIG.")
            tls = client.rest.RESTClientObject(settings).ssl_context
        except (BadInput, ApiError):
            raise
        except Exception as error:  # A malformed file can raise any type of exception.
            known = isinstance(error, config.ConfigException | OSError)
            why = one_line(str(error)) if known else "it is not a valid kubeconfig"
            cause = f"cannot use the kubeconfig {self.describe()}: {why}"
            raise BadInput(cause, "Check it with: kubectl config view --minify") from None
        finally:
            # The library would otherwise leave inline keys in temporary files until a clean exit.
            config.kube_config._cleanup_temp_files()
        # Older clusters' CAs fail strict verification, but Go clients accept them.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if token := settings.api_key.get("BearerToken"):
            headers["Authorization"] = token.strip()
        proxy = settings.proxy or proxy_for(settings.host)
        return Credentials(settings.host, tls, settings.tls_server_name, proxy, headers, good_until)

    async def _from_files(self, settings: Any) -> tuple[float, dict[str, str]]:
        from kubernetes.aio.config import kube_config

        merged, current = self._merge(kube_config)
        self.context = self.context or current
        if not self.context:
            raise BadInput(f"{self.describe()} has no current context", "Pass --context.")
        loader = kube_config.KubeConfigLoader(merged, self.context, config_base_path=None)
        user = loader._user.value if loader._user else {}
        if (plugin := user.get("exec")) and os.sep in plugin["command"]:
            plugin["command"] = str(Path(loader._user.path).parent / plugin["command"])
        try:
            async with asyncio.timeout(_PLUGIN_TIMEOUT):
                await loader.load_and_set(settings)
        except TimeoutError:
            settings.api_key.clear()
        if plugin and not (settings.api_key.get("BearerToken") or settings.cert_file):
            cause = f"the kubeconfig's credential plugin {Path(plugin['command']).name} failed"
            raise ApiError(401, cause, "Log in again; `kubectl get nodes` shows what it prints.")
        headers = {"Impersonate-User": user["as"]} if user.get("as") else {}
        if expiry := getattr(loader, "exec_plugin_expiry", None):
            return max(expiry.timestamp() - 10, time.time() + 1), headers
        rotates = self._fetch or "tokenFile" in user or "auth-provider" in user
        return (time.time() + _REREAD_AFTER if rotates else float("inf")), headers

    def _merge(self, kube_config: Any) -> tuple[Any, str | None]:
        if self._content:
            return self._content, self._content.get("current-context")
        merged: dict[str, list[Any]] = {"clusters": [], "contexts": [], "users": []}
        current = None
        # kubectl uses the first file's current-context, but the library's merge uses the last.
        for path in filter(Path.is_file, self.paths):
            content = yaml.safe_load(path.read_bytes()) or {}
            current = current or content.get("current-context")
            for kind, entries in merged.items():
                for entry in content.get(kind) or []:
                    if all(entry["name"] != known["name"] for known in entries):
                        entries.append(kube_config.ConfigNode(kind, entry, str(path)))
        return kube_config.ConfigNode("kubeconfig", merged, str(self.paths[0])), current
