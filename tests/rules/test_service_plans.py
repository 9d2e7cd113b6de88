"""What travels from the service to a command, and what is said where their files differ."""

import random
from base64 import b64decode
from zlib import decompress

import pytest

from offramp.model.config import Config
from offramp.model.maintenance import Work
from offramp.model.plan import Plan, PlannedCommand, PlannedDrain
from offramp.model.planning import Planned
from offramp.rules.plan_transfer import pack, unpack
from offramp.rules.policy.differences import note_differences, summary_of
from tests.rules.test_disruption import FREEZE, GATE, A, claim_on

HOOK = {"name": "h", "phase": "pre-drain", "command": ["hook", "--token=hunter2"]}


def plan_with(nodes=1, **about_each):
    each = [PlannedDrain(victim=claim_on(A).victim, reason="", **about_each) for _ in range(nodes)]
    about = {"cluster": "c", "cluster_uid": "u", "distribution": "", "summary": ""}
    work = Work(action="patch", command=config("ours").actions["patch"].digest)
    return Plan(kind="maintenance", work=work, maintenances=each, **about)


def config(patch="ours", **more):
    return Config.model_validate({"actions": {"patch": {"command": [patch]}}} | more)


@pytest.mark.parametrize(("hooks", "shown"), [([HOOK], HOOK["command"]), ([], ["hook"])])
def test_arguments_never_travel_and_are_shown_only_to_who_has_them(hooks, shown):
    packed = pack(Planned(plan=plan_with(commands=[PlannedCommand(**HOOK)])))
    assert b"hunter2" not in decompress(b64decode(packed))
    (node,) = unpack(packed, config(hooks=hooks)).plan.maintenances
    assert node.commands[0].command == shown


def test_a_plan_too_large_for_temporal_leaves_out_pods_and_says_so():
    plan, dice = plan_with(nodes=1500), random.Random(0)
    for node in plan.maintenances:
        node.evicted = [dice.randbytes(16).hex() for _ in range(100)]
    packed = pack(Planned(plan=plan))
    assert len(packed) < 2_000_000
    plan = unpack(packed, config()).plan
    assert [node.pods_unknown for node in plan.maintenances] == [False] * 100 + [True] * 1400
    assert [each.kind for each in plan.unknown] == ["pods"]


@pytest.mark.parametrize(
    ("users", "services", "warning", "refusal"),
    [
        ({}, {"gates": [GATE], "hooks": [HOOK]}, "", ""),
        ({"gates": [GATE]}, {"gates": [GATE | {"for": "1m"}]}, "", ""),
        ({"gates": [GATE]}, {}, "lacks gate g", ""),
        ({"freezes": [FREEZE | {"reason": "a"}]}, {"freezes": [FREEZE]}, "", ""),
        ({"freezes": [FREEZE]}, {"freezes": [FREEZE | {"until": "2029-01-02"}]}, "the freeze", ""),
        ({"approvals": [{"per": "Node"}]}, {}, "a rule for approvals", ""),
        ({"hooks": [HOOK]}, {}, "", "has hook h"),
        ({"patch": "theirs"}, {}, "", "another command for action patch"),
    ],
)
def test_what_only_the_users_file_has(users, services, warning, refusal):
    note_differences(plan := plan_with(), summary_of(config(**users)), config(**services))
    for findings, text in ((plan.warnings, warning), (plan.refusals, refusal)):
        assert [text in each.message for each in findings] == [True] * bool(text)
