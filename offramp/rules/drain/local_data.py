"""The data that would be lost with a machine's disks."""

from collections.abc import Iterable
from pathlib import PurePosixPath

from offramp.model.blocker import Blocker
from offramp.model.kubernetes import Pod, Volume
from offramp.model.wording import join_some, one_line
from offramp.rules.drain.pods import is_daemon
from offramp.rules.node.hooks import release_command

LOCAL_DATA = "local-data"

# A pod mounts these to work on the host, and not to keep its own data.
_PARTS_OF_THE_HOST = (
    *("/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/tmp"),
    *(
        "/usr/bin",
        "/usr/lib",
        "/usr/libexec",
        "/usr/sbin",
        "/usr/share/ca-certificates",
        "/usr/src",
    ),
    *("/usr/share/zoneinfo", "/opt/cni", "/var/log", "/var/run", "/var/lib/kubelet"),
    *("/var/lib/containerd", "/var/lib/docker"),
)


def describe_volume(volume: Volume) -> str:
    return f"volume {volume.name} (claim {volume.claim})"


def data_of_pods(pods: Iterable[Pod], volumes: Iterable[Volume]) -> list[str]:
    """No affinity ties a hostPath volume to its node. Only the pod that uses it shows the node."""
    on_host = {volume.claim: volume for volume in volumes if volume.host_path}
    found = []
    for pod in pods:
        found += [describe_volume(on_host[claim]) for claim in pod.claims if claim in on_host]
        if not (pod.mirror or is_daemon(pod)):  # These keep state about the node itself.
            paths = [one_line(path, 100) for path in pod.host_paths if _may_hold_data(path)]
            found += [f"hostPath {path} (pod {pod.key})" for path in paths]
    return sorted(set(found))


def local_data_blocker(target: str, data: Iterable[str]) -> Blocker:
    remedy = f"Move the data, or give it up: {release_command(target, LOCAL_DATA)}"
    message = will_be_lost(target, data)
    return Blocker(kind=LOCAL_DATA, name=LOCAL_DATA, message=message, remedy=remedy)


def will_be_lost(target: str, data: Iterable[str]) -> str:
    return f"this local data is lost with the machine of {target}: {join_some(data, 5)}"


def _may_hold_data(text: str) -> bool:
    path = PurePosixPath(text)
    return text not in ("/", "/usr") and not any(map(path.is_relative_to, _PARTS_OF_THE_HOST))
