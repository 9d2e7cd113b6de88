"""A group's controls are kept in the cluster, so that they outlast its workflow."""

from collections.abc import Callable

from activities.children import follow_children
from activities.group import Advancing, claim_group
from activities.protocol import Ask
from activities.step import step
from activities.wait import Wait
from offramp.kube import groups as group_api
from offramp.kube.groups import read_groups
from offramp.kube.nodes import ALL_NODES
from offramp.kube.records import GROUP_RECORDS
from offramp.model.config import Phase
from offramp.model.controls import Control, Release, SetTimeouts
from offramp.model.errors import Refused
from offramp.model.limits import Limits
from offramp.model.rollout import GroupRecord
from offramp.rules.children import Children
from offramp.rules.limits import applied_limits
from offramp.rules.stock import resume
from offramp.site import Site
from offramp.survey.owners import inherited_from


class Steer(Ask):
    group: str
    name: str
    payload: dict[str, object]


@step("steer-group")
async def steer(site: Site, ask: Steer, wait: Wait) -> Advancing:
    group = (await read_groups(site.kube)).get(ask.group)
    if group is None:
        return Advancing(skipped=f"there is no group {ask.group}")
    await site.identify()
    try:
        stored = await claim_group(site, ask.group, ask.envelope.run)
    except Refused as refusal:
        return Advancing(skipped=str(refusal), refused=str(refusal))
    spec, result, blank = group.spec, Advancing(done=True), GroupRecord(name=ask.group)

    async def record(change: Callable[[GroupRecord], GroupRecord]) -> None:
        await GROUP_RECORDS.update(site.kube, ask.group, lambda old: change(old or blank))

    async def children() -> Children:
        return await follow_children(site, stored.value if stored else blank)

    match ask.name:
        case "set_timeouts" if spec:
            deletion = spec.deletion.but(**SetTimeouts.read(ask.payload).changes())
            await group_api.save_spec(site.kube, group, spec := spec.but(deletion=deletion))
        case "pause":
            await record(lambda old: old.but(paused=True))
        case "release":
            hook = Release.read(ask.payload).hook
            if hook not in (each.name for each in site.config.hooks_in(Phase.BETWEEN_NODES)):
                return Advancing(
                    skipped=f"{hook} is not a between-nodes hook, so nothing is released"
                )
            await record(lambda old: old.but(released=[*old.released, hook]))
        case "abort":
            # A workflow that was started only to hear an abort does not know its children yet.
            followed = await children()
            result.children = sorted(followed.running)
            by = Control.read(ask.payload).by or "a signal"
            await record(lambda old: followed.call_off(old, f"aborted by {by}"))
        case "resume" if spec:
            followed, nodes = await children(), await ALL_NODES.fetch(site.kube)
            # Settled first, or a child that has just ended would stop it again.
            now, wanted = site.kube.now(), spec
            await record(lambda old: resume(followed.settle(old, nodes), wanted, nodes, now))
        case _:  # An unreadable spec cannot be edited or confirmed. It can still be stopped.
            return Advancing(skipped=f"the group's spec must be mended first: {group.fault}")
    return result.but(limits=applied_limits(Limits(), inherited_from(group.but(spec=spec))))
