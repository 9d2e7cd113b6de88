"""What an operator can send to a running operation, as a signal or as an update."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Self, TypeVar

from pydantic import AfterValidator, Field, ValidationError, model_validator

from offramp.model.base import Json, UserInput, explain
from offramp.model.duration import format_limit
from offramp.model.errors import BadInput
from offramp.model.group import Amount
from offramp.model.limits import Limits
from offramp.model.names import is_object_name
from offramp.model.wording import join_some, one_line

T = TypeVar("T", bound=UserInput)
Remark = Annotated[str, AfterValidator(one_line)]


class Control(UserInput):
    """The input of `pause`, `resume` and `abort`. It is optional, and a string is the reason."""

    reason: Remark | None = None
    by: Remark | None = None
    grant: Remark | None = None
    """The name of the grant in the cluster that allows this control."""
    id: Remark | None = Field(None, exclude=True)
    """A control is ignored if one with this ID was already applied, as a signal or an update."""
    parent: Remark | None = Field(None, exclude=True)
    """The workflow that passes it on. The child of any other workflow ignores it."""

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

    def describe(self, name: str) -> str:
        """Returns the words under which the control is recorded."""
        return name


class Release(Control):
    hook: Remark

    @classmethod
    def _from_text(cls, text: str) -> object:
        return {"hook": text}

    def describe(self, name: str) -> str:
        return f"release {self.hook}"


class Approve(Control):
    plan: Remark | None = None
    """The name of the blocker that was shown. Without it, this approves what is shown now."""


class Return(Control):
    force: bool = False
    """If true, the node is put back without the proof that it is well."""

    @model_validator(mode="after")
    def _force_has_reason(self) -> Self:
        if self.force and not self.reason:
            raise ValueError("a forced return skips the proof, so it needs a reason")
        return self

    def describe(self, name: str) -> str:
        return "return without proof" if self.force else name


class ForcePods(Control):
    pods: list[str] = Field(min_length=1, max_length=100)
    uids: dict[str, Remark] = Field(default_factory=dict)
    """By the pod's name. Without one, it is the pod that has the name when this arrives."""

    @classmethod
    def _from_text(cls, text: str) -> object:
        return {"pods": [text]}

    @model_validator(mode="after")
    def _names_pods(self) -> Self:
        for pod in self.pods:
            if pod.count("/") != 1 or not all(map(is_object_name, pod.split("/"))):
                raise ValueError(f"{pod[:80]!r} is not a pod; write it like shop/db-0")
        return self

    def describe(self, name: str) -> str:
        return f"force {join_some(self.pods, 100)}"


class Skip(Control):
    node: Remark

    @model_validator(mode="after")
    def _has_reason(self) -> Self:
        if not self.reason:
            raise ValueError("a node that is skipped needs a reason")
        return self

    def describe(self, name: str) -> str:
        return f"skip {self.node}"


class SkipCluster(Control):
    cluster: Remark

    @model_validator(mode="after")
    def _has_reason(self) -> Self:
        if not self.reason:
            raise ValueError("a cluster that is skipped needs a reason")
        return self

    def describe(self, name: str) -> str:
        return f"skip {self.cluster}"


class SetMaxUnavailable(Control):
    max_unavailable: Amount

    @model_validator(mode="after")
    def _above_zero(self) -> Self:
        if not int(str(self.max_unavailable).rstrip("%")):
            raise ValueError("maxUnavailable must be above zero, or no node could start")
        return self

    def describe(self, name: str) -> str:
        return f"set maxUnavailable {self.max_unavailable}"


class SetTimeouts(Control, Limits):
    """An absent key keeps its current value, and null clears it."""

    @classmethod
    def _from_text(cls, text: str) -> object:
        return text  # This fails validation, because a bare "10m" could mean either timeout.

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not self.changes():
            raise ValueError("give drainTimeout, onDrainTimeout or volumeDetachTimeout")
        return self

    def changes(self) -> Json:
        given = [key for key in Limits.model_fields if key in self.model_fields_set]
        return {key: getattr(self, key) for key in given}

    def describe(self, name: str = "") -> str:
        parts = []
        for key, value in self.changes().items():
            shown = format_limit(value) if isinstance(value, timedelta) else value or "cleared"
            parts.append(f"{Limits.model_fields[key].alias} {shown}")
        return f"set {', '.join(parts)}"


def checked(model: type[T], given: Json) -> T:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise BadInput(explain(error)) from None


def require_reasons(waived: Mapping[str, Control]) -> None:
    for name, control in waived.items():
        if not control.reason:
            raise BadInput(f"an exception from {name} needs a reason", "Say why, with --reason.")
