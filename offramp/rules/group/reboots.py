"""Which of a group's annotated Nodes reboot next."""

from offramp.model.blocker import Blocker
from offramp.model.group import GroupSpec
from offramp.model.kubernetes import Role
from offramp.rules.group.moves import GroupState, resolve, too_few_available
from offramp.rules.group.victims import GroupMachine


def most_rebooting(spec: GroupSpec) -> int:
    """A reboot cannot surge, so one machine may be out even where maxUnavailable is 0."""
    most = max(resolve(spec.rollout.max_unavailable, spec.replicas, round_up=False), 1)
    return 1 if spec.role is Role.CONTROL_PLANE else most


def next_reboots(state: GroupState, can_reboot: bool) -> tuple[list[GroupMachine], list[Blocker]]:
    due = [machine for machine in state.machines if machine.wants_reboot]
    if not due or state.wants_change or state.leaving or state.joining:
        return [], []
    if not can_reboot:
        message = f"{due[0].node.name} asks for a reboot, and the group's provider cannot do one"
        remedy = "Set spec.provider to one that has a reboot command, or to a manual one."
        return [], [Blocker(kind="provider", name="reboot", message=message, remedy=remedy)]
    most, leader = most_rebooting(state.spec), state.etcd.leader if state.etcd else None
    out, chosen = sum(not machine.available for machine in state.machines), list[GroupMachine]()
    for machine in sorted(due, key=lambda m: (m.available, m.member_id == leader, m.node.name)):
        if len(state.rebooting) + len(chosen) < most and (out < most or not machine.available):
            chosen.append(machine)
            out += machine.available
    return chosen, [] if chosen or state.rebooting else [too_few_available(state)]
