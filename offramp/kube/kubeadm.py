"""kubeadm's ConfigMaps, from which joins and upgrades take their version and their settings."""

import re
from contextlib import suppress

import yaml

from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.resources import CONFIG_MAPS, KUBEADM_CONFIG, SYSTEM
from offramp.model.base import Json

_KEY = "ClusterConfiguration"


async def cluster_configuration(kube: Kube) -> str | None:
    return await _read(kube, KUBEADM_CONFIG, _KEY)


async def cluster_settings(kube: Kube) -> Json | None:
    return parse_settings(await cluster_configuration(kube))


async def kubelet_settings(kube: Kube) -> Json | None:
    return parse_settings(await _read(kube, "kubelet-config", "kubelet"))


def parse_settings(text: str | None) -> Json | None:
    with suppress(yaml.YAMLError, TypeError, ValueError):
        return dict(yaml.safe_load(text or ""))
    return None


async def set_kubernetes_version(kube: Kube, version: str) -> None:
    """Changes one line, so that the rest stays as kubeadm or a person wrote it."""

    def change(raw: Json) -> Json:
        line = r"(?m)^kubernetesVersion:.*$"
        return {"data": {_KEY: re.sub(line, f"kubernetesVersion: {version}", raw["data"][_KEY])}}

    found = await kube.request("GET", CONFIG_MAPS.path(KUBEADM_CONFIG, SYSTEM))
    await kube.edit(CONFIG_MAPS, KUBEADM_CONFIG, found["metadata"]["uid"], change, SYSTEM)


async def _read(kube: Kube, name: str, key: str) -> str | None:
    """Returns None if there is no such ConfigMap, or if these credentials may not read it."""
    try:
        found = await kube.get(CONFIG_MAPS, name, SYSTEM) or {}
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    text: str | None = found.get("data", {}).get(key)
    return text
