"""What a changed ClusterConfiguration or KubeletConfiguration means, and which are refused."""

import difflib
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import dataclass, field

import yaml

from offramp.hosts.script import Answer
from offramp.model.base import Json, digest
from offramp.model.control_plane import Reconfiguration
from offramp.model.errors import Refused
from offramp.model.wording import one_line

CLUSTER, KUBELET = "ClusterConfiguration", "KubeletConfiguration"
_FIXED = {
    ("kubernetesVersion",): "Use offramp upgrade for that",
    ("controlPlaneEndpoint",): "Every kubeconfig and certificate names it",
    ("certificatesDir",): "The certificates would be left behind",
    ("networking",): "Pods and Services have their addresses from it",
    ("etcd", "external"): "Offramp does not move etcd",
    ("etcd", "local", "dataDir"): "A member would start with no data",
    ("etcd", "local", "imageTag"): "Use offramp upgrade, which checks etcd's versions",
    ("etcd", "local", "serverCertSANs"): "Offramp does not issue etcd's certificates anew",
    ("etcd", "local", "peerCertSANs"): "Offramp does not issue etcd's certificates anew",
}
_ETCD_IDENTITY = {"data-dir", "wal-dir", "name", "force-new-cluster", "initial-cluster"}
_MOST_LINES = 40


def reconfiguration(
    given: Mapping[str, Json], cluster: Json, kubelet: Json
) -> tuple[Reconfiguration, Reconfiguration]:
    """Returns the new one, and the one that the cluster has stored."""
    new, new_kubelet = given.get(CLUSTER, cluster), given.get(KUBELET)
    for path, why in _FIXED.items():
        if _at(new, *path) != _at(cluster, *path):
            start = (
                "Start from: kubectl --namespace kube-system get configmap kubeadm-config -o yaml"
            )
            raise Refused(f"{'.'.join(path)} differs from the cluster's. {why}", start)
    if flags := _ETCD_IDENTITY & {n for n, _ in _etcd_flags(new) ^ _etcd_flags(cluster)}:
        raise Refused(f"etcd's flag --{min(flags)} says which member it is", "Leave it as it is.")

    def differs(*path: str) -> bool:
        return _at(new, *path) != _at(cluster, *path)

    wanted = Reconfiguration(
        cluster=yaml.safe_dump(new),
        kubelet=yaml.safe_dump(new_kubelet) if new_kubelet else "",
        changes_control_plane=CLUSTER in given,
        changes_etcd=differs("etcd") or differs("imageRepository"),
        changes_names=differs("apiServer", "certSANs"),
        etcd_digest=digest([_at(new, "etcd"), _at(new, "imageRepository")]),
        names_digest=digest([_at(new, "apiServer", "certSANs")]),
        based_on=[digest(yaml.safe_dump(each)) for each in (cluster, kubelet)],
    )
    return wanted, Reconfiguration(cluster=yaml.safe_dump(cluster), kubelet=yaml.safe_dump(kubelet))


def is_outdated(planned: Reconfiguration, cluster: Json | None, kubelet: Json | None) -> bool:
    """After an upgrade, for one, it would bring the old version back."""
    stored = [yaml.safe_dump(each) for each in (cluster, kubelet)]
    documents = zip(stored, planned.based_on, (planned.cluster, planned.kubelet), strict=True)
    return any(digest(now) != before and now != new for now, before, new in documents)


def _at(settings: object, *path: str) -> object:
    for key in path:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings or None


def _etcd_flags(settings: Json) -> set[tuple[str, str]]:
    extra = _at(settings, "etcd", "local", "extraArgs")
    if isinstance(extra, dict):
        return {(name, str(value)) for name, value in extra.items()}
    listed = extra if isinstance(extra, list) else []
    return {(str(_at(each, "name")), str(_at(each, "value"))) for each in listed}


@dataclass
class HostDifference:
    lines: list[str] = field(default_factory=list)
    hand_edits: list[str] = field(default_factory=list)
    """The keys and flags that neither configuration gives, and that would be lost."""


def host_difference(answer: Answer) -> HostDifference:
    """A hand edit's value is not shown, since it may be a secret."""
    found = HostDifference()
    for name, *files in map(str.split, answer.lines.get("file", ())):
        now, old, new = (b64decode(each).decode(errors="replace").splitlines() for each in files)
        known = {line.strip() for line in (*old, *new)}
        for line in list(difflib.unified_diff(now, new, n=0))[2:]:
            sign, text = line[0], line[1:].strip()
            if sign == "-" and text not in known and text and not text.startswith("#"):
                text = text.removeprefix("- ").replace(":", "=").partition("=")[0]
                found.hand_edits.append(f"{text} in {name}")
            if sign != "@":
                found.lines.append(one_line(f"{name}: {sign} {text.removeprefix('- ')}", 200))
    found.lines += ["the API server gets a certificate for its new names"] * bool(answer["names"])
    if len(found.lines) > _MOST_LINES:
        found.lines[_MOST_LINES:] = [f"and {len(found.lines) - _MOST_LINES} more lines"]
    return found
