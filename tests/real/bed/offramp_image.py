"""Builds the project's Dockerfile with buildah, on a Debian base that is made here."""

import hashlib
import json
import os
import shutil
from pathlib import Path

from tests.real.bed import debian, programs
from tests.real.bed.processes import BedError, run

ROOT = Path(__file__).parents[3]
NAME = "localhost/bed/offramp"
_SOURCES = (
    "Dockerfile",
    "pyproject.toml",
    "requirements.lock",
    "activities",
    "offramp",
    "worker",
    "workflows",
)
# A build reaches the package indexes as this host does.
_FROM_HOST = ("/etc/ssl/certs", "/etc/pip.conf")


def publish():
    """Puts the image in the bed's registry, and returns its tag."""
    tag, folder = _digest_of_sources(), programs.CACHE / "registry/bed/offramp"
    if not (folder / "manifests" / tag).exists():
        built = _build(programs.CACHE / "offramp-image")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        shutil.move(built / "blobs/sha256", folder / "blobs")
        for blob in list((folder / "blobs").iterdir()):
            blob.rename(blob.with_name(f"sha256:{blob.name}"))
        digest = json.loads((built / "index.json").read_text())["manifests"][0]["digest"]
        (folder / "manifests").mkdir()
        for name in (digest, tag):
            (folder / "manifests" / name).symlink_to(f"../blobs/{digest}")
    return tag


def _digest_of_sources():
    files = sorted(f for name in _SOURCES for f in [ROOT / name, *(ROOT / name).rglob("*")])
    content = (f.read_bytes() for f in files if f.is_file() and "__pycache__" not in f.parts)
    return hashlib.sha256(b"".join(content)).hexdigest()[:12]


def _build(folder):
    if not shutil.which("buildah"):
        raise BedError("the image needs buildah: apt-get install buildah")
    buildah = (
        "buildah",
        f"--root={folder}/store",
        f"--runroot={folder}/run",
        "--storage-driver=vfs",
    )
    env = os.environ | {"BUILDAH_ISOLATION": "chroot"}
    if "localhost/base" not in run(*buildah, "images"):
        container = run(*buildah, "from", "scratch").strip()
        run(*buildah, "add", container, debian.root_with_python(), "/", timeout=600)
        path = "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        run(*buildah, "config", path, container)
        run(*buildah, "commit", "--rm", container, "localhost/base", timeout=600)
    shutil.rmtree(built := folder / "built", ignore_errors=True)
    mounts = [f"--volume={each}:{each}:ro" for each in _FROM_HOST if Path(each).exists()]
    build = (
        "build",
        "--build-arg=BASE=localhost/base",
        "--pull-never",
        "--network=host",
        "--disable-compression",
        *mounts,
    )
    run(*buildah, *build, f"--tag=oci:{built}", ROOT, env=env, timeout=1800)
    return built
