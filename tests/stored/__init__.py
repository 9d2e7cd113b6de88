"""What a release left on disks, frozen. See docs/development/README.md."""

import tarfile
from pathlib import Path

FOLDER = Path(__file__).parent


def unpack(release, name, into):
    with tarfile.open(FOLDER / release / f"{name}.tar.xz") as archive:
        archive.extractall(into, filter="data")
