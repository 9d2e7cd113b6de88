"""The part of offramp.yaml that says when, and on whose word, a node may be disrupted."""

import re
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from offramp.model.base import LenientEnum, UserInput
from offramp.model.config_values import File, Name, WebAddress
from offramp.model.duration import Duration
from offramp.model.kubernetes import Role

WINDOW = "window"
_ANY_DAY = datetime(2001, 1, 1, tzinfo=UTC)


def _time_zone(given: str) -> str:
    try:
        ZoneInfo(given)
    except (LookupError, ValueError, OSError):
        raise ValueError(
            f"{given[:60]!r} is not a time zone; write it like Europe/Zurich or UTC"
        ) from None
    return given


def _schedule(given: str) -> str:
    from cronsim import CronSim, CronSimError

    hint = 'write five fields, like "0 22 * * MON-THU"'
    if len(given.split()) != 5:
        raise ValueError(f"{given[:60]!r} is not a cron schedule; {hint}")
    try:
        next(CronSim(given, _ANY_DAY))
    except (CronSimError, StopIteration) as error:
        raise ValueError(
            f"{given[:60]!r} never opens ({str(error).lower() or 'no such day'}); {hint}"
        ) from None
    return given


def _day(given: object) -> object:
    if not re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", str(given)) or str(given) > "9000":
        raise ValueError("should be a day, written like 2026-12-20")
    return given


def _json_path(given: str) -> str:
    """Accepts kubectl's spelling too."""
    import jsonpath

    path = given.strip().removeprefix("{").removesuffix("}").removeprefix("$")
    try:
        jsonpath.compile(path := "$" + (path if path[:1] in (".", "[") else f".{path}"))
    except jsonpath.JSONPathError:
        raise ValueError("is not a JSONPath; write it like .status.phase") from None
    return path


def field_text(value: object) -> object:
    """A field is compared as kubectl prints it, so `true` and "true" are the same."""
    return str(value).lower() if isinstance(value, int | float) else value


Schedule = Annotated[str, AfterValidator(_schedule)]
TimeZone = Annotated[str, AfterValidator(_time_zone)]
Day = Annotated[date, BeforeValidator(_day)]
FieldText = Annotated[str, BeforeValidator(field_text, str | int | bool)]


class Window(UserInput):
    """A time at which nodes may be disrupted. It opens at each match of a cron schedule."""

    schedule: Schedule = Field(
        description="When the window opens, as a cron schedule of five fields."
    )
    duration: Duration = Field(description="How long the window stays open.")
    time_zone: TimeZone = Field(description="The schedule's time zone, such as Europe/Zurich.")

    @model_validator(mode="after")
    def _opens(self) -> Self:
        if not self.duration:
            raise ValueError("duration must be above zero, or the window never opens")
        return self


class Freeze(UserInput):
    """Days on which no node is disrupted. Both the first and the last are included."""

    first: Day = Field(alias="from", description="The first day of the freeze.")
    last: Day = Field(alias="until", description="The last day, which is included.")
    time_zone: TimeZone = Field(description="The time zone of those days.")
    reason: str = Field("", description="Why nothing may be disrupted then.")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.last < self.first:
            raise ValueError("until is earlier than from")
        return self


class Objects(UserInput):
    """Without a name, these are all objects of the kind that the selector matches."""

    api_version: str = Field(
        pattern=r"^([a-z0-9][a-z0-9.-]*/)?[a-z0-9]+$",
        description="The objects' API group and version.",
    )
    kind: str = Field(description="The objects' kind.")
    namespace: str = Field("", description="The objects' namespace.")
    name: str = Field(
        "", description="One object's name. Without it, every object that matches must pass."
    )
    selector: str = Field("", description="A label selector, as kubectl takes it.")


class PrometheusQuery(UserInput):
    """It passes when its result is empty."""

    url: WebAddress = Field(description="The address of Prometheus.")
    query: str = Field(min_length=1, description="The query, in PromQL.")
    bearer_token_file: File | None = Field(None, description="A file with a token to send.")
    ca_file: File | None = Field(
        None, description="The authority that signed Prometheus's certificate."
    )


class Gate(UserInput):
    """A condition that must hold before each node."""

    name: Name = Field(description="The name that status shows, and that `offramp release` takes.")
    objects: Objects | None = Field(
        None, alias="object", description="The objects to look at. Give this or prometheus."
    )
    json_path: Annotated[str, AfterValidator(_json_path)] | None = Field(
        None, description="The field of each object to compare."
    )
    equals: FieldText | None = Field(
        None, description="The value that the field must have. Give this or notIn."
    )
    not_in: list[FieldText] = Field(
        default_factory=list, description="Values that the field must not have."
    )
    prometheus: PrometheusQuery | None = Field(
        None, description="A query whose result must be empty."
    )
    backup_within: Duration | None = Field(
        None, description="How old the last good backup of etcd may be."
    )
    holds_for: Duration = Field(
        timedelta(0), alias="for", description="How long the gate must have passed."
    )
    once: bool = Field(
        False,
        description="With true, it is not checked again once a node has begun. That is for a gate "
        "which the node's own hooks or drain close.",
    )

    @model_validator(mode="after")
    def _has_one_test(self) -> Self:
        comparisons = (self.equals is not None) + bool(self.not_in)
        if sum(map(bool, (self.objects, self.prometheus, self.backup_within))) != 1:
            raise ValueError("give either object or prometheus, or else backupWithin")
        if self.backup_within and (self.json_path or comparisons):
            raise ValueError("backupWithin takes no comparison")
        if self.objects and not (self.json_path and comparisons == 1):
            raise ValueError("an object needs jsonPath, and either equals or notIn")
        if self.prometheus and (self.json_path or comparisons):
            raise ValueError("a query passes when its result is empty, so it takes no comparison")
        return self


class Per(LenientEnum):
    NODE = "Node"
    OPERATION = "Operation"


class ApprovalRule(UserInput):
    """Without a role, it applies to every node."""

    role: Role | None = Field(
        None, description="The nodes that need an approval. Without it, all do."
    )
    per: Per = Field(
        Per.NODE, description="With Operation, one approval covers a whole batch or rollout."
    )


class Authorization(LenientEnum):
    CLAIMED = "Claimed"
    CLUSTER = "Cluster"
