"""The one path of every control: read it, check that it is allowed, record it, and apply it.

A control arrives as a signal, as an update of the same name, or as a cancel of the workflow.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from offramp.model.base import explain
from offramp.model.controls import Control, ForcePods
from offramp.model.node import ForcedPod
from offramp.model.status import Status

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
    def on_signal(op: Any, *payloads: Any) -> None:
        try:
            _receive(op, name, _read(model, payloads))
        except ApplicationError as error:
            op.reject(name, error.message)

    @workflow.update(name=name, description=description)
    async def on_update(op: Any, *payloads: Any) -> Status:
        if _receive(op, name, _read(model, payloads)):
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


def _receive(op: "Operation", name: str, control: Control) -> bool:
    """Returns False if this control has been applied before."""
    state = op.state
    if control.id in state.applied_controls:
        return False
    op.check_control(name, control)
    if control.id:
        state.applied_controls = [*state.applied_controls, control.id][-_MAX_IDS:]
    op.log.override(control.describe(name), control)
    op.apply_control(name, control)
    op.wake()
    op.log.refresh_state(op.shows_paused())
    return True
