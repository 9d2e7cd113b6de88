"""Taking a plan from the service to a command, through a history that must hold no secret."""

import zlib
from base64 import b64decode, b64encode

from offramp.model.base import digest
from offramp.model.config import Config
from offramp.model.plan import Finding, Plan, PlannedCommand
from offramp.model.planning import Planned

_MAX_PACKED = 1_500_000
_LISTED_IN_FULL = 100


def pack(planned: Planned) -> str:
    """A command's arguments may be secret, so only a digest of them travels."""
    for each in _commands(planned.plan):
        if len(each.command) > 1:
            each.command, each.digest = each.command[:1], digest(each.command)
    if len(packed := _compressed(planned)) <= _MAX_PACKED:
        return packed
    for node in [*planned.plan.removals, *planned.plan.maintenances][_LISTED_IN_FULL:]:
        node.evicted, node.surged, node.awaited, node.skipped = [], [], [], {}
        node.pods_unknown = True
    message = f"the pods of all but the first {_LISTED_IN_FULL} nodes: they are too many to list"
    planned.plan.unknown.append(Finding(kind="pods", name="pods", message=message))
    return _compressed(planned)


def unpack(packed: str, own: Config) -> Planned:
    """Puts the arguments back where the command's own file has the very same command."""
    planned = Planned.model_validate_json(zlib.decompress(b64decode(packed)))
    commands = [hook.command for hook in own.hooks]
    commands += [each.command or each.on_host or [] for each in own.actions.values()]
    commands += [each for provider in own.providers.values() for each in provider.commands.values()]
    commands.append(planned.plan.work.host_command if planned.plan.work else [])
    known = {digest(command): command for command in commands}
    for each in _commands(planned.plan):
        if each.digest in known:
            each.command, each.digest = known[each.digest], ""
        elif each.digest:
            each.how = ", ".join(filter(None, ["with the service's arguments", each.how]))
    return planned


def _compressed(planned: Planned) -> str:
    return b64encode(zlib.compress(planned.model_dump_json().encode())).decode()


def _commands(plan: Plan) -> list[PlannedCommand]:
    drains = [command for node in (*plan.removals, *plan.maintenances) for command in node.commands]
    return drains + [command for addition in plan.additions for command in addition.commands]
