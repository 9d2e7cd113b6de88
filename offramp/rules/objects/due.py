"""Which nodes a policy has due, and what the end of a run changes about that."""

import math
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim

from offramp.model.batch import BatchRecord, BatchSpec
from offramp.model.config import Config, RebootPolicy
from offramp.model.control_plane import BACKUP, DEFRAGMENT, RENEW
from offramp.model.etcd import Sizes
from offramp.model.kubernetes import Node
from offramp.model.maintenance_policy import MaintenancePolicy, PolicyRecord, PolicySpec
from offramp.model.provider import REBOOT, UPGRADE
from offramp.model.status import State, Status
from offramp.model.wording import join_some, one_line
from offramp.rules.objects.allowed import why_action_is_not_allowed
from offramp.rules.policy.windows import next_allowed
from offramp.rules.topology import Topology
from offramp.work.kinds import kind_of

POLICY_ACTIONS = (REBOOT, UPGRADE, BACKUP, DEFRAGMENT, RENEW)
_MAX_STOPPED_NODES = 50
_WORTH_DEFRAGMENTING = 100 << 20


def built_in_work(spec: PolicySpec, config: Config) -> str | None:
    """A user's action of the same name comes first."""
    is_own = spec.action in (BACKUP, DEFRAGMENT, RENEW) and spec.action not in config.actions
    return spec.action if is_own else None


def covered(spec: PolicySpec, config: Config, topology: Topology) -> list[Node]:
    nodes = [node for node in topology.nodes if spec.selector.matches(node.labels)]
    if built_in_work(spec, config) or spec.when.unused_space or spec.when.certificates_expire_in:
        return [node for node in nodes if node.name in topology.control_plane]
    return nodes


def is_fragmented(sizes: Sizes, limit: str) -> bool:
    return sizes.file >= _WORTH_DEFRAGMENTING and sizes.unused * 100 >= sizes.file * int(limit[:-1])


def why_policy_is_invalid(policy: MaintenancePolicy, config: Config) -> str | None:
    if policy.spec is None:
        return policy.fault
    action = config.actions.get(policy.spec.action)
    when = policy.spec.when
    if action and action.reboot is RebootPolicy.NEVER and (when.reboot_needed or when.max_uptime):
        return f"action {policy.spec.action} never reboots, so its nodes would always be due"
    own = built_in_work(policy.spec, config)
    if own and (when.reboot_needed or when.max_uptime):
        return f"{own} never reboots, so its nodes would always be due"
    if own == BACKUP and not (when.schedule and config.backups.to):
        return "a backup needs when.schedule, and backups.to in offramp.yaml"
    if not action and when.unused_space and own != DEFRAGMENT:
        return f"when.unusedSpace needs the action {DEFRAGMENT}"
    if not action and when.certificates_expire_in and own != RENEW:
        return f"when.certificatesExpireIn needs the action {RENEW}"
    return why_action_is_not_allowed(policy.spec.action, POLICY_ACTIONS, config)


def record_for(policy: MaintenancePolicy, old: PolicyRecord | None) -> PolicyRecord:
    """Returns a copy that has taken in the object's edits. No edit resets a stop."""
    if old is None or old.uid != policy.uid:
        run = old.run if old else None  # A deleted policy's batch must end first.
        old = PolicyRecord(name=policy.name, uid=policy.uid, resumed=policy.resumed, run=run)
    record = old.model_copy(deep=True)
    if policy.resumed not in ("", record.resumed):
        for name in record.stopped_nodes:
            record.tried.pop(name, None)
        record.resumed, record.stopped, record.stopped_nodes = policy.resumed, "", {}
    if policy.spec and record.key != policy.ref.key:
        scheduled = policy.spec.action if policy.spec.when.schedule else ""
        if not scheduled or scheduled != record.scheduled:  # Other triggers find them again.
            record.due = {}
        record.key, record.scheduled, record.just_done = policy.ref.key, scheduled, []
        record.checked_at, record.unanswered = None, ""
    return record


def next_check(spec: PolicySpec, record: PolicyRecord, now: datetime) -> datetime | None:
    """A version needs none, since the Nodes show it."""
    when, last = spec.when, record.checked_at
    if when.schedule and when.time_zone:
        start = (last or now).astimezone(ZoneInfo(when.time_zone))
        return next(CronSim(when.schedule, start)).astimezone(UTC)
    if when.asks_hosts:
        return last + spec.check_every if last and not record.just_done else now
    return None


def note_schedule(
    spec: PolicySpec, record: PolicyRecord, nodes: Iterable[Node], now: datetime
) -> None:
    """However many times were missed, each node is due once."""
    if record.checked_at is None:
        record.checked_at = now
    elif (at := next_check(spec, record, now)) and at <= now:
        record.due = {node.name: int(now.timestamp()) for node in nodes} | record.due
        record.checked_at = now


def note_answers(record: PolicyRecord, answers: Mapping[str, bool | str], now: datetime) -> None:
    """An answer is whether the node is due, or else why that is unknown."""
    for name, answer in answers.items():
        if answer is True and name in record.just_done:
            _stop_node(record, name, "it is still due after its work, so that does not help")
        if answer is True:
            record.due.setdefault(name, int(now.timestamp()))
        elif answer is False:
            record.due.pop(name, None)
    record.just_done = []
    unknown = {name: why for name, why in answers.items() if isinstance(why, str)}
    record.unanswered = (
        f"{join_some(unknown)} did not answer: {unknown[min(unknown)]}" if unknown else ""
    )


def forget_others(
    spec: PolicySpec, record: PolicyRecord, nodes: Collection[Node], now: datetime
) -> None:
    """Keeps the record small, and keeps a new Node from inheriting an old one's past."""
    created = {node.name: int(node.created.timestamp()) for node in nodes}
    oldest = (now - max(spec.interval, spec.when.max_uptime or timedelta(0))).timestamp()
    record.due = {name: at for name, at in record.due.items() if created.get(name, math.inf) <= at}
    record.tried = {
        n: at for n, at in record.tried.items() if max(created.get(n, math.inf), oldest) <= at
    }
    record.stopped_nodes = {n: why for n, why in record.stopped_nodes.items() if n in created}


def rests_until(spec: PolicySpec, record: PolicyRecord, name: str) -> datetime | None:
    if (tried := record.tried.get(name)) is None:
        return None
    return datetime.fromtimestamp(tried, UTC) + spec.interval


def next_nodes(
    spec: PolicySpec,
    record: PolicyRecord,
    control_plane: Collection[str],
    busy: Collection[str],
    now: datetime,
    refused: Collection[str] = (),
) -> list[str]:
    """The node that has waited longest comes first. One that was `refused` holds up no other."""
    names = [
        name
        for name in sorted(record.due, key=lambda name: (record.due[name], name))
        if name not in busy
        and name not in record.stopped_nodes
        and (rests_until(spec, record, name) or now) <= now
    ]
    # A batch does its control plane first, which in short windows would starve the workers.
    workers = (name for name in names if name not in control_plane and name not in refused)
    oldest = min((record.due[name] for name in workers), default=math.inf)
    if spec.action == UPGRADE:
        return names
    return [name for name in names if name not in control_plane or record.due[name] <= oldest]


def why_policies_call_off(
    spec: BatchSpec, policies: Iterable[MaintenancePolicy], config: Config, now: datetime
) -> str | None:
    found = {each.uid: each for each in policies}
    for ref in () if spec.only_finishes else spec.policies:
        if (policy := found.get(ref.uid)) is None:
            return f"policy {ref.name} was deleted"
        if policy.ref.key != ref.key or why_policy_is_invalid(policy, config):
            return f"policy {ref.name} has changed"
        if policy.spec and policy.spec.paused:
            return f"policy {ref.name} is paused"
        if next_allowed(config.windows, config.freezes, now) > now:
            return "the window has closed"
    return None


def note_results(
    record: PolicyRecord,
    batch: BatchRecord | None,
    ended: Status | None,
    names: Mapping[str, str],
    left_out: Collection[str],
    now: datetime,
) -> None:
    """`ended` is None if Temporal has lost the run, and `names` has the Nodes' names by UID.

    `left_out` has the nodes that the batch has left out of service.
    """
    record.run, at = None, int(now.timestamp())
    refs = {each.name: each for each in batch.spec.policies} if batch else {}
    if (ref := refs.get(record.name)) and ref.uid != record.uid:
        return
    if batch and ref:
        shared = next((each.nodes for each in batch.spec.shared if each.policy == ref), None)
        for uid in (*batch.done, *batch.skipped):
            if (name := names.get(uid, "")) not in record.due or (shared and name not in shared):
                continue
            if missed := batch.missed.get(uid):
                _stop_node(record, name, missed.why)
                continue
            if uid in batch.done or not shared:  # Only the batch's own work was found needless.
                del record.due[name]
            if uid in batch.done:
                record.tried[name] = at
                # A maintenance that reboots only if needed has asked again itself.
                record.just_done += [name] * (not kind_of(batch.spec.work).only_reboots_if_needed)
    is_called_off = batch is not None and batch.is_called_off
    if ended:
        state = "called off" if is_called_off and ended.state is State.ABORTED else ended.state
        record.last_run = f"{now:%F %H:%M} UTC, {state}"
    if ended and ended.state not in (State.SUCCEEDED, State.INCOMPLETE) and not is_called_off:
        record.stopped = one_line(
            f"its run has ended {ended.state}: {ended.message.partition('. To go on')[0]}", 500
        )
    elif failed := [m for m in batch.missed.values() if m.failed] if batch else []:
        record.stopped = one_line(f"{failed[0].name} has failed: {failed[0].why}", 500)
    elif unexcused := set(left_out) - (batch.excused if batch else set()):
        record.stopped = f"its run has left {join_some(unexcused)} out of service"


def _stop_node(record: PolicyRecord, name: str, why: str) -> None:
    if len(record.stopped_nodes) < _MAX_STOPPED_NODES:
        record.stopped_nodes[name] = one_line(why, 200)
    else:
        record.stopped = record.stopped or f"it has stopped for over {_MAX_STOPPED_NODES} nodes"
