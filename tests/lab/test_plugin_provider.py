"""A provider from another package, found by its entry point."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.harness.commands import run

PACKAGE = Path(__file__).parents[1] / "harness" / "plugin"


@pytest.fixture(scope="module")
async def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    source, site = shutil.copytree(PACKAGE, folder / "source"), folder / "site"
    install = ["pip", "install", "--offline", "--no-build-isolation", "--no-cache"]
    command = [sys.executable, "-m", "uv", *install, "--python", sys.executable, "--target", site]
    ran = await run([*command, source], {"HOME": str(folder)}, folder)
    assert ran.status == 0, ran
    return {"PYTHONPATH": os.pathsep.join([str(site), *filter(None, [os.getenv("PYTHONPATH")])])}


async def test_it_destroys_a_machine_and_does_only_what_it_says_it_can(world, installed):
    node, ledger = await world.a_worker(), world.folder / "ledger"
    providers = {"lab": {"type": "ledger", "ledgerFile": str(ledger)}}
    env = installed | {"OFFRAMP_CONFIG": str(world.write_config(providers=providers))}
    world.restart_worker(env=env)
    await world.is_served()
    await world.fleet.power_off(node)
    refused = await world.cli("reboot", node.name, "--yes", env=env)
    assert refused.status == 2 and "of type ledger, cannot do reboot" in refused.text
    ran = await world.cli("remove", node.name, "--yes", env=env)
    assert ran.status == 0 and "as type ledger does it" in ran.text
    assert ledger.read_text() == f"destroy {node.name}\n" and await world.node(node) is None


@pytest.mark.parametrize(
    ("provider", "message"),
    [
        ({"type": "ledger"}, "providers.lab.ledgerFile"),
        ({"type": "ledger", "ledgerFile": "x", "ledgerFil": "x"}, "ledgerFil"),
        ({"type": "broken"}, "type broken cannot be loaded"),
        ({"type": "ledgr"}, "no installed package has the type 'ledgr'; use one of command"),
    ],
)
async def test_its_own_model_reads_its_keys(world, installed, provider, message):
    config = world.write_config(providers={"lab": provider})
    ran = await world.cli("remove", "cp-1", "--dry-run", "--config", config, env=installed)
    assert (ran.status, ran.err.count("\n")) == (2, 1) and message in ran.err
