import asyncio
import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from offramp.model.kubernetes import Role
from offramp.model.node import Machine
from offramp.providers.commands import Reply
from tests.files import stand_in_host
from tests.files.calling import ask

NEW = Machine(node="cp-4", role=Role.CONTROL_PLANE, version="v1.34.3")
OLD = Machine(node="cp-2", role=Role.CONTROL_PLANE, system_uuid="uuid-admin@host-2.example")


@dataclass
class Pool:
    folder: Path

    async def ask(self, action: str, machine: Machine, operation: str = "op-1") -> Reply:
        command = ["./ssh_kubeadm.py", "pool.json"]
        return await ask(self.folder, command, action, machine, operation)

    async def state(self, machine: Machine) -> str | None:
        return (await self.ask("status", machine)).fields.get("state")

    def host(self, number: int) -> Path:
        return self.folder / "hosts" / f"admin@host-{number}.example"

    def ran(self, number: int, *start: str) -> int:
        log = self.host(number) / "commands"
        commands = map(json.loads, log.read_text().splitlines() if log.exists() else [])
        return sum(tuple(command[: len(start)]) == start for command in commands)

    def nodes(self) -> list[str | None]:
        hosts = json.loads((self.folder / "pool.json").read_text())["hosts"]
        return [host.get("node") for host in hosts]


@pytest.fixture
def pool(examples, on_path, monkeypatch) -> Pool:
    for name in ("ssh", "sudo"):
        on_path(name, Path(stand_in_host.__file__))
    monkeypatch.setenv("HOSTS", str(examples / "hosts"))
    pool = Pool(examples)
    for number, node in enumerate(pool.nodes(), 1):
        stand_in_host.put(pool.host(number) / "version", "v1.33.4")
        if node:
            joined = {"controlPlane": {}, "nodeRegistration": {"name": node}}
            stand_in_host.join(pool.host(number), joined)
    return pool


async def test_a_repeated_create_joins_one_host_once(pool):
    (pool.host(1) / "down").touch()
    replies = await asyncio.gather(pool.ask("create", NEW), pool.ask("create", NEW))
    assert [reply.done for reply in replies] == [True, True], replies
    assert pool.nodes() == ["cp-1", "cp-2", "cp-3", "cp-4", None, None]
    assert pool.ran(4, "kubeadm", "join") == 1
    assert (pool.host(4) / "version").read_text() == "v1.34.3"
    assert await pool.state(NEW) == "running"
    assert "another operation" in (await pool.ask("create", NEW, "op-2")).message
    for secret in (stand_in_host.TOKEN, stand_in_host.KEY):
        assert secret in (pool.host(4) / "joined-with").read_text()
        assert secret not in (pool.host(4) / "commands").read_text() + str(replies)
    assert not list((pool.host(4) / "run").iterdir())


async def test_concurrent_creates_never_share_a_host(pool):
    workers = [Machine(node=f"w-{number}") for number in range(3)]
    replies = await asyncio.gather(*(pool.ask("create", each, each.node) for each in workers))
    made = {each.node for each, reply in zip(workers, replies, strict=True) if reply.done}
    assert len(made) == 2
    assert set(pool.nodes()[4:]) == made
    (unplaced,) = (each for each in workers if each.node not in made)
    assert (await pool.ask("destroy", unplaced)).done


async def test_a_host_in_use_or_in_another_zone_is_not_claimed(pool):
    stand_in_host.put(pool.host(5) / "etc/kubernetes/kubelet.conf")
    reply = await pool.ask("create", Machine(node="w-1", zone="a"))
    assert "no free, clean and reachable Worker host in zone a" in reply.message
    assert pool.nodes()[4:] == [None, None]


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("install does nothing", "does not have kubelet v1.34.3"),
        ("join does nothing", "without /etc/kubernetes/kubelet.conf"),
        ("never registers", "is not done yet: cp-4 has not registered"),
    ],
)
async def test_create_does_not_trust_exit_zero(pool, fault, said):
    (pool.host(4) / "fault").write_text(fault)
    reply = await pool.ask("create", NEW)
    assert not reply.done
    assert said in reply.message


async def test_half_a_join_is_left_for_the_rollback(pool):
    (pool.host(4) / "fault").write_text("join stops half way")
    assert not (await pool.ask("create", NEW)).done
    assert not (await pool.ask("create", NEW)).done
    assert await pool.state(NEW) is None
    assert (pool.ran(4, "kubeadm", "join"), pool.ran(4, "kubeadm", "reset")) == (1, 0)
    assert (await pool.ask("destroy", NEW)).done
    assert await pool.state(NEW) == "absent"


async def test_a_repeated_destroy_spares_the_hosts_next_node(pool):
    assert (await pool.ask("destroy", OLD)).done
    assert not (pool.host(2) / "var/lib/etcd/member").exists()
    assert (await pool.ask("create", NEW, "op-2")).done
    assert (await pool.ask("destroy", OLD)).done
    assert await pool.state(OLD) == "absent"
    assert pool.nodes()[1] == "cp-4"
    assert pool.ran(2, "kubeadm", "reset") == 1


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("kubelet stays", "the kubelet still runs"),
        ("containers stay", "containers still run"),
        ("files stay", "kubeadm reset left /etc/kubernetes/admin.conf"),
        ("sudo refuses", "exited with status 1 on"),
    ],
)
async def test_destroy_does_not_trust_exit_zero(pool, fault, said):
    (pool.host(2) / "fault").write_text(fault)
    reply = await pool.ask("destroy", OLD)
    assert not reply.done
    assert said in reply.message
    assert await pool.state(OLD) != "absent"


async def test_another_machine_at_the_address_is_not_reset(pool):
    reply = await pool.ask("destroy", OLD.but(system_uuid="another"))
    assert "system UUID differs" in reply.message
    assert pool.ran(2, "kubeadm") == 0


async def test_unreachable_and_unlisted_are_not_absent(pool):
    (pool.host(2) / "down").touch()
    for machine in (OLD, Machine(node="unlisted")):
        assert not (await pool.ask("destroy", machine)).done
        assert await pool.state(machine) is None


async def test_the_remote_shell_does_not_interpret_the_request(pool):
    odd = "a'b $(: >mark1); : >mark2 `: >mark3`"
    await pool.ask("create", Machine(node=odd, version=odd.replace(" ", "")))
    assert pool.ran(5, "/usr/local/sbin/install-kubernetes", odd.replace(" ", "")) == 1
    assert odd in (pool.folder / "hosts/nodes").read_text().splitlines()
    assert f"node/{odd}" in (pool.host(1) / "commands").read_text()
    assert not list(pool.folder.rglob("mark*"))
