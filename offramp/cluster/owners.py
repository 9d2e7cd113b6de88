"""The removal settings that a machine inherits from its NodeGroup or from Cluster API."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from offramp.cluster.cluster import Cluster
from offramp.kube import parse
from offramp.kube.groups import ALL_GROUPS, RECORDED_GROUPS, declared
from offramp.kube.resources import NAMESPACES
from offramp.kube.watch import Scope
from offramp.model.cluster_api import (
    EXCLUDE_DRAIN,
    EXCLUDE_VOLUMES,
    ClusterApiCluster,
    ClusterApiObject,
    DrainRule,
)
from offramp.model.errors import RetryableError
from offramp.model.group import NodeGroup
from offramp.model.limits import InheritedLimits
from offramp.model.node import Victim
from offramp.providers.cluster_api.management import ManagementCluster, Reader
from offramp.rules.cluster_api import inherit, is_paused, rules_for

_NAMESPACES = Scope(NAMESPACES, parse.labelled)


class Paused(RetryableError):
    kind = "pause"
    subject = "cluster-api"


@dataclass(frozen=True)
class OwnerSettings:
    inherited: InheritedLimits
    owner_chain: Sequence[ClusterApiObject] = ()
    paused: Paused | None = None
    rules: Sequence[DrainRule] = ()
    namespaces: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @property
    def no_drain(self) -> bool:
        return any(EXCLUDE_DRAIN in machine.annotations for machine in self.owner_chain[:1])

    @property
    def no_volumes(self) -> bool:
        return any(EXCLUDE_VOLUMES in machine.annotations for machine in self.owner_chain[:1])


def inherited_from(group: NodeGroup | None) -> InheritedLimits:
    if group is None or group.spec is None:
        return InheritedLimits()
    return InheritedLimits(source=f"group/{group.name}", limits=group.spec.deletion.only_limits())


def management_of(cluster: Cluster) -> ManagementCluster:
    if cluster.management is None:
        raise RetryableError(
            "this worker's configuration has no cluster-api provider",
            "Put it back in offramp.yaml, and restart the worker.",
        )
    return cluster.management


def why_paused(
    machine: ClusterApiObject, cluster_object: ClusterApiCluster | None
) -> Paused | None:
    if cluster_object and is_paused(machine, cluster_object):
        what = "its Cluster" if cluster_object.paused else str(machine)
        return Paused(f"Cluster API has paused {what}", "Unpause it there.")
    return None


async def read_owner_settings(
    cluster: Cluster, victim: Victim, known: InheritedLimits, here: Reader, there: Reader
) -> OwnerSettings:
    """`here` reads the workload cluster, and `there` reads the management cluster."""
    if victim.owner:
        management = management_of(cluster)
        if (machine := await management.machine(victim.owner, there)) is None:
            return OwnerSettings(known)
        owner_chain = await management.owner_chain(machine, there)
        cluster_object = await management.cluster(there)
        all_rules = await there((await management.scopes()).rules)
        rules = rules_for(machine, cluster_object.labels if cluster_object else {}, all_rules)
        by_namespace = any(str(selector) for rule in rules for _, selector in rule.pods)
        namespaces = dict(await here(_NAMESPACES)) if by_namespace else {}
        paused = why_paused(machine, cluster_object)
        return OwnerSettings(inherit(known, owner_chain), owner_chain, paused, rules, namespaces)
    if victim.group:
        group = declared(await here(ALL_GROUPS), await here(RECORDED_GROUPS)).get(victim.group)
        if group and group.spec:
            return OwnerSettings(inherited_from(group))
    return OwnerSettings(known)
