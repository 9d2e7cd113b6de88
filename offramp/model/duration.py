"""Durations as Kubernetes writes them (90s, 1h30m), plus days and bare seconds."""

import re
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

_MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
_PART = rf"({_NUMBER})(ms|d|h|m|s)"
_LONGEST = timedelta(days=3650)
_FORMAT_HINT = "write it like 90s, 10m, 1h30m or 2d, or as none"


def parse_duration(given: object) -> timedelta:
    """Both zero and `none` mean no limit, and are returned as a zero duration."""
    if isinstance(given, timedelta):
        given = f"{given.total_seconds():f}"
    text = str(given).strip()
    shown = repr(text[:40])
    if isinstance(given, str) and text.lower() == "none":
        return timedelta(0)
    if re.fullmatch(r"[0-9]+(:[0-9]+)+", text):
        raise ValueError(f"{shown} could be minutes or hours; {_FORMAT_HINT}")
    if text.startswith("-"):
        raise ValueError(f"{shown} is negative; {_FORMAT_HINT}")
    if re.fullmatch(_NUMBER, text):
        text += "s"
    if not re.fullmatch(f"(?:{_PART}){{1,5}}", text):
        raise ValueError(f"{shown} is not a duration; {_FORMAT_HINT}")
    total = sum(Decimal(count) * _MILLISECONDS[unit] for count, unit in re.findall(_PART, text))
    if total > _LONGEST.total_seconds() * 1000:
        raise ValueError(f"{shown} is over ten years; write none for no limit")
    # Rounding a tiny limit down to zero would turn "at once" into "never".
    return timedelta(milliseconds=max(round(total), 1) if total else 0)


def format_duration(duration: timedelta) -> str:
    rest, text = round(duration.total_seconds() * 1000), ""
    for unit, size in _MILLISECONDS.items():
        count, rest = divmod(rest, size)
        text += f"{count}{unit}" if count else ""
    return text or "0s"


def format_limit(limit: timedelta) -> str:
    return format_duration(limit) if limit else "none"


def format_elapsed(duration: timedelta) -> str:
    seconds = max(duration.total_seconds(), 0)
    if seconds < 10:
        return f"{seconds:.1f}s"
    precision = 1 if seconds < 3600 else 60
    return format_duration(timedelta(seconds=seconds // precision * precision))


Duration = Annotated[
    timedelta,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration, return_type=str),
    WithJsonSchema(
        {
            "x-kubernetes-int-or-string": True,
            "pattern": rf"^([Nn]one|NONE|{_NUMBER}|({_NUMBER}(ms|d|h|m|s))+)$",
        }
    ),
]


def describe_local_time(moment: datetime, said: str) -> str:
    """Returns the moment in the reader's time zone, or nothing if `said` already gives that."""
    local = moment.astimezone()
    return "" if said.endswith(f"{local:%H:%M %Z}") else f"{local:%a %H:%M %Z} here"
