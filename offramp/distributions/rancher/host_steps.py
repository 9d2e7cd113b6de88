"""The programs of k3s and RKE2 for a host."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from offramp.hosts.arguments import split_flags
from offramp.hosts.releases import ReleaseSteps
from offramp.hosts.script import HostError
from offramp.hosts.steps import Invitation
from offramp.model.base import Json
from offramp.model.etcd import address_url
from offramp.model.kubernetes import Role
from offramp.model.node import Machine

_SHORT = {"s": "server", "t": "token", "d": "data-dir", "i": "node-ip", "c": "config"}
_OF_ONE_HOST = (
    *("node-name", "with-node-id", "node-ip", "node-external-ip", "node-label", "config"),
    *("node-internal-dns", "node-external-dns", "advertise-address", "bind-address"),
    *("cluster-init", "cluster-reset", "cluster-reset-restore-path", "token-file"),
)


class RancherSteps(ReleaseSteps):
    script = Path(__file__).with_name("host.sh")

    def variables(self) -> Mapping[str, str]:
        name = self.distribution.name
        return {"SERVER": self.distribution.api_server_unit or "", "AGENT": f"{name}-agent"}

    async def invite(self, role: Role) -> str:
        return self.program("invite", _role(role))

    def join(self, machine: Machine, invitation: Invitation) -> str:
        """Servers must agree in their settings, so a new one gets those of another."""
        version, answer = self.release_to_join(machine, invitation), invitation.answer
        theirs = read_settings(answer["config"]) | _as_settings(answer["command"].split()[1:])
        is_server = machine.role is Role.CONTROL_PLANE
        settings = {k: v for k, v in theirs.items() if is_server and k not in _OF_ONE_HOST}
        port = 9345 if self.distribution.name == "rke2" else theirs.get("https-listen-port", 6443)
        settings["server"] = address_url(invitation.through.addresses[0], int(port))
        settings |= {"token": answer["token"], "node-name": machine.node}
        text = yaml.safe_dump(settings | _as_settings(self.options.join_args))
        return self.program("join", version, _role(machine.role), version=version, text=text)


def read_settings(documents: str) -> Json:
    """A later file's key replaces an earlier one's, or adds to it if it ends in a plus sign."""
    settings: Json = {}
    try:
        for document in filter(None, yaml.safe_load_all(documents)):
            for key, value in document.items():
                if (name := key.removesuffix("+")) != key:
                    value = [*_as_list(settings.get(name, [])), *_as_list(value)]
                settings[name] = value
    except (yaml.YAMLError, AttributeError):
        raise HostError("the config.yaml of the server to join through cannot be read") from None
    return settings


def _as_settings(words: Sequence[str]) -> Json:
    settings: Json = {}
    for flag, given in split_flags(words):
        name, value = (
            _SHORT.get(flag.lstrip("-"), flag.lstrip("-")),
            True if given is None else given,
        )
        settings[name] = [*_as_list(settings[name]), value] if name in settings else value
    return settings


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _role(role: Role) -> str:
    return "server" if role is Role.CONTROL_PLANE else "agent"
