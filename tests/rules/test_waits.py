"""Volumes, hooks, the limits on waiting for them, and when a wait needs a person."""

from datetime import timedelta

import pytest

from offramp.model.blocker import Blocker
from offramp.model.config import Phase
from offramp.model.controls import SetTimeouts
from offramp.model.kubernetes import Attachment, Volume
from offramp.model.limits import InheritedLimits, Limits
from offramp.model.selector import Selector
from offramp.rules.drain.volumes import bound_to_one_node, still_attached
from offramp.rules.node.hooks import holding_annotations, release_command
from offramp.rules.node.limits import applied_limits, responsible_for, setters
from offramp.rules.notifications import notification_time
from tests.rules.clusters import NOW, ago, worker_node

VOLUMES = {"pv": Volume("pv", "shop/data", "csi^1")}
ATTACHED = Attachment("attachment", "w-1", "pv", True)


@pytest.mark.parametrize(
    ("devices", "attachments", "staying", "names"),
    [
        (["csi^1"], [], [], ["pv"]),
        ([], [ATTACHED], [], ["pv"]),
        (["csi^1"], [ATTACHED], ["other/data"], ["pv"]),
        (["csi^1"], [ATTACHED], ["shop/data"], []),
        ([], [Attachment("attachment", "w-1", "pv", False)], [], []),
        (["csi^unknown"], [], ["shop/data"], ["csi^unknown"]),
        ([], [Attachment("inline", "w-1", "", True)], [], ["inline"]),
    ],
)
def test_any_attached_volume_holds_unless_its_pod_stays(devices, attachments, staying, names):
    assert still_attached(devices, attachments, VOLUMES, staying) == names


def on(*names):
    term = {"key": "metadata.name", "operator": "In", "values": list(names)}
    return Selector(match_expressions=[term])


def test_only_a_claimed_volume_that_one_node_can_use_is_lost_with_it():
    local = Volume("local", "shop/a", affinity=(on("w-1"),))
    others = [
        Volume("unclaimed", affinity=(on("w-1"),)),
        Volume("zonal", "shop/b", affinity=(on("w-1", "w-2"),)),
        Volume("either", "shop/c", affinity=(on("w-1"), on("w-2"))),
        Volume("anywhere", "shop/d"),
    ]
    assert bound_to_one_node([local, *others], [worker_node(1), worker_node(2)]) == {"w-1": [local]}


@pytest.mark.parametrize(
    ("key", "phase"),
    [
        ("pre-drain.hook.offramp.dev/backup", Phase.PRE_DRAIN),
        ("pre-terminate.hook.offramp.dev/backup", Phase.PRE_TERMINATE),
        ("pre-drain.delete.hook.machine.cluster.x-k8s.io/backup", Phase.PRE_DRAIN),
        ("pre-terminate.delete.hook.machine.cluster.x-k8s.io/backup", Phase.PRE_TERMINATE),
        ("pre-drain.hook.offramp.dev.example.com/backup", None),
        ("not-pre-drain.hook.offramp.dev/backup", None),
    ],
)
def test_an_annotation_holds_its_own_phase_whatever_its_value(key, phase):
    for each in (Phase.PRE_DRAIN, Phase.PRE_TERMINATE):
        assert holding_annotations({key: ""}, each) == ({key: "backup"} if each is phase else {})


def test_the_release_command_is_safe_to_paste():
    assert release_command("w-1", "a b; c") == "offramp release w-1 'a b; c'"


@pytest.mark.parametrize(
    ("operator", "group", "words"),
    [
        ({}, {}, "drain none (default); volumes none (default)"),
        (
            {},
            {"drainTimeout": "10m"},
            "drain 10m (group/g), then Force (default); volumes none (default)",
        ),
        (
            {"drainTimeout": 90},
            {"drainTimeout": "10m", "onDrainTimeout": "Hold", "volumeDetachTimeout": "5m"},
            "drain 1m30s (operator), then Hold (group/g); volumes 5m (group/g)",
        ),
        (
            {"drainTimeout": "none", "volumeDetachTimeout": 0},
            {"drainTimeout": "10m", "volumeDetachTimeout": "5m"},
            "drain none (operator); volumes none (operator)",
        ),
    ],
)
def test_each_limit_is_the_operators_else_the_groups_else_none(operator, group, words):
    applied = applied_limits(Limits(**operator), InheritedLimits(source="group/g", limits=group))
    assert applied.describe() == words
    assert applied.given_by("operator") == Limits(**operator)


@pytest.mark.parametrize(
    ("waits", "at"),
    [
        ({}, None),
        ({"budget": None}, None),
        ({"budget": NOW}, ago(-60)),
        ({"budget": NOW, "hook": ago(45)}, ago(-15)),
        ({"budget": ago(5), "limit": NOW}, NOW),
        ({"resume": NOW}, NOW),
        (dict.fromkeys(["turn", "child", "pause", "settling"], NOW), None),
    ],
)
def test_a_person_is_called_after_a_while_or_at_once_if_only_they_can_help(waits, at):
    blockers = [Blocker(kind=kind, name="", message="", since=waits[kind]) for kind in waits]
    assert notification_time(blockers, timedelta(minutes=1)) == at


@pytest.mark.parametrize(
    ("sent", "for_the_drain", "for_the_volumes"),
    [
        ([], "group/g", "group/g"),
        ([{"drainTimeout": "1s"}], "first", "group/g"),
        ([{"volumeDetachTimeout": "1s"}], "group/g", "first"),
        ([{"onDrainTimeout": "Force"}], "first", "group/g"),
        ([{"drainTimeout": "1s"}, {"onDrainTimeout": "Force"}], "second", "group/g"),
        (
            [{"drainTimeout": "1h", "onDrainTimeout": "Force"}, {"drainTimeout": 1}],
            "second",
            "group/g",
        ),
        ([{"drainTimeout": "1s"}, {"volumeDetachTimeout": "1s"}], "first", "second"),
        ([{"drainTimeout": "1h"}, {"drainTimeout": None}], "group/g", "group/g"),
    ],
)
def test_an_override_is_put_down_to_whoever_last_gave_its_limit(
    sent, for_the_drain, for_the_volumes
):
    own, set_by = Limits(), {}
    for by, payload in zip(("first", "second"), sent, strict=False):
        control = SetTimeouts.read(payload | {"by": by})
        own, set_by = own.but(**control.changes()), setters(set_by, control)
    group = Limits(drain_timeout="10m", volume_detach_timeout="5m")
    applied = applied_limits(own, InheritedLimits(source="group/g", limits=group))
    assert responsible_for("drainTimeout", applied, set_by).by == for_the_drain
    assert responsible_for("volumeDetachTimeout", applied, set_by).by == for_the_volumes
