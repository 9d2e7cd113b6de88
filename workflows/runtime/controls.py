"""The one path of every control: read it, check that it is allowed, record it, and apply it.

A control arrives as a signal, as an update of the same name, or as a cancel of the workflow.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from activities.runtime.controls import GrantInput, GrantResult, check_grant
from activities.runtime.grants import NO_GRANT
from offramp.model.base import explain
from offramp.model.controls import Approve, Control, ForcePods
from offramp.model.grant import NEED_NO_GRANT
from offramp.model.node import ForcedPod
from offramp.model.status import Status
from workflows.runtime.activities import start_activity

if TYPE_CHECKING:
    from workflows.runtime.operation import Operation

_MAX_IDS = 100


def handlers(
    name: str, model: type[Control], description: str
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Makes the signal and the update handler. They take any JSON, because Temporal drops a
    signal that does not fit a typed handler, while its sender sees success.
    """

    @workflow.signal(name=name, description=description)
    async def on_signal(op: Any, *payloads: Any) -> None:
        try:
            if not _is_for_another(control := _read(model, payloads)):
                await _receive_if_granted(op, name, control)
        except ApplicationError as error:
            op.reject(name, error.message)

    @workflow.update(name=name, description=description)
    async def on_update(op: Any, *payloads: Any) -> Status:
        if await _receive_if_granted(op, name, _read(model, payloads)):
            await op.wait_until_applied()
        status: Status = op.status
        return status

    @on_update.validator
    def validate(op: Any, *payloads: Any) -> None:
        if (control := _read(model, payloads)).id not in op.state.applied_controls:
            op.check_control(name, control)

    return on_signal, on_update


def force_pods_handlers() -> tuple[Callable[..., Any], Callable[..., Any]]:
    description = 'Delete these pods past their budgets: {"pods": ["shop/db-0"], "reason": "why"}.'
    return handlers("force_pods", ForcePods, description)


def approve_handlers() -> tuple[Callable[..., Any], Callable[..., Any]]:
    return handlers("approve", Approve, 'Approve what it waits for: {"by": "your name"}.')


def forced_pods(control: ForcePods) -> list[ForcedPod]:
    now = workflow.now()
    return [ForcedPod(key=key, uid=control.uids.get(key, ""), at=now) for key in control.pods]


def receive_cancel(op: "Operation", reason: str) -> None:
    """Cancelling the workflow is an abort, and is refused where an abort would be."""
    try:
        _receive(op, "abort", Control(by="cancelling the workflow", reason=reason))
    except ApplicationError as error:
        op.reject("cancel", error.message)


def _read(model: type[Control], payloads: tuple[Any, ...]) -> Control:
    if len(payloads) > 1:
        raise ApplicationError("send one JSON value", type="BadInput")
    try:
        control = model.read(payloads[0] if payloads else None)
    except ValidationError as error:
        raise ApplicationError(explain(error), type="BadInput") from None
    if update := workflow.current_update_info():
        control.id = control.id or update.id
    return control


def _is_for_another(control: Control) -> bool:
    own = workflow.info().parent
    return bool(control.parent and own and control.parent != own.workflow_id)


async def _receive_if_granted(op: "Operation", name: str, control: Control) -> bool:
    if name in NEED_NO_GRANT or not (control.grant or op.needs_grants):
        return _receive(op, name, control)
    pauses = op.pauses
    async with op.checking_grant:
        if control.id in op.state.applied_controls:
            return False
        op.check_control(name, control)
        result = await _check_grant(op, name, control)
        why = result.refused or next((blocker.message for blocker in result.blockers), "")
        if not why and name == "resume" and op.pauses != pauses:
            why = "a pause has arrived since"
        if why:
            if workflow.current_update_info():  # A signal's handler records it itself.
                op.reject(name, why)
            raise ApplicationError(why, type="Refused")
        return _receive(op, name, control, claimed=not result.done)


async def _check_grant(op: "Operation", name: str, control: Control) -> GrantResult:
    if not control.grant and op.state.settings and op.state.settings.needs_grants:
        return GrantResult(refused=NO_GRANT)
    params = GrantInput(name=name, payload=control.payload(), use=str(workflow.uuid4()))
    return await start_activity(op.state, check_grant, params, f"Check the grant for {name}")


def _receive(op: "Operation", name: str, control: Control, claimed: bool = True) -> bool:
    """Returns False if this control has been applied before."""
    state = op.state
    if control.id in state.applied_controls:
        return False
    op.check_control(name, control)
    if control.id:
        state.applied_controls = [*state.applied_controls, control.id][-_MAX_IDS:]
    op.log.override(control.describe(name), control, claimed)
    op.pauses += name == "pause"
    op.apply_control(name, control)
    op.wake()
    op.log.refresh_state(op.shows_paused())
    return True
