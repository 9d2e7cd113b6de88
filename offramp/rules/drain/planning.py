"""What a plan says about the drains: each pod's fate, budgets, surges, volumes and room."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

from offramp.model.kubernetes import Budget, Node, Pod, Volume
from offramp.model.plan import Finding, Plan, PlannedDrain
from offramp.model.scheduling import Needs
from offramp.model.wording import join_some
from offramp.rules.drain.fit import Scheduler
from offramp.rules.drain.local_data import LOCAL_DATA, data_of_pods, describe_volume
from offramp.rules.drain.pods import DrainContext, PodAction, classify, is_protected, needs_budget
from offramp.rules.drain.volumes import left_without_a_node
from offramp.rules.drain.workloads import is_replaced
from offramp.rules.node.hooks import release_command

_LOSSES = {
    "no-controller": "has no controller, so nothing will bring it back",
    "orphan": "belongs to a DaemonSet that is gone, so nothing will bring it back",
    "local-data": "will lose its emptyDir data",
}


@dataclass
class Workloads:
    """What runs on the victims. Whatever could not be read is named in `unknown`."""

    now: datetime
    pods: Mapping[str, Sequence[Pod]] = field(default_factory=dict)
    budgets: Sequence[Budget] = ()
    orphaned: Collection[str] = ()
    volumes: Sequence[Volume] = ()
    bound: Mapping[str, Sequence[Volume]] = field(default_factory=dict)
    data_left: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The local data of pods that an earlier drain has evicted, by the node's name."""
    surges: Mapping[str, str] = field(default_factory=dict)
    """For each pod that is to be surged, by its key, why it cannot be, or an empty string."""
    needs: Sequence[Needs] = ()
    unknown: list[Finding] = field(default_factory=list)

    @cached_property
    def budgets_by_namespace(self) -> dict[str, list[Budget]]:
        found = defaultdict(list)
        for budget in self.budgets:
            found[budget.namespace].append(budget)
        return found


def warn(planned: PlannedDrain, kind: str, name: str, message: str) -> None:
    planned.warnings.append(Finding(kind=kind, name=name, message=message))


def plan_drain(
    planned: PlannedDrain, node: Node | None, workloads: Workloads, context: DrainContext
) -> None:
    context = replace(context, orphaned=workloads.orphaned, give_up=bool(node and node.unreachable))
    planned.pods_unknown = any(finding.name == "pods" for finding in workloads.unknown)
    covered: dict[str, tuple[Budget, list[str]]] = {}
    for pod in sorted(workloads.pods.get(planned.victim.name, ()), key=lambda pod: pod.key):
        decision = classify(pod, context)
        if decision.action is PodAction.SKIP:
            planned.skipped[pod.key] = decision.why
            continue
        is_evicted = decision.action is PodAction.EVICT and pod.deletion_timestamp is None
        (planned.evicted if is_evicted else planned.awaited).append(pod.key)
        for loss in decision.losses:
            warn(planned, loss, pod.key, f"pod {pod.key} {_LOSSES[loss]}")
        if is_protected(pod, context.now):
            then = "is evicted anyway" if is_evicted else "is awaited until the drain's limit"
            warn(
                planned,
                "do-not-disrupt",
                pod.key,
                f"pod {pod.key} is annotated {pod.protected_by}, and {then}",
            )
        if is_evicted and (why := workloads.surges.get(pod.key)):
            warn(
                planned, "not-surged", pod.key, f"pod {pod.key} is evicted as usual, because {why}"
            )
        elif is_evicted and pod.key in workloads.surges:
            planned.surged.append(pod.key)
        if decision.action is PodAction.EVICT and needs_budget(pod):
            budgets = [b for b in workloads.budgets_by_namespace[pod.namespace] if b.covers(pod)]
            if len(budgets) > 1:
                names = join_some(budget.name for budget in budgets)
                message = (
                    f"pod {pod.key} is under several budgets ({names}), so it can never be evicted"
                )
                warn(planned, "budget-overlap", pod.key, message)
            for budget in budgets if pod.key not in planned.surged else ():
                covered.setdefault(budget.key, (budget, []))[1].append(pod.key)
    for key, (budget, pods) in sorted(covered.items()):
        if budget.current and budget.expected and budget.desired >= budget.expected:
            needs = f"needs {budget.desired} of {budget.expected} pods"
            warn(
                planned,
                "budget-never",
                key,
                f"budget {key} {needs}, so it will never let {join_some(pods)} go",
            )
        elif budget.allowed <= 0:
            warn(
                planned,
                "budget",
                key,
                f"budget {key} allows no disruption now, and covers {join_some(pods)}",
            )


def plan_local_data(planned: PlannedDrain, workloads: Workloads, holds: bool) -> None:
    victim = planned.victim
    volumes = workloads.bound.get(victim.name, ()) if victim.node_uid else ()
    for volume in volumes:
        message = f"{describe_volume(volume)} is bound to this node, and will be lost"
        warn(planned, "node-bound-volume", volume.name, message)
    others = {
        *data_of_pods(workloads.pods.get(victim.name, ()), workloads.volumes),
        *workloads.data_left.get(victim.name, ()),
    } - set(map(describe_volume, volumes))
    for data in sorted(others):
        warn(planned, "host-path", data, f"{data} is on this node's disk, and will be lost")
    if (volumes or others) and victim.is_destroyed and holds:
        message = (
            f"it will wait until you give that up: {release_command(victim.target, LOCAL_DATA)}"
        )
        warn(planned, LOCAL_DATA, LOCAL_DATA, message)


def plan_room(plan: Plan, nodes: Sequence[Node], workloads: Workloads) -> None:
    """Warns of pods and claims that will have no node. An autoscaler may yet add one."""
    drains = {each.victim.name: each for each in (*plan.removals, *plan.maintenances)}
    if plan.additions:
        if any(each.evicted for each in drains.values()):
            message = "whether the evicted pods will fit depends on the new machines"
            plan.unknown.append(Finding(kind="fit", name="pods", message=message))
        return
    for volume in left_without_a_node(workloads.volumes, nodes, drains) if plan.removals else ():
        message = (
            f"claim {volume.claim} keeps its data, but no node that stays can reach its volume"
        )
        plan.warnings.append(Finding(kind="claim-without-node", name=volume.claim, message=message))
    scheduler, unknown = Scheduler(nodes, workloads.needs, workloads.volumes), defaultdict(list)
    for names in plan.batch.together if plan.batch else [list(drains)]:
        evicted = {key: drains[name] for name in names for key in drains[name].evicted}
        moving = (p.key for name in names for p in workloads.pods.get(name, ()) if is_replaced(p))
        fit = scheduler.place([key for key in moving if key in evicted], set(names))
        for (name, why), pods in _grouped(
            ((evicted[key].victim.name, why), key) for key, why in fit.homeless.items()
        ):
            warn(drains[name], "no-room", pods[0], f"no node will take {join_some(pods)}: {why}")
        for key, why in fit.unknown.items():
            unknown[why].append(key)
    for why, pods in sorted(unknown.items()):
        message = f"whether {join_some(pods)} will find a node: {why}"
        plan.unknown.append(Finding(kind="fit", name=min(pods), message=message))


def _grouped(
    pairs: Iterable[tuple[tuple[str, str], str]],
) -> list[tuple[tuple[str, str], list[str]]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return sorted(groups.items())
