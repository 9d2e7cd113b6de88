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
    assert len(commands) == 9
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


def test_the_k3s_step_replaces_the_program_and_restarts_its_service(tmp_path):
    stand_ins = {
        "ssh": 'shift 3; exec sh -c "$1"',
        "sudo": 'shift; exec "$@"',
        "systemctl": f'echo "$@" >{tmp_path}/restarted',
        "k3s": "echo old",
        "v1.34.3+k3s1": "echo new",
    }
    for name, text in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.defpath}", "OFFRAMP_NODE": "w-1", "OFFRAMP_ROLE": "Worker"}
    command = [EXAMPLES / "k3s_upgrade.sh", tmp_path]
    assert subprocess.run(command, env=env | {"OFFRAMP_VERSION": "v1.35.0+k3s1"}).returncode == 1
    subprocess.run(command, env=env | {"OFFRAMP_VERSION": "v1.34.3+k3s1"}, check=True)
    assert subprocess.check_output(tmp_path / "k3s") == b"new\n"
    assert (tmp_path / "restarted").read_text() == "restart k3s-agent\n"
