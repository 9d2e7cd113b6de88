#!/usr/bin/env python3
"""A provider that joins and resets the hosts of a pool: ssh_kubeadm.py POOL.json

The pool file is also the record of which Node each host carries. An exit status proves
nothing here: after each change, the host is asked what is now true.
"""

import json
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from protocol import Failed, Json, NotYet, answer, load, locked, save

KUBELET = "/etc/kubernetes/kubelet.conf"
ADMIN = "/etc/kubernetes/admin.conf"
API_SERVER = "/etc/kubernetes/manifests/kube-apiserver.yaml"
ETCD = "/etc/kubernetes/manifests/etcd.yaml"
ETCD_DATA = "/var/lib/etcd/member"
JOIN_FILE = "/run/offramp-join.json"
# The last word tells "none exists" from a sudo that refused.
EXISTING = 'for path; do if [ -e "$path" ]; then echo "$path"; fi; done; echo checked'
SSH = ("ssh", "-oBatchMode=yes", "-oConnectTimeout=10", "-oServerAliveInterval=10", "--")


class Host:
    def __init__(self, entry: Json) -> None:
        self.address: str = entry["address"]

    def run(self, *command: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        # ssh hands the remote shell one string, so every word is quoted.
        remote = shlex.join(["sudo", "-n", *command])
        done = subprocess.run(
            [*SSH, self.address, remote],
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode == 255:
            raise Failed(f"cannot reach {self.address} by ssh")
        return done

    def ask(self, *command: str, stdin: str = "") -> str:
        if (done := self.run(*command, stdin=stdin)).returncode:
            raise Failed(f"{command[0]} exited with status {done.returncode} on {self.address}")
        return done.stdout.strip()

    def files(self) -> set[str]:
        paths = (KUBELET, ADMIN, API_SERVER, ETCD, ETCD_DATA)
        found = self.ask("sh", "-c", EXISTING, "sh", *paths).split()
        if found[-1:] != ["checked"]:
            raise Failed(f"cannot list the files of {self.address}")
        return set(paths).intersection(found)

    def kubectl(self, *arguments: str) -> str:
        return self.ask("kubectl", "--kubeconfig", ADMIN, "--request-timeout=10s", *arguments)

    def has_version(self, version: str) -> bool:
        return self.run("kubelet", "--version").stdout.split()[-1:] == [version]


class Pool:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.content = load(path)
        self.hosts: list[Json] = self.content["hosts"]

    def entry(self, node: str) -> Json | None:
        """None only for a name known to be absent. One that was never listed is unknown."""
        found = [entry for entry in self.hosts if entry.get("node") == node]
        if len(found) > 1:
            raise Failed(f"{self.path} lists {node} twice")
        if not found and node not in self.content.get("seen", []):
            raise Failed(f"{self.path} does not say which host carries {node}")
        return found[0] if found else None

    def save(self, seen: str) -> None:
        self.content["seen"] = sorted({*self.content.get("seen", []), seen})
        save(self.path, self.content)

    def claim(self, request: Json) -> Json:
        for entry in self.hosts:
            if entry.get("node") or entry["role"] != request["role"]:
                continue
            if request["zone"] not in ("", entry.get("zone")):
                continue
            with suppress(Failed):
                # A host with a cluster's files is somebody's, and a rollback would reset it.
                if Host(entry).files():
                    continue
                entry.update(node=request["node"], operationId=request["operationId"])
                self.save(request["node"])
                return entry
        zone = f" in zone {request['zone']}" if request["zone"] else ""
        raise Failed(f"the pool has no free, clean and reachable {request['role']} host{zone}")

    def control_plane(self, but: Json) -> Host:
        for entry in self.hosts:
            if entry is not but and entry.get("node") and entry["role"] == "ControlPlane":
                with suppress(Failed):
                    Host(entry).kubectl("get", "--raw=/readyz")
                    return Host(entry)
        raise Failed("no control-plane host of the pool answers")


def join_configuration(sponsor: Host, request: Json) -> Json:
    printed = sponsor.ask("kubeadm", "token", "create", "--ttl=30m", "--print-join-command")
    found = re.search(r"join (\S+) --token (\S+) --discovery-token-ca-cert-hash (\S+)", printed)
    if not found:
        raise Failed(f"kubeadm printed no join command on {sponsor.address}")
    token = {"apiServerEndpoint": found[1], "token": found[2], "caCertHashes": [found[3]]}
    configuration: Json = {
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "JoinConfiguration",
        "discovery": {"bootstrapToken": token},
        "nodeRegistration": {"name": request["node"]},
    }
    if request["role"] == "ControlPlane":
        printed = sponsor.ask("kubeadm", "init", "phase", "upload-certs", "--upload-certs")
        if not (key := re.search(r"^[0-9a-f]{64}$", printed, re.MULTILINE)):
            raise Failed(f"kubeadm printed no certificate key on {sponsor.address}")
        configuration["controlPlane"] = {"certificateKey": key[0]}
    return configuration


def missing_from(host: Host, role: str) -> list[str]:
    wanted = {KUBELET, API_SERVER, ETCD} if role == "ControlPlane" else {KUBELET}
    return sorted(wanted - host.files())


def create(pool: Pool, request: Json) -> Json:
    node, version = request["node"], request["version"]
    pool.save(seen=node)
    entry = pool.entry(node) or pool.claim(request)
    if entry.get("operationId") != request["operationId"]:
        raise Failed(f"{node} is already on {entry['address']}, from another operation")
    host, sponsor = Host(entry), pool.control_plane(but=entry)
    # Half a join is never reset here: its etcd member may vote. Offramp's rollback sees to it.
    if not host.files():
        if version and not host.has_version(version):
            if install := pool.content.get("install"):
                host.run(*install, version)
            if not host.has_version(version):
                raise Failed(f"{host.address} does not have kubelet {version}")
        # In a file, because sudo logs its arguments.
        configuration = json.dumps(join_configuration(sponsor, request))
        host.ask("install", "-m", "600", "/dev/stdin", JOIN_FILE, stdin=configuration)
        host.run("kubeadm", "join", "--config", JOIN_FILE)
        host.run("rm", "-f", JOIN_FILE)
    if missing := missing_from(host, request["role"]):
        raise Failed(f"kubeadm join left {host.address} without {', '.join(missing)}")
    if not sponsor.kubectl("get", "--ignore-not-found", "--output=name", f"node/{node}"):
        raise NotYet(f"{node} has not registered from {host.address}")
    return {"message": f"{node} is on {host.address}"}


def destroy(pool: Pool, request: Json) -> Json:
    node = request["node"]
    if (entry := pool.entry(node)) is None:
        return {"message": f"no host carries {node}"}
    host = Host(entry)
    uuid = request["systemUUID"].lower()
    if uuid and host.ask("cat", "/sys/class/dmi/id/product_uuid").lower() != uuid:
        raise Failed(f"{host.address} is not the machine of {node}: its system UUID differs")
    # Offramp has removed the member. The skipped phase would also have deleted etcd's data.
    host.run("kubeadm", "reset", "--force", "--skip-phases=remove-etcd-member")
    if host.run("systemctl", "is-active", "kubelet").stdout.strip() not in ("inactive", "failed"):
        raise Failed(f"the kubelet still runs on {host.address} after kubeadm reset")
    if host.ask("crictl", "ps", "--quiet"):
        raise Failed(f"containers still run on {host.address} after kubeadm reset")
    host.run("rm", "-rf", ETCD_DATA, JOIN_FILE)
    if left := host.files():
        raise Failed(f"kubeadm reset left {', '.join(sorted(left))} on {host.address}")
    del entry["node"]
    entry.pop("operationId", None)
    pool.save(seen=node)
    return {"message": f"{host.address} is back in the pool"}


def status(pool: Pool, request: Json) -> Json:
    if (entry := pool.entry(request["node"])) is None:
        return {"state": "absent"}
    # Offramp takes "running" or "off" to mean that create need not be called again.
    if missing_from(Host(entry), entry["role"]):
        raise NotYet(f"{entry['address']} is part of the way through a join or a reset")
    return {"state": "running"}


def main(request: Json) -> Json:
    path = Path(sys.argv[1])
    if not request["node"]:
        raise Failed("the request names no node")
    if request["action"] == "status":
        return status(Pool(path), request)
    # One change at a time: each upload of certificates also voids the key of the one before.
    with locked(path.with_name(f".{path.name}.lock")):
        return {"create": create, "destroy": destroy}[request["action"]](Pool(path), request)


if __name__ == "__main__":
    answer(main)
