"""Each control is a signal and an update of the same name, over one piece of logic."""

from collections.abc import Callable
from typing import Any, Protocol

from pydantic import ValidationError
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from offramp.model.base import explain
from offramp.model.controls import Control
from offramp.model.status import Status


class Steered(Protocol):
    status: Status

    def why_not(self, name: str, control: Control) -> tuple[str, str] | None:
        """An error type and the reason, if the control must be refused."""

    def accept(self, name: str, control: Control) -> None: ...

    def is_repeat(self, control: Control) -> bool: ...

    def reject(self, name: str, why: str) -> None: ...

    async def applied(self) -> None: ...


def control(
    name: str, model: type[Control], description: str
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Handlers take any JSON. A typed one would drop a bad signal while its sender saw success."""

    def read(self: Steered, payloads: tuple[Any, ...]) -> Control:
        if len(payloads) > 1:
            raise ApplicationError("send one JSON value", type="BadInput")
        try:
            given = model.read(payloads[0] if payloads else None)
        except ValidationError as error:
            raise ApplicationError(explain(error), type="BadInput") from None
        if update := workflow.current_update_info():
            given.id = given.id or update.id
        if not self.is_repeat(given) and (refusal := self.why_not(name, given)):
            raise ApplicationError(refusal[1], type=refusal[0])
        return given

    @workflow.signal(name=name, description=description)
    def on_signal(self: Steered, *payloads: Any) -> None:
        try:
            if not self.is_repeat(given := read(self, payloads)):
                self.accept(name, given)
        except ApplicationError as error:
            self.reject(name, error.message)

    @workflow.update(name=name, description=description)
    async def on_update(self: Steered, *payloads: Any) -> Status:
        if not self.is_repeat(given := read(self, payloads)):
            self.accept(name, given)
            await self.applied()
        return self.status

    @on_update.validator
    def validate(self: Steered, *payloads: Any) -> None:
        read(self, payloads)

    return on_signal, on_update
