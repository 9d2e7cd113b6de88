"""What a fleet's run may do next. Time alone never advances a stage."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from offramp.model.base import digest
from offramp.model.blocker import APPROVAL, CHILD, Blocker, Need
from offramp.model.duration import format_duration
from offramp.model.fleet import FleetPlan, FleetWork
from offramp.model.fleet_progress import Baseline, ClusterRow, ClusterState, FleetProgress, StageRow
from offramp.model.maintenance import GOES_ON_WITHIN
from offramp.model.status import State, Status
from offramp.model.wording import count, join_some
from offramp.rules.topology import Topology
from offramp.work.kinds import kind_of

SOAK, UNWELL = "soak", "unwell"
SILENT_AFTER = timedelta(seconds=20)
_MAX_BLOCKERS = 20


@dataclass(frozen=True)
class Moves:
    start: list[ClusterRow] = field(default_factory=list)
    watch: list[ClusterRow] = field(default_factory=list)
    """The clusters that must be well."""
    soak_ends: datetime | None = None
    may_advance: bool = False
    """True if the stage is over, once every watched cluster has been seen to be well afresh."""
    is_over: bool = False
    blockers: list[Blocker] = field(default_factory=list)


def current_stage(fleet: FleetProgress) -> StageRow | None:
    return next((stage for stage in fleet.stages if stage.soaked_at is None), None)


def silent_after(fleet: FleetProgress) -> timedelta:
    """A service that stops watching is missed within this time, so a soak ends that much later.

    All clusters are asked at once, and Temporal takes a while to reach a thousand.
    """
    return SILENT_AFTER * (1 + len(fleet.clusters) // 250)


def decide(fleet: FleetProgress, now: datetime, is_paused: bool, is_aborting: bool) -> Moves:
    if (stage := current_stage(fleet)) is None:
        return Moves(is_over=True)
    running = fleet.having(ClusterState.UNDER_WAY)
    waits = [each.waits for each in running if each.waits][:_MAX_BLOCKERS]
    if is_aborting or fleet.having(ClusterState.FAILED):
        return Moves(is_over=not running, blockers=waits)
    to_come = [each for each in fleet.of_stage(stage) if each.state is ClusterState.TO_COME]
    if stage is fleet.stages[0] and (approval := _approval(fleet, stage)):
        return Moves(blockers=[approval])
    if to_come or running:
        room = 0 if is_paused else max(stage.max_parallel - len(running), 0)
        return Moves(start=to_come[:room], blockers=waits)
    return _soak(fleet, stage, now, is_paused)


def _soak(fleet: FleetProgress, stage: StageRow, now: datetime, is_paused: bool) -> Moves:
    later = fleet.stages[fleet.stages.index(stage) + 1 :]
    names = {each.name for each in later}
    done = [each for each in fleet.having(ClusterState.DONE) if each.stage not in names]
    if not (later or stage.soak):
        return Moves(may_advance=True)
    if unwell := [each for each in done if each.well_since is None]:
        return Moves(watch=done, blockers=[c.waits for c in unwell if c.waits][:_MAX_BLOCKERS])
    ends = max((each.well_since for each in done if each.well_since), default=None)
    if ends and stage.soak and (ends := ends + stage.soak + silent_after(fleet)) > now:
        message = f"stage {stage.name} must stay well for {format_duration(stage.soak)}"
        blocker = Blocker(kind=SOAK, name=stage.name, needs=Need.TIME, message=message, until=ends)
        return Moves(watch=done, soak_ends=ends, blockers=[blocker])
    if later and (approval := _approval(fleet, later[0])):
        return Moves(watch=done, blockers=[approval])
    return Moves(watch=done, may_advance=not is_paused)


def _approval(fleet: FleetProgress, stage: StageRow) -> Blocker | None:
    """A stage whose clusters were all skipped has proved nothing, so a person must stand in."""
    before = fleet.stages[: fleet.stages.index(stage)][-1:]
    is_unproved = any(
        all(c.state is ClusterState.SKIPPED for c in fleet.of_stage(s)) for s in before
    )
    to_come = [each.name for each in fleet.of_stage(stage) if each.state is ClusterState.TO_COME]
    if stage.approved_by or not to_come or not (stage.needs_approval or is_unproved):
        return None
    why = f", as every cluster of stage {before[0].name} was skipped" if is_unproved else ""
    message = f"stage {stage.name} needs an approval{why}: {join_some(to_come, 8)}"
    return Blocker(kind=APPROVAL, name=stage.name, message=message)


def advance(fleet: FleetProgress, now: datetime) -> None:
    """The next soak counts from its own start."""
    stage = current_stage(fleet)
    assert stage is not None
    stage.soaked_at = now
    for each in fleet.clusters:
        each.well_since, each.waits = None, None


def of_cluster(blocker: Blocker, name: str, file: str, kind: str) -> Blocker:
    """Words what one cluster waits for, for its fleet."""
    remedy = (
        f"{blocker.remedy} --config {shlex.quote(file)}"
        if _is_a_command(blocker)
        else blocker.remedy
    )
    own = blocker.but(name=name, message=f"{name}: {blocker.message}", remedy=remedy, since=None)
    if kind == UNWELL:
        return own.but(
            kind=UNWELL, needs=Need.ATTENTION, remedy="The soak starts again when it is well."
        )
    inner, needs = blocker.child_kind or blocker.kind, blocker.child_needs or blocker.needs
    return own.but(kind=CHILD, needs=Need.TIME, child_kind=inner, child_needs=needs, pod="")


def _is_a_command(blocker: Blocker) -> bool:
    return re.search(r"(^|: )offramp [^.]*$", blocker.remedy) is not None


def why_not_well(topology: Topology, baseline: Baseline, since: datetime | None) -> str | None:
    """A Node that has failed and recovered between two looks shows that in its condition."""
    if topology.etcd_error:
        return topology.etcd_error.cause
    for member in topology.etcd.members if topology.etcd else ():
        if not member.healthy:
            return f"its etcd member {member.label} {member.fault or 'does not answer'}"
    excused = set(baseline.not_ready)
    nodes = [n for n in topology.nodes if n.created <= baseline.at and n.name not in excused]
    if names := [node.name for node in nodes if not node.ready]:
        return f"{join_some(names)} is not Ready"
    if names := [node.name for node in nodes if since and node.ready_since > since]:
        return f"{join_some(names)} was not Ready for a moment"
    return None


def versions_of(topology: Topology) -> list[str]:
    return sorted({node.version for node in topology.nodes} - {""})[:5]


def outcome(fleet: FleetProgress, aborted_by: str | None) -> tuple[State, str]:
    done, skipped, failed = (
        fleet.having(each)
        for each in (ClusterState.DONE, ClusterState.SKIPPED, ClusterState.FAILED)
    )
    text = f"{len(done)} of {count(len(fleet.clusters), 'cluster')} done"
    text += f", and {join_some((each.name for each in skipped), 8)} skipped" if skipped else ""
    again = "To go on with the rest, run the command again"
    if aborted_by is not None and current_stage(fleet):
        return State.ABORTED, f"aborted{f' by {aborted_by}' if aborted_by else ''}; {text}. {again}"
    if failed:
        why = failed[0].message.rstrip(".")
        return State.FAILED, f"{failed[0].name} has failed: {why}. {text}. {again}"
    return (State.INCOMPLETE if skipped else State.SUCCEEDED), text


def take_in_earlier_run(plan: FleetPlan, earlier: Status, work: str, ago: timedelta) -> None:
    """Notes which clusters a repeated command leaves out, and what it must not excuse."""
    fleet, given = earlier.fleet, plan.work.maintenance
    if not (fleet and given) or fleet.work != work or earlier.state is State.SUCCEEDED:
        return
    goes_on = not given.restart and (ago < GOES_ON_WITHIN or given.go_on)
    rows = {row.uid: row for row in fleet.clusters}
    for each in plan.clusters:
        if (own := each.plan) and (row := rows.get(own.cluster_uid)):
            is_due = own.maintenances and own.work and kind_of(own.work).hosts_show_what_is_due
            each.earlier_baseline = row.baseline
            if goes_on and row.state is ClusterState.DONE and not is_due:
                each.done_before = row.but(well_since=None, waits=None)


def narrowed(baseline: Baseline, earlier: Baseline | None) -> Baseline:
    """A Node that an earlier run may have broken is not excused for having been down before."""
    names = [name for name in baseline.not_ready if not earlier or name in earlier.not_ready]
    return baseline.but(not_ready=names)


def work_digest(work: FleetWork, identities: Iterable[str]) -> str:
    """Limits and pace may differ between two runs of the same work."""
    given = work.maintenance
    names = ("action", "nodes", "selector", "all_nodes", "exclude", "if_needed", "version")
    asked = [getattr(given, name) for name in names] if given else [work.backup_to]
    return digest([asked, sorted(set(identities))])
