"""Asking each control-plane host what its etcd member has. This changes nothing."""

import asyncio
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from ipaddress import ip_address

from offramp.etcd.client import Route
from offramp.etcd.database import BeingWritten, read_database
from offramp.etcd.errors import EtcdError
from offramp.hosts.certificates import addresses_in
from offramp.hosts.script import HostError
from offramp.model.errors import Refused
from offramp.model.etcd import Member, address_url
from offramp.model.kubernetes import Role
from offramp.model.node import Machine
from offramp.model.recovery import Database, RecoveryRecord, SurveyedHost
from offramp.model.wording import join_some
from offramp.outage.hosts import Hosts
from offramp.providers.ssh.host import Host
from offramp.rules.etcd.probes import read_alarms
from offramp.rules.etcd.recovery import listed_members, member_of

_PEER_PORT, _READS = 2380, 3


async def survey(hosts: Hosts, machines: Sequence[Machine]) -> list[SurveyedHost]:
    """It also asks the machines that only the members' data or a recovery's record names."""
    found = list(await asyncio.gather(*(_ask(hosts, each) for each in machines)))
    records = (r for each in found for r in (each.open_record, each.last_record) if r)
    for record in sorted(records, key=lambda each: each.started_at)[-1:]:
        if record.onto and all(
            each.name != record.target.node or not each.answers for each in found
        ):
            hosts.ssh.destinations[record.target.node] = record.onto
            found = [each for each in found if each.name != record.target.node]
        new = [m for m in record.machines if all(each.name != m.node for each in found)]
        found += await asyncio.gather(*(_ask(hosts, each) for each in new))
    unknown = {
        member.hosts[0]: member.name or member.hosts[0]
        for member in listed_members(found)
        if member.hosts and not any(member_of(each, [member]) for each in found)
    }
    found += await asyncio.gather(*(_ask_member(hosts, *each) for each in unknown.items()))
    if len({each.authority for each in found if each.authority}) > 1:
        cause = (
            f"{join_some((h.name for h in found if h.authority), 7)} belong to different clusters"
        )
        raise Refused(cause, "Check --host and ssh_config.")
    return sorted(found, key=lambda each: each.name)


async def _ask_member(hosts: Hosts, address: str, name: str) -> SurveyedHost:
    return await _ask(hosts, Machine(node=name, role=Role.CONTROL_PLANE, addresses=[address]))


async def _ask(hosts: Hosts, machine: Machine) -> SurveyedHost:
    try:
        host = await hosts.ssh.reach(machine, side_by_side=True)
        answer = await host.run(hosts.steps.recovery("survey"))
        database = await _database(hosts, machine, host) if answer["database"] else None
    except HostError as error:
        return SurveyedHost(machine, silence=error.cause)
    has_no_data = "its data cannot be read" if answer["database"] else "it has no data"
    found = SurveyedHost(
        machine,
        is_control_plane=bool(answer["member"]),
        authority=answer["authority"],
        peer_url=answer["peer"] or _peer_url(answer["own"]),
        member_name=answer["member"],
        database=database,
        fault=answer.reason if database else has_no_data,
        runs_etcd=bool(answer["etcd"]),
        open_record=_record(machine, answer["open"]),
        last_record=_record(machine, answer["last"]),
        set_aside=tuple(answer.lines.get("aside", ())),
    )
    if found.runs_etcd and found.is_control_plane:
        with suppress(EtcdError, HostError):
            async with (await hosts.etcd(machine)).open() as client:
                found = replace(found, members=tuple(await client.members()))
                await client.read("health")
                found = replace(found, has_quorum=True)
    return found


async def _database(hosts: Hosts, machine: Machine, host: Host) -> Database | None:
    """A member that is writing is asked instead, since its file cannot be read in one piece."""

    async def read(offset: int, size: int) -> bytes:
        script = hosts.steps.recovery("read", str(offset), str(size))
        return b64decode((await host.run(script))["bytes"])

    for _ in range(_READS):
        with suppress(BeingWritten):
            return await read_database(read)
        with suppress(EtcdError, HostError):
            return await _as_reported(await hosts.etcd(machine))
    raise Refused(
        f"the member on {machine.node} is still writing its data, and does not say how far it is",
        "It may be starting, or have quorum. Run the command again.",
    )


async def _as_reported(route: Route) -> Database:
    async with route.open() as client:
        status = await client.status()
        members: list[Member] = []
        with suppress(EtcdError):  # A learner does not list them.
            members = await client.members()
    corrupt = (each.member_id for each in read_alarms(status.errors) if each.kind == "CORRUPT")
    return Database(status.revision, status.applied_index, tuple(members), tuple(corrupt))


def _peer_url(certificate: str) -> str:
    for address in sorted(addresses_in(certificate)):
        with suppress(ValueError):
            if not ip_address(address).is_loopback:
                return address_url(address, _PEER_PORT)
    return ""


def _record(machine: Machine, text: str) -> RecoveryRecord | None:
    try:
        return RecoveryRecord.model_validate_json(text) if text else None
    except ValueError:
        cause = (
            f"the record of a recovery in /var/lib/offramp/recovery on {machine.node} is damaged"
        )
        raise Refused(cause, "Move that file away.") from None
