"""kubeadm's ClusterConfiguration, from which joins and upgrades take their version."""

import re
from contextlib import suppress

import yaml

from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.resources import CONFIG_MAPS, KUBEADM_CONFIG, SYSTEM
from offramp.model.base import Json

_KEY = "ClusterConfiguration"


async def cluster_configuration(kube: Kube) -> str | None:
    """Returns None if the cluster has none, or if these credentials may not read it."""
    try:
        found = await kube.get(CONFIG_MAPS, KUBEADM_CONFIG, SYSTEM) or {}
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    text: str | None = found.get("data", {}).get(_KEY)
    return text


async def cluster_settings(kube: Kube) -> Json | None:
    with suppress(yaml.YAMLError, TypeError, ValueError):
        return dict(yaml.safe_load(await cluster_configuration(kube) or ""))
    return None


async def set_kubernetes_version(kube: Kube, version: str) -> None:
    """Changes one line, so that the rest stays as kubeadm or a person wrote it."""

    def change(raw: Json) -> Json:
        line = r"(?m)^kubernetesVersion:.*$"
        return {"data": {_KEY: re.sub(line, f"kubernetesVersion: {version}", raw["data"][_KEY])}}

    found = await kube.request("GET", CONFIG_MAPS.path(KUBEADM_CONFIG, SYSTEM))
    await kube.edit(CONFIG_MAPS, KUBEADM_CONFIG, found["metadata"]["uid"], change, SYSTEM)
