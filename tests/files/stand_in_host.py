#!/usr/bin/env python3
"""Plays `ssh` and, on the far side of a real shell, `sudo`. A host is a folder under $HOSTS."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

TOKEN, KEY = "abcdef.0123456789abcdef", "5e" * 32


def ssh(hosts: Path, address: str, remote: str) -> int:
    host = hosts / address
    if (host / "down").exists():
        return 255
    env = os.environ | {"HOST": str(host)}
    return subprocess.run(["/bin/sh", "-c", remote], cwd=host, env=env).returncode


def put(path: Path, text: str = "") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def sudo(host: Path, command: list[str]) -> int:
    with (host / "commands").open("a") as log:
        print(json.dumps(command), file=log)
    fault = (host / "fault").read_text() if (host / "fault").exists() else ""
    nodes = host.parent / "nodes"
    match command:
        case _ if fault == "sudo refuses":
            return 1
        case ["sh", "-c", script, "sh", *paths]:
            inside = [f"{host}{path}" for path in paths]
            found = subprocess.check_output(["/bin/sh", "-c", script, "sh", *inside], text=True)
            print(found.replace(str(host), ""))
        case ["kubelet", "--version"]:
            print("Kubernetes", (host / "version").read_text())
        case ["/usr/local/sbin/install-kubernetes", version]:
            if fault != "install does nothing":
                put(host / "version", version)
        case ["kubectl", *_, "--raw=/readyz"]:
            return 0 if (host / "etc/kubernetes/admin.conf").exists() else 1
        case ["kubectl", *_, node]:
            if nodes.exists() and node.removeprefix("node/") in nodes.read_text().splitlines():
                print(node)
        case ["kubeadm", "token", *_]:
            print(f"kubeadm join api:6443 --token {TOKEN} --discovery-token-ca-cert-hash sha256:00")
        case ["kubeadm", "init", "phase", "upload-certs", _]:
            print(f"[upload-certs] Using certificate key:\n{KEY}")
        case ["install", *_, path]:
            put(Path(f"{host}{path}"), sys.stdin.read())
        case ["kubeadm", "join", "--config", path]:
            if fault != "join does nothing":
                join(host, json.loads(Path(f"{host}{path}").read_text()), fault)
        case ["kubeadm", "reset", "--force", "--skip-phases=remove-etcd-member"]:
            if fault != "files stay":
                shutil.rmtree(host / "etc/kubernetes", ignore_errors=True)
        case ["systemctl", "is-active", "kubelet"]:
            print("active" if fault == "kubelet stays" else "inactive")
            return 0 if fault == "kubelet stays" else 3
        case ["crictl", "ps", "--quiet"]:
            print("0123abcd" if fault == "containers stay" else "")
        case ["cat", "/sys/class/dmi/id/product_uuid"]:
            print(f"UUID-{host.name}")
        case ["rm", _, *paths]:
            for path in paths:
                Path(f"{host}{path}").unlink(missing_ok=True)
        case _:
            return 127
    return 0


def join(host: Path, configuration: dict, fault: str = "") -> None:
    put(host / "joined-with", json.dumps(configuration))
    put(host / "etc/kubernetes/kubelet.conf")
    if "controlPlane" in configuration and fault != "join stops half way":
        for name in ("admin.conf", "manifests/kube-apiserver.yaml", "manifests/etcd.yaml"):
            put(host / "etc/kubernetes" / name)
        put(host / "var/lib/etcd/member")
    if fault != "never registers":
        with (host.parent / "nodes").open("a") as nodes:
            print(configuration["nodeRegistration"]["name"], file=nodes)


if __name__ == "__main__":
    if Path(sys.argv[0]).name == "ssh":
        address, *words = sys.argv[sys.argv.index("--") + 1 :]
        sys.exit(ssh(Path(os.environ["HOSTS"]), address, " ".join(words)))
    sys.exit(sudo(Path(os.environ["HOST"]), sys.argv[2:]))
