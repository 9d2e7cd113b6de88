"""A group's controls are kept in the cluster, so that they outlast its workflow."""

from collections.abc import Callable

from activities.group.children import read_children
from activities.group.reconcile import ReconcileResult, claim_group
from activities.runtime import ActivityInput, ActivityLoop, define_activity
from activities.runtime.grants import NO_GRANT, find_grant
from offramp.cluster.cluster import Cluster
from offramp.cluster.owners import inherited_from
from offramp.kube import groups as group_api
from offramp.kube.groups import read_groups
from offramp.kube.nodes import ALL_NODES
from offramp.kube.records import GROUP_RECORDS
from offramp.model.blocker import ADDONS
from offramp.model.config import Phase
from offramp.model.controls import Control, Release, SetTimeouts
from offramp.model.errors import Refused
from offramp.model.grant import NEED_NO_GRANT
from offramp.model.kinds import ROLLOUT
from offramp.model.limits import Limits
from offramp.model.rollout import GroupRecord
from offramp.rules.drain.workloads import WORKLOADS
from offramp.rules.group.children import Children
from offramp.rules.group.inventory import resume
from offramp.rules.node.limits import applied_limits


class ControlInput(ActivityInput):
    group: str
    name: str
    payload: dict[str, object]


@define_activity("steer-group")
async def record_control(
    cluster: Cluster, params: ControlInput, loop: ActivityLoop
) -> ReconcileResult:
    group = (await read_groups(cluster.kube)).get(params.group)
    if group is None:
        return ReconcileResult(skipped=f"there is no group {params.group}")
    await cluster.identify()
    if not await _is_granted(cluster, params):
        return ReconcileResult(skipped=NO_GRANT, refused=NO_GRANT)
    try:
        stored = await claim_group(cluster, params.group, params.envelope.run)
    except Refused as refusal:
        return ReconcileResult(skipped=str(refusal), refused=str(refusal))
    spec, result, blank = group.spec, ReconcileResult(done=True), GroupRecord(name=params.group)

    async def record(change: Callable[[GroupRecord], GroupRecord]) -> None:
        await GROUP_RECORDS.update(cluster.kube, params.group, lambda old: change(old or blank))

    async def children() -> Children:
        return await read_children(cluster, stored.value if stored else blank)

    match params.name:
        case "set_timeouts" if spec:
            deletion = spec.deletion.but(**SetTimeouts.read(params.payload).changes())
            await group_api.save_spec(cluster.kube, group, spec := spec.but(deletion=deletion))
        case "pause":
            await record(lambda old: old.but(paused=True))
        case "release" if Release.read(params.payload).hook == WORKLOADS:
            await record(lambda old: old.but(recovering=[]))
        case "release" if Release.read(params.payload).hook == ADDONS:
            await record(lambda old: old.but(addons_due=False))
        case "release" if (release := Release.read(params.payload)).hook in cluster.config.waivable:
            waiver = {release.hook: Control(by=release.by, reason=release.reason)}
            await record(lambda old: old.but(waived=old.waived | waiver))
        case "approve":
            result.children = sorted((await children()).running)
        case "release":
            hook = Release.read(params.payload).hook
            if hook not in (each.name for each in cluster.config.hooks_in(Phase.BETWEEN_NODES)):
                why = f"{hook} is not a between-nodes hook, so nothing is released"
                return ReconcileResult(skipped=why)
            await record(lambda old: old.but(released=[*old.released, hook]))
        case "abort":
            # A workflow that was started only to receive an abort does not know its children yet.
            followed = await children()
            result.children = sorted(followed.running)
            by = Control.read(params.payload).by or "a signal"
            await record(lambda old: followed.call_off(old, f"aborted by {by}"))
        case "resume" if spec:
            followed, nodes = await children(), await ALL_NODES.fetch(cluster.kube)
            # Record ended children first, or one that has just ended would stop the group again.
            now, wanted = cluster.kube.now(), spec
            await record(lambda old: resume(followed.settle(old, nodes), wanted, nodes, now))
        case _:  # An unreadable spec cannot be edited or confirmed. It can still be stopped.
            return ReconcileResult(skipped=f"the group's spec must be mended first: {group.fault}")
    return result.but(limits=applied_limits(Limits(), inherited_from(group.but(spec=spec))))


async def _is_granted(cluster: Cluster, params: ControlInput) -> bool:
    if not cluster.config.needs_grants or params.name in NEED_NO_GRANT:
        return True
    name = str(params.payload.get("grant") or "")
    grant = await find_grant(cluster, name, params.name, params.payload)
    is_for_group = grant and grant.spec.operation == ROLLOUT.workflow_id(cluster.name, params.group)
    return bool(grant and is_for_group and params.envelope.run in grant.status.used_by)
