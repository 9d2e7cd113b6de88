"""Edits on a host that kubeadm would undo, since it writes those files again in an upgrade."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from offramp.model.base import Json

_FLAGS_OF_KUBEADM = re.compile(
    r"name|initial-(advertise-peer-urls|cluster|cluster-state)|client-cert-auth"
    r"|(advertise-client|listen-client|listen-peer)-urls|peer-client-cert-auth"
    r"|(peer-)?(cert|key|trusted-ca)-file|experimental-initial-corrupt-check"
)
"""The flags of etcd that kubeadm derives from the host, or that its versions set differently."""
_VALUES_OF_KUBEADM = {
    "snapshot-count": {"10000"},
    "feature-gates": {"InitialCorruptCheck=true"},
    "watch-progress-notify-interval": {"5s"},
    "experimental-watch-progress-notify-interval": {"5s"},
    "listen-metrics-urls": {"http://127.0.0.1:2381", "http://[::1]:2381"},
}
_SETTINGS_OF_THE_HOST = ("containerRuntimeEndpoint", "resolvConf")
_UNSET = ("0", "0s", "", "None", "[]")


def lost_lines(diff: str) -> set[str]:
    """Returns the lines that a unified diff takes out of a file and does not put back in it."""
    lost: set[str] = set()
    for file in re.split(r"(?m)^--- .*\n\+\+\+ .*$", diff):
        old, new = (
            {line.strip() for line in re.findall(rf"(?m)^[{sign}](.*)$", file)} for sign in "-+"
        )
        lost |= old - new
    return lost - {""}


def lost_etcd_flags(flags: Mapping[str, str], kubeadm: Json) -> set[str]:
    """`kubeadm upgrade diff` leaves etcd out, so its flags are compared with the configuration."""
    local = (kubeadm.get("etcd") or {}).get("local") or {}
    extra = local.get("extraArgs") or {}  # A list since v1beta4, and a mapping before that.
    pairs = extra.items() if isinstance(extra, dict) else [(a["name"], a["value"]) for a in extra]
    written = _VALUES_OF_KUBEADM | {"data-dir": {local.get("dataDir") or "/var/lib/etcd"}}
    written |= {name: {str(v) for n, v in pairs if n == name} for name, _ in pairs}

    def is_kept(name: str, value: str) -> bool:
        return (
            value in written[name] if name in written else bool(_FLAGS_OF_KUBEADM.fullmatch(name))
        )

    return {f"--{name}" for name, value in flags.items() if not is_kept(name, value)}


def lost_kubelet_settings(on_host: Json, in_cluster: Json, patches: str) -> set[str]:
    """Returns the host's settings that the ConfigMap kubelet-config lacks and no patch names."""
    kept, named = dict(_leaves(in_cluster)), set(re.findall(r"[\w.]+", patches))
    return {
        ".".join(path)
        for path, value in _leaves(on_host)
        if value != kept.get(path)
        and str(value) not in _UNSET
        and path[-1] not in (*named, *_SETTINGS_OF_THE_HOST)
    }


def will_accept_cgroup_v1(in_cluster: Json, patches: str) -> bool:
    is_patched = re.search(r"failCgroupV1\W+(value\W+)?false", patches)
    return bool(is_patched) or in_cluster.get("failCgroupV1") is False


def _leaves(settings: Json, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*path, str(key)))
        else:
            yield (*path, str(key)), value
