"""The parts of a plan that only an upgrade has: its versions, its checks and its snapshot."""

from collections.abc import Sequence

from offramp.cluster.cluster import Cluster
from offramp.cluster.planning import PlanOptions, if_allowed
from offramp.cluster.snapshots import choose_place
from offramp.etcd.snapshot import ANY_NAME, snapshot_name
from offramp.kube.deprecated_apis import deprecated_apis
from offramp.local.concurrency import gather_some
from offramp.model.maintenance_input import MaintenanceInput
from offramp.model.node import Victim
from offramp.model.plan import Finding, Plan
from offramp.model.upgrade import HostFacts, UpgradeCheck
from offramp.model.version import Version
from offramp.providers.provider import PLAN
from offramp.rules.group.version_skew import api_server_version
from offramp.rules.topology import Topology
from offramp.work.upgrade.checks import UpgradeChecks
from offramp.work.upgrade.versions import goes_first, why_path_is_unsafe


async def check_upgrade(
    cluster: Cluster,
    plan: Plan,
    given: MaintenanceInput,
    victims: Sequence[Victim],
    topology: Topology,
    options: PlanOptions,
) -> None:
    """`victims` are in the order in which they are to start."""
    if why := why_path_is_unsafe(given.versions, [victim.name for victim in victims], topology):
        plan.refusals.append(Finding(kind="version", name="VersionSkew", message=why))
        return
    target = Version.read(given.versions[-1])
    assert target is not None and plan.work is not None
    checks, runs_here = (
        UpgradeChecks(plan, target, given.ignore_checks),
        options.service_runs_here,
    )

    async def inspect(victim: Victim) -> HostFacts | None:
        server = str(api_server_version(topology, victim.name) or "")
        provider = cluster.provider(victim.provider or "", PLAN)
        return (
            await provider.inspect(victim.machine, given.versions[-1], server)
            if runs_here
            else None
        )

    facts = zip(victims, await gather_some(map(inspect, victims)), strict=True)
    hosts = {victim.name: found for victim, found in facts}
    checks.hosts(hosts)
    distribution = cluster.distribution_of(topology)
    await distribution.check_hosts(checks, hosts, topology)
    if (first := next((victim for victim in victims if victim.control_plane), None)) is None:
        return
    checks.removed_apis(await if_allowed(deprecated_apis(cluster.kube), "/metrics", []))
    checks.etcd(topology)
    version = plan.work.version
    is_due = goes_first(first.name, topology, version, await distribution.configured_version())
    if not (is_due or (plan.batch and plan.batch.later_versions)):
        return
    if not (topology.etcd and topology.etcd.probed) or UpgradeCheck.SNAPSHOT in given.ignore_checks:
        why = "as you asked" if topology.etcd and topology.etcd.probed else "having no way to etcd"
        message = f"Offramp takes no snapshot, {why}. Take one yourself first"
        plan.warnings.append(Finding(kind="snapshot", name="etcd", message=message))
        return
    if not (place := await choose_place(cluster, topology, first.name, options.has_own_disk)):
        checks.no_place_for_a_snapshot()
        return
    plan.work.snapshot_place = place
    plan.snapshot = (
        place.replace(ANY_NAME, snapshot_name(cluster.name, version)) if is_due else None
    )
