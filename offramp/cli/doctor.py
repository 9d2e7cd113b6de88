"""`doctor`: checks everything that an operation needs, and says how to fix what fails."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from offramp.cli import reports
from offramp.cli.options import GlobalOptions
from offramp.cli.text import wrapped
from offramp.cluster.cluster import Cluster
from offramp.cluster.gates import why_gate_is_closed
from offramp.cluster.planning import if_allowed
from offramp.cluster.reports import certificate_report
from offramp.files.settings import Settings
from offramp.kube.api import Kube
from offramp.kube.authorization import POLICY
from offramp.kube.grants import own_name
from offramp.kube.records import GROUP_RECORDS, NODE_CLAIMS, UnreadableRecord
from offramp.kube.resources import POLICIES
from offramp.kube.rights import K0S_RIGHTS, KUBEADM_RIGHTS, RIGHTS, missing_verbs
from offramp.local import programs
from offramp.local.commands import why_it_cannot_start
from offramp.local.concurrency import gather_some
from offramp.local.folders import require_room
from offramp.model.base import Model
from offramp.model.control_plane import EXPIRES_SOON, CertificateReport
from offramp.model.errors import OfframpError
from offramp.model.etcd import describe_access
from offramp.model.kubernetes import Node, Role
from offramp.model.node import Machine
from offramp.model.provider import STATUS
from offramp.model.wording import count, join_some
from offramp.operations.connections import Connections
from offramp.providers.ssh.config import SshConfig
from offramp.rules.etcd.alarms import alarm_remedy, describe_alarm
from offramp.rules.etcd.quorum import count_voters
from offramp.rules.group.version_skew import api_server_versions
from offramp.rules.node.availability import describe_claim
from offramp.rules.policy.windows import why_closed
from offramp.rules.topology import Topology
from offramp.temporal.operations import pollers
from offramp.work.upgrade.versions import what_is_half_upgraded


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


def _ok(name: str, message: str) -> Check:
    return Check(name=name, result="ok", message=message)


def _warning(name: str, message: str, remedy: str = "") -> Check:
    return Check(name=name, result="warning", message=message, remedy=remedy)


def _failed(name: str, message: str, remedy: str = "") -> Check:
    return Check(name=name, result="failed", message=message, remedy=remedy)


def _error(name: str, error: OfframpError) -> Check:
    return _failed(name, error.cause, error.remedy)


async def run(options: GlobalOptions, fleet: Path | None = None) -> int:
    return await reports.report(options, fleet, _examine, _describe, lambda found: found.ok)


async def _examine(connections: Connections) -> Report:
    report = Report(ok=True, checks=[])
    parts = {
        "kubernetes": _check_cluster(connections, report),
        "temporal": _check_temporal(connections),
    }
    for name, checks in parts.items():
        try:
            report.checks += [check async for check in checks]
        except OfframpError as error:
            report.checks.append(_error(name, error))
            if not report.cluster and not connections.settings.config.cluster:
                break
    if not connections.service or connections.settings.file:
        report.checks += _check_commands(connections.settings)
    report.ok = all(check.result != "failed" for check in report.checks)
    return report


def _describe(report: Report) -> Iterator[str]:
    for check in report.checks:
        mark = {"ok": "✓", "warning": "!", "failed": "✗"}[check.result]
        yield from wrapped(check.message, f"{mark} {check.name:<12}")
        yield from wrapped(check.remedy, " " * 14)


async def _check_cluster(connections: Connections, report: Report) -> AsyncIterator[Check]:
    cluster = await connections.cluster()
    topology = await cluster.with_etcd(await cluster.topology())
    report.cluster, report.distribution = cluster.name, topology.distribution.name
    report.etcd_access = "external" if cluster.etcd.external else topology.etcd_access or None
    server = (await cluster.kube.credentials()).server
    flavour = topology.distribution.name.replace("unknown", "an unknown distribution")
    size = f"{topology.server_version}, {count(len(topology.nodes), 'Node')}"
    yield _ok("kubernetes", f"cluster {cluster.name} at {server}: {flavour} {size}")
    if cluster.settings.file and not cluster.config.cluster_uid:
        message = "offramp.yaml would work on any cluster that the kubeconfig leads to"
        yield _warning("cluster", message, f"Add this line to it: clusterUid: {cluster.uid}")
    for message in what_is_half_upgraded(topology):
        remedy = f"To finish: offramp upgrade {max(api_server_versions(topology))}"
        yield _warning("versions", f"an upgrade is half done: {message}", remedy)
    if not topology.distribution.has_shell:
        name = topology.distribution.name
        what = "the providers ssh and pod do not work there"
        remedy = "Give a provider commands that run the distribution's own tool."
        yield _warning(name, f"{name.capitalize()} has no shell, so {what}", remedy)
    rights = await _check_rights(cluster, topology)
    for check in [*rights, *_check_etcd(cluster, topology)]:
        yield check
    if not topology.distribution.left_to_the_cloud:
        for check in _check_certificates(await certificate_report(cluster, may_start_pod=False)):
            yield check
    if management := cluster.management:
        machines = await management.machines(management.fresh)
        api = (await management.scopes()).machines.resource.api
        message = f"Cluster {management.provider.cluster} has {count(len(machines), 'Machine')}"
        yield (_ok if machines else _failed)("cluster-api", f"{message}, by {api}")
    async for check in _check_providers(cluster, topology):
        yield check
    async for check in _check_policy(cluster):
        yield check
    if any(check.result == "failed" for check in rights):
        return
    claims, unreadable = await NODE_CLAIMS.listing(cluster.kube)
    for lease in unreadable + (await GROUP_RECORDS.listing(cluster.kube))[1]:
        yield _error("records", UnreadableRecord(lease))
    for claim in claims:
        target = claim.victim.target
        if claim.is_maintenance:
            yield _warning(
                "operations", f"{target}: {describe_claim(claim)}", f"See: offramp status {target}"
            )
        else:
            remedy = f"To follow it or take it up: offramp remove {target}"
            yield _warning("operations", f"{target} is being removed", remedy)
    if held := await cluster.membership_lock.read():
        message = f"{held.value.workflow_id} on {held.value.server} holds the membership lock"
        yield _warning("lock", message, "If it is over: offramp unlock")


def _check_certificates(report: CertificateReport) -> Iterator[Check]:
    if first := report.first:
        host, soonest = first
        message = f"the first to expire is {soonest.name} on {host}, on {soonest.expires_at:%F}"
        if soonest.expires_at - datetime.now(UTC) < EXPIRES_SOON:
            yield _warning("certs", message, "To renew: offramp certs renew")
        else:
            yield _ok("certs", message)


async def _check_policy(cluster: Cluster) -> AsyncIterator[Check]:
    config, kube = cluster.config, cluster.kube
    if config.windows or config.freezes:
        closed = why_closed(config.windows, config.freezes, kube.now(), "")
        yield _ok("windows", closed.message if closed else "nodes may be disrupted now")
    for gate in config.gates:
        why = await why_gate_is_closed(kube, gate)
        yield (
            _warning("gates", f"{gate.name} is closed: {why}")
            if why
            else _ok("gates", f"{gate.name} passes")
        )
    if config.needs_grants:
        if await if_allowed(_has_policy(kube), "", []) is False:
            message = "the admission policy is missing, so a grant could name any user"
            yield _failed("grants", message, "Install it: offramp install --authorization")
        else:
            yield _ok("grants", f"starts and overrides need grants; you are {await own_name(kube)}")


async def _has_policy(kube: Kube) -> bool:
    return await kube.get(POLICIES, POLICY) is not None


async def _check_providers(cluster: Cluster, topology: Topology) -> AsyncIterator[Check]:
    """Only the `status` command is tried, because it is the one that changes nothing."""
    node = next((node for node in topology.nodes if node.ready), None)
    for name, config in cluster.config.providers.items():
        folder, commands = cluster.settings.folder, config.commands.values()
        can_say = config.can(STATUS)
        if not node or not can_say or any(why_it_cannot_start(c, folder) for c in commands):
            continue
        if isinstance(config, SshConfig):
            for each in await _check_hosts(cluster, name, topology):
                yield each
            continue
        check = await cluster.provider(name, "doctor").check(_machine(node, topology), [STATUS])
        if check.refusal:
            yield _error("providers", check.refusal)
        elif check.warning:
            yield _warning("providers", check.warning)
        else:
            yield _ok("providers", f"provider {name} says that {node.name} is {check.state}")


def _machine(node: Node, topology: Topology) -> Machine:
    return Machine.of(
        node, Role.CONTROL_PLANE if topology.may_be_control_plane(node) else Role.WORKER
    )


async def _check_hosts(cluster: Cluster, name: str, topology: Topology) -> list[Check]:
    provider, nodes = cluster.provider(name, "doctor"), topology.nodes
    if refusal := (await provider.check(None, ())).refusal:
        return [_error("providers", refusal)]
    results = await gather_some((provider.check(_machine(n, topology), ()) for n in nodes), 64)
    refusals = {n.name: r.refusal for n, r in zip(nodes, results, strict=True) if r.refusal}
    reached = f"provider {name} reaches {len(nodes) - len(refusals)} of {count(len(nodes), 'host')}"
    reached += f", and not {join_some(refusals, 10)}" if refusals else ""
    checks = [_warning("hosts", f"{n}: {why.cause}", why.remedy) for n, why in refusals.items()]
    return [(_warning if refusals else _ok)("hosts", reached), *checks[:10]]


async def _check_rights(cluster: Cluster, topology: Topology) -> list[Check]:
    needed = [right for right in RIGHTS if right not in K0S_RIGHTS]
    needed += cluster.distribution_of(topology).rights
    missing = await asyncio.gather(*(missing_verbs(cluster.kube, right) for right in needed))
    checks = []
    for right, verbs in zip(needed, missing, strict=True):
        if verbs:
            where = f" in {right.namespace}" if right.namespace else ""
            message = f"may not {', '.join(verbs)} {right.path}{where}, to {right.why}"
            remedy = (
                "The Role in deploy/kubeadm grants it, and so does offramp install."
                if right in KUBEADM_RIGHTS
                else "To see the roles that grant it: offramp install --print"
            )
            checks.append((_warning if right.optional else _failed)("rights", message, remedy))
    return checks or [_ok("rights", "all that Offramp needs")]


def _check_etcd(cluster: Cluster, topology: Topology) -> Iterator[Check]:
    if topology.etcd_error:
        yield _error("etcd", topology.etcd_error)
    if cluster.etcd.external:
        yield _ok("etcd", "external, as configured: its members are left alone")
    elif topology.distribution.left_to_the_cloud:
        yield _ok("etcd", f"{topology.distribution} runs it, and the rest of the control plane")
    if (view := topology.etcd) is None:
        return
    voters, leader = count_voters(view.voters), view.member(view.leader)
    healthy = f"{voters.healthy} of {count(voters.voters, 'voter')} healthy"
    message = f"reached {describe_access(topology.etcd_access)}: {healthy}"
    message += f", leader {leader.label}" if leader else ""
    if voters.tolerated < 0:
        yield _failed("etcd", f"{message}: no quorum", "Bring members back.")
    elif not view.probed:
        remedy = "Without a way to etcd in offramp.yaml, a leader's removal costs an election."
        yield _warning("etcd", message, remedy)
    else:
        yield _ok("etcd", message)
    for alarm in view.alarms:
        yield _failed("etcd", describe_alarm(view, alarm), alarm_remedy(view))
    for member in view.members:
        try:
            node = topology.matcher.node_of(member)
        except OfframpError as error:
            yield _error("etcd", error)
            continue
        target = node.name if node else f"member/{member.id}"
        if not member.healthy:
            remedy = f"Mend it, or: offramp remove {target}"
            margin = ", so etcd cannot lose another member" * (voters.tolerated == 0)
            yield _warning("etcd", f"{member.label} {member.fault}{margin}", remedy)
        elif node is None:
            yield _ok("etcd", f"{member.label} is not a Node; its target is {target}")


async def _check_temporal(connections: Connections) -> AsyncIterator[Check]:
    session = await connections.session()
    if session.embedded:
        require_room(session.embedded.folder)
        message = f"embedded, started on demand; its data is in {session.embedded.folder}"
        if not programs.find(programs.TEMPORAL):
            message += "; the first operation downloads the Temporal program"
        if session.may_have_open_operations:
            await session.client()
            message += f"; it is running, with its UI at {session.ui}"
        yield _ok("temporal", message)
        return
    client = await session.client()
    address = f"{client.service_client.config.target_host}, namespace {client.namespace}"
    if service := connections.service:
        address = f"through the API server to the service in the namespace {service.namespace}"
    if workers := await pollers(client, await connections.cluster_name()):
        yield _ok("temporal", f"{address}; {count(len(workers), 'worker')} seen lately")
    else:
        message = f"{address}; no worker serves this cluster"
        yield _failed("temporal", message, "Start one: offramp worker")


def _check_commands(settings: Settings) -> Iterator[Check]:
    config = settings.config
    commands = {f"hook {hook.name}": hook.command for hook in config.hooks}
    commands |= {
        f"action {name}": action.command
        for name, action in config.actions.items()
        if action.command
    }
    for name, provider in config.providers.items():
        commands |= {f"provider {name}, {action}": c for action, c in provider.commands.items()}
    remedy = "Check its path, which is relative to offramp.yaml, and chmod +x it."
    failures = [
        _failed("commands", f"{label}: cannot run {command[0]}: {why}", remedy)
        for label, command in commands.items()
        if (why := why_it_cannot_start(command, settings.folder))
    ]
    yield from failures
    if commands and not failures:
        found = count(len(commands), "command")
        yield _ok("commands", f"found the programs for {found} in offramp.yaml")
    if default := config.default_provider:
        yield _ok("providers", f"configured: {join_some(config.providers, 9)}; default {default}")
    elif len(config.providers) == 1:
        (only,) = config.providers
        yield _ok("providers", f"{only} does the work on hosts, and removals only with --provider")
    else:
        message = "no default, so Offramp can neither reboot nor destroy a machine"
        yield _warning("providers", message, "Set defaultProvider in offramp.yaml.")
