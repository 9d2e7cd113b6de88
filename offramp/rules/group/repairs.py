"""A group's repairs as its children: what the rules of repair are told, and what they start."""

from datetime import datetime

from offramp.model.config import RebootPolicy
from offramp.model.group import RepairStep
from offramp.model.kubernetes import Node, Role
from offramp.model.maintenance import Work
from offramp.model.provider import POWER_OFF, POWER_ON, REBOOT, ProviderConfig
from offramp.model.rollout import GroupRecord, Leaving, Rebooting
from offramp.rules.group.children import Children
from offramp.rules.group.inventory import Inventory
from offramp.rules.repair.decision import RepairFacts
from offramp.rules.topology import Topology


def repair_facts(
    inventory: Inventory,
    children: Children,
    topology: Topology,
    provider: ProviderConfig | None,
    watched_since: datetime,
    now: datetime,
) -> RepairFacts | None:
    state, record = inventory.state, inventory.record
    if state.spec.repair is None:
        return None
    # A Node may be deleted, or register again, while its machine is being repaired.
    claims = [each for each in children.maintenances if each.victim.group == record.name]
    repaired = {each.victim.name: each.victim.node_uid or "" for each in claims if each.is_repair}
    repaired |= {e.request.target: uid for uid, e in record.leaving.items() if e.request.is_repair}
    deleted = [Node(n, uid, ready=False) for n, uid in repaired.items() if not topology.node(n)]
    uids = {node.name: node.uid for node in (*inventory.nodes, *deleted)}
    running = {
        uids.get(entry.request.target, uid): (
            RepairStep.REPLACE if isinstance(entry, Leaving) else RepairStep.REBOOT
        )
        for uid, entry in _repairs(record).items()
    }
    # The rollout itself deals with a machine that is outdated, or that it has just added.
    staying = {
        machine.node.uid
        for machine in state.machines
        if not (machine.must_go or machine.node.uid in record.leaving)
        and not (machine.newcomer and state.wants_change)
    }
    nodes = [
        node for node in (*inventory.nodes, *deleted) if node.uid in staying or node.uid in running
    ]
    leaving = {victim.name for victim in children.victims if victim.node_uid not in running}
    can = {
        RepairStep.REBOOT: reboot_work(provider) is not None,
        RepairStep.REPLACE: bool(provider and provider.can("destroy") and state.can_create),
    }
    changes = state.spec.role is Role.CONTROL_PLANE and (state.leaving or record.leaving)
    member_ids = {uid: known.member_id for uid, known in record.nodes.items()}
    return RepairFacts(
        record.name,
        state.spec.repair,
        nodes,
        topology,
        now,
        watched_since,
        {n.name: member for n in nodes if (member := topology.member(member_ids.get(n.uid)))},
        {claim.victim.name: claim for claim in children.maintenances},
        [step for step, is_possible in can.items() if is_possible],
        running,
        leaving | {joining.node for joining in record.joining.values()},
        is_busy=bool(record.joining or changes),
    )


def reboot_work(provider: ProviderConfig | None) -> Work | None:
    """A dead machine rarely obeys a command, so its power is used if the provider can."""
    if provider and provider.can(POWER_OFF) and provider.can(POWER_ON):
        return Work(action=REBOOT, by_power=True)
    return (
        Work(action=REBOOT, reboot=RebootPolicy.ALWAYS)
        if provider and provider.can(REBOOT)
        else None
    )


def call_off_repairs(record: GroupRecord, children: Children, uids: list[str]) -> None:
    """An attempt that is called off has not happened, so it is forgotten."""
    for uid, entry in _repairs(record).items():
        if uid not in uids or entry.called_off:
            continue
        if isinstance(entry, Rebooting) and entry.request.work.action != REBOOT:
            continue  # It is putting the node back.
        run = children.runs.get(entry.request.workflow_id)
        if run and run.open and run.first == entry.earlier_run and isinstance(entry, Rebooting):
            del record.rebooting[uid]  # It never started, as another maintenance has the node.
        elif run and run.open and run.status.reversible:
            entry.called_off = True
        else:
            continue
        own = [each for each in record.repair.attempts if each.node_uid == uid]
        record.repair.attempts = [each for each in record.repair.attempts if each not in own[-1:]]


def undecided_replacements(record: GroupRecord, children: Children) -> int:
    """No machine is added for one whose removal a recovery could still call off."""
    runs = [
        children.runs.get(e.request.workflow_id)
        for e in record.leaving.values()
        if e.request.is_repair
    ]
    return sum(not (run and run.open) or run.status.reversible for run in runs)


def _repairs(record: GroupRecord) -> dict[str, Leaving | Rebooting]:
    entries: dict[str, Leaving | Rebooting] = {**record.rebooting, **record.leaving}
    return {uid: entry for uid, entry in entries.items() if entry.request.is_repair}
