"""kubeadm's programs for a host, and what they find there."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from offramp.distributions.kubeadm.hand_edits import lost_kubelet_settings, will_accept_cgroup_v1
from offramp.distributions.kubeadm.joining import join_configuration, split_patches
from offramp.distributions.kubeadm.objects import (
    cluster_configuration,
    kubelet_settings,
    parse_settings,
)
from offramp.hosts.script import FOLDER, Answer, program
from offramp.hosts.steps import HostSteps, Run
from offramp.kube.api import Kube
from offramp.model.host_provider import HostProviderConfig
from offramp.model.kubernetes import Role
from offramp.model.node import Machine
from offramp.model.provider import CREATE, DESTROY, UPGRADE, UPGRADE_KUBELET
from offramp.model.upgrade import HostFacts

_PARTS = (FOLDER / "packages.sh", Path(__file__).with_name("host.sh"))


@dataclass(frozen=True)
class KubeadmSteps(HostSteps):
    kube: Kube
    options: HostProviderConfig
    actions = (CREATE, DESTROY, UPGRADE)

    def upgrade(self, part: str, version: str, first: bool) -> str:
        if part == UPGRADE_KUBELET:
            return self.program(part, version)
        how = "apply" if first else "node"
        return self.program(UPGRADE, version, how, arguments=self.options.kubeadm_args.upgrade)

    async def inspect(self, run: Run, version: str, api_server: str) -> HostFacts:
        found = await run(self.program("check-upgrade", version, api_server, self._patches))
        on_host, in_cluster = parse_settings(found["kubelet"]), await kubelet_settings(self.kube)
        patched, edits = found["kubelet_patches"], None
        if on_host and in_cluster:
            edits = lost_kubelet_settings(on_host, in_cluster, patched)
        return HostFacts(
            kubelet_edits=edits,
            has_package={"found": True, "missing": False}.get(found["package"]),
            has_images=bool(found["images"]),
            needs_cgroup_v1=bool(found["cgroup"])
            and not will_accept_cgroup_v1(in_cluster or {}, patched),
            certificates=found["certificates"],
            diff=found["diff"] if found["compared"] else None,
            patched_flags=found["patched"].split(),
        )

    def upgrade_addons(self) -> str:
        return self.program("upgrade-addons", self._patches)

    async def invite(self, role: Role) -> str:
        return self.program("invite", role, text=await cluster_configuration(self.kube) or "")

    def join(self, machine: Machine, invitation: Answer) -> str:
        patches, arguments = split_patches(self.options.kubeadm_args.join)
        text = join_configuration(machine, invitation, patches)
        return self.program("join", machine.version, arguments=arguments, text=text)

    def reset(self) -> str:
        return self.program("reset", arguments=self.options.kubeadm_args.reset)

    def program(self, *words: str, arguments: Sequence[str] = (), text: str = "") -> str:
        install = shlex.join(self.options.install or ())
        variables = {"INSTALL": install, "KUBEADM_ARGS": shlex.join(arguments)}
        return program(*words, text=text, parts=_PARTS, variables=variables)

    @property
    def _patches(self) -> str:
        return split_patches(self.options.kubeadm_args.upgrade)[0]
