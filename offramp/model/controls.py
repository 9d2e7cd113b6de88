"""What an operator can send to a running operation, as a signal or as an update."""

from typing import Annotated, Self, TypeVar

from pydantic import AfterValidator, Field, ValidationError, model_validator

from offramp.model.base import Json, UserInput, explain
from offramp.model.duration import format_limit
from offramp.model.errors import BadInput
from offramp.model.limits import Limits
from offramp.model.wording import one_line

T = TypeVar("T", bound=UserInput)
Remark = Annotated[str, AfterValidator(one_line)]


class Control(UserInput):
    """`pause`, `resume` and `abort` need no input; bare text is taken as the reason."""

    reason: Remark | None = None
    by: Remark | None = None
    id: Remark | None = Field(None, exclude=True)
    """A control with the id of one that was applied, as a signal or as an update, is ignored."""

    @classmethod
    def read(cls, payload: object) -> Self:
        if isinstance(payload, str):
            payload = cls._from_text(payload)
        return cls.model_validate({} if payload is None else payload)

    @classmethod
    def _from_text(cls, text: str) -> object:
        return {"reason": text}

    def payload(self) -> Json:
        return self.model_dump(mode="json", exclude_unset=True)


class Release(Control):
    hook: Remark

    @classmethod
    def _from_text(cls, text: str) -> object:
        return {"hook": text}


class SetTimeouts(Control, Limits):
    """An absent key keeps its value; null clears it."""

    @classmethod
    def _from_text(cls, text: str) -> object:
        return text  # Which limit "10m" means is not ours to guess.

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not self.changes():
            raise ValueError("give drainTimeout, onDrainTimeout or volumeDetachTimeout")
        return self

    def changes(self) -> Json:
        return {key: getattr(self, key) for key in Limits.model_fields if self._has(key)}

    def describe(self) -> str:
        def shown(key: str) -> str:
            value = getattr(self, key)
            if value is None:
                return "cleared"
            return value if isinstance(value, str) else format_limit(value)

        fields = Limits.model_fields
        return ", ".join(f"{fields[key].alias} {shown(key)}" for key in self.changes())

    def _has(self, key: str) -> bool:
        return key in self.model_fields_set


def checked(model: type[T], given: Json) -> T:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise BadInput(explain(error)) from None
