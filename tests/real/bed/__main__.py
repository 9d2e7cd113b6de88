"""The bed by hand: python -m tests.real.bed --help"""

import os
import tempfile
from pathlib import Path

from tests.real.bed.cluster import Bed
from tests.real.bed.commands import main

bed = Bed(os.environ.get("REAL_DIR") or Path(tempfile.gettempdir()) / "offramp-real-bed")


def up(control_planes: int = 3, workers: int = 2):
    """Start a cluster."""
    bed.up(control_planes, workers)


main(__package__, bed, up)
