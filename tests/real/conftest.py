import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from uv import find_uv_bin

from offramp.local import programs
from tests.real.bed.bed import why_it_cannot_run
from tests.real.bed.kubeadm.cluster import KubeadmBed
from tests.real.bed.processes import run, until

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The folder with the `offramp` command of a clean install from a wheel."""
    folder, uv = tmp_path_factory.mktemp("installed"), find_uv_bin()
    run(uv, "build", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT)
    run(uv, "venv", "--python", sys.executable, folder / "venv")
    (wheel,) = folder.glob("*.whl")
    constraints = ("--constraint", ROOT / "requirements.lock")
    run(uv, "pip", "install", "--python", folder / "venv", *constraints, wheel, timeout=600)
    yield folder / "venv/bin"
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
async def temporal_program():
    """The bed has no route out, so a command inside it could not install Temporal."""
    await programs.provide(programs.TEMPORAL)


@pytest.fixture(scope="module")
def running_bed(installed, temporal_program):
    """Each file of tests gets a new cluster, at the old version."""
    if why := why_it_cannot_run():
        pytest.fail(f"the real bed cannot run here: {why}", pytrace=False)
    # Not under pytest's folder, whose path is too long for the machines' sockets.
    with tempfile.TemporaryDirectory(prefix="offramp-") as folder:
        bed = KubeadmBed(Path(folder) / "bed")
        try:
            bed.up(control_planes=3, workers=2)
            (bed.folder / "bin/offramp").symlink_to(installed / "offramp")
            bed.kubectl("apply", "--filename", Path(__file__).with_name("workload.yaml"))
            yield bed
        finally:
            bed.down()


@pytest.fixture
def bed(running_bed):
    """With three control-plane machines, whatever an earlier test removed, and its workload up."""
    bed = running_bed
    while len(present := bed.control_plane()) < 3:
        bed.add(f"cp-{len(list(bed.folder.glob('cp-*'))) + 1}", through=present[0].name)
    until("the workload", lambda: bed.kubectl("rollout", "status", "deployment/web"), 120)
    return bed


@pytest.fixture
def new_bed(installed, temporal_program):
    """Brings up a cluster for one test, of the given kind and shape."""
    with ExitStack() as cleanup:

        def up(kind, **shape):
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="offramp-"))
            cleanup.callback((bed := kind(Path(folder) / "bed")).down)
            bed.up(**shape)
            (bed.folder / "bin/offramp").symlink_to(installed / "offramp")
            return bed

        yield up
