import os
import shutil
import signal

import pytest

from offramp.local.folders import cache_folder

pytest.register_assert_rewrite("tests.harness")


def pytest_addoption(parser):
    parser.addoption("--record", metavar="FOLDER", help="keep workflow histories there, for replay")
    parser.addoption("--seeds", type=int, default=200, help="how many the simulation runs")


def pytest_configure(config):
    from tests.harness import histories  # Only now, so that its asserts are rewritten.

    histories.FOLDER = config.getoption("--record")


@pytest.fixture(scope="session", autouse=True)
def sealed_environment(tmp_path_factory):
    """No test can find this machine's kubeconfig, Temporal profile or Offramp state."""
    # A shell starts background jobs with SIGINT ignored, and our children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache_folder().parent))
        foreign = ("TEMPORAL_", "ETCDCTL_", "OFFRAMP_", "KUBE", "OTEL_", "PYTHONDONTWRITEBYTECODE")
        for name in [name for name in os.environ if name.startswith(foreign)]:
            patch.delenv(name)
        for name in ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"):
            patch.setenv(name, str(home))
        yield
    shutil.rmtree(home, ignore_errors=True)
