import os
import subprocess
import sys

import pytest

from offramp.files.documents import read_documents
from offramp.files.manifests import read_group
from offramp.files.settings import load_settings
from tests.files.calling import ROOT

EXAMPLES = ROOT / "examples"


def test_the_configuration_names_programs_that_can_run():
    config = load_settings(EXAMPLES / "offramp.yaml").config
    commands = [hook.command for hook in config.hooks]
    commands += [c for p in config.providers.values() for c in p.commands.values()]
    assert len(commands) == 8
    assert all(os.access(EXAMPLES / command[0], os.X_OK) for command in commands)


@pytest.mark.parametrize("name", ["control-plane", "workers"])
def test_a_group_parses_and_has_a_provider_that_creates(name):
    group = read_group(read_documents(EXAMPLES / f"{name}.yaml"), name)
    assert group.name == name
    assert (
        load_settings(EXAMPLES / "offramp.yaml").config.provider(group.spec.provider).can("create")
    )


def test_the_client_example_explains_a_missing_kubeconfig(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "missing"))
    command = [sys.executable, EXAMPLES / "remove_node.py", "w-1"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert "there is no kubeconfig" in done.stderr
