"""The requests that carry out a confirmed plan."""

from offramp.model.batch import BatchRequest, BatchSpec
from offramp.model.maintenance import HOOK_PHASES, MaintenanceRequest
from offramp.model.node import Expected, RemovalRequest
from offramp.model.plan import Plan, PlannedDrain, PlannedRemoval
from offramp.model.wording import one_line


def removal_request(plan: Plan, removal: PlannedRemoval, by: str, reason: str) -> RemovalRequest:
    victim = removal.victim
    return RemovalRequest(
        cluster=plan.cluster,
        target=victim.target,
        provider=victim.provider or "",
        limits=removal.limits.given_by("operator"),
        expected=Expected(
            cluster_uid=plan.cluster_uid,
            node_uid=victim.node_uid,
            member_id=victim.member_id,
            voters_after=None if removal.resumes else removal.voters_after,
            hooks=[c.name for c in removal.commands if c.command and c.phase != "destroy"],
            restrictions=plan.assumed,
        ),
        by=by,
        reason=one_line(reason),
        successors=removal.successor_ids,
        surge=plan.surge,
        await_shutdown=plan.await_shutdown,
    )


def maintenance_request(
    plan: Plan, planned: PlannedDrain, by: str, reason: str
) -> MaintenanceRequest:
    assert plan.work is not None
    victim = planned.victim
    return MaintenanceRequest(
        cluster=plan.cluster,
        target=victim.target,
        provider=victim.provider or "",
        limits=planned.limits.given_by("operator"),
        expected=_expected(plan).but(node_uid=victim.node_uid, member_id=victim.member_id),
        by=by,
        reason=one_line(reason),
        surge=plan.surge,
        work=plan.work,
    )


def batch_request(plan: Plan, by: str, reason: str) -> BatchRequest:
    batch, work = plan.batch, plan.work
    assert batch is not None and work is not None
    spec = BatchSpec(
        work=work,
        provider=batch.provider,
        expected=_expected(plan),
        by=by,
        reason=one_line(reason),
        surge=plan.surge,
        later_versions=batch.later_versions,
        max_failures=batch.max_failures,
        left_out=plan.left_out,
    )
    return BatchRequest(
        cluster=plan.cluster,
        name=batch.name,
        spec=spec,
        nodes=batch.nodes,
        max_unavailable=batch.max_unavailable,
        limits=plan.maintenances[0].limits.given_by("operator"),
        restart=batch.restart,
        done_before=batch.done_before,
    )


def _expected(plan: Plan) -> Expected:
    commands = (command for each in plan.maintenances for command in each.commands)
    hooks = {each.name for each in commands if each.command and each.phase in HOOK_PHASES}
    return Expected(cluster_uid=plan.cluster_uid, hooks=sorted(hooks), restrictions=plan.assumed)
