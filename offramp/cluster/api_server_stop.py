"""The pod that stops a control-plane machine's API server once its etcd member has gone."""

from offramp.hosts.pod import HostPod
from offramp.hosts.script import FOLDER, script_with
from offramp.kube.api import Kube
from offramp.model.base import Json
from offramp.model.names import STOPS_API_SERVER_LABEL
from offramp.model.node import Victim
from offramp.rules.topology import Topology


def stopping_pod(kube: Kube, operation_id: str) -> HostPod:
    return HostPod(kube, f"{operation_id}-stop-api-server", "the job that stops the API server")


async def stopping_manifest(pod: HostPod, victim: Victim, topology: Topology) -> Json:
    ready = f"/run/{pod.name}"
    variables = {
        "UNIT": topology.distribution.api_server_unit or "",
        "DATA": _etcd_folder(victim, topology),
    }
    work = script_with([FOLDER / "stop_api_server.sh"], variables | {"READY": ready})
    manifest = await pod.manifest(victim.name, work, ready_file=ready)
    manifest["metadata"]["labels"][STOPS_API_SERVER_LABEL] = "true"
    return manifest


def _etcd_folder(victim: Victim, topology: Topology) -> str:
    """k3s and RKE2 write a tombstone file there when their member has been removed."""
    if not topology.distribution.rejoins:
        return ""
    own = (
        pod for pod in topology.static_pods if (pod.node, pod.component) == (victim.name, "etcd")
    )
    config = next((pod.flags.get("config-file", "") for pod in own), "")
    return config.rpartition("/")[0] or topology.distribution.etcd_folder
