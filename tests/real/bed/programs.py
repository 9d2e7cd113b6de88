"""Fills the bed's cache with programs from Debian and conda-forge."""

import asyncio
import fcntl
import os
import shutil
import subprocess
from contextlib import contextmanager

import rattler

from offramp.local.folders import cache_folder
from tests.real.bed.processes import run

CACHE = (cache_folder() / "real-bed").resolve()
VERSIONS = ("1.33.4", "1.34.3")
PACKAGED_ETCD = "3.4.16"
OTHER_ETCD = os.environ.get("REAL_ETCD")
"""A folder with a newer etcd, etcdctl and etcdutl, which no package has."""
ETCD = run(f"{OTHER_ETCD}/etcd", "--version").split()[2] if OTHER_ETCD else PACKAGED_ETCD
ETCD_FOLDER = f"etcd-{ETCD}" if OTHER_ETCD else "etcd"

_DEBIAN = (
    *("containernetworking-plugins", "busybox-static"),
    *("haproxy", "liblua5.3-0", "libopentracing1", "libopentracing-c-wrapper0"),
)


def install():
    with locked():
        once("debian", from_debian, *_DEBIAN)
        once("etcd", _from_conda_forge, f"etcd=={PACKAGED_ETCD}")
        once(ETCD_FOLDER, lambda folder, _: shutil.copytree(OTHER_ETCD, folder / "bin"))
        for version in VERSIONS:
            parts = (f"kubernetes-{part}=={version}" for part in ("server", "node", "client"))
            once(f"kubernetes-{version}", _from_conda_forge, *parts)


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
