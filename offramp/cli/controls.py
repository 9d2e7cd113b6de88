"""Commands that act on a running operation: `set`, the other controls, and `unlock`."""

import asyncio
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from pydantic import ValidationError

from offramp.cli.dialogue import agreed_to, say
from offramp.cli.options import GlobalOptions, LimitOptions, StartOptions
from offramp.cli.text import field, print_json, wrapped
from offramp.client import Offramp
from offramp.model.base import Json, first_error
from offramp.model.controls import SetTimeouts, checked
from offramp.model.errors import BadInput, OfframpError, Refused, RetryableError
from offramp.model.kinds import MAINTENANCE, REMOVAL, WorkflowId
from offramp.model.limits import Limits
from offramp.model.names import Target, policy_named
from offramp.model.status import State, Status, describe_user
from offramp.model.wording import count, join_some
from offramp.operations.connections import Connections
from offramp.rules.advice import what_fits
from offramp.temporal.statuses import NO_WORKER


def limits(flags: LimitOptions) -> Json:
    given: Json = {}
    for flag, name, text in (
        ("--drain-timeout", "drain_timeout", flags.drain_timeout),
        ("--on-drain-timeout", "on_drain_timeout", flags.on_drain_timeout),
        ("--volume-timeout", "volume_detach_timeout", flags.volume_timeout),
    ):
        if text is not None:
            given[name] = None if text.lower() == "clear" else text
            try:
                Limits.model_validate({name: given[name]})
            except ValidationError as error:
                raise BadInput(f"{flag}: {first_error(error)[1]}") from None
    return given


def _answer(status: Status, options: GlobalOptions, text: str) -> None:
    if options.json:
        print_json(status)
    elif NO_WORKER in status.blockers:
        print(f"{status.target}: stored, but no worker has taken it up yet. {NO_WORKER.remedy}")
    else:
        print(f"{status.target}: {text}")


@asynccontextmanager
async def _naming_what_fits(offramp: Offramp, target: str) -> AsyncIterator[None]:
    """Adds the command that fits to the refusal of one that does not."""
    try:
        yield
    except (BadInput, Refused) as error:
        advice = ""
        with suppress(OfframpError):
            advice = what_fits(await (await offramp.operation(target)).status())
        if not advice:
            raise
        kind = Refused if isinstance(error, Refused) else BadInput
        raise kind(error.cause, f"{error.remedy} {advice}".strip()) from None


async def skip(options: GlobalOptions, target: str, reason: str, cluster: str | None) -> None:
    if (Target.parse(target).kind == "fleet") != bool(cluster):
        raise BadInput("fleet/NAME and --cluster go together", "Give both, or only a node.")
    async with Offramp.open(*options.connection_flags) as offramp:
        if cluster:
            status = await (await offramp.operation(target)).skip_cluster(cluster, reason)
        else:
            status = await offramp.skip(target, reason)
    _answer(status, options, f"skips {cluster or target}, and will end incomplete")


async def set_limits(
    options: GlobalOptions,
    target: str,
    given: Json,
    max_unavailable: str | None,
    reason: str | None,
    yes: bool,
) -> int:
    if not given and max_unavailable is None:
        remedy = "Give --drain-timeout, --on-drain-timeout, --volume-timeout or --max-unavailable."
        raise BadInput("nothing to set", remedy)
    async with Offramp.open(*options.connection_flags) as offramp:
        operation, applied = await offramp.operation(target), []
        asks = await _show_deletions(offramp, options, target, given) and sys.stdin.isatty()
        if asks and not (yes or agreed_to("Go ahead?", options)):
            return State.ABORTED.exit_status
        if max_unavailable is not None:
            status = await operation.set_max_unavailable(max_unavailable, reason)
            applied.append(f"maxUnavailable {max_unavailable}")
        if given:
            status = await operation.set_timeouts(reason=reason, **given)
            applied.append(status.limits.describe() if status.limits else "set")
    _answer(status, options, "; ".join(applied))
    return 0


async def show_changes(
    offramp: Offramp, options: GlobalOptions, how: StartOptions, targets: Sequence[str], given: Json
) -> bool:
    """Says what a repeated command would change in running operations. Returns whether any."""
    changes = [checked(SetTimeouts, given).describe()] if given else []
    changes += ["go ahead outside the windows"] * how.ignore_window
    if not (targets and changes):
        return False
    say(f"Running already: {join_some(targets)}. This would {' and '.join(changes)}.", options)
    for target in targets:
        await _show_deletions(offramp, options, target, given)
    return True


async def _show_deletions(
    offramp: Offramp, options: GlobalOptions, target: str, given: Json
) -> bool:
    pods: list[str] = []
    with suppress(RetryableError):  # A limit can be set while the API server is down.
        pods = await offramp.pods_deleted_by(target, **given) if given else []
    if pods:
        what = f"{count(len(pods), 'pod')} at once, past any budget"
        say(f"That limit has passed, so this deletes {what}: {join_some(pods, 30)}", options)
    return bool(pods)


async def force(options: GlobalOptions, node: str, pods: list[str], reason: str) -> None:
    if not reason.strip():
        raise BadInput("forcing a pod overrides its budget", "Say why, with --reason.")
    async with Offramp.open(*options.connection_flags) as offramp, _naming_what_fits(offramp, node):
        status = await offramp.force(node, pods, reason)
    when = " once it is resumed" if status.state is State.PAUSED else ""
    _answer(status, options, f"deletes {join_some(pods, 10)} past any budget{when}")


async def control(options: GlobalOptions, name: str, target: str, reason: str | None) -> None:
    async with (
        Offramp.open(*options.connection_flags) as offramp,
        _naming_what_fits(offramp, target),
    ):
        if name == "resume" and (policy := policy_named(target)):
            await offramp.resume_policy(policy, reason)
            return say(f"policy/{policy}: whatever had stopped it is reset", options)
        operation = await offramp.operation(target)
        if name == "pause":
            return _answer(await operation.pause(reason), options, "paused")
        if name == "resume":
            # A group at rest has no status yet, and may be waiting for just this.
            before = None if Target.parse(target).kind == "group" else await operation.status()
            status = await operation.resume(reason)
            if (
                before
                and before.state is not State.PAUSED
                and all(b.kind != "resume" for b in before.blockers)
            ):
                return _answer(status, options, f"it was not paused. {what_fits(status)}")
            return _answer(status, options, "resumed")
        status = await operation.abort(reason)
        # Most aborts are over in a moment, and then we can say what was undone.
        try:
            async with asyncio.timeout(10):
                status = await operation.result()
        except TimeoutError:
            text = f"aborting. To follow it: offramp status {target} --watch"
            return _answer(status, options, text)
    return _answer(status, options, "\nWarning: ".join([status.message, *status.warnings]))


async def release(options: GlobalOptions, target: str, hook: str, reason: str | None) -> None:
    async with (
        Offramp.open(*options.connection_flags) as offramp,
        _naming_what_fits(offramp, target),
    ):
        if not hook:
            raise BadInput("`release` lets go of one hook or gate, and needs its name")
        status = await (await offramp.operation(target)).release(hook, reason)
    _answer(status, options, f"released {hook}")


async def approve(options: GlobalOptions, target: str, reason: str | None, yes: bool) -> int:
    async with (
        Offramp.open(*options.connection_flags) as offramp,
        _naming_what_fits(offramp, target),
    ):
        # The nodes of one batch or rollout may all wait for the same approval.
        wanted = {each[1].name: each for each in await offramp.awaiting_approval(target)}
        if not wanted:
            raise BadInput(f"{target} waits for no approval")
        for operation, blocker in wanted.values():
            status = await operation.status()
            who = describe_user(status.by or "an unknown user", status.by_claimed)
            lines = wrapped(blocker.message[0].upper() + blocker.message[1:])
            lines += field("Asked by", who)
            lines += field("Next", status.summary)
            lines += [
                line for each in status.overrides for line in field(each.label, each.describe())
            ]
            say("\n".join(lines), options)
        if not (yes or agreed_to("Approve?", options)):
            return State.ABORTED.exit_status
        for operation, blocker in wanted.values():
            status = await operation.approve(blocker.name, reason)
    _answer(status, options, "approved")
    return 0


async def unlock(options: GlobalOptions, target: str | None) -> None:
    async with Connections.open(*options.connection_flags) as connections:
        if target:
            async with _naming_what_fits(Offramp(connections), target):
                raise BadInput("`unlock` frees the whole cluster's locks, and takes no target")
        cluster = await connections.cluster()
        if await cluster.membership_lock.read():
            seconds = cluster.membership_lock.settle
            print(f"Waiting {seconds:g}s for any attempt in flight to end.", file=sys.stderr)
        freed = await Offramp(connections).unlock()
    if options.json:
        return print_json(freed)
    for kind, _, target in dict.fromkeys(WorkflowId.parse(holder.workflow_id) for holder in freed):
        how = {MAINTENANCE: f"offramp return {target}", REMOVAL: f"offramp remove {target}"}
        print(f"Unlocked. To take up the work on {target}: {how.get(kind, 'repeat its command')}")
    return None if freed else print("No lock is held.")
