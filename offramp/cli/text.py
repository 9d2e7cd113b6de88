"""Laying out text for a terminal. Nothing that we print is ever read as markup."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterable

from offramp.model.base import Model


def width() -> int:
    return min(shutil.get_terminal_size().columns, 100) if sys.stdout.isatty() else 80


def wrapped(text: str, first: str = "", rest: str | None = None) -> list[str]:
    """Never breaks a name, and keeps a command on one line so that it can be pasted."""
    head, found, command = text.rpartition(": offramp ")
    if found:
        text = f"{head}: " + f"offramp {command}".replace(" ", "\0")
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


def print_json(value: Model | Iterable[Model], compact: bool = False) -> None:
    data = value.as_json() if isinstance(value, Model) else [each.as_json() for each in value]
    print(json.dumps(data, indent=None if compact else 2))
