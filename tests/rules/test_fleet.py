"""What a repeated command takes from the fleet's run that came before it."""

from datetime import timedelta

import pytest

from offramp.model.fleet import ClusterPlan, FleetPlan, FleetWork
from offramp.model.fleet_progress import Baseline, ClusterRow, FleetProgress
from offramp.model.maintenance import Work
from offramp.model.maintenance_input import MaintenanceInput
from offramp.model.plan import Plan
from offramp.model.status import State
from offramp.rules.fleet import narrowed, take_in_earlier_run, why_not_well
from tests.rules.clusters import NOW, stacked, worker_node
from tests.rules.test_children import run

HOUR, WEEK = timedelta(hours=1), timedelta(weeks=1)


def repeated(state, ago, reboot="Always", has_nodes=True, **given):
    row = ClusterRow(name="a", uid="a", stage="s", state="done", baseline=Baseline(at=NOW))
    earlier = run(state, fleet=FleetProgress(work="same", stages=[], clusters=[row])).status
    own = Plan(kind="maintenance", cluster="a", cluster_uid="a", distribution="", summary="")
    own = own.but(work=Work(action="reboot", reboot=reboot), maintenances=[object()] * has_nodes)
    work = FleetWork(maintenance=MaintenanceInput(action="reboot", all_nodes=True, **given))
    cluster = ClusterPlan(file="a.yaml", stage="s", plan=own)
    plan = FleetPlan(name="f", summary="", work=work, stages=[], clusters=[cluster])
    take_in_earlier_run(plan, earlier, "same", ago)
    return plan.clusters[0]


@pytest.mark.parametrize(
    ("state", "ago", "given", "is_left_out"),
    [
        ("aborted", HOUR, {}, True),
        ("aborted", WEEK, {}, False),
        ("aborted", WEEK, {"go_on": True}, True),
        ("aborted", HOUR, {"restart": True}, False),
        ("succeeded", HOUR, {}, False),
        ("aborted", HOUR, {"reboot": "IfNeeded"}, False),
        ("aborted", HOUR, {"reboot": "IfNeeded", "has_nodes": False}, True),
    ],
)
def test_a_cluster_is_left_out_only_if_it_is_done_and_has_nothing_due(
    state, ago, given, is_left_out
):
    assert bool(repeated(State(state), ago, **given).done_before) == is_left_out


@pytest.mark.parametrize(("state", "why"), [("aborted", "w-1 is not Ready"), ("succeeded", None)])
def test_a_new_run_does_not_excuse_the_nodes_that_an_unfinished_one_has_broken(state, why):
    earlier = repeated(State(state), WEEK, restart=True).earlier_baseline
    baseline = narrowed(Baseline(at=NOW + WEEK, not_ready=["w-1"]), earlier)
    assert why_not_well(stacked(workers=[worker_node(1, ready=False)]), baseline, None) == why
