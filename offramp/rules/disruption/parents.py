"""Whether whoever chose a node still wants it disrupted."""

from offramp.model.blocker import AVAILABILITY, Blocker
from offramp.model.rollout import Joining
from offramp.rules.disruption.exemptions import what_ails
from offramp.rules.disruption.situation import ParentWord, Situation
from offramp.rules.node.availability import other_tool
from offramp.rules.repair.health import why_left_alone


def why_it_must_end(seen: Situation) -> str | None:
    """A maintenance that has not begun has changed nothing, so it can make way."""
    claim, name = seen.claim, seen.claim.victim.name
    if claim.has_begun or not claim.is_maintenance or claim.is_repair:
        return None
    if seen.batch and name in seen.batch.excused:
        return f"{name} was not begun, as it has been skipped"
    if seen.batch and seen.batch.stopped:
        return f"{name} was not begun, as batch/{seen.batch.name} has stopped"
    if claim.is_waiting and is_wanted_by_repair(seen):
        return f"{name} was not begun, as it is unhealthy and its group is about to repair it"
    return None


def is_wanted_by_repair(seen: Situation) -> bool:
    record, uid = seen.group_record, seen.claim.victim.node_uid or ""
    entries = (record.rebooting.get(uid), record.leaving.get(uid)) if record else ()
    return any(each and each.request.is_repair and not each.called_off for each in entries)


def why_it_is_not_wanted(seen: Situation) -> Blocker | None:
    """A pause starts no new node, and lets one that has begun finish. An abort stops both."""
    claim, group, name = seen.claim, seen.parent_group, seen.claim.victim.name
    parent = f"batch/{seen.batch.name}" if seen.batch else f"group/{claim.victim.group}"
    entries = group.children().values() if group else ()
    own = (e for e in entries if not isinstance(e, Joining) and e.request.target == name)
    if seen.parent_word is ParentWord.ABORTING or any(each.called_off for each in own):
        return Blocker(kind="settling", name="CalledOff", message=f"{parent} is calling it off")
    if claim.has_begun:
        return None
    resume = f"offramp resume {parent}"
    if group and seen.spec and seen.spec.paused:
        return _paused(f"{parent} is paused", "Set spec.paused to false.")
    if seen.parent_word is ParentWord.PAUSED or (group and group.paused):
        return _paused(f"{parent} is paused", resume)
    if group and group.stopped:
        return _paused(f"{parent} has stopped", resume)
    running = seen.batch.running.values() if seen.batch else ()
    if troubled := [each.name for each in running if each.in_trouble and each.name != name]:
        message = f"{troubled[0]} is in trouble, so {parent} starts no other node"
        remedy = f"See how it goes: offramp status {troubled[0]}"
        return Blocker(kind="turn", name=troubled[0], message=message, remedy=remedy)
    return None


def why_it_is_not_ours_to_take(seen: Situation) -> Blocker | None:
    """The node has changed since a batch or a group chose it. A person's choice stands."""
    claim, node, name = seen.claim, seen.node, seen.claim.victim.name
    if claim.is_unproved and claim.is_maintenance and claim.has_begun:
        return None
    if claim.is_repair and not what_ails(seen):
        message = f"{name} is no longer to be repaired"
        return Blocker(kind="settling", name="Recovered", message=message)
    if node and (seen.batch or seen.parent_group) and (tool := other_tool(node)):
        message, remedy = f"{tool} is working on {name}", "Wait for that to end, or end it."
        return Blocker(kind=AVAILABILITY, name=name, message=message, remedy=remedy)
    is_left_to_repair = node and claim.is_waiting and not why_left_alone(node, claim)
    if seen.batch and is_left_to_repair and (problem := what_ails(seen)):
        message = f"{name} {problem}, and the repair of group {claim.victim.group} goes first"
        return Blocker(kind="settling", name="Unhealthy", message=message)
    return None


def _paused(message: str, remedy: str) -> Blocker:
    return Blocker(kind="pause", name="Paused", message=message, remedy=remedy)
