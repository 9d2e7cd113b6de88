"""Base classes for all models, which set the JSON key style and the handling of unknown keys."""

import difflib
import hashlib
import json
from enum import StrEnum
from typing import Any, ClassVar, Self

from pydantic import AliasGenerator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

from offramp.model.earlier_releases import keys_to_read
from offramp.model.kinds import Kind

Json = dict[str, Any]
NEWEST_FORMAT = 2


class Model(BaseModel):
    """Data that Offramp wrote. Unknown keys are ignored, so two releases can run side by side."""

    model_config = ConfigDict(
        alias_generator=AliasGenerator(to_camel, validation_alias=keys_to_read),
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,  # Most commands use few models; building all would slow every start.
    )

    def but(self, **changes: object) -> Self:
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)}")
        return self.model_copy(update=changes)

    def as_json(self) -> Json:
        return self.model_dump(mode="json")


class Record(Model):
    """Data stored in the cluster. A release refuses a record in a format newer than its own."""

    format: int = 1


class Request(Model):
    """The only argument of a workflow."""

    kind: ClassVar[Kind]

    cluster: str
    parent_run: str | None = None
    """The ID of the run that started this one. After continue-as-new, it is the first run's ID."""
    saved_state: Json | None = Field(None, alias="carried")
    """The workflow sets this for its next run when it continues as new."""
    earlier_status: Json | None = None
    """The final status of a run that continued as new only because more work had come."""
    grant: str = ""
    """If set, the operation's start and its controls count only with grants in the cluster."""

    @property
    def requester(self) -> str:
        return ""

    @property
    def timeout_factor(self) -> int:
        """How many times longer than usual one of its workflow tasks may take."""
        return 1

    def content(self) -> Json:
        """Returns what was asked for, without what the workflows add to it."""
        added = {"parent_run", "saved_state", "earlier_status", "grant"}
        return self.model_dump(mode="json", exclude_defaults=True, exclude=added)

    @property
    def workflow_id(self) -> str:
        raise NotImplementedError

    @property
    def summary(self) -> str:
        raise NotImplementedError


class UserInput(Model):
    """Data that a person typed. A misspelt key must not silently mean the default."""

    def given(self) -> set[str]:
        """Returns the fields to which the person gave a value."""
        return {name for name in self.model_fields_set if getattr(self, name) is not None}

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: object) -> object:
        if isinstance(given, dict):
            valid = [field.alias or name for name, field in cls.model_fields.items()]
            for key in given:
                if key not in valid and key not in cls.model_fields:
                    near = difflib.get_close_matches(str(key), valid, n=1, cutoff=0.4)
                    hint = f"did you mean {near[0]}?" if near else f"use {', '.join(valid)}"
                    context = {"key": str(key), "hint": hint}
                    raise PydanticCustomError("unknown_key", "unknown key; {hint}", context)
        return given


class LenientEnum(StrEnum):
    """An enum that accepts either letter case, with or without dashes."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        def normalize(text: object) -> str:
            return str(text).lower().replace("-", "").replace("_", "")

        return next((member for member in cls if normalize(member) == normalize(value)), None)


def first_error(error: ValidationError) -> tuple[tuple[str | int, ...], str]:
    """Returns where validation failed and why, without repeating the input."""
    detail = error.errors(include_input=False)[0]
    location = detail["loc"]
    if detail["type"] == "unknown_key":
        location = (*location, detail["ctx"]["key"])
    wording = {
        "missing": "is required",
        "model_type": "should be a mapping of keys to values",
        "dict_type": "should be a mapping of keys to values",
        "list_type": "should be a list, such as [a, b]",
        "int_type": "should be a whole number, without quotes",
        "string_type": "should be text; put it in quotes",
    }
    text = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return location, wording.get(detail["type"], text)


def explain(error: ValidationError) -> str:
    location, text = first_error(error)
    return f"{'.'.join(map(str, location))}: {text}" if location else text


def digest(value: object) -> str:
    """Returns a short hash of JSON data. Records store these, so the algorithm must not change."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
