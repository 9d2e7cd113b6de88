"""kubeadm's ConfigMaps, from which joins and upgrades take their version and their settings."""

import re
from contextlib import suppress

import yaml

from offramp.kube.api import Kube
from offramp.kube.endpoints import resolve
from offramp.kube.errors import ApiError
from offramp.kube.resources import (
    CLUSTER_ROLE_BINDINGS,
    CONFIG_MAPS,
    DAEMON_SETS,
    DEPLOYMENTS,
    KUBEADM_CONFIG,
    KUBELET_CONFIG,
    SYSTEM,
)
from offramp.model.base import Json
from offramp.model.control_plane import Reconfiguration
from offramp.model.names import KUBELET_BINDING, KUBELET_CLIENT, KUBELET_ROLE
from offramp.rules.topology import Endpoint

_KEY = "ClusterConfiguration"


async def cluster_configuration(kube: Kube) -> str | None:
    return await _read(kube, KUBEADM_CONFIG, _KEY)


async def cluster_settings(kube: Kube) -> Json | None:
    return parse_settings(await cluster_configuration(kube))


async def cluster_settings_or_403(kube: Kube) -> Json | None:
    """Unlike `cluster_settings`, this tells a hidden ConfigMap from a missing one, by raising."""
    found = await kube.get(CONFIG_MAPS, KUBEADM_CONFIG, SYSTEM) or {}
    return parse_settings(found.get("data", {}).get(_KEY))


async def kubelet_settings(kube: Kube) -> Json | None:
    return parse_settings(await _read(kube, KUBELET_CONFIG, "kubelet"))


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


async def store_configuration(kube: Kube, new: Reconfiguration) -> None:
    """Later joins and upgrades take it from there."""
    if new.changes_control_plane:
        await kube.patch(CONFIG_MAPS, KUBEADM_CONFIG, {"data": {_KEY: new.cluster}}, SYSTEM)
    if new.kubelet:
        await kube.patch(CONFIG_MAPS, KUBELET_CONFIG, {"data": {"kubelet": new.kubelet}}, SYSTEM)


async def bind_kubelets(kube: Kube, dry_run: bool = False) -> bool:
    """Creates the binding unless it exists. Returns False if these credentials may not."""
    group = CLUSTER_ROLE_BINDINGS.api.partition("/")[0]
    binding = {
        "metadata": {"name": KUBELET_BINDING},
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": KUBELET_ROLE},
        "subjects": [{"apiGroup": group, "kind": "User", "name": KUBELET_CLIENT}],
    }
    try:
        if await kube.get(CLUSTER_ROLE_BINDINGS, KUBELET_BINDING) is None:
            query = {"dryRun": "All"} if dry_run else None
            await kube.request("POST", CLUSTER_ROLE_BINDINGS.path(), binding, query)
    except ApiError as error:
        if error.status not in (403, 409):
            raise
        return error.status == 409
    return True


async def addon_versions(kube: Kube) -> dict[str, str]:
    """The image tags of those of kubeadm's addons that the cluster has."""
    tags = {}
    for resource, name in ((DAEMON_SETS, "kube-proxy"), (DEPLOYMENTS, "coredns")):
        if found := await kube.get(resource, name, SYSTEM):
            image = found["spec"]["template"]["spec"]["containers"][0]["image"]
            tags[name] = image.partition("@")[0].rpartition(":")[2]
    return tags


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


async def control_plane_endpoint(settings: Json | None) -> Endpoint | None:
    """Returns kubeadm's controlPlaneEndpoint, or None if the cluster has none."""
    with suppress(ValueError):
        if endpoint := (settings or {}).get("controlPlaneEndpoint"):
            return await resolve(f"https://{endpoint}")
    return None
