"""k0s's programs for a host."""

import shlex
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from offramp.hosts.arguments import only_flags
from offramp.hosts.certificates import addresses_in
from offramp.hosts.releases import ReleaseSteps
from offramp.hosts.script import FOLDER, HostError
from offramp.hosts.steps import Invitation, Run
from offramp.model.base import Json
from offramp.model.kubernetes import Role
from offramp.model.node import Machine

_OWN_ADDRESS = "@OWN_ADDRESS@"
"""The joining host puts in the address from which it reaches the others."""
_OF_ONE_HOST = ("--config", "-c", "--token-file", "--kubelet-extra-args", "--labels", "--single")


@dataclass(frozen=True)
class K0sSteps(ReleaseSteps):
    authority: Callable[[], Awaitable[str]]
    """Gives the certificate of the cluster's authority."""
    script = Path(__file__).with_name("host.sh")

    def variables(self) -> Mapping[str, str]:
        others = only_flags(self.options.join_args, ["--kubelet-extra-args"], keep=False)
        return {"JOIN_ARGS": shlex.join(others)}

    async def why_another_host(self, run: Run, machine: Machine) -> str | None:
        """Two clusters may use the same private addresses, so the authority must agree too."""
        found = await run(self.program("identify"))
        if not (authority := "".join(found["authority"].split())):
            return "it is no k0s controller"
        if authority not in "".join((await self.authority()).split()):
            return "it is a controller of another cluster"
        if addresses_in(found["own"]).isdisjoint(machine.addresses):
            return "its certificates are another controller's"
        return None

    def backup_files(self, cluster_settings: str) -> str:
        return self.recovery("backup-files")

    def recovery(self, *words: str, text: str = "") -> str:
        common = [FOLDER / "diagnosis.sh", FOLDER / "recovery.sh"]
        return self.program(*words, text=text, more=[*common, self.script.with_name("recovery.sh")])

    async def invite(self, role: Role) -> str:
        return self.program("invite", _role(role))

    def join(self, machine: Machine, invitation: Invitation) -> str:
        """A new controller is started like the one that it joins through."""
        version, answer = self.release_to_join(machine, invitation), invitation.answer
        given = only_flags(self.options.join_args, ["--kubelet-extra-args"])
        kubelet = [
            *(each.partition("=")[2] for each in given),
            f"--hostname-override={machine.node}",
        ]
        arguments = [_role(machine.role), f"--kubelet-extra-args={' '.join(kubelet)}"]
        text = answer["token"]
        if machine.role is Role.CONTROL_PLANE:
            arguments += only_flags(answer.lines.get("argument", []), _OF_ONE_HOST, keep=False)
            arguments += ["--config=/etc/k0s/offramp.yaml"]
            arguments += [f"--env=AUTOPILOT_HOSTNAME={machine.node}"]
            text += "\n" + yaml.safe_dump(controller_configuration(answer["config"], machine.node))
        through = invitation.through.addresses[0]
        return self.program("join", version, through, *arguments, version=version, text=text)


def controller_configuration(others: str, name: str) -> Json:
    """Returns another controller's k0s.yaml, with what belongs to one host changed."""
    try:
        config: Json = next(filter(None, yaml.safe_load_all(others)), {})
    except yaml.YAMLError:
        raise HostError("the k0s.yaml of the controller to join through is not YAML") from None
    config = {"apiVersion": "k0s.k0sproject.io/v1beta1", "kind": "ClusterConfig"} | config
    spec = _part(config, "spec")
    _part(spec, "api")["address"] = _OWN_ADDRESS
    storage = _part(spec, "storage")
    if storage.get("type", "etcd") == "etcd" and not _part(storage, "etcd").get("externalCluster"):
        storage["etcd"]["peerAddress"] = _OWN_ADDRESS
        _part(storage["etcd"], "extraArgs")["name"] = name
    return config


def _part(parent: Json, key: str) -> Json:
    part: Json = parent.get(key) or {}
    parent[key] = part
    return part


def _role(role: Role) -> str:
    return "controller" if role is Role.CONTROL_PLANE else "worker"
