"""The bed's images, each of one layer, made from its programs."""

import hashlib
import io
import json
import platform
import subprocess
import tarfile
from pathlib import Path

from tests.real.bed import debian
from tests.real.bed.programs import CACHE, ETCD, ETCD_FOLDER, VERSIONS, locked, once

REPOSITORY = "localhost/bed"
PRELOADED = ("pause:3.10", "app:1", "busybox:1")
"""These are archives too, which each machine that runs pods imports."""

_OCI = "application/vnd.oci.image"
# PID 1 ignores a signal for which it has no handler, so this one sets a trap. kubeadm's upgrade
# runs `pause -v` as a Job, which must end.
_IDLE = [
    *("/bin/busybox", "sh", "-c"),
    "[ $0 = -v ] && exit; trap exit TERM INT; while :; do /bin/busybox sleep 86400 & wait; done",
]


def registry():
    """Returns the folder that a web server gives out as /v2."""
    root = debian.root()
    with locked():
        once("registry", _build, root)
        if not (CACHE / f"registry/bed/etcd/manifests/{ETCD}-0").exists():
            # Like the published image, it has no shell.
            found = (CACHE / ETCD_FOLDER / "bin").glob("etcd*")
            files = {f"usr/local/bin/{each.name}": each for each in found}
            _image(CACHE / "registry", f"etcd:{ETCD}-0", files)
    return CACHE / "registry"


def publish(name, files):
    """Adds an image to the registry, in place of any with that name."""
    repository, tag = name.split(":")
    (registry() / "bed" / repository / "manifests" / tag).unlink(missing_ok=True)
    _image(registry(), name, files)


def archive_of(name):
    return registry() / f"{name.replace(':', '-')}.tar"


def _build(folder, roots):
    busybox = CACHE / "debian/bin/busybox"
    for name in ("pause:3.10", "pause:3.10.1", "app:1"):
        _image(folder, name, {"bin/busybox": busybox}, _IDLE)
    _image(folder, "busybox:1", {f"bin/{name}": busybox for name in ("sh", "nsenter", "wget")})
    for version in VERSIONS:
        for name in ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"):
            files = {f"usr/local/bin/{name}": CACHE / f"kubernetes-{version}/bin/{name}"}
            more = _iptables(*roots) if name == "kube-proxy" else {}
            _image(folder, f"{name}:v{version}", files | more)


def _iptables(root):
    (libraries,) = root.glob("usr/lib/*-linux-gnu")
    patterns = ("libip[46]tc.so.?", "libxtables.so.??", "libm.so.6", "xtables/*.so")
    found = [file for pattern in patterns for file in libraries.glob(pattern)]
    names = [f"ip{six}tables{verb}" for six in ("", "6") for verb in ("", "-save", "-restore")]
    programs = {f"bin/{name}": root / "usr/sbin/xtables-legacy-multi" for name in names}
    return programs | {str(file.relative_to(root)): file for file in found}


def _image(folder, name, files, entrypoint=None):
    repository, tag = name.split(":")
    files = files | _libraries(files.values())
    layer = _archive({inside: source.read_bytes() for inside, source in files.items()})
    settings = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Env": ["PATH=/usr/local/bin:/bin"], "Entrypoint": entrypoint},
        "rootfs": {"type": "layers", "diff_ids": [_digest(layer)]},
    }
    config = json.dumps(settings).encode()

    def store(kind, content, media_type):
        (path := folder / "bed" / repository / kind).mkdir(parents=True, exist_ok=True)
        (path / _digest(content)).write_bytes(content)
        return {"mediaType": media_type, "digest": _digest(content), "size": len(content)}

    manifest = {
        "schemaVersion": 2,
        "config": store("blobs", config, f"{_OCI}.config.v1+json"),
        "layers": [store("blobs", layer, f"{_OCI}.layer.v1.tar")],
    }
    stored = store("manifests", json.dumps(manifest).encode(), "")
    (folder / "bed" / repository / "manifests" / tag).symlink_to(stored["digest"])
    if name in PRELOADED:
        entry = {"Config": "config", "RepoTags": [f"{REPOSITORY}/{name}"], "Layers": ["layer"]}
        parts = {"config": config, "manifest.json": json.dumps([entry]).encode(), "layer": layer}
        (folder / f"{repository}-{tag}.tar").write_bytes(_archive(parts))


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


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
