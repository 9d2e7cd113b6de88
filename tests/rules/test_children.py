from dataclasses import replace

import pytest

from offramp.model.blocker import Blocker
from offramp.model.maintenance import MaintenanceRequest, Work
from offramp.model.node import Expected, Machine, RemovalRequest, Victim
from offramp.model.rollout import GroupRecord, Leaving, Rebooting
from offramp.model.status import State, Status
from offramp.rules.group.children import Children, Run
from tests.rules.clusters import NOW, worker_node

NODE, ID = worker_node(1), "remove/c/w-1"
REQUEST = RemovalRequest(cluster="c", target="w-1", expected=Expected(node_uid=NODE.uid))
BEGUN = [Victim(target="w-1", machine=Machine(node="w-1"))]
STOPPED = "the removal of w-1 ended early: so it says"


def run(state, first="ours", **facts):
    about = {"workflow_id": ID, "kind": "removal", "cluster": "c", "target": "w-1", "summary": ""}
    status = Status(**about, started_at=NOW, state=state, message="so it says", **facts)
    return Run(first, not state.is_final, status)


def entry():
    return GroupRecord(name="g", leaving={NODE.uid: Leaving(request=REQUEST, earlier_run="old")})


@pytest.mark.parametrize(
    ("latest", "begun", "nodes", "kept", "stopped"),
    [
        (None, [], [NODE], True, ""),
        (run(State.RUNNING), BEGUN, [], True, ""),
        (run(State.SUCCEEDED), [], [], False, ""),
        (run(State.SUCCEEDED, first="old"), [], [NODE], True, ""),
        (run(State.ABORTED, first="old"), [], [NODE], True, ""),
        (None, [], [], False, ""),
        (run(State.ABORTED), [], [NODE], False, STOPPED),
        (run(State.FAILED), BEGUN, [NODE], True, STOPPED),
    ],
)
def test_a_decision_stands_until_its_own_run_has_settled_it(latest, begun, nodes, kept, stopped):
    record = Children({ID: latest}, begun).settle(before := entry(), nodes)
    assert before == entry()
    assert (bool(record.leaving), record.stopped) == (kept, stopped)


def test_a_terminated_removal_is_started_again_after_resume_and_stops_the_group_only_once():
    children = Children({ID: run(State.FAILED)}, BEGUN)
    record = children.settle(entry(), [NODE]).but(stopped="")
    for _ in range(2):
        record = children.settle(record, [NODE])
        assert (record.stopped, children.to_start(record, 5)) == ("", ([REQUEST], [], []))


def test_a_running_removal_is_not_started_again():
    assert Children({ID: run(State.WAITING)}, BEGUN).to_start(entry(), 5) == ([], [], [])


@pytest.mark.parametrize(("reversible", "stopped"), [(True, ""), (False, STOPPED)])
def test_the_end_of_a_removal_that_was_called_off_does_not_undo_a_resume(reversible, stopped):
    running = Children({ID: run(State.RUNNING, reversible=reversible)}, BEGUN)
    record = running.call_off(entry(), "aborted").but(stopped="")
    assert Children({ID: run(State.ABORTED)}, []).settle(record, [NODE]).stopped == stopped


@pytest.mark.parametrize(
    ("latest", "message", "remedy"),
    [
        (run(State.PAUSED), "w-1 is paused", "offramp resume w-1"),
        (
            run(
                State.WAITING,
                step="drain",
                blockers=[Blocker(kind="budget", name="b", message="no room", remedy="Relax it")],
            ),
            "w-1: no room",
            "Relax it",
        ),
        (
            None,
            "a removal of w-1 was begun, and no workflow here is running it",
            "Take it up: offramp remove w-1",
        ),
    ],
)
def test_a_group_says_what_its_removals_wait_for(latest, message, remedy):
    blockers = Children({ID: latest}, BEGUN).blockers(GroupRecord(name="g"))
    assert [(each.message, each.remedy) for each in blockers] == [(message, remedy)]


def test_a_batchs_run_that_follows_the_groups_reboot_at_once_is_not_called_off():
    request = MaintenanceRequest(cluster="c", target="w-1", work=Work(action="reboot"))
    rebooting = Rebooting(request=request, earlier_run="old", called_off=True)
    children = Children({request.workflow_id: replace(run(State.RUNNING), is_anothers=True)}, [])
    record = children.settle(GroupRecord(name="g", rebooting={NODE.uid: rebooting}), [NODE])
    assert (record.rebooting, record.stopped, children.called_off(record)) == ({}, "", {})
