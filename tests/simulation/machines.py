"""What is true of the simulated cluster. This imports nothing of Offramp's."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

START = datetime(2030, 1, 1, tzinfo=UTC)
WINDOW_MINUTES = 40


@dataclass
class Host:
    name: str
    pool: str
    """`cp`, `pool` or `loose`. The first two are groups."""
    created: datetime = START - timedelta(days=1)
    is_up: bool = True
    since: datetime = START - timedelta(days=1)
    cure: str = ""
    """What ends its failure: `time`, `reboot`, or only a `person`."""
    is_cordoned: bool = False
    is_joining: bool = False
    has_member: bool = False
    boots: int = 0


@dataclass
class Truth:
    has_window: bool
    approval: str | None
    hosts: dict[str, Host] = field(default_factory=dict)
    now: datetime = START
    is_frozen: bool = False
    gate_is_open: bool = True

    def set_up(self, host, is_up, cure=""):
        if host.is_up != is_up:
            host.is_up, host.since = is_up, self.now
        host.cure = cure
