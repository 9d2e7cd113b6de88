"""Asking the provider whether a machine needs a reboot."""

from activities.maintenance.closing import tell_batch_of_failure
from activities.node.claim import require_maintenance
from activities.runtime import ActivityLoop, ActivityResult, After, VictimInput, define_activity
from offramp.cluster.cluster import Cluster
from offramp.model.blocker import Blocker
from offramp.model.provider import NEEDS_REBOOT
from offramp.rules.node.hooks import release_command

STILL_NEEDED = "its provider says that it still needs a reboot; check needsReboot"


class NeedsRebootInput(VictimInput):
    once: bool = False


class NeedsRebootResult(ActivityResult):
    needed: bool | None = None


@define_activity("ask-if-reboot-is-needed", waits_long=True, after=After.CLAIM)
async def ask_if_reboot_is_needed(
    cluster: Cluster, params: NeedsRebootInput, loop: ActivityLoop
) -> NeedsRebootResult:
    """An answer that is not clear is neither yes nor no, so a person decides."""
    victim, (claim, state) = params.victim, await require_maintenance(cluster, params)
    if state.must_reboot and not params.once:  # An earlier run has decided.
        return NeedsRebootResult(done=True, needed=True)
    provider = cluster.provider(victim.provider or "", params.operation_id)
    reply = await provider.needs_reboot(victim.machine)
    if params.once and reply.done and reply.fields["needed"]:
        await tell_batch_of_failure(cluster, claim, STILL_NEEDED)
    if reply.done or (params.once and reply.outcome != "not-yet"):
        return NeedsRebootResult(done=True, needed=reply.fields["needed"] if reply.done else None)
    loop.back_off(most=min(reply.retry_within, 30))
    release = release_command(victim.target, NEEDS_REBOOT)
    remedy = f"To reboot it anyway: {release}. To leave it as it is: offramp return {victim.target}"
    if reply.outcome == "not-yet" and reply.fields.get("asking"):
        return NeedsRebootResult()
    blocker = Blocker(
        kind="provider",
        name=NEEDS_REBOOT,
        message=f"whether {victim.name} needs a reboot is unknown: {reply.message}",
        remedy=f"It has rebooted. To put it back: {release}" if params.once else remedy,
    )
    return NeedsRebootResult(blockers=[blocker])
