"""The k0s bed by hand: python -m tests.real.k0s_bed --help"""

import os
import tempfile
from pathlib import Path

from tests.real.bed.commands import main
from tests.real.k0s_bed.cluster import K0sBed

bed = K0sBed(os.environ.get("REAL_K0S_DIR") or Path(tempfile.gettempdir()) / "offramp-k0s-bed")


def up(
    controllers: int = 3,
    workers: int = 0,
    controllers_run_pods: bool = False,
    load_balancer: bool = True,
):
    """Start a cluster, with the k0s program that REAL_K0S names."""
    bed.up(controllers, workers, controllers_run_pods, load_balancer)


main(__package__, bed, up)
