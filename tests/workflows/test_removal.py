"""The order of a removal's steps, and what an abort, a pause or a failure does at each."""

from datetime import timedelta

import pytest

from activities.runtime.messages import not_needed
from offramp.client import Refused
from offramp.model.node import MachineRef
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually

EMPTY = "await-hook-annotations drain detach-volumes end-draining await-hook-annotations"
TURN = "take-turn transfer-leadership"
MEMBER = "check-etcd-member remove-etcd-member"
MACHINE = MachineRef(name="machine", uid="uid")
REVERSIBLE = [*TURN.split(), *EMPTY.split()[:-1], "check-etcd-member"]
IRREVERSIBLE = ["remove-etcd-member", "destroy-machine", "delete-node"]


@pytest.mark.parametrize(
    ("victim", "order"),
    [
        ({}, f"{TURN} {EMPTY} {MEMBER} destroy-machine delete-node"),
        ({"provider": None}, f"{TURN} {EMPTY} {MEMBER} delete-node await-shutdown"),
        ({"role": "Worker"}, f"{EMPTY} destroy-machine delete-node"),
        ({"role": "Worker", "provider": None}, f"{EMPTY} delete-node"),
        ({"node_uid": None}, f"{TURN} end-draining {MEMBER} destroy-machine"),
        (
            {"owner": MACHINE},
            f"{TURN} {EMPTY} check-etcd-member transfer-leadership delete-machine delete-node",
        ),
        (
            {"owner": MACHINE.but(member_is_ours=True)},
            f"{TURN} {EMPTY} check-etcd-member await-cluster-api remove-etcd-member "
            "delete-machine delete-node",
        ),
        (
            {"claim": {"drained": True}},
            f"{TURN} await-hook-annotations {MEMBER} destroy-machine delete-node",
        ),
        ({"claim": {"drained": True, "committed": True}}, f"{MEMBER} destroy-machine delete-node"),
    ],
)
async def test_the_activities_run_in_the_promised_order(fakes, victim, order):
    fakes.admit(**victim)
    await ended(await fakes.remove())
    assert first_runs(fakes.order) == first_runs(["admit", *order.split(), "close-removal"])


def first_runs(names):
    """A step that continues as new starts again from its first activity."""
    return list(dict.fromkeys(names))


async def test_hooks_run_in_their_phases_and_in_the_files_order(fakes):
    fakes.admit("Worker", hooks={"pre-drain": ["b", "a"], "pre-terminate": ["c"]})
    await ended(await fakes.remove())
    names = [getattr(params, "name", activity) for activity, params in fakes.inputs]
    watched = ["b", "a", "drain", "end-draining", "c", "destroy-machine"]
    assert first_runs(name for name in names if name in watched) == watched


@pytest.mark.parametrize("hours_ago", [1, -1])
async def test_what_an_activity_read_spares_no_other_once_it_is_old(fakes, hours_ago):
    """As after a pause, an outage of the service, or with a clock that is wrong."""
    seen = not_needed("detach-volumes", "end-draining")
    seen.at -= timedelta(hours=hours_ago)
    fakes.answers["drain"] = {"done": True, "not_needed": seen}
    await ended(await fakes.remove())
    assert {"detach-volumes", "end-draining"} <= set(fakes.order)


async def test_a_pod_that_lands_before_the_last_look_sends_it_back_to_the_drain(fakes):
    answers = iter([{"again": True}])
    fakes.answers["end-draining"] = lambda _: next(answers, {"done": True})
    steps = [record.step for record in (await ended(await fakes.remove())).timeline]
    assert steps[3:8] == ["drain", "detach-volumes"] * 2 + ["pre-terminate-hooks"]


@pytest.mark.parametrize("activity", REVERSIBLE)
async def test_an_abort_before_the_point_of_no_return_only_undoes(fakes, activity):
    fakes.block(activity)
    await blocked(removal := await fakes.remove(), "api")
    await removal.abort()
    await ended(removal, "aborted")
    assert fakes.order[-2:] == [activity, "undo"]


@pytest.mark.parametrize("activity", IRREVERSIBLE)
async def test_an_abort_and_a_cancel_after_it_are_refused(fakes, activity):
    fakes.block(activity)
    await blocked(removal := await fakes.remove(), "api")
    with pytest.raises(Refused, match="past the point of no return"):
        await removal.abort()
    await fakes.handle(removal).cancel()

    async def refused():
        return (await removal.status()).rejected

    assert (await eventually(refused))[0].text.startswith("cancel: ")
    fakes.unblock(activity)
    await ended(removal)
    assert "undo" not in fakes.order


@pytest.mark.parametrize("activity", [*REVERSIBLE, *IRREVERSIBLE[1:]])
async def test_a_pause_stops_the_activity_and_resume_starts_it_again(fakes, activity):
    fakes.block(activity)
    await blocked(removal := await fakes.remove(), "api")
    await eventually(lambda: activity in fakes.running)
    await removal.pause()
    await eventually(lambda: activity not in fakes.running)
    fakes.unblock(activity)
    assert ((await removal.status()).state, fakes.order[-1]) == ("paused", activity)
    await removal.resume()
    await ended(removal)


async def test_an_activity_that_stops_short_of_its_effect_makes_abort_possible_again(fakes):
    fakes.admit("Worker")
    fakes.answers["destroy-machine"] = {"reversible_again": True}
    fakes.block("check-drained", "new-pods")
    removal = await fakes.remove()
    assert (await blocked(removal, "new-pods")).reversible
    await removal.abort()
    await ended(removal, "aborted")
    assert "delete-node" not in fakes.order


async def test_an_abort_that_the_claim_shows_to_be_too_late_lets_the_removal_finish(fakes):
    fakes.block("drain")
    fakes.answers["undo"] = {"done": True, "too_late": True}
    await blocked(removal := await fakes.remove(), "api")
    await removal.abort()
    await eventually(lambda: "undo" in fakes.order)
    fakes.unblock("drain")
    assert "past the point of no return" in (await ended(removal)).rejected[0].text


async def test_an_abort_names_what_it_cannot_undo(fakes):
    fakes.admit(hooks={"pre-drain": ["backup"]})
    fakes.block("drain")
    fakes.answers["undo"] = {"done": True, "had_drained": True}
    await blocked(removal := await fakes.remove(), "api")
    await fakes.handle(removal).signal("abort", {"by": "ops"})
    lasting = "evictions, hooks backup, the move of etcd leadership"
    assert (await ended(removal, "aborted")).message == f"aborted by ops; not undone: {lasting}"


@pytest.mark.parametrize(
    ("activity", "state", "last"), [("admit", "refused", "admit"), ("drain", "failed", "undo")]
)
async def test_a_failure_is_undone_once_there_is_a_claim(fakes, activity, state, last):
    fakes.end(activity, state, "it went wrong")
    assert (await ended(await fakes.remove(), state)).message == "it went wrong"
    assert fakes.order[-1] == last
