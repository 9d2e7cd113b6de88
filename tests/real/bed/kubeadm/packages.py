"""A signed apt repository with the real programs, laid out as Kubernetes's own."""

import hashlib
import shutil
import tempfile
from email.utils import formatdate
from pathlib import Path

from tests.real.bed import programs
from tests.real.bed.network import MIRROR
from tests.real.bed.processes import run, write

KEYRING = "etc/apt/keyrings/kubernetes.gpg"
SOURCE = "etc/apt/sources.list.d/kubernetes.list"
NAMES = ("kubeadm", "kubelet", "kubectl")

_UNIT = """[Service]
ExecStart=/usr/bin/kubelet
Restart=always
StartLimitInterval=0
RestartSec=10

[Install]
WantedBy=multi-user.target
"""
_DROP_IN = """[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=
ExecStart=/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS \\
    --kubeconfig=/etc/kubernetes/kubelet.conf \\
    --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf
"""
_FILES = {
    "kubelet": {"usr/lib/systemd/system/kubelet.service": _UNIT},
    "kubeadm": {"usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf": _DROP_IN},
}


def repository():
    """Returns the folder that holds `core:` and the public key."""
    with programs.locked():
        programs.once("apt", _build, *programs.VERSIONS)
    return programs.CACHE / "apt"


def path_of(version):
    return f"core:/stable:/v{version.rpartition('.')[0]}/deb"


def source(version, base=MIRROR):
    return f"deb [signed-by=/{KEYRING}] {base}/{path_of(version)}/ /\n"


def sign(key, folders, *gpg_options, expires="never"):
    """Signs each folder's Release with a new key, whose public part it writes to `key`."""
    with tempfile.TemporaryDirectory() as home:
        gpg = ("gpg", "--homedir", home, "--batch", "--yes", "--passphrase=", *gpg_options)
        run(*gpg, "--quick-generate-key", "bed@example.invalid", "ed25519", "sign", expires)
        run(*gpg, "--output", key, "--export")
        for folder in folders:
            run(*gpg, "--output", folder / "InRelease", "--clearsign", folder / "Release")
        run("gpgconf", "--homedir", home, "--kill", "gpg-agent")


def _build(folder, versions):
    for version in versions:
        (place := folder / path_of(version)).mkdir(parents=True)
        index = "\n".join(_package(place, name, version) for name in NAMES).encode()
        (place / "Packages").write_bytes(index)
        digest = hashlib.sha256(index).hexdigest()
        # Kubernetes's own repository has another Origin for each minor version.
        about = f"Origin: {path_of(version)}\nDate: {formatdate(0, usegmt=True)}\n"
        write(place / "Release", f"{about}SHA256:\n {digest} {len(index)} Packages\n")
    sign(folder / "key.gpg", [folder / path_of(version) for version in versions])


def _package(place, name, version):
    """Returns its entry in the index."""
    architecture = run("dpkg", "--print-architecture").strip()
    program = programs.CACHE / f"kubernetes-{version}/bin/{name}"
    control = (
        f"Package: {name}\nVersion: {version}-1.1\nArchitecture: {architecture}\n"
        f"Installed-Size: {program.stat().st_size // 1024}\n"
        f"Maintainer: <bed@example.invalid>\nDescription: {name}\n"
    )
    file = place / f"{name}_{version}-1.1_{architecture}.deb"
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary) / name
        for path, text in {"DEBIAN/control": control, **_FILES.get(name, {})}.items():
            write(root / path, text)
        (root / "usr/bin").mkdir(parents=True)
        shutil.copy(program, root / "usr/bin")
        run("dpkg-deb", "-Znone", "--build", root, file)
    digest = hashlib.sha256(content := file.read_bytes()).hexdigest()
    return f"{control}Filename: {file.name}\nSize: {len(content)}\nSHA256: {digest}\n"
