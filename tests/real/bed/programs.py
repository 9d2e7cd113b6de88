"""Fills the bed's cache with programs from Debian and conda-forge, and images made from them."""

import asyncio
import fcntl
import hashlib
import io
import json
import platform
import shutil
import subprocess
import tarfile
from contextlib import contextmanager
from pathlib import Path

import rattler

from offramp.local.folders import cache_folder
from tests.real.bed.processes import run

CACHE = (cache_folder() / "real-bed").resolve()
VERSIONS = ("1.33.4", "1.34.3")
ETCD = "3.4.16"
REPOSITORY = "localhost/bed"

_DEBIAN = (
    *("containerd", "runc", "containernetworking-plugins", "busybox-static"),
    *("openssh-server", "libwrap0"),
    *("haproxy", "liblua5.3-0", "libopentracing1", "libopentracing-c-wrapper0"),
)
# PID 1 ignores a signal for which it has no handler, so this one sets a trap. kubeadm's upgrade
# runs `pause -v` as a Job, which must end.
_IDLE = [
    *("/bin/busybox", "sh", "-c"),
    "[ $0 = -v ] && exit; trap exit TERM INT; while :; do /bin/busybox sleep 86400 & wait; done",
]


def install():
    """For each Kubernetes version, returns the list of images that install-kubernetes loads."""
    (CACHE / "images").mkdir(parents=True, exist_ok=True)
    with locked():
        once("debian", from_debian, *_DEBIAN)
        once("etcd", _from_conda_forge, f"etcd=={ETCD}")
        for version in VERSIONS:
            parts = (f"kubernetes-{part}=={version}" for part in ("server", "node", "client"))
            once(f"kubernetes-{version}", _from_conda_forge, *parts)
        return {version: "".join(_images(version)) for version in VERSIONS}


def image_file(name):
    return CACHE / "images" / f"{name.replace(':', '-')}.tar"


@contextmanager
def locked():
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def once(name, fetch, *packages):
    if not (CACHE / name / "ready").exists():
        print(f"Installing {name} for the real bed, once", flush=True)
        shutil.rmtree(CACHE / name, ignore_errors=True)
        fetch(CACHE / name, packages)
        (CACHE / name / "ready").touch()


def _from_conda_forge(folder, packages):
    downloads = CACHE.parent / "downloads"

    async def fetch():
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, folder, cache_dir=downloads, show_progress=False)

    asyncio.run(fetch())


def from_debian(folder, packages):
    """They are unpacked and not installed, so that no service starts on this host."""
    folder.mkdir()
    subprocess.run(["apt-get", "update", "-qq"], capture_output=True)
    run("apt-get", "download", "-qq", "-oAPT::Sandbox::User=root", *packages, cwd=folder)
    for package in list(folder.glob("*.deb")):
        run("dpkg", "-x", package, folder)
        package.unlink()


def _images(version):
    busybox = {"bin/busybox": CACHE / "debian/bin/busybox"}
    for name in ("pause:3.10", "pause:3.10.1", "app:1"):
        yield _image("any", name, busybox, _IDLE)
    yield _image(
        "any", "busybox:1", {f"bin/{n}": busybox["bin/busybox"] for n in ("sh", "nsenter")}
    )
    for program in ("kube-apiserver", "kube-controller-manager", "kube-scheduler"):
        files = {f"usr/local/bin/{program}": CACHE / f"kubernetes-{version}/bin/{program}"}
        yield _image("ControlPlane", f"{program}:v{version}", files)
    # Like the published image, it has no shell.
    files = {f"usr/local/bin/{name}": CACHE / "etcd/bin" / name for name in ("etcd", "etcdctl")}
    yield _image("ControlPlane", f"etcd:{ETCD}-0", files)


def _image(role, name, files, entrypoint=None):
    """Writes a docker-archive of one layer, and returns its line for install-kubernetes."""
    path = image_file(name)
    if not path.exists():
        files = files | _libraries(files.values())
        layer = _archive({inside: source.read_bytes() for inside, source in files.items()})
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"Env": ["PATH=/usr/local/bin:/bin"], "Entrypoint": entrypoint},
            "rootfs": {
                "type": "layers",
                "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"],
            },
        }
        manifest = [
            {"Config": "config.json", "RepoTags": [f"{REPOSITORY}/{name}"], "Layers": ["layer.tar"]}
        ]
        parts = {
            "config.json": json.dumps(config).encode(),
            "manifest.json": json.dumps(manifest).encode(),
            "layer.tar": layer,
        }
        path.with_suffix(".draft").write_bytes(_archive(parts))
        path.with_suffix(".draft").rename(path)
    return f"{role} {path.name} {REPOSITORY}/{name}\n"


def _archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def _libraries(programs):
    """conda-forge's Kubernetes programs need the ELF loader, although ldd calls them static."""
    printed = subprocess.run(["ldd", "/bin/sh", *programs], capture_output=True, text=True).stdout
    lines = [line for line in printed.splitlines() if line.startswith("\t")]
    paths = {word for line in lines for word in line.split() if word.startswith("/lib")}
    return {path[1:]: Path(path) for path in paths}
