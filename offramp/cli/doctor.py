"""`doctor`: tries everything that a removal will need, and says how to mend what fails."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import Literal

from offramp.cli.text import print_json, wrapped
from offramp.cli.where import Where
from offramp.files.settings import Settings
from offramp.host import programs
from offramp.host.commands import why_it_cannot_start
from offramp.host.folders import require_room
from offramp.kube.records import GROUP_RECORDS, REMOVALS, Unreadable
from offramp.kube.rights import RIGHTS, missing_verbs
from offramp.model.base import Model
from offramp.model.cluster import Role
from offramp.model.errors import OfframpError
from offramp.model.etcd import Distribution
from offramp.model.removal import Machine
from offramp.model.wording import count, some
from offramp.reach import Reach
from offramp.rules.alarms import DISARM, describe_alarm
from offramp.rules.quorum import tally
from offramp.rules.topology import Topology
from offramp.site import Site
from offramp.temporal.operations import pollers


class Check(Model):
    name: str
    result: Literal["ok", "warning", "failed"]
    message: str
    remedy: str = ""


class Report(Model):
    ok: bool
    cluster: str | None = None
    distribution: str | None = None
    etcd_access: str | None = None
    checks: list[Check]


async def examine(where: Where) -> int:
    async with Reach.open(*where.cluster) as reach:
        report = Report(ok=True, checks=[])
        for name, checks in (
            ("kubernetes", _cluster(reach, report)),
            ("temporal", _temporal(reach)),
        ):
            try:
                report.checks += [check async for check in checks]
            except OfframpError as error:
                report.checks.append(_failed(name, error))
                if not report.cluster and not reach.settings.config.cluster:
                    break
        report.checks += _commands(reach.settings)
    report.ok = all(check.result != "failed" for check in report.checks)
    if where.json:
        print_json(report)
    for check in () if where.json else report.checks:
        mark = {"ok": "✓", "warning": "!", "failed": "✗"}[check.result]
        print(
            "\n".join(
                wrapped(check.message, f"{mark} {check.name:<12}") + wrapped(check.remedy, " " * 14)
            )
        )
    return 0 if report.ok else 1


def _failed(name: str, error: OfframpError) -> Check:
    return Check(name=name, result="failed", message=error.cause, remedy=error.remedy)


async def _cluster(reach: Reach, report: Report) -> AsyncIterator[Check]:
    site = await reach.site()
    topology = await site.with_etcd(await site.topology())
    report.cluster, report.distribution = site.name, topology.distribution
    report.etcd_access = "external" if site.etcd.external else topology.etcd_access or None
    server = (await site.kube.credentials()).server
    flavour = topology.distribution.replace("unknown", "an unknown distribution")
    nodes = count(len(topology.nodes), "Node")
    message = f"cluster {site.name} at {server}: {flavour} {topology.server_version}, {nodes}"
    yield Check(name="kubernetes", result="ok", message=message)
    rights = await _rights(site, topology)
    for check in [*rights, *_etcd(site, topology)]:
        yield check
    if management := site.management:
        machines = await management.machines(management.fresh)
        api = (await management.scopes()).machines.resource.api
        message = (
            f"Cluster {management.provider.cluster} has {count(len(machines), 'Machine')}, by {api}"
        )
        yield Check(name="cluster-api", result="ok" if machines else "failed", message=message)
    for check in await _provider_status(site, topology):
        yield check
    if all(check.result != "failed" for check in rights):
        removals, unreadable = await REMOVALS.listing(site.kube)
        for lease in unreadable + (await GROUP_RECORDS.listing(site.kube))[1]:
            yield _failed("records", Unreadable(lease))
        for record in removals:
            target = record.victim.target
            remedy = f"To follow it or take it up: offramp remove {target}"
            yield Check(
                name="operations",
                result="warning",
                message=f"{target} is being removed",
                remedy=remedy,
            )
        if held := await site.membership.read():
            message = f"{held.value.workflow_id} on {held.value.server} holds the membership lock"
            yield Check(
                name="lock",
                result="warning",
                message=message,
                remedy="If it is over: offramp unlock",
            )


async def _provider_status(site: Site, topology: Topology) -> list[Check]:
    """Asks each provider's `status` about one Node, which changes nothing."""
    checks = []
    node = next((node for node in topology.nodes if node.ready), None)
    for name, provider in site.config.providers.items():
        if (
            not node
            or not provider.status
            or why_it_cannot_start(provider.status, site.settings.folder)
        ):
            continue
        role = Role.CONTROL_PLANE if topology.may_be_control_plane(node) else Role.WORKER
        checked = await site.commands("doctor").check_status(name, Machine.of(node, role))
        if checked.refusal:
            checks.append(_failed("providers", checked.refusal))
        elif checked.warning:
            checks.append(Check(name="providers", result="warning", message=checked.warning))
        else:
            message = f"provider {name} says that {node.name} is {checked.power}"
            checks.append(Check(name="providers", result="ok", message=message))
    return checks


async def _rights(site: Site, topology: Topology) -> list[Check]:
    needed = [
        r for r in RIGHTS if "k0s" not in r.group or topology.distribution is Distribution.K0S
    ]
    lacking = await asyncio.gather(*(missing_verbs(site.kube, right) for right in needed))
    return [
        Check(
            name="rights",
            result="warning" if right.optional else "failed",
            message=f"may not {', '.join(verbs)} {right.path}"
            + (f" in {right.namespace}" if right.namespace else "")
            + f", to {right.why}",
            remedy="To see the roles that grant it: offramp install --print",
        )
        for right, verbs in zip(needed, lacking, strict=True)
        if verbs
    ] or [Check(name="rights", result="ok", message="all that a removal and a rollout need")]


def _etcd(site: Site, topology: Topology) -> Iterator[Check]:
    if topology.etcd_trouble:
        yield _failed("etcd", topology.etcd_trouble)
    if site.etcd.external:
        yield Check(
            name="etcd", result="ok", message="external, as configured: its members are left alone"
        )
    if (view := topology.etcd) is None:
        return
    voters, leader = tally(view.voters), view.member(view.leader)
    healthy = f"{voters.healthy} of {count(voters.voters, 'voter')} healthy"
    message = f"reached by {topology.etcd_access}: {healthy}"
    message += f", leader {leader.label}" if leader else ""
    if voters.tolerated < 0:
        yield Check(
            name="etcd",
            result="failed",
            message=f"{message}: no quorum",
            remedy="Bring members back.",
        )
    elif not view.probed:
        remedy = "Without a way to etcd in offramp.yaml, a leader's removal costs an election."
        yield Check(name="etcd", result="warning", message=message, remedy=remedy)
    else:
        yield Check(name="etcd", result="ok", message=message)
    for alarm in view.alarms:
        yield Check(
            name="etcd", result="failed", message=describe_alarm(view, alarm), remedy=DISARM
        )
    for member in view.members:
        try:
            node = topology.links.node_of(member)
        except OfframpError as doubt:
            yield _failed("etcd", doubt)
            continue
        target = node.name if node else f"member/{member.id}"
        if not member.healthy:
            remedy = f"Mend it, or: offramp remove {target}"
            yield Check(
                name="etcd",
                result="warning",
                message=f"{member.label} {member.fault}",
                remedy=remedy,
            )
        elif node is None:
            yield Check(
                name="etcd",
                result="ok",
                message=f"{member.label} is not a Node; its target is {target}",
            )


async def _temporal(reach: Reach) -> AsyncIterator[Check]:
    session = await reach.session()
    if session.embedded:
        require_room(session.embedded.folder)
        message = f"embedded, started on demand; its data is in {session.embedded.folder}"
        if not programs.find(programs.TEMPORAL):
            message += "; the first operation downloads the Temporal program"
        if session.may_have_open_operations:
            await session.client()
            message += f"; it is running, with its UI at {session.ui}"
        yield Check(name="temporal", result="ok", message=message)
        return
    client = await session.client()
    address = f"{client.service_client.config.target_host}, namespace {client.namespace}"
    if workers := await pollers(client, await reach.cluster()):
        yield Check(
            name="temporal",
            result="ok",
            message=f"{address}; {count(len(workers), 'worker')} seen lately",
        )
    else:
        message = f"{address}; no worker serves this cluster"
        yield Check(
            name="temporal", result="failed", message=message, remedy="Start one: offramp worker"
        )


def _commands(settings: Settings) -> list[Check]:
    config = settings.config
    commands = {f"hook {hook.name}": hook.command for hook in config.hooks}
    for name, provider in config.providers.items():
        actions = {
            "create": provider.create,
            "destroy": provider.destroy,
            "status": provider.status,
        }
        commands |= {f"provider {name}, {action}": argv for action, argv in actions.items() if argv}
    checks = [
        Check(
            name="commands",
            result="failed",
            message=f"{label}: cannot run {command[0]}: {why}",
            remedy="Check its path, which is relative to offramp.yaml, and chmod +x it.",
        )
        for label, command in commands.items()
        if (why := why_it_cannot_start(command, settings.folder))
    ]
    if commands and not checks:
        checks = [
            Check(
                name="commands",
                result="ok",
                message=f"{count(len(commands), 'command')} found; only a provider's status is run",
            )
        ]
    if config.default_provider:
        return [
            *checks,
            Check(
                name="providers",
                result="ok",
                message=f"{some(config.providers, 9)}; default {config.default_provider}",
            ),
        ]
    message = "no default, so a removed node's machine stays on"
    return [
        *checks,
        Check(
            name="providers",
            result="warning",
            message=message,
            remedy="Set defaultProvider in offramp.yaml.",
        ),
    ]
