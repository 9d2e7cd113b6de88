"""A policy whose action is `backup`. It disrupts no node, so it waits for no window."""

from dataclasses import replace

from offramp.cluster.cluster import Cluster
from offramp.model.backup import BackupRequest
from offramp.model.maintenance_policy import PolicyRun, PolicySpec
from offramp.rules.objects.due import next_check
from offramp.rules.objects.requests import STARTS_WITHIN
from worker.objects.policy_runs import Tracked
from worker.objects.starting import Starter

_FOLLOW_SECONDS = 2.0


async def keep_backups(
    cluster: Cluster, starter: Starter, tracked: Tracked, spec: PolicySpec
) -> float:
    """Returns when to look again. A failure does not stop it, as the next backup may succeed."""
    record, now, name = tracked.record, cluster.kube.now(), tracked.policy.name
    request = BackupRequest(cluster=cluster.name, to=cluster.config.backups.to or "")
    record.checked_at = record.checked_at or now
    due = next_check(spec, record, now) or now
    if not record.run and (spec.paused or due > now):
        return max((due - now).total_seconds(), _FOLLOW_SECONDS * spec.paused)
    run = await starter.run(request.workflow_id)
    if started := record.run:
        run = run if run and run.first != started.earlier_run else None
        if run.open if run else now - started.started_at < STARTS_WITHIN:
            tracked.standing = replace(tracked.standing, running=run.status if run else None)
        else:
            record.run = None
            record.last_run = f"{now:%F %H:%M} UTC, {run.status.state if run else 'lost'}"
    elif not (run and run.open):
        record.checked_at = now
        record.run = PolicyRun(batch="", started_at=now, earlier_run=run.first if run else "")
        if await tracked.save(cluster.kube):
            by = await starter.user(f"policy/{name}")
            await starter.start(request.but(by=by, reason=f"policy {name}"))
    return _FOLLOW_SECONDS
