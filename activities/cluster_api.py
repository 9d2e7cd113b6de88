"""Handing a drained machine over to Cluster API, and following its Machine to the end."""

from activities.protocol import AboutVictim, Progress
from activities.record import commit
from activities.step import step
from activities.wait import Wait
from offramp.model.cluster_api import PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK, Managed
from offramp.model.status import Blocker
from offramp.model.wording import one_line
from offramp.rules.cluster_api import provider_removes_member, we_are_last
from offramp.site import Site
from offramp.survey.owners import management_of


class _Begun:
    """Kept once the deletion has been asked for, so that later attempts only watch."""

    done = False


async def _let_go(site: Site, ask: AboutVictim, wait: Wait, *hooks: str) -> Managed | None:
    """Deletes the Machine and takes these hooks off. Then gives it as it stands, or None."""
    management, owner, begun = management_of(site), ask.victim.owner, wait.keep(_Begun, _Begun)
    assert owner is not None
    if not begun.done:
        await commit(site, ask)
        if machine := await management.machine(owner.name, owner.uid, management.fresh):
            wait.fence()
            if not machine.deleted:
                await management.delete(machine)
                wait.notes.append(f"deleted {machine}")
            await management.annotate(machine, dict.fromkeys(hooks))
        begun.done = True
    await management.machine(owner.name, owner.uid, wait.watch_management)
    return await management.machine(owner.name, owner.uid, management.fresh)


@step("await-cluster-api", long=True)
async def await_last_hook(site: Site, ask: AboutVictim, wait: Wait) -> Progress:
    """The member may go only after Cluster API's own drain, and after every other hook."""
    machine = await _let_go(site, ask, wait, PRE_DRAIN_HOOK)
    if machine is None:
        return Progress(done=True)
    if provider_removes_member(machine):
        return Progress(skipped="its control plane provider removes the member")
    if we_are_last(machine):
        return Progress(done=True)
    return Progress(blockers=[_still_deleting(machine)])


@step("delete-machine", long=True)
async def delete_machine(site: Site, ask: AboutVictim, wait: Wait) -> Progress:
    if machine := await _let_go(site, ask, wait, PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK):
        return Progress(blockers=[_still_deleting(machine)])
    return Progress(done=True, notes=["Cluster API has finished deleting the Machine"])


def _still_deleting(machine: Managed) -> Blocker:
    said = one_line(machine.says) or machine.waits_for or "it has not begun"
    return Blocker(
        kind="cluster-api",
        name=machine.name,
        message=f"Cluster API is deleting {machine}: {said}",
        remedy=f"In the management cluster: kubectl describe machine {machine.name}",
    )
