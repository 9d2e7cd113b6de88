"""kubeadm's programs for a host, and what they find there."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from offramp.distributions.kubeadm.hand_edits import lost_kubelet_settings, will_accept_cgroup_v1
from offramp.distributions.kubeadm.joining import join_configuration, split_patches
from offramp.distributions.kubeadm.objects import (
    cluster_configuration,
    kubelet_settings,
    parse_settings,
)
from offramp.hosts.arguments import only_flags
from offramp.hosts.script import FOLDER, program
from offramp.hosts.steps import HostSteps, Invitation, Run
from offramp.kube.api import Kube
from offramp.model.control_plane import Reconfiguration
from offramp.model.kubernetes import Role
from offramp.model.node import Machine
from offramp.model.provider import CREATE, DESTROY, FETCH, UPGRADE, UPGRADE_KUBELET
from offramp.model.upgrade import HostFacts

_HERE = Path(__file__).parent
_PARTS = (
    *(FOLDER / name for name in ("packages.sh", "apt.sh", "dnf.sh", "diagnosis.sh")),
    *(_HERE / name for name in ("static_pods.sh", "host.sh", "certificates.sh")),
)
_IGNORE = "--ignore-preflight-errors"
_FOR_PREFLIGHT = {
    "node": (_IGNORE, "--config", "--kubeconfig"),
    "apply": (
        *(_IGNORE, "--config", "--kubeconfig", "--force", "-f"),
        *("--allow-experimental-upgrades", "--allow-release-candidate-upgrades"),
    ),
}


@dataclass(frozen=True)
class KubeadmSteps(HostSteps):
    kube: Kube
    actions = (CREATE, DESTROY, UPGRADE)
    settings = ("kubeadmArgs",)

    def upgrade(self, part: str, version: str, first: bool) -> str:
        if part == UPGRADE_KUBELET:
            return self.program(part, version)
        how, arguments = "apply" if first else "node", self.options.kubeadm_args.upgrade
        if part == FETCH:
            arguments = only_flags(arguments, _FOR_PREFLIGHT[how])
        return self.program(part, version, how, arguments=arguments)

    async def inspect(self, run: Run, version: str, api_server: str) -> HostFacts:
        found = await run(self.program("check-upgrade", version, api_server, self._patches))
        on_host, in_cluster = parse_settings(found["kubelet"]), await kubelet_settings(self.kube)
        patched, edits = found["kubelet_patches"], None
        if on_host and in_cluster:
            edits = lost_kubelet_settings(on_host, in_cluster, patched)
        ignored = ",".join(only_flags(self.options.kubeadm_args.upgrade, [_IGNORE])).lower()
        is_ignored = bool({"all", "systemverification"} & set(re.split("[=,]", ignored)))
        return HostFacts(
            kubelet_edits=edits,
            cannot_install=found.reason,
            needs_cgroup_v1=bool(found["cgroup"])
            and not (is_ignored and will_accept_cgroup_v1(in_cluster or {}, patched)),
            certificates=found["certificates"],
            diff=found["diff"] if found["compared"] else None,
            patched_flags=found["patched"].split(),
        )

    def upgrade_addons(self) -> str:
        return self.program("upgrade-addons", self._patches)

    async def invite(self, role: Role) -> str:
        return self.program("invite", role, text=await cluster_configuration(self.kube) or "")

    def join(self, machine: Machine, invitation: Invitation) -> str:
        patches, arguments = split_patches(self.options.kubeadm_args.join)
        text = join_configuration(machine, invitation.answer, patches)
        return self.program("join", machine.version, arguments=arguments, text=text)

    def reset(self) -> str:
        return self.program("reset", arguments=self.options.kubeadm_args.reset)

    def etcd_keys(self) -> str:
        return self.program("etcd-keys")

    def backup_files(self, cluster_settings: str) -> str:
        return self.program("backup-files", self._patches, text=cluster_settings)

    def certificates(self, *words: str, text: str = "") -> str:
        return self.program(*words, text=text)

    def configuration(
        self, verb: str, machine: Machine, new: Reconfiguration, old: Reconfiguration | None = None
    ) -> str:
        changes = {"control-plane": new.changes_control_plane, "etcd": new.changes_etcd}
        parts = [name for name, it in (changes | {"names": new.changes_names}).items() if it]
        variables = {
            "NODE": machine.node,
            "PARTS": " ".join(parts),
            "ETCD_DIGEST": new.etcd_digest,
            "NAMES_DIGEST": new.names_digest,
            "CLUSTER": new.cluster,
            "KUBELET": new.kubelet,
            "OLD_CLUSTER": old.cluster if old else "",
            "OLD_KUBELET": old.kubelet if old else "",
        }
        return self.program(verb, more=[_HERE / "configuration.sh"], variables=variables)

    def recovery(self, *words: str, text: str = "") -> str:
        return self.program(*words, text=text, more=[FOLDER / "recovery.sh", _HERE / "recovery.sh"])

    def program(
        self,
        *words: str,
        arguments: Sequence[str] = (),
        text: str = "",
        more: Sequence[Path] = (),
        variables: Mapping[str, str] = {},
    ) -> str:
        install = shlex.join(self.options.install or ())
        own = {"INSTALL": install, "KUBEADM_ARGS": shlex.join(arguments), "PATCHES": self._patches}
        return program(*words, text=text, parts=[*_PARTS, *more], variables={**own, **variables})

    @property
    def _patches(self) -> str:
        return split_patches(self.options.kubeadm_args.upgrade)[0]
