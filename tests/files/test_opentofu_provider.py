import asyncio
import fcntl
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from offramp.local.programs import Package, provide
from offramp.model.node import Machine
from offramp.model.reply import Reply
from tests.files.calling import ask, provider_command, until

OPENTOFU = Package("opentofu", "1.11.5", ("tofu",), r"OpenTofu v1\.11\.")


@dataclass
class Module:
    folder: Path

    async def ask(self, action: str, node: str, operation: str = "") -> Reply:
        examples, machine = self.folder.parent, Machine(node=node, version="v1.34.3")
        command = provider_command(examples, "cloud", action)
        return await ask(examples, command, action, machine, operation or node, template={"a": 1})

    async def state(self, node: str) -> str | None:
        return (await self.ask("status", node)).fields.get("state")

    def ids(self) -> dict[str, str]:
        resources = json.loads((self.folder / "terraform.tfstate").read_text())["resources"]
        return {
            resource["module"].split('"')[1]: instance["attributes"]["id"]
            for resource in resources
            for instance in resource["instances"]
        }

    def declare(self, machines: dict[str, dict[str, str]]) -> None:
        (self.folder / "machines.auto.tfvars.json").write_text(json.dumps({"machines": machines}))


@pytest.fixture(scope="module")
async def tofu() -> Path:
    return (await provide(OPENTOFU))["tofu"]


@pytest.fixture
def module(tofu, examples, on_path) -> Module:
    """It has the machines a, b and c, made by hand as they would be before Offramp came."""
    on_path("tofu", tofu)
    module = Module(examples / "machines")
    module.declare({name: {"role": "Worker"} for name in "abc"})
    for arguments in (["init"], ["apply", "-auto-approve"]):
        subprocess.run([tofu, *arguments], cwd=module.folder, check=True, capture_output=True)
    return module


async def test_concurrent_calls_each_change_their_own_machine(module):
    before = module.ids()
    calls = [("create", "d"), ("destroy", "a"), ("create", "e"), ("destroy", "a")]
    replies = await asyncio.gather(*(module.ask(*each) for each in calls))
    assert all(reply.done for reply in replies), replies
    after = module.ids()
    assert sorted(after) == ["b", "c", "d", "e"]
    assert (after["b"], after["c"]) == (before["b"], before["c"])
    assert [await module.state(name) for name in "abd"] == ["absent", "running", "running"]


async def test_create_is_idempotent_within_its_operation(module):
    assert (await module.ask("create", "d")).done
    made = module.ids()
    assert (await module.ask("create", "d")).done
    assert "another operation" in (await module.ask("create", "d", "later")).message
    assert module.ids() == made


@pytest.mark.parametrize(("action", "node"), [("destroy", "a"), ("create", "d")])
@pytest.mark.parametrize(
    ("edits", "said"),
    [
        ({}, 'delete module.machine["c"]'),
        ({"c": {"role": "Worker", "zone": "moved"}}, 'replace module.machine["c"]'),
        ({"c": {"role": "Worker"}, "z": {"role": "Worker"}}, 'create module.machine["z"]'),
    ],
    ids=["delete", "replace", "create"],
)
async def test_a_plan_that_touches_another_machine_is_refused(module, action, node, edits, said):
    module.declare({"a": {"role": "Worker"}, "b": {"role": "Worker"}} | edits)
    before = module.ids()
    reply = await module.ask(action, node)
    assert not reply.done
    assert f"refused to {action} {node}: the plan would also {said}" in reply.message
    assert module.ids() == before
    assert await module.state("a") == "running"


async def test_a_machine_that_the_module_never_had_is_not_absent(module):
    assert await module.state("stranger") is None
    assert "not one of this module's machines" in (await module.ask("destroy", "stranger")).message


async def test_a_failed_create_keeps_its_output_private_and_can_be_rolled_back(module):
    (module.folder / "machine/check.tf").write_text("""
        output "checked" {
          value = var.name
          precondition {
            condition     = var.name != "d"
            error_message = "The password is hunter2."
          }
        }
    """)
    reply = await module.ask("create", "d")
    assert "tofu plan exited with status 1" in reply.message
    assert "hunter2" not in reply.message
    assert "hunter2" in (module.folder / ".offramp/failure.log").read_text()
    assert (await module.ask("destroy", "d")).done
    assert sorted(module.ids()) == ["a", "b", "c"]


async def test_status_does_not_wait_behind_an_apply(module):
    assert await module.state("a") == "running"
    with (module.folder / ".offramp/lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert (await module.ask("status", "a")).outcome == "not-yet"


async def test_an_apply_outlives_a_cancelled_call_and_the_retry_makes_nothing_twice(module):
    gate, log = module.folder / "gate", module.folder / "made"
    (module.folder / "machine/slow.tf").write_text("""
        resource "terraform_data" "slow" {
          count = var.name == "d" ? 1 : 0
          provisioner "local-exec" {
            command = "echo d >> made; read line < gate"
          }
        }
    """)
    os.mkfifo(gate)

    async def applying() -> bool:
        assert not first.done(), first.result()
        return log.exists()

    with gate.open("r+b", buffering=0) as opener:
        first = asyncio.create_task(module.ask("create", "d"))
        try:
            await until(applying)
            first.cancel()
            await asyncio.wait([first])
            assert (await module.ask("status", "d")).outcome == "not-yet"
        finally:
            opener.write(b"go\n")
        assert (await module.ask("create", "d")).done
    assert log.read_text() == "d\n"
    assert await module.state("d") == "running"
