import asyncio
import json
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
from aiohttp import web

from offramp.files.settings import load_settings
from offramp.local import programs
from offramp.local.processes import ChildProcess, free_port
from offramp.model.blocker import Blocker
from offramp.model.config import Phase
from offramp.model.kubernetes import Role
from offramp.model.node import Machine
from offramp.model.reply import Reply
from offramp.model.status import Status
from offramp.providers.commands import Commands
from tests.files.calling import ask, until
from tests.harness.gateways import serving

VICTIM = Machine(node="cp-2", role=Role.CONTROL_PLANE)
SECRET = "T000/B000/s3cret"


@pytest.fixture(scope="module")
async def etcd_programs() -> dict[str, Path]:
    return await programs.provide(programs.ETCD)


@pytest.fixture
async def etcd(etcd_programs, on_path, tmp_path):
    on_path("etcdctl", etcd_programs["etcdctl"])
    client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    server = ChildProcess(
        [
            *(etcd_programs["etcd"], f"--data-dir={tmp_path / 'etcd'}"),
            *(f"--listen-client-urls={client}", f"--advertise-client-urls={client}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
            f"--initial-cluster=default={peer}",
        ],
        tmp_path / "etcd.log",
    )

    async def written() -> bool:
        assert server.alive, server.log.read_text()
        put = ["etcdctl", f"--endpoints={client}", "put", "key", "a value to keep"]
        return (await asyncio.to_thread(subprocess.run, put, capture_output=True)).returncode == 0

    try:
        await until(written)
        yield client
    finally:
        server.kill()


async def snapshot(examples: Path, endpoints: str, machine: Machine = VICTIM) -> Reply:
    command = ["./etcd_snapshot.py", "snapshots", endpoints, "--command-timeout=3s"]
    return await ask(examples, command, "hook", machine)


async def not_etcd(_: web.Request) -> web.Response:
    return web.Response(status=503)


async def test_one_private_snapshot_is_taken_from_the_first_healthy_endpoint(examples, etcd):
    async with serving(not_etcd) as broken:
        reply = await snapshot(examples, f"{broken},{etcd}")
        assert reply.done, reply
        (saved,) = (examples / "snapshots").glob("*.db")
        assert b"a value to keep" in saved.read_bytes()
        assert saved.stat().st_mode & 0o077 == 0
        assert (await snapshot(examples, broken)).done  # A retry needs no etcd.


async def test_a_damaged_snapshot_does_not_count(examples, etcd):
    assert (await snapshot(examples, etcd)).done
    (saved,) = (examples / "snapshots").glob("*.db")
    saved.write_bytes(saved.read_bytes()[:4096])
    async with serving(not_etcd) as broken:
        assert "no etcd endpoint gave a whole" in (await snapshot(examples, broken)).message
    assert (await snapshot(examples, etcd)).done
    assert b"a value to keep" in saved.read_bytes()


async def test_a_worker_needs_no_snapshot(examples, on_path):
    assert (await snapshot(examples, "", Machine(node="w-1"))).done
    assert not (examples / "snapshots").exists()


async def notify(examples: Path, url: str | None) -> Reply:
    if url is not None:
        (examples / "chat-webhook-url").write_text(f"{url}\r\n")
    blocker = Blocker(kind="pod", name="db", message="<!channel> holds", remedy="offramp set w-1")
    status = Status(
        workflow_id="remove/prod/w-1",
        kind="removal",
        cluster="prod",
        target="w-1",
        summary="Remove w-1",
        step="drain",
        blockers=[blocker],
        started_at=datetime.now(UTC),
    )
    commands = Commands(load_settings(examples / "offramp.yaml"), "prod", "op-1")
    return await commands.run_hook(Phase.BLOCKED, "chat", None, status=status.as_json())


@pytest.mark.parametrize("code", [200, 302, 500])
async def test_the_chat_hears_the_blocker_and_its_remedy(examples, on_path, code):
    heard = []

    async def webhook(request: web.Request) -> web.Response:
        heard.append((request.path, await request.json()))
        return web.Response(status=code, text=SECRET, headers={"Location": "/elsewhere"})

    async with serving(webhook) as url:
        reply = await notify(examples, f"{url}/{SECRET}")
    text = "[prod] Remove w-1 is waiting at drain\n- &lt;!channel&gt; holds. offramp set w-1"
    assert heard == [(f"/{SECRET}", {"text": text})]
    assert reply.done == (code == 200)
    assert reply.done or f"the webhook answered {code}" in reply.message
    assert SECRET not in reply.message


@pytest.mark.parametrize("url", [SECRET, f"http://127.0.0.1:bad/{SECRET}", f"http://[/{SECRET}"])
def test_a_malformed_url_is_never_printed(examples, on_path, url):
    (examples / "url").write_text(url)
    status = {"cluster": "prod", "summary": "Remove w-1", "step": "drain", "blockers": []}
    done = subprocess.run(
        ["./notify_chat.py", "url"],
        cwd=examples,
        input=json.dumps({"status": status}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert json.loads(done.stdout)["message"]
    assert "s3cret" not in done.stdout + done.stderr


async def test_a_missing_url_file_is_named_as_the_cause(examples, on_path):
    assert "cannot read the file with the webhook's URL" in (await notify(examples, None)).message
