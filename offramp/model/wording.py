"""Helpers for messages. Output is bounded and sorted, so equal states give equal text."""

import re
from collections.abc import Iterable


def join_some(names: Iterable[str], most: int = 3) -> str:
    listed = sorted(names)
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def one_line(text: str, most: int = 300) -> str:
    """Makes untrusted text safe for a terminal and small enough for workflow history."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: most * 4]).split())
    return line if len(line) <= most else line[: most - 1] + "…"


def as_markdown(text: str, most: int = 700) -> str:
    """Escapes text from users, so that it cannot become links, images or HTML."""
    return re.sub(r"[\\`*_\[\]<>!#|~&@]|:(?=/)|(?<=www)\.", r"\\\g<0>", one_line(text, most))


def in_bytes(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"
