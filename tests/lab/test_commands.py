"""The commands, as an operator types them."""

import asyncio
import os
import pty
import re
import signal

import pytest

from offramp.lab.pki import Authority
from offramp.local.processes import free_port, module_command
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually


class Terminal:
    """A command on a pseudo-terminal."""

    @classmethod
    async def start(cls, world, *words, env=None):
        self = cls()
        self._master, slave = pty.openpty()
        self.process = await asyncio.create_subprocess_exec(
            *module_command("offramp", *words),
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
            env=world.env({"TERM": "xterm", "COLUMNS": "80", "LINES": "50"} | (env or {})),
            cwd=world.folder,
        )
        self.raw, loop = b"", asyncio.get_running_loop()
        loop.add_reader(self._master, self._read)
        for descriptor in (slave, self._master):
            world.stack.callback(os.close, descriptor)
        world.stack.callback(loop.remove_reader, self._master)
        return self

    def _read(self):
        self.raw += os.read(self._master, 1 << 16)

    async def shows(self, text):
        def look():
            assert text in re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.raw.decode(errors="replace"))
            return True

        await eventually(look)

    def type(self, text):
        os.write(self._master, text.encode())


@pytest.mark.quick
async def test_remove_shows_the_plan_asks_and_follows_live(world):
    node = await world.a_worker()
    await world.wedge(node)
    declined = await Terminal.start(world, "remove", f"node/{node.name}")
    await declined.shows("Go ahead? [y/N]")
    declined.type("\n")
    assert await declined.process.wait() == 4
    assert world.referee.writes() == []

    terminal = await Terminal.start(world, "remove", node.name)
    await terminal.shows("it will never let")
    terminal.type("y\n")
    await terminal.shows("Waits for   budget default/ledger")
    terminal.process.send_signal(signal.SIGINT)
    await terminal.shows(f"To follow it: offramp status {node.name} --watch")
    assert await terminal.process.wait() == 130

    again = await Terminal.start(world, "remove", node.name)
    await again.shows("Attaching")
    await world.unwedge()
    await again.shows(f"Succeeded   {node.name} is out of service")
    assert await again.process.wait() == 0
    assert len(world.provider_calls("destroy")) == 1


@pytest.mark.faults
async def test_without_a_terminal_it_needs_yes_and_prints_plain_lines(world):
    first, second = await world.workers(2)
    ran = await world.cli("remove", first.name, second.name)
    assert (ran.status, world.referee.writes()) == (2, [])
    assert "Pass --yes" in ran.err

    ran = await world.cli("remove", first.name, second.name, "--yes")
    assert ran.status == 0 and "\x1b" not in ran.out
    assert re.search(rf"(?m)^\d\d:\d\d:\d\d {first.name} succeeded: ", ran.out)
    await world.assert_gone(first)
    await world.assert_gone(second)


async def test_status_is_json_for_scripts_a_list_for_people_and_a_timeline_afterwards(world):
    node = await world.a_worker()
    await world.wedge(node)
    removal = await world.remove(node)
    await blocked(removal, "budget")
    status = (await world.cli("status", node.name, "-o", "json")).json
    assert (status["workflowId"], status["state"], status["step"]) == (
        f"remove/lab/{node.name}",
        "waiting",
        "drain",
    )
    assert {"kind": "budget", "name": "default/ledger"}.items() <= status["blockers"][0].items()

    async def listed():
        return re.search(
            rf"{node.name} +removal +waiting +drain .*\n  ↳ budget", (await world.cli("status")).out
        )

    await eventually(listed)
    await removal.set_timeouts(reason="[bold]now[/]", drain_timeout="1s")
    await ended(removal)
    world.worker.kill()  # A finished operation is read from Temporal alone.
    page = (await world.cli("status", node.name)).text
    assert re.search(r"✓ drain [\d.]+s", page)
    assert re.search(
        r"Override \d\d:\d\d:\d\d set drainTimeout 1s, by operator \(claimed\): \[bold\]now\[/\]",
        page,
    )


def wrong_client(world):
    pair = Authority(world.folder / "other").issue("client")
    return {"certFile": str(pair.cert), "keyFile": str(pair.key)}


@pytest.mark.parametrize(
    ("words", "etcd", "status", "message"),
    [
        (["nowhere"], None, 2, "there is no Node named nowhere. The cluster has: cp-"),
        (["a,b=c"], None, 2, "'a,b=c' is not a target"),
        (["{cp}", "--drain-timeout", "soon"], None, 2, "--drain-timeout: 'soon' is not a duration"),
        (["{cp}", "--provider", "aws"], None, 2, "provider 'aws' is not in the configuration"),
        (["{cp}"], wrong_client, 3, "rejected the client certificate"),
        (["{cp}"], lambda w: {"caFile": str(w.lab.infra.kube_ca.cert)}, 3, "is not trusted"),
        (["{cp}"], lambda w: {"keyFile": str(w.lab.infra.admin.key)}, 3, "not a usable set"),
        (["{cp}"], lambda w: {"prefix": "/elsewhere"}, 3, "is another cluster's"),
    ],
)
async def test_bad_input_gets_one_message_and_changes_nothing(world, words, etcd, status, message):
    words = [word.format(cp=world.fleet.control_plane[0].name) for word in words]
    config = world.write_config(etcd=world.lab.config()["etcd"] | (etcd(world) if etcd else {}))
    alone = {"TEMPORAL_ADDRESS": None} if etcd else {}  # A service would use its own keys.
    ran = await world.cli("remove", *words, "--yes", "--config", config, env=alone)
    assert (ran.status, ran.err.count("\n")) == (status, 1)
    assert message in ran.err
    assert world.referee.writes() == []


async def test_status_starts_without_the_clients_that_it_does_not_need(world):
    await ended(await world.remove(node := await world.a_worker()))
    ran = await world.cli("status", node.name, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in ran.err.splitlines()}
    assert ran.status == 0 and "temporalio.client" in imported
    assert not imported & {"aiohttp", "boto3", "etcd3aio", "kubernetes"}


async def test_an_unreachable_temporal_gets_one_message_and_changes_nothing(world):
    address = f"127.0.0.1:{free_port()}"
    node = world.fleet.control_plane[0].name
    for words in (["remove", node, "--yes"], ["worker"]):
        ran = await world.cli(*words, env={"TEMPORAL_ADDRESS": address})
        assert (ran.status, ran.out, ran.err.count("\n")) == (1, "", 1)
        assert ran.err.startswith(
            f"offramp: cannot reach Temporal at {address}: it does not answer."
        )
    assert world.referee.writes() == []


async def test_the_shell_completes_commands_and_node_names(world):
    node = await world.a_worker()

    async def complete(line):
        env = {
            "_OFFRAMP_COMPLETE": "complete_bash",
            "COMP_WORDS": line,
            "COMP_CWORD": len(line.split()) - 1,
        }
        return (await world.cli(env=env)).out.split()

    assert await complete("offramp rem") == ["remove"]
    assert await complete("offramp remove work") == [node.name]
