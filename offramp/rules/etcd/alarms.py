"""What etcd's alarms mean for a plan. Any alarm makes the whole cluster refuse writes."""

from offramp.model.errors import Refused
from offramp.model.etcd import Alarm, EtcdView

DISARM = "Mend its cause, then run: etcdctl alarm disarm"


def alarm_remedy(view: EtcdView) -> str:
    return "To make room: offramp etcd defrag" if view.is_out_of_space else DISARM


def describe_alarm(view: EtcdView, alarm: Alarm) -> str:
    member = view.member(alarm.member_id)
    owner = member.label if member else f"member {alarm.member_id}, which has left the cluster"
    return f"etcd refuses writes because of the alarm {alarm.kind}, raised by {owner}"


def why_stale_alarm_blocks(view: EtcdView) -> Refused | None:
    """An alarm of a removed member makes no member unhealthy, so no other check reports it."""
    for alarm in view.alarms:
        if view.member(alarm.member_id) is None:
            return Refused(describe_alarm(view, alarm), "To clear it, run: etcdctl alarm disarm")
    return None
