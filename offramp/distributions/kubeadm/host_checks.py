"""What an upgrade's plan makes of kubeadm's hosts."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta

from offramp.distributions.kubeadm.hand_edits import lost_etcd_flags, lost_lines
from offramp.model.base import Json
from offramp.model.kubernetes import StaticPod
from offramp.model.plan import Finding
from offramp.model.upgrade import HostFacts, UpgradeCheck
from offramp.model.wording import join_some, one_line
from offramp.work.upgrade.checks import UpgradeChecks

_CGROUP_V1_FAILS_FROM = 35
_EXPIRES_SOON = timedelta(days=90)


@dataclass(frozen=True)
class HostChecks:
    checks: UpgradeChecks

    def hosts(self, found: Mapping[str, HostFacts | None], control_plane: Collection[str]) -> None:
        hosts = {name: facts for name, facts in found.items() if facts and not facts.unreachable}
        names = [name for name, facts in hosts.items() if facts.needs_cgroup_v1]
        if names and self.checks.target.minor >= _CGROUP_V1_FAILS_FROM:
            self.checks.fail(
                UpgradeCheck.CGROUPS,
                f"a {self.checks.target} kubelet does not start on cgroup v1, and these hosts "
                f"have it: {join_some(names)}. Switch to v2, or set failCgroupV1 to false in the "
                "ConfigMap kubelet-config and also add --ignore-preflight-errors=SystemVerification"
                " to kubeadmArgs.upgrade",
            )
        self._kubelet_edits(hosts)
        planes = {name: facts for name, facts in hosts.items() if name in control_plane}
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
                self.checks.fail(UpgradeCheck.HAND_EDITS, f"kubeadm would undo {edits}. {remedy}")
            elif lost:
                self._warn_of_edits(pod.node, f"unless patches keep them, kubeadm undoes {edits}")

    def _kubelet_edits(self, hosts: Mapping[str, HostFacts]) -> None:
        if names := [name for name, facts in hosts.items() if facts.kubelet_edits is None]:
            why = "their config.yaml or the ConfigMap kubelet-config cannot be read"
            message = f"whether the kubelets of {join_some(names)} have hand edits: {why}"
            self.checks.unknown(UpgradeCheck.HAND_EDITS, message)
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
            return self.checks.unknown(UpgradeCheck.HAND_EDITS, message)
        lost = lost_lines(facts.diff)
        # Only a flag's name is shown, since its value may be a secret.
        flags = {line[2:].partition("=")[0] for line in lost if line.startswith("- --")}
        see = f"To see them, on {name} run: kubeadm upgrade diff"
        if flags := flags - set(facts.patched_flags):
            self.checks.fail(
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
            return self.checks.unknown(UpgradeCheck.CERTIFICATES, message)
        kept = {c["name"] for c in authorities} | {
            c["name"] for c in leaves if c.get("externallyManaged")
        }
        if expired := [each for each, seconds in left.items() if seconds <= 0]:
            message = f"certificates on {name} have expired: {one_line(join_some(expired))}"
            self.checks.fail(
                UpgradeCheck.CERTIFICATES, f"{message}. There, run: kubeadm certs renew all"
            )
        elif soon := [c for c in kept & left.keys() if left[c] < _EXPIRES_SOON.total_seconds()]:
            message = (
                f"{one_line(join_some(soon))} on {name} expires within 90 days, and is not renewed"
            )
            self.checks.plan.warnings.append(
                Finding(kind=UpgradeCheck.CERTIFICATES, name=name, message=message)
            )
        return None

    def _warn_of_edits(self, name: str, edits: str) -> None:
        self.checks.plan.warnings.append(
            Finding(kind=UpgradeCheck.HAND_EDITS, name=name, message=edits)
        )
