"""What every activity shares: its definition, its messages and its way of waiting."""

from activities.runtime.authorization import After
from activities.runtime.definition import define_activity
from activities.runtime.loop import ActivityLoop
from activities.runtime.messages import ActivityInput, ActivityResult, VictimInput, blocked

__all__ = [
    "ActivityInput",
    "ActivityLoop",
    "ActivityResult",
    "After",
    "VictimInput",
    "blocked",
    "define_activity",
]
