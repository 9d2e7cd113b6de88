"""What a spare host needs in order to join a kubeadm cluster."""

import json
import re
from collections.abc import Sequence

from offramp.hosts.script import Answer, HostError
from offramp.model.base import Json
from offramp.model.kubernetes import Role
from offramp.model.node import Machine
from offramp.model.version import Version

_INVITATION = r"join (\S+) --token (\S+) --discovery-token-ca-cert-hash (\S+)"


def split_patches(arguments: Sequence[str]) -> tuple[str, list[str]]:
    """Returns the folder that --patches names, and the other arguments."""
    folder, others, words = "", [], iter(arguments)
    for word in words:
        if word == "--patches":
            folder = next(words, "")
        elif word.startswith("--patches="):
            folder = word.partition("=")[2]
        else:
            others.append(word)
    return folder, others


def join_configuration(machine: Machine, invited: Answer, patches: str) -> str:
    """The token and the key go in a file, since every user of a host can read a command line."""
    found, key = re.search(_INVITATION, invited["invitation"]), invited["key"]
    is_control_plane = machine.role is Role.CONTROL_PLANE
    if not found or (is_control_plane and not key):
        raise HostError(invited.reason or "kubeadm printed no join command")
    token = {"apiServerEndpoint": found[1], "token": found[2], "caCertHashes": [found[3]]}
    is_old = (version := Version.read(machine.version)) and version.minor < 31
    configuration: Json = {
        "apiVersion": f"kubeadm.k8s.io/{'v1beta3' if is_old else 'v1beta4'}",
        "kind": "JoinConfiguration",
        "discovery": {"bootstrapToken": token},
        "nodeRegistration": {"name": machine.node},
    }
    if is_control_plane:
        configuration["controlPlane"] = {"certificateKey": key}
    if patches:  # kubeadm refuses this flag beside a configuration file.
        configuration["patches"] = {"directory": patches}
    return json.dumps(configuration)
