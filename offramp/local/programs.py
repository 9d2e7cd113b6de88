"""Programs that Offramp runs, taken from PATH if the version fits, or else from conda-forge."""

import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from offramp.local.folders import cache_folder, make_private
from offramp.local.locks import locked
from offramp.model.errors import OfframpError
from offramp.model.wording import one_line


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    programs: tuple[str, ...]
    suits: str
    """A regular expression that `--version` must match for the programs on PATH to be used."""


ETCD = Package("etcd", "3.4.16", ("etcd", "etcdctl"), r"Version: 3\.[4-9]\.")
TEMPORAL = Package("temporalio-cli", "1.7.0", ("temporal",), r"Server 1\.(3[1-9]|[4-9]\d)\.")
KUBECTL = Package("kubernetes-client", "1.34.3", ("kubectl",), r"Version: v1\.3[3-5]\.\d+\s")
KUBERNETES_VERSIONS = ("v1.33.4", "v1.34.3")


def kubernetes(version: str) -> Package:
    programs = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
    return Package("kubernetes-server", version.lstrip("v"), programs, re.escape(version) + r"\s")


def find(package: Package) -> dict[str, Path] | None:
    on_path = {name: Path(found) for name in package.programs if (found := shutil.which(name))}
    if len(on_path) == len(package.programs) and _version_matches(
        package, on_path[package.programs[0]]
    ):
        return on_path
    prefix = _prefix(package)
    if (prefix / ".complete").exists():
        return {name: prefix / "bin" / name for name in package.programs}
    return None


async def provide(package: Package) -> dict[str, Path]:
    if programs := find(package):
        return programs
    prefix = _prefix(package)
    async with locked(make_private(prefix.parent) / ".lock"):
        if not (prefix / ".complete").exists():
            await _install(package, prefix)
            (prefix / ".complete").touch()
    return {name: prefix / "bin" / name for name in package.programs}


def _prefix(package: Package) -> Path:
    return cache_folder() / "programs" / f"{package.name}-{package.version}"


def _version_matches(package: Package, program: Path) -> bool:
    arguments = ["version", "--client"] if package is KUBECTL else ["--version"]
    try:
        answer = subprocess.run([program, *arguments], capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return re.search(package.suits, answer.stdout) is not None


async def _install(package: Package, prefix: Path) -> None:
    import rattler

    print(f"Installing {package.name} {package.version} from conda-forge, once", file=sys.stderr)
    downloads = cache_folder() / "downloads"
    progress = sys.stderr.isatty()
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [f"{package.name}=={package.version}"],
            gateway=rattler.Gateway(cache_dir=downloads, show_progress=progress),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=progress)
    except Exception as error:  # rattler's errors share no base class.
        raise OfframpError(
            f"cannot install {package.name} from conda-forge: {one_line(str(error))}",
            f"Check the network, or put {', '.join(package.programs)} {package.version} on PATH.",
        ) from None
