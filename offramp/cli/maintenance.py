"""`drain`, `return`, `reboot`, `maintain`, `run` and `upgrade`: plan, ask, start, follow."""

from collections.abc import Awaitable, Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from offramp.cli import control_plane
from offramp.cli.controls import limits, show_changes
from offramp.cli.dialogue import (
    agreed_to,
    check_flags,
    exit_status_of,
    follow_or_detach,
    review,
    say,
)
from offramp.cli.fleet import run_through
from offramp.cli.options import GlobalOptions, LimitOptions, StartOptions
from offramp.cli.render_plan import describe_plan
from offramp.cli.text import print_json
from offramp.client import Offramp, Plan
from offramp.model.base import Json
from offramp.model.errors import BadInput
from offramp.model.limits import Limits
from offramp.model.maintenance import DRAIN, RETURN
from offramp.model.status import State
from offramp.tracing import exporting


def given(limit_flags: LimitOptions, *others: Any, **more: object) -> Json:
    fields = {key: value for flags in others for key, value in asdict(flags).items()}
    fields |= more
    return limits(limit_flags) | fields | {"exclude": split(fields.get("exclude"))}


def split(values: list[str] | None) -> list[str]:
    """A flag may be repeated, or hold several values with commas between them."""
    return [part.strip() for value in values or () for part in value.split(",")]


async def run(
    options: GlobalOptions,
    how: StartOptions,
    make_plan: Callable[[Offramp], Awaitable[Plan]],
    reason: str | None,
    force: bool = False,
    fleet: Path | None = None,
) -> int:
    check_flags(how, reason)
    if fleet:
        return await run_through(fleet, options, how, make_plan, reason)
    if force and not reason:
        raise BadInput("--force skips the proof that a node is well", "Say why, with --reason.")
    async with Offramp.open(*options.connection_flags) as offramp:
        with exporting("offramp", root="offramp maintain"):
            plan = await make_plan(offramp)
            if plan.kind == "etcd":
                return await control_plane.run(offramp, plan, options, how, reason)
            assert plan.work is not None
            action, batch = plan.work.action, f"batch/{plan.batch.name}" if plan.batch else None
            running = await offramp.running(batch) if batch and not how.dry_run else None
            if not (plan.maintenances or plan.refusals or running or how.dry_run):
                say(describe_plan(plan), options)
                if options.json:
                    print_json([])
                return exit_status_of(plan)
            if force:
                for planned in plan.maintenances:
                    planned.reason = "is put back without proof"
            # A node that is returned is proved first, so only a forced return needs a question.
            asks = not running and (action != RETURN or force or how.dry_run or plan.refusals)
            if asks and (status := review(plan, options, how)) is not None:
                return status
            if (
                running
                and batch
                and not await _agrees_to_changes(offramp, options, how, batch, plan)
            ):
                return State.ABORTED.exit_status
            operations = await offramp.maintain(
                plan, reason, force=force, ignore_window=how.ignore_window
            )
            if running:
                say(f"Attaching to {running.workflow_id}", options)
        targets = [batch] if batch else [each.victim.target for each in plan.maintenances]
        exit_status = await follow_or_detach(
            offramp,
            [running] if running else operations,
            targets,
            options,
            how,
            until=lambda status: action == DRAIN and status.is_out_of_service,
        )
    # A node that is returned early has not had its work, and that is what `return` was asked for.
    return 0 if action == RETURN and exit_status == State.INCOMPLETE.exit_status else exit_status


async def _agrees_to_changes(
    offramp: Offramp, options: GlobalOptions, how: StartOptions, batch: str, plan: Plan
) -> bool:
    given = plan.maintenances[0].limits.given_by("operator") if plan.maintenances else Limits()
    fields = given.model_dump(exclude_none=True, by_alias=False)
    changes = await show_changes(offramp, options, how, [batch], fields)
    return not changes or how.yes or agreed_to("Go ahead?", options)
