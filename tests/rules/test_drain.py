from dataclasses import replace

import pytest

from offramp.kube import parse
from offramp.model.kubernetes import Budget, Owner, Pod
from offramp.model.names import DRAIN_LABEL
from offramp.model.node import ForcedPod
from offramp.model.selector import Selector
from offramp.rules.drain.blockers import limit_reached, node_is_dead
from offramp.rules.drain.decision import (
    DrainMode,
    EvictionAttempt,
    circumstances,
    decide_drain,
)
from offramp.rules.drain.eviction import EvictionOutcome, EvictionResponse, read_response
from offramp.rules.drain.pods import DrainContext, PodAction, classify
from tests.rules.clusters import NOW, ago

WEB = Owner("ReplicaSet", "web", "uid-web")
AGENT = Owner("DaemonSet", "agent", "uid-agent")
DELETED_AGENT = Owner("DaemonSet", "old-agent", "uid-old-agent")
FORCE_ALL = "offramp set w-1 --drain-timeout 1s --on-drain-timeout force"
OVERRIDE = (
    f"To force one pod: offramp force w-1 --pod shop/a --reason <why>. To force all: {FORCE_ALL}"
)


def pod(name="a", **facts):
    return Pod("shop", name, name, **{"owner": WEB, "labels": {"app": "web"}} | facts)


def labelled(value, **facts):
    return pod(labels={DRAIN_LABEL: value}, **facts)


def budget(name="web", allowed=0, **facts):
    return Budget("shop", name, Selector(match_labels={"app": "web"}), allowed, **facts)


def look(pods, budgets=(), mode=DrainMode.EVICT, tried=None, in_flight=(), **around):
    return decide_drain(
        "w-1",
        mode,
        pods,
        budgets,
        DrainContext(NOW, **around),
        tried or {},
        dict.fromkeys(in_flight, NOW),
    )


def sent(seen):
    return "".join(each.name for each, _ in seen.send)


def said(seen):
    return [f"{blocker.message}. {blocker.remedy}" for blocker in seen.blockers]


@pytest.mark.parametrize(
    ("subject", "action", "losses"),
    [
        (pod(), PodAction.EVICT, ()),
        (pod(mirror=True), PodAction.SKIP, ()),
        (pod(owner=AGENT), PodAction.SKIP, ()),
        (pod(owner=AGENT, phase="Succeeded"), PodAction.EVICT, ()),
        (pod(owner=DELETED_AGENT), PodAction.EVICT, ("orphan",)),
        (pod(owner=replace(AGENT, api_version="example.com/v1")), PodAction.EVICT, ()),
        (pod(empty_dir=True), PodAction.EVICT, ("local-data",)),
        (pod(empty_dir=True, phase="Succeeded"), PodAction.EVICT, ()),
        (pod(owner=None), PodAction.EVICT, ("no-controller",)),
        (pod(owner=None, phase="Succeeded"), PodAction.EVICT, ()),
        (labelled("skip", owner=None), PodAction.SKIP, ()),
        (labelled("Skip", owner=None), PodAction.SKIP, ()),
        (labelled("wait-completed", owner=None), PodAction.WAIT, ()),
        (labelled("wait-completed", phase="Failed"), PodAction.SKIP, ()),
        (labelled("perhaps"), PodAction.EVICT, ()),
    ],
)
def test_each_pod_has_a_fate_and_says_what_would_be_lost(subject, action, losses):
    verdict = classify(subject, DrainContext(NOW, orphaned={DELETED_AGENT.uid}))
    assert (verdict.action, verdict.losses, verdict.wave) == (action, losses, (0, False))


@pytest.mark.parametrize(
    ("past", "give_up", "action"),
    [
        (60, True, PodAction.SKIP),
        # Cluster API adds a margin. The deadline already includes the grace period.
        (0, True, PodAction.SKIP),
        (-1, True, PodAction.EVICT),
        (60, False, PodAction.EVICT),
    ],
)
def test_a_terminating_pod_is_given_up_only_when_nobody_can_confirm_its_end(past, give_up, action):
    around = DrainContext(NOW, give_up=give_up)
    assert classify(pod(owner=None, deletion_timestamp=ago(past)), around).action is action


@pytest.mark.parametrize(
    ("status", "causes", "text", "hint", "meaning", "retry_after"),
    [
        (200, [], "", None, EvictionOutcome.LEAVING, None),
        (201, [], "", None, EvictionOutcome.LEAVING, None),
        (404, [], "not found", None, EvictionOutcome.LEAVING, None),
        (409, [], "the UID differs", None, EvictionOutcome.BUSY, 0.5),
        (429, ["DisruptionBudget"], "needs 2 healthy pods", None, EvictionOutcome.NO_BUDGET, None),
        (429, ["DisruptionBudget"], "still being processed", 10, EvictionOutcome.NO_BUDGET, 10),
        (429, [], "overloaded", 3, EvictionOutcome.OVERLOADED, 3),
        (429, [], 'admission webhook "w" denied the request', 3, EvictionOutcome.BUSY, 3),
        (429, [], "a webhook says no", None, EvictionOutcome.DENIED, 5),
        (500, [], "has more than one PodDisruptionBudget", None, EvictionOutcome.NO_BUDGET, None),
        (403, ["NamespaceTerminating"], "", None, EvictionOutcome.LEAVING, None),
        (403, [], "forbidden", None, EvictionOutcome.DENIED, 5),
        (500, [], "too many conflicts", None, EvictionOutcome.BUSY, 1),
        (504, [], "timed out", 7, EvictionOutcome.BUSY, 7),
        (0, [], "no answer", None, EvictionOutcome.BUSY, 1),
    ],
)
def test_each_answer_to_an_eviction_has_a_meaning(status, causes, text, hint, meaning, retry_after):
    answer = read_response(status, causes, text, hint)
    assert (answer.outcome, answer.retry_after) == (meaning, retry_after)


@pytest.mark.parametrize(
    ("seen", "names"),
    [
        pytest.param(look([pod("b"), pod("a")]), "ab", id="all at once"),
        pytest.param(look([pod("a", critical=True), pod("b")]), "b", id="critical pods last"),
        pytest.param(
            look([pod("a", critical=True), pod("b", deletion_timestamp=ago(-30))]),
            "",
            id="a wave must end",
        ),
        pytest.param(look([pod("a", critical=True), pod("b", owner=AGENT)]), "a", id="last wave"),
        pytest.param(look([pod("a"), pod("b")], [budget(allowed=2)]), "a", id="one per budget"),
        pytest.param(
            look([pod("a"), pod("b"), pod("c", labels={})], [budget(allowed=2)], in_flight={"a"}),
            "c",
            id="a budget in use",
        ),
        pytest.param(look([pod(phase="Pending")], [budget()]), "a", id="pending needs no budget"),
        pytest.param(look([pod(ready=False)], [budget()]), "a", id="unready may need none"),
        pytest.param(look([pod()], [replace(budget(), namespace="x")]), "a", id="other namespace"),
        pytest.param(look([pod()], [replace(budget(), selector=None)]), "a", id="no selector"),
        pytest.param(
            look(
                [pod()],
                tried={"a": EvictionAttempt(EvictionResponse(EvictionOutcome.LEAVING), NOW, None)},
            ),
            "",
            id="once",
        ),
        pytest.param(look([pod()], mode=DrainMode.HOLD), "", id="hold"),
        pytest.param(
            look([pod("b"), pod("c"), labelled("wait-completed")], [budget()], DrainMode.FORCE),
            "abc",
            id="force",
        ),
        pytest.param(
            look([pod("b", owner=AGENT), pod("c", mirror=True), pod()], mode=DrainMode.FORCE),
            "a",
            id="force spares those that stay",
        ),
    ],
)
def test_pods_are_sent_away_in_waves_with_nothing_to_report(seen, names):
    assert (sent(seen), seen.blockers, seen.empty) == (names, [], False)


@pytest.mark.parametrize(
    ("meaning", "seconds_ago", "names"),
    [
        (EvictionOutcome.OVERLOADED, 1, ""),
        (EvictionOutcome.OVERLOADED, 3, "ab"),
        (EvictionOutcome.BUSY, 1, "b"),
    ],
)
def test_an_overloaded_api_server_holds_every_pod_for_as_long_as_it_asks(
    meaning, seconds_ago, names
):
    tried = {"a": EvictionAttempt(EvictionResponse(meaning, 3), ago(seconds_ago), None)}
    seen = look([pod("a"), pod("b")], tried=tried)
    assert (sent(seen), seen.again_at) == (names, None if names == "ab" else ago(-2))


DENIED = {
    "a": EvictionAttempt(
        EvictionResponse(EvictionOutcome.DENIED, 5, "a webhook\nsays no"), ago(1), None
    )
}
CAME_BACK = {WEB.uid: ago(10)}


@pytest.mark.parametrize(
    ("seen", "message"),
    [
        (
            look([pod(name) for name in "edcba"], [budget()]),
            "budget shop/web allows no disruption of shop/a, shop/b, shop/c and 2 more. "
            "Add replicas or relax the budget",
        ),
        (
            look([pod(labels={})], [replace(budget(), selector=Selector())], give_up=True),
            "budget shop/web allows no disruption of shop/a. Add replicas or relax the budget",
        ),
        (
            look([pod()], [budget("web", 5), budget("all", 5)]),
            "budgets shop/all, shop/web overlap, and Kubernetes never evicts a pod under two: "
            "shop/a. Narrow one budget's selector",
        ),
        (
            look([pod()], tried=DENIED),
            "the request to remove pod shop/a was refused: a webhook says no. Mend the cause",
        ),
        (
            look([labelled("wait-completed")]),
            "pod shop/a is labelled wait-completed and has not finished. See to the pod",
        ),
        (
            look([pod(deletion_timestamp=ago(2))]),
            "pod shop/a is past its grace period and waits for its kubelet. See to the pod",
        ),
        (
            look([pod(deletion_timestamp=ago(2), finalizers=("example.com/backup",))]),
            "pod shop/a is past its grace period and waits for example.com/backup. See to the pod",
        ),
        (
            look([pod(created=NOW)], [budget()], recreated_at=CAME_BACK),
            "a pod of shop/web comes back to the cordoned node, and its budget cannot spare it. "
            "Stop it tolerating the cordon",
        ),
    ],
)
def test_a_blocked_drain_names_the_cause_and_the_way_out(seen, message):
    assert (said(seen), seen.empty) == ([f"{message}. {OVERRIDE}"], False)


@pytest.mark.parametrize(
    ("seen", "left_behind"),
    [
        (look([]), 0),
        (look([pod(owner=AGENT), pod("b", mirror=True)], [budget()]), 0),
        (look([pod(deletion_timestamp=NOW)], give_up=True), 0),
        (look([pod(created=NOW)], recreated_at=CAME_BACK), 1),
        (look([pod(created=NOW)], [budget(allowed=1)], recreated_at=CAME_BACK), 1),
        (look([pod(created=NOW, owner=None)], recreated_at=dict.fromkeys(range(20), ago(9))), 1),
        (look([pod(deletion_timestamp=ago(-3600))], machine_is_off=True), 0),
        (look([pod(created=NOW)], [budget()], DrainMode.FORCE, recreated_at=CAME_BACK), 1),
    ],
)
def test_a_node_is_empty_when_only_pods_that_stay_remain(seen, left_behind):
    assert (seen.empty, seen.send, len(seen.returning)) == (True, [], left_behind)


def test_a_pod_that_was_there_before_its_sibling_came_back_is_still_evicted():
    assert sent(look([pod(created=ago(60))], recreated_at=CAME_BACK)) == "a"


@pytest.mark.parametrize(
    ("seen", "seconds"),
    [
        (look([pod(deletion_timestamp=ago(-30)), pod("b", deletion_timestamp=ago(-10))]), 12),
        (look([pod(deletion_timestamp=ago(-10))], give_up=True), 10),
        (look([pod()], tried=DENIED), 4),
    ],
)
def test_the_next_look_is_timed_for_the_first_thing_due(seen, seconds):
    assert seen.again_at == ago(-seconds)


@pytest.mark.parametrize(
    ("hint", "age", "revision", "names"),
    [
        (None, 59, "1", ""),
        (None, 60, "1", "a"),
        (None, 0, "2", "a"),
        (10, 1, "2", "a"),
        (10, 1, "1", ""),
        (10, 10, "1", "a"),
    ],
)
def test_a_budget_is_asked_again_when_it_changes_or_its_hint_runs_out(hint, age, revision, names):
    asked_under = circumstances(pod(), [budget(resource_version="1")])
    tried = {
        "a": EvictionAttempt(
            EvictionResponse(EvictionOutcome.NO_BUDGET, hint), ago(age), asked_under
        )
    }
    assert sent(look([pod()], [budget(allowed=1, resource_version=revision)], tried=tried)) == names


def test_many_causes_are_cut_short():
    blockers = look([pod(f"p{n}", deletion_timestamp=ago(60)) for n in range(14)]).blockers
    assert (len(blockers), blockers[-1].message) == (11, "and 4 more causes")


def test_a_held_drain_and_a_dead_node_each_give_the_commands_that_end_the_wait():
    held, dead = limit_reached("w-1"), node_is_dead("w-1", "provider cloud reports it off")
    assert [held.message, held.remedy, dead.message, dead.remedy] == [
        "the drain reached its limit and, as Hold asks, has stopped evicting",
        "Raise it: offramp set w-1 --drain-timeout <longer>. "
        "Force it: offramp set w-1 --on-drain-timeout force. Or: offramp abort w-1",
        "w-1 is unreachable, and provider cloud reports it off; its pods' budgets still hold",
        f"If it is not coming back: {FORCE_ALL}",
    ]


def refused(seconds_ago, first=None):
    response = EvictionResponse(EvictionOutcome.NO_BUDGET)
    return {"a": EvictionAttempt(response, ago(seconds_ago), 0, first and ago(first))}


@pytest.mark.parametrize(
    ("tried", "names"),
    [
        ({}, "a"),
        (refused(1), ""),
        (refused(60), "a"),
        (refused(119, first=179), ""),
        (refused(120, first=180), "a"),
        (refused(299, first=86400), ""),
        (refused(300, first=86400), "a"),
    ],
)
def test_a_closed_budget_is_still_asked_now_and_then(tried, names):
    seen = look([pod()], [budget()], tried=tried)
    assert (sent(seen), seen.blockers[0].kind) == (names, "budget")


@pytest.mark.parametrize(("seconds_ago", "names"), [(14, ""), (15, "b")])
def test_a_pod_that_its_budget_holds_does_not_hold_a_later_wave_for_ever(seconds_ago, names):
    pods = [pod(), pod("b", critical=True, labels={})]
    assert sent(look(pods, [budget()], tried=refused(seconds_ago))) == names


@pytest.mark.parametrize(
    ("forced", "names"),
    [
        (ForcedPod(key="shop/b", uid="b", at=NOW), "b"),
        (ForcedPod(key="shop/b", uid="an earlier pod", at=NOW), ""),
        (ForcedPod(key="shop/b", at=NOW), "b"),
        (ForcedPod(key="shop/b", at=ago(60)), ""),
    ],
)
def test_only_the_pod_that_was_meant_is_forced_even_under_hold(forced, names):
    pods = [pod(), pod("b", critical=True, created=ago(30))]
    assert sent(look(pods, [budget()], DrainMode.HOLD, forced=[forced])) == names


def test_no_wait_lasts_over_five_seconds_without_a_blocker():
    leaving = EvictionAttempt(EvictionResponse(EvictionOutcome.LEAVING), ago(5), None)
    waits = [
        look([pod(deletion_timestamp=ago(-3600), terminating_since=ago(5))]),
        look([pod()], tried={"a": leaving}),
        look([pod()], surging={"a": "its replacement is Pending"}),
        decide_drain("w-1", DrainMode.EVICT, [pod()], [], DrainContext(NOW), {}, {"a": ago(5)}),
    ]
    assert [seen.blockers[0].kind for seen in waits] == ["terminating", "pod", "surge", "eviction"]


@pytest.mark.parametrize(
    ("key", "value", "action"),
    [
        ("karpenter.sh/do-not-disrupt", "true", PodAction.WAIT),
        ("karpenter.sh/do-not-disrupt", "2h", PodAction.WAIT),
        ("karpenter.sh/do-not-disrupt", "30m", PodAction.EVICT),
        ("karpenter.sh/do-not-disrupt", "9999", PodAction.EVICT),
        ("karpenter.sh/do-not-disrupt", "yes", PodAction.EVICT),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false", PodAction.WAIT),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "true", PodAction.EVICT),
    ],
)
def test_a_pod_may_ask_not_to_be_disturbed(key, value, action):
    metadata = {"namespace": "shop", "name": "a", "uid": "a", "annotations": {key: value}}
    raw = {"metadata": metadata, "spec": {}, "status": {"startTime": ago(3600).isoformat()}}
    assert classify(parse.pod(raw), DrainContext(NOW, heeds_annotations=True)).action is action
    assert classify(parse.pod(raw), DrainContext(NOW)).action is PodAction.EVICT
