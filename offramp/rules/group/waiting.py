"""Why a group that has work to do may start none of it now."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from offramp.model.blocker import Blocker
from offramp.model.kubernetes import Node, Role
from offramp.model.names import FINALIZER
from offramp.model.rollout import GroupRecord
from offramp.model.version import Version
from offramp.model.wording import count, join_some
from offramp.rules.group.moves import GroupState
from offramp.rules.group.version_skew import api_server_versions, why_workers_wait
from offramp.rules.topology import Topology

# `kubectl delete node --all` deletes Nodes one by one, so wait to see whether more follow.
DELETIONS_SETTLE = timedelta(seconds=4)


def why_group_waits(
    record: GroupRecord,
    state: GroupState,
    mine: Sequence[Node],
    nodeless: Sequence[str],
    topology: Topology,
    now: datetime,
) -> Blocker | None:
    spec, resume = state.spec, f"offramp resume group/{record.name}"
    if state.at_rest:
        return None
    if record.stopped:
        return Blocker(kind="resume", name="Stopped", message=record.stopped, remedy=resume)
    if spec.paused or record.paused:
        remedy = "Set spec.paused to false." if spec.paused else resume
        return Blocker(kind="pause", name="Paused", message="the group is paused", remedy=remedy)
    if not state.wants_change:
        return None
    deleted = [node for node in mine if node.deletion_timestamp and FINALIZER in node.finalizers]
    if deletions := why_deletions_wait(deleted, len(mine), record.confirmed_deletions, now):
        return deletions.but(remedy=resume if deletions.kind == "resume" else "")
    if record.unconfirmed:
        outdated = sum(machine.must_go for machine in state.machines)
        message = (
            f"{record.unconfirmed}; meeting the spec would take it from {len(state.machines)} "
            f"to {count(spec.replicas, 'machine')}, and {outdated} outdated would go"
        )
        return Blocker(kind="resume", name="AwaitingConfirmation", message=message, remedy=resume)
    if topology.etcd_error:
        return Blocker.of(topology.etcd_error)
    if nodeless:
        return Blocker(
            kind="etcd",
            name=f"member/{nodeless[0]}",
            message=f"member/{nodeless[0]} is alive, but its Node is gone",
            remedy=f"Restart its kubelet, or: offramp remove member/{nodeless[0]}",
        )
    wanted, servers = Version.read(spec.version or ""), api_server_versions(topology)
    needs_new = sum(not machine.must_go for machine in state.machines) < spec.replicas
    adds_workers = spec.role is Role.WORKER and needs_new
    if adds_workers and wanted and servers and (why := why_workers_wait(wanted, servers)):
        remedy = "Upgrade the control plane first."
        return Blocker(kind="version", name="AwaitingControlPlane", message=why, remedy=remedy)
    return None


def why_deletions_wait(
    deleted: Sequence[Node], size: int, confirmed: Collection[str], now: datetime
) -> Blocker | None:
    """Guards against a mistake such as `kubectl delete node --all`."""
    if not (new := [node for node in deleted if node.uid not in confirmed]):
        return None
    if len(deleted) > 1 and len(deleted) * 3 > size:
        names = join_some(node.name for node in deleted)
        message = f"{len(deleted)} of {size} Nodes were deleted at once ({names})"
        return Blocker(kind="resume", name="MassDeletion", message=message)
    if any(
        node.deletion_timestamp and now - node.deletion_timestamp < DELETIONS_SETTLE for node in new
    ):
        message = "a Node was just deleted; watching for a few seconds in case more are"
        return Blocker(kind="settling", name="Settling", message=message)
    return None
