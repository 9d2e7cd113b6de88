"""A page that is redrawn in place on a terminal. Only a command that has one imports this."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from rich.console import Console
from rich.live import Live
from rich.text import Text

_STYLES = (
    (r"(?m)^\S.* — .*$", "bold"),
    (r"(?m)^(  )?(✓|Succeeded)|█+", "green"),
    (r"(?m)^(  )?(● \S+|Waits for|Paused|Warning|Incomplete)", "bold yellow"),
    (r"(?m)^(  )?(✗|Failed|Refused|Aborted|Rejected)", "red"),
    (r"(?m)^  (NODE .*|… .*|\S+ +to come)$|░+", "dim"),
    (r"(?<=: )offramp .*", "cyan"),
)


def _styled(page: str) -> Text:
    text = Text(page)
    for pattern, style in _STYLES:
        text.highlight_regex(pattern, style)
    return text


@contextmanager
def live(page: Callable[[int | None], str], stream: TextIO) -> Iterator[None]:
    """`page` is given the screen's height, and None for the last one, which stays."""
    console = Console(file=stream)

    def render() -> Text:
        return _styled("\n".join(page(console.height - 1).splitlines()[1 - console.height :]))

    try:
        with Live(console=console, get_renderable=render, refresh_per_second=4, transient=True):
            yield
    finally:
        console.print(_styled(page(None)), soft_wrap=True)
