"""What every activity shares: its definition, its messages and its way of waiting."""

from activities.runtime.definition import define_activity
from activities.runtime.messages import ActivityInput, ActivityResult, VictimInput, blocked
from activities.runtime.wait import Wait

__all__ = ["ActivityInput", "ActivityResult", "VictimInput", "Wait", "blocked", "define_activity"]
