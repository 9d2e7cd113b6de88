"""Renewing certificates that have expired already, the kubelets' too."""

from base64 import b64decode
from collections.abc import Sequence
from datetime import UTC, datetime

from offramp.cluster.cluster import Cluster
from offramp.cluster.planning import refuse
from offramp.distributions.kubeadm.objects import parse_settings
from offramp.hosts.certificates import host_certificates
from offramp.hosts.script import HostError
from offramp.kube.connection.credentials import Kubeconfig
from offramp.kube.nodes import ALL_NODES
from offramp.local.concurrency import gather_some
from offramp.model.control_plane import RENEW, CertificateReport, HostCertificates
from offramp.model.errors import BadInput
from offramp.model.kubernetes import Role
from offramp.model.node import Machine
from offramp.model.plan import Finding, Plan
from offramp.model.status import State
from offramp.model.wording import join_some
from offramp.outage.aftermath import await_nodes
from offramp.outage.hosts import Hosts, known_control_plane, with_named_hosts
from offramp.outage.lock import locked
from offramp.outage.own_run import OwnRun, until
from offramp.rules.certificates import replace_kubeconfigs, why_not_renewable

_API_SECONDS = 240


async def certificates_by_ssh(
    cluster: Cluster, named_hosts: Sequence[str]
) -> CertificateReport | None:
    if (ssh := cluster.ssh()) is None:
        return None
    known = await with_named_hosts(ssh, await cluster.diagnosis.control_plane.recall(), named_hosts)
    found = await _read(Hosts.of(cluster, known.distribution), known.machines)
    report = CertificateReport(cluster=cluster.config.cluster or known.cluster_uid[:8], hosts=found)
    return report if report.first else None


async def plan_for_expired(cluster: Cluster, named_hosts: Sequence[str]) -> Plan | None:
    """Returns None if nothing has expired, as far as ssh shows."""
    if (ssh := cluster.ssh()) is None:
        return None
    known, has_api = await known_control_plane(cluster)
    known = await with_named_hosts(ssh, known, named_hosts)
    if not known.machines and not has_api:
        cause = "the API does not answer, and nothing here says which the control plane's hosts are"
        raise BadInput(cause, "If its certificates have expired, name each with --host.")
    hosts, now = Hosts.of(cluster, known.distribution), datetime.now(UTC)
    if hosts.distribution.facts.why_it_cannot(RENEW):
        return None
    unwell = await _workers(cluster, known.machines, only_unwell=True) if has_api else []
    found = await _read(hosts, [*known.machines, *unwell])
    if not any(each.expiring(now) or each.is_half_renewed for each in found):
        return None
    plan = Plan(
        kind="etcd",
        cluster=cluster.config.cluster or known.cluster_uid[:8] or "unknown",
        cluster_uid=known.cluster_uid,
        distribution=known.distribution,
        summary="Renew the certificates that have expired",
        runs_here=RENEW,
    )
    plan.hosts = [m for m, host in zip(known.machines, found, strict=False) if not host.error]
    for host in found:
        names = join_some((each.name for each in host.expiring(now)), 12)
        state = host.error or (f"expired: {names}" if names else "none has expired")
        plan.details.append(Finding(kind=RENEW, name=host.host, message=state))
        if refusal := why_not_renewable(host, now):
            refuse(plan, host.host, refusal)
    steps = "renew and restart those machines together, and then each kubelet whose own has expired"
    plan.details.append(Finding(kind=RENEW, name="Steps", message=steps))
    return plan


async def renew_expired(cluster: Cluster, plan: Plan, run: OwnRun) -> None:
    hosts = Hosts.of(cluster, plan.distribution)
    steps, now = hosts.steps, datetime.now(UTC)
    async with locked({m.node: await hosts.ssh.reach(m) for m in plan.hosts}, run.by):
        found = dict(zip((m.node for m in plan.hosts), await _read(hosts, plan.hosts), strict=True))
        due = [m for m in plan.hosts if _needs_renewal(found[m.node], now)]
        run.enter("renew")
        for machine in due:
            await hosts.run(machine, steps.certificates("renew-expired"))
            run.note(f"renewed the certificates of {machine.node}")
        await _renew_kubelets(hosts, plan.hosts, plan.hosts[0], run)
        run.enter("restart")
        await gather_some(hosts.run(m, steps.certificates("restart-all")) for m in due)
        for machine in due:
            await hosts.run(machine, steps.certificates("prove-api-server"))
            run.note(f"{machine.node} presents its new certificates")
        text = (await hosts.run(plan.hosts[0], steps.certificates("admin-kubeconfig")))[
            "kubeconfig"
        ]

        async def fetch() -> object:
            return parse_settings(b64decode(text).decode())

        # The user's own kubeconfig has most likely expired too.
        async with Cluster.open(cluster.settings, Kubeconfig(fetch=fetch)) as admin:
            await until("the API", admin.identify, _API_SECONDS)
            run.enter("kubelets")
            workers = await _workers(admin, plan.hosts, only_unwell=False)
            unasked = await _renew_kubelets(hosts, workers, plan.hosts[0], run)
            silent = [*await await_nodes(admin, admin.kube.now(), unasked), *unasked]
            await gather_some(hosts.run(m, steps.certificates("finish-renewal")) for m in due)
            if due:
                run.warn(replace_kubeconfigs(plan.hosts[0].node))
            if silent:
                run.end(
                    State.INCOMPLETE, f"the API answers, but {join_some(silent)} is not proved well"
                )
            else:
                run.end(State.SUCCEEDED, "the API answers, and every Node is Ready")
            await run.store(admin)


def _needs_renewal(host: HostCertificates, now: datetime) -> bool:
    return host.is_half_renewed or any(each.is_renewable for each in host.expiring(now))


async def _workers(cluster: Cluster, others: Sequence[Machine], only_unwell: bool) -> list[Machine]:
    names = {each.node for each in others}
    nodes = (node for node in await ALL_NODES.fetch(cluster.kube) if node.name not in names)
    return [Machine.of(node, Role.WORKER) for node in nodes if not (only_unwell and node.ready)]


async def _read(hosts: Hosts, machines: Sequence[Machine]) -> list[HostCertificates]:
    async def read(machine: Machine) -> HostCertificates:
        try:
            script = hosts.steps.certificates("certificates")
            return host_certificates(machine.node, await hosts.run(machine, script))
        except HostError as error:
            return HostCertificates(host=machine.node, error=error.cause)

    return await gather_some(map(read, machines), 64)


async def _renew_kubelets(
    hosts: Hosts, machines: Sequence[Machine], signer: Machine, run: OwnRun
) -> list[str]:
    """Returns the machines that could not be asked."""
    found, steps = await _read(hosts, machines), hosts.steps

    async def renew(machine: Machine, host: HostCertificates) -> None:
        if any(each.name == "kubelet" for each in host.expiring(datetime.now(UTC))):
            issued = await hosts.run(signer, steps.certificates("issue-kubelet", machine.node))
            await hosts.run(machine, steps.certificates("install-kubelet", text=issued["pem"]))
            run.note(f"gave the kubelet of {machine.node} a new certificate")

    await gather_some((renew(*each) for each in zip(machines, found, strict=True)), 4)
    return [each.host for each in found if each.error]
