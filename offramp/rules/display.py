"""An operation's steps and a batch's nodes in plain words, for the terminal and for the UI."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from offramp.model.blocker import Blocker, Need
from offramp.model.fleet_progress import ClusterRow, ClusterState
from offramp.model.status import NodeRow, NodeState, Progress, State, Status

_STEPS = {
    "admit": "checking",
    "transfer-leadership": "moving leadership",
    "pre-drain-hooks": "running hooks",
    "pre-action-hooks": "running hooks",
    "pre-terminate-hooks": "running hooks",
    "post-action-hooks": "running hooks",
    "cordon": "cordoning",
    "drain": "draining",
    "detach-volumes": "detaching volumes",
    "out-of-service": "out of service",
    "verify": "coming back",
    "uncordon": "uncordoning",
    "soak": "settling",
    "give-back": "putting it back",
    "remove-etcd-member": "leaving etcd",
    "await-shutdown": "stopping",
    "destroy-machine": "destroying",
    "delete-node": "deleting the Node",
    "await-recovery": "settling",
    "create-machine": "creating",
    "join": "joining",
    "min-ready": "settling",
    "roll-back": "rolling back",
}
_HOST_STEPS = {
    "reboot": "rebooting",
    "fetch": "downloading",
    "upgrade": "upgrading",
    "upgrade-kubelet": "upgrading kubelet",
    "defragment": "defragmenting",
    "renew-certificates": "renewing",
    "reconfigure": "reconfiguring",
    "powerOff": "switching off",
    "powerOn": "switching on",
}
_PROGRESS = (
    "host-work",
    "verify",
    "settling",
    "join",
    "provider",
    "terminating",
    "workloads",
    "snapshot",
)


def describe_step(status: Status) -> str:
    if not status.has_one_node:
        return "-"
    if status.host_step:
        return _HOST_STEPS.get(status.host_step, status.host_step)
    return _STEPS.get(status.step) or status.action or status.step


def describe_kind(status: Status) -> str:
    return status.action or status.kind


def is_progress(blocker: Blocker) -> bool:
    """Whether it only says what is going on, so that nobody need be told what to do about it."""
    kind = blocker.child_kind or blocker.kind
    return (blocker.child_needs or blocker.needs) is Need.TIME and kind in _PROGRESS


def describe_state(status: Status) -> str:
    is_working = status.state is State.WAITING and all(map(is_progress, status.blockers))
    return State.RUNNING if is_working else status.state


def describe_result(row: NodeRow, not_done: Mapping[str, str]) -> str:
    return ", ".join(filter(None, [not_done.get(row.name), "rebooted" * row.rebooted]))


def unlisted(progress: Progress, rows: Collection[NodeRow]) -> tuple[int, int, int]:
    """How many nodes that have finished, are under way and are to come have no row."""
    states = Counter(row.state for row in rows)
    under_way, to_come = states[NodeState.UNDER_WAY], states[NodeState.TO_COME]
    return (
        max(progress.finished - (len(rows) - under_way - to_come), 0),
        max(len(progress.under_way) - under_way, 0),
        max(progress.to_come - to_come, 0),
    )


def most_telling(rows: Sequence[ClusterRow], most: int) -> list[ClusterRow]:
    """Keeps their order. Those that are quietly done, or to come, are left out first."""
    quiet = (ClusterState.DONE, ClusterState.TO_COME)
    ranked = sorted(range(len(rows)), key=lambda at: rows[at].state in quiet and not rows[at].waits)
    return [rows[at] for at in sorted(ranked[:most])]
