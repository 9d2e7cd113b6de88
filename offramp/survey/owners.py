"""What a victim's owner, a NodeGroup or Cluster API, has to say about its removal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from offramp.kube import facts
from offramp.kube.groups import ALL_GROUPS, RECORDED_GROUPS, declared
from offramp.kube.resources import NAMESPACES
from offramp.kube.watch import Scope
from offramp.model.cluster_api import (
    EXCLUDE_DRAIN,
    EXCLUDE_VOLUMES,
    DrainRule,
    Managed,
    ManagedCluster,
)
from offramp.model.errors import Trouble
from offramp.model.group import NodeGroup
from offramp.model.limits import Inherited
from offramp.model.removal import Victim
from offramp.providers.cluster_api import Management, Reader
from offramp.rules.cluster_api import inherit, is_paused, rules_for
from offramp.site import Site

_NAMESPACES = Scope(NAMESPACES, facts.labelled)


class Paused(Trouble):
    kind = "pause"
    subject = "cluster-api"


@dataclass(frozen=True)
class Wishes:
    inherited: Inherited
    lineage: Sequence[Managed] = ()
    paused: Paused | None = None
    rules: Sequence[DrainRule] = ()
    namespaces: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @property
    def no_drain(self) -> bool:
        return any(EXCLUDE_DRAIN in machine.annotations for machine in self.lineage[:1])

    @property
    def no_volumes(self) -> bool:
        return any(EXCLUDE_VOLUMES in machine.annotations for machine in self.lineage[:1])


def inherited_from(group: NodeGroup | None) -> Inherited:
    if group is None or group.spec is None:
        return Inherited()
    return Inherited(source=f"group/{group.name}", limits=group.spec.deletion.only_limits())


def management_of(site: Site) -> Management:
    if site.management is None:
        raise Trouble(
            "this worker's configuration has no cluster-api provider",
            "Put it back in offramp.yaml, and restart the worker.",
        )
    return site.management


def why_paused(machine: Managed, cluster: ManagedCluster | None) -> Paused | None:
    if cluster and is_paused(machine, cluster):
        what = "its Cluster" if cluster.paused else str(machine)
        return Paused(f"Cluster API has paused {what}", "Unpause it there.")
    return None


async def wishes(
    site: Site, victim: Victim, known: Inherited, here: Reader, there: Reader
) -> Wishes:
    """`here` reads the workload cluster, `there` the management cluster."""
    if victim.owner:
        management = management_of(site)
        if (
            machine := await management.machine(victim.owner.name, victim.owner.uid, there)
        ) is None:
            return Wishes(known)
        lineage, cluster = await management.lineage(machine, there), await management.cluster(there)
        all_rules = await there((await management.scopes()).rules)
        rules = rules_for(machine, cluster.labels if cluster else {}, all_rules)
        by_namespace = any(str(selector) for rule in rules for _, selector in rule.pods)
        namespaces = dict(await here(_NAMESPACES)) if by_namespace else {}
        return Wishes(
            inherit(known, lineage), lineage, why_paused(machine, cluster), rules, namespaces
        )
    if victim.group:
        group = declared(await here(ALL_GROUPS), await here(RECORDED_GROUPS)).get(victim.group)
        if group and group.spec:
            return Wishes(inherited_from(group))
    return Wishes(known)
