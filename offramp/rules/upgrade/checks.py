"""What an upgrade's plan makes of the cluster and its hosts. What is not known is said so."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta

from offramp.model.base import Json
from offramp.model.kubernetes import StaticPod
from offramp.model.plan import Finding, Plan
from offramp.model.upgrade import DeprecatedApi, HostFacts, UpgradeCheck
from offramp.model.version import Version
from offramp.model.wording import join_some, one_line
from offramp.rules.etcd.versions import doubt_about_etcd, why_etcd_cannot_follow
from offramp.rules.topology import Topology
from offramp.rules.upgrade.hand_edits import lost_etcd_flags, lost_lines

_CGROUP_V1_FAILS_FROM = 35
_EXPIRES_SOON = timedelta(days=90)


@dataclass(frozen=True)
class UpgradeChecks:
    plan: Plan
    target: Version
    ignored: Collection[UpgradeCheck]

    def removed_apis(self, used: Iterable[DeprecatedApi] | None) -> None:
        if used is None:
            return self._unknown(
                UpgradeCheck.REMOVED_APIS,
                "whether clients use APIs that it removes: these credentials may not read /metrics",
            )
        removed = [
            api.name
            for api in used
            if (release := Version.read(f"{api.removed_in}.0")) and release <= self.target
        ]
        if removed:
            self._fail(
                UpgradeCheck.REMOVED_APIS,
                f"clients have used APIs that {self.target} no longer serves: "
                f"{join_some(removed, 6)}. The audit annotation k8s.io/deprecated shows who",
            )
        return None

    def etcd(self, topology: Topology) -> None:
        if why := why_etcd_cannot_follow(topology, self.target):
            self._fail(UpgradeCheck.ETCD_VERSION, why)
        elif doubt := doubt_about_etcd(topology, self.target):
            self._unknown(UpgradeCheck.ETCD_VERSION, doubt)

    def no_place_for_a_snapshot(self) -> None:
        why = "the service has no disk that outlasts it, and etcd runs in no pod"
        self._fail(UpgradeCheck.SNAPSHOT, f"no snapshot can be kept: {why}. Take one yourself")

    def hosts(self, found: Mapping[str, HostFacts | None], control_plane: Collection[str]) -> None:
        """A host's facts are None if its provider cannot look at it without a change."""
        if blind := [name for name, facts in found.items() if facts is None]:
            what = "the packages, images, certificates, cgroups and hand edits"
            self._unknown("hosts", f"{what} of {join_some(blind)}: only ssh-kubeadm can look")
        for name, facts in found.items():
            if facts and facts.unreachable:
                self.plan.refusals.append(
                    Finding(kind="hosts", name=name, message=facts.unreachable)
                )
        hosts = {name: facts for name, facts in found.items() if facts and not facts.unreachable}
        if names := [name for name, facts in hosts.items() if facts.has_package is False]:
            message = f"the package source of {join_some(names)} has no kubeadm {self.target}"
            self._fail(UpgradeCheck.PACKAGES, message)
        if names := [name for name, facts in hosts.items() if facts.has_package is None]:
            why = "only apt and dnf with Kubernetes's own kind of source can be asked"
            message = f"whether {join_some(names)} can install {self.target}: {why}"
            self._unknown(UpgradeCheck.PACKAGES, message)
        names = [name for name, facts in hosts.items() if facts.needs_cgroup_v1]
        if names and self.target.minor >= _CGROUP_V1_FAILS_FROM:
            self._fail(
                UpgradeCheck.CGROUPS,
                f"a {self.target} kubelet does not start on cgroup v1, and these hosts have it: "
                f"{join_some(names)}. Switch to v2, or set failCgroupV1 to false in the ConfigMap "
                "kubelet-config",
            )
        self._kubelet_edits(hosts)
        planes = {name: facts for name, facts in hosts.items() if name in control_plane}
        if names := [name for name, facts in planes.items() if not facts.has_images]:
            why = "they are pulled before kubeadm changes anything"
            self._unknown("images", f"whether {join_some(names)} can pull the new images: {why}")
        for name, facts in planes.items():
            self._hand_edits(name, facts)
            self._certificates(name, facts.certificates)

    def etcd_edits(
        self, pods: Iterable[StaticPod], kubeadm: Json, hosts: Mapping[str, HostFacts | None]
    ) -> None:
        for pod in (pod for pod in pods if pod.component == "etcd" and pod.node in hosts):
            facts = hosts[pod.node]
            lost = lost_etcd_flags(pod.flags, kubeadm) - set(facts.patched_flags if facts else ())
            edits = f"hand edits of etcd's flags on {pod.node}: {one_line(join_some(lost, 8))}"
            remedy = "Move them to the ConfigMap kubeadm-config, or to patches"
            if lost and facts:
                self._fail(UpgradeCheck.HAND_EDITS, f"kubeadm would undo {edits}. {remedy}")
            elif lost:
                self._warn_of_edits(pod.node, f"unless patches keep them, kubeadm undoes {edits}")

    def _kubelet_edits(self, hosts: Mapping[str, HostFacts]) -> None:
        if names := [name for name, facts in hosts.items() if facts.kubelet_edits is None]:
            why = "their config.yaml or the ConfigMap kubelet-config cannot be read"
            message = f"whether the kubelets of {join_some(names)} have hand edits: {why}"
            self._unknown(UpgradeCheck.HAND_EDITS, message)
        if edited := {name: f.kubelet_edits for name, f in hosts.items() if f.kubelet_edits}:
            settings = one_line(join_some(set[str]().union(*edited.values()), 8))
            self._warn_of_edits(
                "kubelet",
                f"kubeadm will replace these settings of the kubelet on {join_some(edited)}: "
                f"{settings}. Move them to the ConfigMap kubelet-config, or to patches",
            )

    def _hand_edits(self, name: str, facts: HostFacts) -> None:
        if facts.diff is None:
            message = f"whether {name} has hand edits: kubeadm upgrade diff failed there"
            return self._unknown(UpgradeCheck.HAND_EDITS, message)
        lost = lost_lines(facts.diff)
        # Only a flag's name is shown, since its value may be a secret.
        flags = {line[2:].partition("=")[0] for line in lost if line.startswith("- --")}
        see = f"To see them, on {name} run: kubeadm upgrade diff"
        if flags := flags - set(facts.patched_flags):
            self._fail(
                UpgradeCheck.HAND_EDITS,
                f"kubeadm would undo hand edits on {name}: {one_line(join_some(flags, 8))}. {see}. "
                "Move them to the ConfigMap kubeadm-config, or to patches",
            )
        elif any(not line.startswith("- --") for line in lost):
            self._warn_of_edits(
                name, f"the manifests of {name} have edits that only patches would keep. {see}"
            )
        return None

    def _certificates(self, name: str, printed: str) -> None:
        try:
            info = json.loads(printed[printed.index("{") :])
            leaves, authorities = info["certificates"], info["certificateAuthorities"]
            left = {c["name"]: c["residualTime"] for c in leaves + authorities if not c["missing"]}
        except (ValueError, LookupError, TypeError):
            message = f"when the certificates of {name} expire: kubeadm did not say"
            return self._unknown(UpgradeCheck.CERTIFICATES, message)
        kept = {c["name"] for c in authorities} | {
            c["name"] for c in leaves if c.get("externallyManaged")
        }
        if expired := [each for each, seconds in left.items() if seconds <= 0]:
            message = f"certificates on {name} have expired: {one_line(join_some(expired))}"
            self._fail(UpgradeCheck.CERTIFICATES, f"{message}. There, run: kubeadm certs renew all")
        elif soon := [c for c in kept & left.keys() if left[c] < _EXPIRES_SOON.total_seconds()]:
            message = (
                f"{one_line(join_some(soon))} on {name} expires within 90 days, and is not renewed"
            )
            self.plan.warnings.append(
                Finding(kind=UpgradeCheck.CERTIFICATES, name=name, message=message)
            )
        return None

    def _fail(self, check: UpgradeCheck, message: str) -> None:
        if check in self.ignored:
            self.plan.warnings.append(
                Finding(kind="ignored", name=check, message=f"ignored: {message}")
            )
        else:
            message += f". To go on anyway, pass --ignore-check {check}"
            self.plan.refusals.append(Finding(kind="check", name=check, message=message))

    def _warn_of_edits(self, name: str, edits: str) -> None:
        self.plan.warnings.append(Finding(kind=UpgradeCheck.HAND_EDITS, name=name, message=edits))

    def _unknown(self, name: str, message: str) -> None:
        self.plan.unknown.append(Finding(kind="check", name=name, message=message))
