"""Starting a policy's batch. Its record is written first, and only one replica can do that."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from offramp.cluster.cluster import Cluster
from offramp.cluster.due import ask_nodes
from offramp.cluster.object_plans import policy_input
from offramp.kube.api import Kube
from offramp.kube.records import POLICY_RECORDS, Stored
from offramp.model.config import Config
from offramp.model.errors import BadInput, Refused
from offramp.model.maintenance_policy import MaintenancePolicy, PolicyRecord, PolicyRun
from offramp.model.plan import Plan
from offramp.model.planning import PlanRequest
from offramp.rules.group.moves import resolve
from offramp.rules.node.request import batch_request
from offramp.rules.objects.policy_status import Standing
from offramp.rules.objects.sharing import shared_work
from worker.objects.starting import Starter

_REPLANS = 10


@dataclass
class Tracked:
    policy: MaintenancePolicy
    stored: Stored[PolicyRecord] | None
    record: PolicyRecord
    standing: Standing
    ready: list[str] = field(default_factory=list)
    """The nodes that it could start on now."""
    refused: list[str] = field(default_factory=list)
    """Those of them that its plan has refused."""
    only_finishes: bool = False
    was_running: bool = False
    """A run's end is taken in by one pass, and the next pass looks at the nodes afresh."""

    async def save(self, kube: Kube) -> bool:
        """Returns False if another replica has written the record since it was read."""
        if self.stored is None or self.stored.value != self.record:
            written = await POLICY_RECORDS.write(kube, self.policy.name, self.record, self.stored)
            if written is None:
                return False
            self.stored = written
        return True


async def start_run(
    cluster: Cluster, starter: Starter, lead: Tracked, others: Sequence[Tracked]
) -> str:
    """Returns why it is refused, if it is."""
    await _ask_again(cluster, lead)
    if not lead.ready:
        await lead.save(cluster.kube)
        return ""
    try:
        plan, refused = await _plan(starter, lead, cluster.config)
    except (BadInput, Refused) as error:
        return str(error)
    if plan.refusals or not (plan.work and plan.batch):
        return refused
    # The plan has asked the hosts again.
    for name in set(lead.ready) - {*plan.batch.nodes.values()} if not refused else ():
        lead.record.due.pop(name, None)
    if not plan.maintenances:
        await lead.save(cluster.kube)
        return refused
    name, nodes, work = lead.policy.name, list(plan.batch.nodes.values()), plan.work
    request = batch_request(plan, await starter.user(f"policy/{name}"), f"policy {name}")
    due = [
        (
            o.policy.ref,
            policy_input(o.policy, o.ready, cluster.config).work(cluster.config),
            o.ready,
        )
        for o in others
    ]
    shared = [] if lead.only_finishes else shared_work(work, nodes, due)
    request.spec = request.spec.but(
        policy=lead.policy.ref, shared=shared, only_finishes=lead.only_finishes, left_out={}
    )
    request.done_before = None
    sharing = [each for each in others if each.policy.ref in request.spec.policies]
    limits = [each.policy.spec.max_unavailable for each in (lead, *sharing) if each.policy.spec]
    request.max_unavailable = min(
        limits, key=lambda each: resolve(each, len(nodes), round_up=False)
    )
    earlier = await starter.run(request.workflow_id)
    if earlier and earlier.open:
        return f"batch/{request.name} is running, and is not this policy's"
    for each in (lead, *sharing):
        each.record.run = PolicyRun(
            batch=request.name,
            started_at=cluster.kube.now(),
            earlier_run=earlier.first if earlier else "",
        )
        if not await each.save(cluster.kube):
            return ""
    await starter.start(request)
    for each in (lead, *others):
        each.ready = [] if each.record.run else [n for n in each.ready if n not in nodes]
    return refused


async def _ask_again(cluster: Cluster, lead: Tracked) -> None:
    """Somebody else may have rebooted or renewed a node since it was found due."""
    spec = lead.policy.spec
    if spec is None or lead.only_finishes or not spec.when.asks_hosts:
        return
    if policy_input(lead.policy, lead.ready, cluster.config).if_needed:  # Its plan asks.
        return
    topology = await cluster.topology()
    nodes = [node for name in lead.ready if (node := topology.node(name))]
    answers = await ask_nodes(cluster, spec, lead.record, nodes, topology, True)
    lead.record.due = {n: at for n, at in lead.record.due.items() if answers.get(n) is not False}
    lead.ready = [name for name in lead.ready if name in lead.record.due]


async def _plan(starter: Starter, lead: Tracked, config: Config) -> tuple[Plan, str]:
    """A node that is refused, such as the only control-plane machine, holds up no other."""
    names, refused = lead.ready, ""
    for _ in range(_REPLANS):
        plan = await starter.plan(PlanRequest(maintenance=policy_input(lead.policy, names, config)))
        refused = refused or next((each.message for each in plan.refusals), "")
        rest = [name for name in names if all(each.name != name for each in plan.refusals)]
        lead.refused += [name for name in names if name not in rest]
        if rest == names or not rest:
            break
        names = rest
    return plan, refused.replace(
        "pass --accept-outage", "do it with a command, and --accept-outage"
    )
