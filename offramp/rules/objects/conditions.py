"""Conditions, as Kubernetes's tools expect them."""

from collections.abc import Iterable
from datetime import datetime

from offramp.model.group import Condition
from offramp.model.wording import one_line


def new_condition(
    kind: str, holds: bool | None, reason: str, message: str, generation: int, now: datetime
) -> Condition:
    return Condition(
        type=kind,
        status="Unknown" if holds is None else str(holds),
        reason=reason,
        message=one_line(message, 1000),
        last_transition_time=now.replace(microsecond=0),
        observed_generation=generation,
    )


def with_transition_times(new: Iterable[Condition], old: Iterable[Condition]) -> list[Condition]:
    since = {(each.type, each.status): each.last_transition_time for each in old}
    return [
        c.but(last_transition_time=since.get((c.type, c.status), c.last_transition_time))
        for c in new
    ]
