"""What a host or a command has printed. It may hold secrets, so no workflow ever sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Printed:
    job: str
    start: int
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class OutputWanted:
    operation_id: str
    read_up_to: Mapping[str, int]
    """How many bytes of each job have been read already."""
    last_bytes: int
    """How much is wanted of the end of any other job."""


@dataclass(frozen=True)
class LogLine:
    step: str
    """Such as `patch`, `reboot` or `upgrade`, with the attempt if that is not the first."""
    text: str
