"""Laying out text for a terminal. Nothing that we print is ever read as markup."""

import json
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from datetime import datetime

from offramp.model.base import Model
from offramp.model.errors import OfframpError

_COMMAND = re.compile(r"(?<=: )(offramp|kubectl|etcdctl|kubeadm|k0s|systemctl) .*?(?=\. |$)")


def width() -> int:
    return min(shutil.get_terminal_size().columns, 100) if sys.stdout.isatty() else 80


def wrapped(text: str, first: str = "", rest: str | None = None) -> list[str]:
    """Never breaks a name, and keeps a command on one line so that it can be pasted."""
    text = _COMMAND.sub(lambda command: command[0].replace(" ", "\0"), text)
    lines = textwrap.wrap(
        text,
        width(),
        initial_indent=first,
        subsequent_indent=" " * len(first) if rest is None else rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines]


def field(label: str, text: str, indent: int = 2) -> list[str]:
    return wrapped(text, f"{' ' * indent}{label:<12}")


class _Stdout:
    has_json = False


def print_json(value: Model | Iterable[Model], compact: bool = False) -> None:
    data = value.as_json() if isinstance(value, Model) else [each.as_json() for each in value]
    print(json.dumps(data, indent=None if compact else 2))
    _Stdout.has_json = True


def print_error_as_json(error: OfframpError) -> None:
    """A refused plan has been printed already, and a second value would break its reader."""
    if not _Stdout.has_json:
        fields = {"cause": error.cause, "remedy": error.remedy, "exitStatus": error.exit_status}
        print(json.dumps({"error": {"message": str(error), **fields}}, indent=2))


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


_FORMULA_STARTS = ("=", "+", "-", "@")


def as_cell(value: object) -> str:
    """A spreadsheet would run a user's text as a formula if it began like one."""
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    text = "" if value is None else str(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
