"""Promise 17 as tables: what forbids a disruption, and what exempts a node."""

from dataclasses import replace
from datetime import timedelta

import pytest

from offramp.model.batch import BatchRecord, BatchSpec, RunningNode
from offramp.model.claim import Claim, Permit, Places
from offramp.model.config import Config
from offramp.model.etcd import Member
from offramp.model.maintenance import BatchRef, HostWork, MaintenanceState, Work
from offramp.model.names import Target
from offramp.rules.disruption.exemptions import follows_on, with_member_seen
from offramp.rules.disruption.places import with_place
from offramp.rules.disruption.situation import Others, ParentWord, Situation
from offramp.rules.disruption.verdict import GateReading, judge
from offramp.rules.node.admission import identify
from offramp.rules.node.turn import why_another_is_out
from tests.rules.clusters import NOW, ago, stacked, worker_node

REBOOT = Work(action="reboot", reboot="Always")
GATE = {"name": "g", "prometheus": {"url": "http://gate.invalid", "query": "up"}}
FREEZE = {"from": "2029-01-01", "until": "2031-01-01", "timeZone": "UTC"}
CLUSTER = stacked(workers=[worker_node(number) for number in (1, 2, 3, 4)])
A, B, C, D = [node for node in CLUSTER.nodes if not node.labelled_control_plane]


def claim_on(node, batch=None, work=None, **more):
    victim = identify(Target("node", node.name), CLUSTER)
    claim = Claim(operation_id=node.name, victim=victim, run="r", permit=Permit(asked_at=ago(600)))
    if batch or work:
        ref = BatchRef(name=batch, node_uid=node.uid) if batch else None
        claim = claim.but(
            purpose="maintenance", maintenance=MaintenanceState(work=REBOOT, batch=ref)
        )
    return claim.but(**{"awaits_permission": True} | more)


def out(node, batch=None, **more):
    begun = {"awaits_permission": False, "cordoned": True, "cordoned_at": ago(5)}
    claim = claim_on(node, batch, **begun | more)
    return claim.but(permit=claim.permit.but(is_given=True))


def batch(name, limit, **more):
    spec = BatchSpec(work=REBOOT, by="first")
    return BatchRecord(name=name, spec=spec, started_at=NOW, max_unavailable=limit, **more)


def seen(claim, node=A, config=None, **more):
    return Situation(NOW, Config.model_validate(config or {}), claim, node, **more)


def kinds(verdict):
    return [blocker.kind for blocker in verdict.blockers]


@pytest.mark.parametrize(
    ("work", "asked", "down_for", "goes"),
    [
        (None, 600, None, False),
        (None, 600, 1, False),
        (None, 600, 299, False),
        (None, 600, 300, True),
        (None, 2, 14, False),
        (None, 2, 15, True),
        (REBOOT, 2, 9999, False),  # A reboot that somebody asked for is no repair.
    ],
)
@pytest.mark.parametrize(
    ("config", "what"), [({"freezes": [FREEZE]}, "the windows"), ({"gates": [GATE]}, "gate g")]
)
def test_only_a_failure_that_has_lasted_is_an_exemption(work, asked, down_for, goes, config, what):
    node = replace(A, ready=False, ready_since=ago(down_for)) if down_for else A
    claim = claim_on(A, work=work, permit=Permit(asked_at=ago(asked)))
    verdict = judge(seen(claim, node, config), {"g": GateReading("it is closed")}, None)
    assert bool(verdict.blockers) != goes
    assert list(verdict.exceptions) == [f"went on without {what}"] * goes


def test_a_dead_node_still_needs_its_approval():
    node = replace(A, ready=False, ready_since=ago(9999))
    verdict = judge(seen(claim_on(A), node, {"approvals": [{"per": "Node"}]}), {}, None)
    assert kinds(verdict) == ["approval"]


@pytest.mark.parametrize(
    ("has_begun", "word", "blockers"),
    [
        (False, ParentWord.GO, []),
        (False, ParentWord.PAUSED, ["pause"]),
        (True, ParentWord.PAUSED, []),
        (False, ParentWord.ABORTING, ["settling"]),
        (True, ParentWord.ABORTING, ["settling"]),
    ],
)
def test_a_pause_stops_what_has_not_begun_and_an_abort_stops_both(has_begun, word, blockers):
    claim = (out if has_begun else claim_on)(A, "x")
    assert kinds(judge(seen(claim, batch=batch("x", 1), parent_word=word), {}, None)) == blockers


def test_no_node_begins_while_another_of_its_batch_is_in_trouble():
    troubled = {B.uid: RunningNode(name=B.name, started_at=NOW, in_trouble=True)}
    verdict = judge(seen(claim_on(A, "x"), batch=batch("x", 2, running=troubled)), {}, None)
    assert kinds(verdict) == ["turn"]


@pytest.mark.parametrize(
    ("config", "blockers", "gives_back"),
    [
        ({"freezes": [FREEZE]}, ["window"], True),
        ({"gates": [GATE]}, ["gate"], False),
        ({"gates": [GATE | {"once": True}]}, [], False),
    ],
)
def test_what_the_second_check_does_with_a_drained_node(config, blockers, gives_back):
    verdict = judge(seen(out(A), config=config), {"g": GateReading("it is closed")}, None)
    assert (kinds(verdict), verdict.gives_back) == (blockers, gives_back)


LIMITS = {"one": 1, "two": 2, "three": 3}


@pytest.mark.parametrize(
    ("own", "claims", "active", "waits_for"),
    [
        (claim_on(A, "one"), [], [], None),
        (claim_on(A, "one"), [claim_on(B, "one")], [], None),  # That one is still in service.
        (claim_on(A, "one"), [out(B)], [], "batch/one"),
        (claim_on(A, "two"), [out(B, "two")], [], None),
        (claim_on(A, "two"), [out(B, "two"), out(C)], [], "batch/two"),
        (claim_on(A, "three"), [out(B, "one")], [], "batch/one"),
        (claim_on(A, "three"), [out(B, "three")], ["one"], "batch/one"),
        (claim_on(A), [out(B, "one")], [], "batch/one"),
        (claim_on(A), [out(B, "two")], [], None),
        (claim_on(A), [out(B)], ["one"], None),
        (claim_on(A), [out(B, "one", run="")], [], None),  # Its batch was aborted.
        (claim_on(A, permit=Permit(asked_at=NOW, beyond_limits=True)), [out(B, "one")], [], None),
        (claim_on(A, max_unavailable=1), [out(B, max_unavailable=1)], [], "the removal of"),
        (claim_on(A, max_unavailable=2), [out(B, max_unavailable=2)], [], None),
    ],
)
def test_which_limits_bind_a_node(own, claims, active, waits_for):
    batches = {name: batch(name, limit) for name, limit in LIMITS.items()}
    others = Others(CLUSTER, Places(), [own, *claims], batches, active)
    messages = [each.message for each in judge(seen(own), {}, others).blockers]
    assert [each.startswith(waits_for) for each in messages] == [True] * bool(waits_for)


def test_a_place_counts_from_the_moment_it_is_taken_and_only_with_its_claim():
    own, rival, batches = claim_on(A, "one"), claim_on(B, "one"), {"one": batch("one", 1)}
    places = with_place(Places(), rival)
    for claims, blockers in (([own, rival], ["availability"]), ([own], [])):
        assert kinds(judge(seen(own), {}, Others(CLUSTER, places, claims, batches))) == blockers


@pytest.mark.parametrize(
    ("ran_for", "ended", "follows"), [(60, 5, True), (60, 121, False), (3 * 3600, 5, False)]
)
def test_a_step_on_the_host_follows_on_only_at_once(ran_for, ended, follows):
    step = HostWork(started_at=ago(ended) - timedelta(seconds=ran_for), ended_at=ago(ended))
    claim = out(A, work=REBOOT)
    claim = claim.but(maintenance=claim.maintenance.but(host_work={"patch": step}))
    assert follows_on(claim, NOW) == follows


def test_a_control_plane_node_stays_out_while_a_removal_that_took_it_over_waits():
    first, second, *_ = CLUSTER.nodes
    waiting = out(first, work=REBOOT).but(purpose="removal", awaits_permission=True)
    assert why_another_is_out(claim_on(second).victim, CLUSTER, [waiting], False).name == first.name


def test_a_cordoned_removal_keeps_the_others_waiting_unless_its_member_is_dead():
    first, second, *_ = CLUSTER.nodes
    victim, removal = claim_on(second).victim, out(first)
    assert "being removed" in why_another_is_out(victim, CLUSTER, [removal], False).message
    dead = CLUSTER.seeing(CLUSTER.etcd.with_health(removal.victim.member_id, answers=False))
    assert why_another_is_out(victim, dead, [removal], False) is None


def test_a_member_that_fails_its_first_probe_was_down_from_the_start():
    permit, later = Permit(asked_at=NOW), NOW + timedelta(seconds=1)
    dead, well = Member("a", answers=False, fault="is silent"), Member("a", answers=True)
    assert with_member_seen(permit, dead, later).member_down_since == NOW
    permit = with_member_seen(permit, well, later)
    assert with_member_seen(permit, dead, later).member_down_since == later
