import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import pytest

from tests.files.calling import ROOT

_SETTINGS = ("ETCD", "KUBE", "OFFRAMP_", "OTEL_", "TEMPORAL_", "TF_")


@pytest.fixture(autouse=True)
def _no_settings_of_this_machine(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    for name in [name for name in os.environ if name.startswith(_SETTINGS)]:
        monkeypatch.delenv(name)
    for name in ("KUBECONFIG", "TEMPORAL_CONFIG_FILE", "TF_CLI_CONFIG_FILE"):
        (tmp_path / name).touch()
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def on_path(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> Callable[[str, Path], None]:
    """PATH holds Python and what a test adds, so the machine's own ssh is never found."""
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "python3").symlink_to(Path(sys.executable).resolve())
    monkeypatch.setenv("PATH", str(folder))
    return lambda name, program: (folder / name).symlink_to(program)


@pytest.fixture
def examples(tmp_path: Path) -> Path:
    return shutil.copytree(ROOT / "examples", tmp_path / "examples")
