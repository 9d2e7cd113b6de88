"""Where the API server is and how to prove who we are, kept fresh for weeks."""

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
    """By time.time(). A 401 also asks for new ones."""


class Kubeconfig:
    """One context, pinned when first read: `kubectl config use-context` must not move us."""

    def __init__(
        self,
        path: Path | None = None,
        context: str | None = None,
        fetch: Callable[[], Awaitable[Any]] | None = None,
    ) -> None:
        listed = os.environ.get("KUBECONFIG", "").split(os.pathsep)
        paths = [path] if path else [Path(p).expanduser().absolute() for p in listed if p]
        self._named = bool(paths)
        self.paths = paths or [Path.home() / ".kube" / "config"]
        self.search_path = os.pathsep.join(map(str, self.paths))
        self.context = context
        self._fetch = fetch
        self._content: Any = None

    def describe(self) -> str:
        if self._fetch:
            return "of Cluster API"
        return self.search_path

    async def load(self) -> Credentials:
        # The library logs a failing plugin's output, which may hold a token.
        logging.getLogger("kubernetes.aio.config.kube_config").disabled = True
        from kubernetes.aio import client, config

        settings = client.Configuration()
        self._content = await self._fetch() if self._fetch else None
        try:
            if self._content or any(path.is_file() for path in self.paths):
                good_until, headers = await self._from_files(settings)
            elif not self._named and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(settings, try_refresh_token=False)
                good_until, headers = time.time() + _REREAD_AFTER, {}
            else:
                raise BadInput(
                    f"there is no kubeconfig at {self.describe()}",
                    "Pass --kubeconfig, or set KUBECONFIG.",
                )
            tls = client.rest.RESTClientObject(settings).ssl_context
        except (BadInput, ApiError):
            raise
        except Exception as error:  # A malformed file raises whatever it happens to.
            known = isinstance(error, config.ConfigException | OSError)
            raise BadInput(
                f"cannot use the kubeconfig {self.describe()}: "
                f"{one_line(str(error)) if known else 'it is not a valid kubeconfig'}",
                "Check it with: kubectl config view --minify",
            ) from None
        finally:
            # It would otherwise leave inline keys in temporary files until a clean exit.
            config.kube_config._cleanup_temp_files()
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Older clusters' CAs fail it; Go allows them.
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
            raise ApiError(
                401,
                f"the kubeconfig's credential plugin {Path(plugin['command']).name} failed",
                "Log in again; `kubectl get nodes` shows what it prints.",
            )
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
        # Our own merge: the library lets the last file's current-context win, kubectl the first's.
        for path in filter(Path.is_file, self.paths):
            content = yaml.safe_load(path.read_bytes()) or {}
            current = current or content.get("current-context")
            for kind, entries in merged.items():
                for entry in content.get(kind) or []:
                    if all(entry["name"] != known["name"] for known in entries):
                        entries.append(kube_config.ConfigNode(kind, entry, str(path)))
        return kube_config.ConfigNode("kubeconfig", merged, str(self.paths[0])), current
