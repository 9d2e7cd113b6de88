"""Backups and defragmentation, against a real etcd."""

import json
import os
import stat
from datetime import UTC, datetime
from pathlib import Path

import pytest
from etcd3aio._protobuf import AlarmRequest

from offramp.etcd.database import BeingWritten, read_database
from offramp.kube.records import POLICY_RECORDS
from offramp.kube.resources import MAINTENANCE_POLICIES
from offramp.lab.flavour import Flavour
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually

pytestmark = pytest.mark.faults


async def waste_space(machine, megabytes):
    async with machine.etcd_client() as client:
        for _ in range(megabytes):
            await client.kv.put("/waste", bytes(1 << 20))
        revision = (await client.kv.delete("/waste")).header.revision
        await client.compact(revision)


async def status(world):
    return json.loads((await world.cli("etcd", "status", "--output=json")).out)


async def test_a_backup_is_private_opens_a_gate_and_prunes_only_after_it_is_proved(world):
    members, worker = await world.control_plane(), await world.a_worker()
    place = world.folder / "backups"
    gates = [{"name": "backed-up", "backupWithin": "1h"}]
    await world.configure(backups={"to": str(place), "keep": 1}, gates=gates)
    reboot = await world.maintain("reboot", worker)
    assert "etcd has no backup" in (await blocked(reboot, "gate")).blockers[0].message
    assert (await world.cli("etcd", "backup", "--yes")).status == 0
    assert (await ended(reboot)).state == "succeeded"
    first = Path((last := (await status(world))["lastBackup"])["place"]) / last["name"]
    assert [stat.S_IMODE(each.stat().st_mode) for each in (place, first)] == [0o700, 0o600]
    told = await world.tool("etcdctl", "snapshot", "status", first, "--write-out=json")

    async def read(offset, size):
        return first.read_bytes()[offset : offset + size]

    database = await read_database(read)
    assert database.revision == json.loads(told.out)["revision"] >= last["revision"]
    assert {m.name for m in database.members} == {m.name for m in members}

    (place / "mine.db").touch()
    assert (await world.cli("etcd", "backup", "--yes")).status == 0
    assert not first.exists() and len(list(place.glob("*.db"))) == 2

    elsewhere = await world.cli("etcd", "backup", "--yes", "--to=elsewhere")
    assert elsewhere.status == 0 and len(list(world.folder.glob("elsewhere/*.db"))) == 1
    assert len((await world.offramp.history("etcd/backup")).runs) == 3
    plan = await world.offramp.control_plane.plan_backup()
    forged = await world.offramp.control_plane.back_up(plan.but(backup_place=str(world.folder)))
    await ended(forged, "refused")


async def test_no_revision_is_read_from_a_file_that_its_member_is_writing(world):
    member, *_ = await world.control_plane()

    def now(offset, size):
        with (member.folder / "etcd/member/snap/db").open("rb") as file:
            return os.pread(file.fileno(), size, offset)

    async def after_a_commit(offset, size):
        before = now(0, 8192)
        async with member.etcd_client() as client:
            await client.kv.put("/busy", "")
        await eventually(lambda: now(0, 8192) != before)
        return now(offset, size)

    with pytest.raises(BeingWritten):
        await read_database(after_a_commit)


async def test_members_are_defragmented_one_at_a_time_with_the_leader_last(world):
    leader, *_ = await world.control_plane()
    await waste_space(leader, 110)
    await eventually(lambda: all_have(world, lambda m: m["unusedBytes"] > 100 << 20))
    await world.policy("p", "defragment", when={"unusedSpace": "45%"}, selector={})
    await eventually(lambda: all_have(world, lambda m: 0 < m["sizeBytes"] < 20 << 20))
    batch = await ended(await world.offramp.operation("batch/policy-p"))
    assert [row.name for row in batch.progress.nodes][-1] == leader.name
    assert batch.state == "succeeded" and not any(node.cordoned for node in await world.nodes())


async def all_have(world, wanted):
    return all(map(wanted, (await status(world))["members"]))


async def test_defragmenting_gets_etcd_out_of_nospace(world):
    leader, full, _ = await world.control_plane()
    await waste_space(leader, 20)
    async with leader.etcd_client() as link:
        alarm = AlarmRequest(action="ACTIVATE", memberID=int(full.member_id, 16), alarm="NOSPACE")
        await link.maintenance._stub.Alarm(alarm)
    world.spoiled = True
    assert "offramp etcd defrag" in (await world.cli("etcd", "status")).text
    assert (await world.cli("etcd", "backup", "--yes", "--to=first")).status == 0
    ran = await world.cli("etcd", "defrag", "--yes")
    assert ran.status == 0 and f"moved etcd leadership from {leader.name}" in ran.text
    assert (await status(world))["alarms"] == []
    assert await all_have(world, lambda member: member["sizeBytes"] < 15 << 20)
    assert "etcd/defragment" in (await world.cli("history")).text


async def test_a_policy_backs_up_on_its_schedule_and_a_failure_does_not_stop_it(world):
    (place := world.folder / "backups").write_text("a file, where a folder should be")
    await world.configure(backups={"to": str(place)})
    await world.policy("p", "backup", when={"schedule": "0 0 1 1 *", "timeZone": "UTC"})
    await world.shows(MAINTENANCE_POLICIES, "p", "Ready", reason="Idle")

    async def ends(state):
        long_ago = datetime(2020, 6, 1, tzinfo=UTC)
        await POLICY_RECORDS.update(world.kube, "p", lambda old: old.but(checked_at=long_ago))

        async def has_ended():
            return (await POLICY_RECORDS.read(world.kube, "p")).value.last_run.endswith(state)

        await eventually(has_ended)

    await ends("failed")
    place.unlink()
    await ends("succeeded")
    assert len(list(place.glob("*.db"))) == 1


@pytest.mark.lab(flavour=Flavour.K3S)
async def test_a_distributions_own_way_is_named(world):
    ways = {"backup": "k3s etcd-snapshot save", "recover": "k3s server --cluster-reset"}
    for verb, way in ways.items():
        ran = await world.cli("etcd", verb, "--yes")
        assert ran.status == 3 and way in ran.text
    assert "k3s certificate rotate" in (await world.cli("certs", "renew", "--yes")).text
