"""What all models share: camelCase on the wire, and how they treat unknown keys."""

import difflib
import hashlib
import json
from enum import StrEnum
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

from offramp.model.kinds import Kind

Json = dict[str, Any]
NEWEST_FORMAT = 2


class Model(BaseModel):
    """Data that Offramp wrote. Unknown keys pass, so that two releases can run side by side."""

    model_config = ConfigDict(
        alias_generator=to_camel,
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
    """Stored in the cluster. A release refuses one whose format is newer than its own."""

    format: int = 1


class Request(Model):
    """A workflow's one argument."""

    kind: ClassVar[Kind]

    cluster: str
    parent_run: str | None = None
    """Set by the workflow that starts it: its own run, or its first when it continues as new."""
    saved_state: Json | None = Field(None, alias="carried")
    """The workflow sets this for its next run when it continues as new."""

    @property
    def workflow_id(self) -> str:
        raise NotImplementedError

    @property
    def summary(self) -> str:
        raise NotImplementedError


class UserInput(Model):
    """Data that a person typed. A misspelt key must not silently mean the default."""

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
        def plain(text: object) -> str:
            return str(text).lower().replace("-", "").replace("_", "")

        return next((member for member in cls if plain(member) == plain(value)), None)


def first_error(error: ValidationError) -> tuple[tuple[str | int, ...], str]:
    """Where validation failed and why, without echoing the input."""
    fault = error.errors(include_input=False)[0]
    place = fault["loc"]
    if fault["type"] == "unknown_key":
        place = (*place, fault["ctx"]["key"])
    wording = {
        "missing": "is required",
        "model_type": "should be a mapping of keys to values",
        "dict_type": "should be a mapping of keys to values",
        "list_type": "should be a list, such as [a, b]",
        "int_type": "should be a whole number, without quotes",
        "string_type": "should be text; put it in quotes",
    }
    text = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return place, wording.get(fault["type"], text)


def explain(error: ValidationError) -> str:
    place, text = first_error(error)
    return f"{'.'.join(map(str, place))}: {text}" if place else text


def digest(value: object) -> str:
    """A short fingerprint of JSON data. Records store these, so the recipe is fixed."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
