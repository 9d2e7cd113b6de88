from dataclasses import replace

import pytest

from offramp.model.config import Config
from offramp.model.kubernetes import Volume
from offramp.model.limits import AppliedLimits
from offramp.model.names import Target
from offramp.model.node import MachineRef
from offramp.model.plan import Plan
from offramp.rules.drain.planning import Workloads
from offramp.rules.node.admission import identify
from offramp.rules.plan import Planner
from tests.rules.clusters import FACTS, NEW, NOW, ago, etcd, stacked, worker_node
from tests.rules.test_admission import CLUSTER, EXTERNAL, UNREACHABLE, WITH_A_STRAY
from tests.rules.test_drain import AGENT, DELETED_AGENT, budget, labelled, pod

METAL = {"metal": {"create": ["./metal", "up"], "destroy": ["./metal", "down"]}}
THEIRS = MachineRef(name="m", uid="uid-m")
NO_RETURN = "so nothing will bring it back"
NOT_NOW = "budget shop/web allows no disruption now, and covers shop/a, shop/b"
NEVER = "budget shop/web needs 2 of 2 pods, so it will never let shop/a, shop/b go"
MEANWHILE = "part of the way through"
FRAGILE = "one more failure takes etcd and the API down"


def plan(moves, topology=CLUSTER, victim=None, hooks=(), leaving=(), preferred=(), **workloads):
    """A move is a target to remove, or `+name` to add."""
    blank = Plan(cluster="prod", cluster_uid="uid", distribution="kubeadm", summary="")
    blank.await_shutdown = workloads.pop("await_shutdown", None)
    config = Config.model_validate({"providers": METAL, "hooks": list(hooks)})
    planner = Planner(blank, topology, Workloads(NOW, **workloads), config)
    for move in moves.split():
        if move.startswith("+"):
            planner.add(move[1:], "a", NEW, "metal")
        else:
            pinned = identify(Target.parse(move), topology).but(provider="metal")
            planner.remove(pinned.but(**victim or {}), "", AppliedLimits(), leaving, preferred)
    return planner.finish()


def drain(pods, topology=CLUSTER, **workloads):
    return plan("w-1", topology, pods={"w-1": pods}, **workloads).removals[0]


def led(states):
    return stacked(states, etcd=replace(etcd(states), leader="e1"))


def said(planned):
    return [(warning.kind, warning.message) for warning in planned.warnings]


def test_pods_are_listed_by_fate_and_only_those_evicted_warn_of_a_loss():
    pods = [
        pod("scratch", empty_dir=True),
        pod("bare", owner=None),
        pod("orphan", owner=DELETED_AGENT),
        pod("done", owner=None, phase="Succeeded"),
        pod("agent", owner=AGENT),
        pod("static", owner=None, mirror=True),
        labelled("wait-completed", name="job", owner=None),
    ]
    removal = drain(pods, orphaned={DELETED_AGENT.uid})
    assert removal.evicted == ["shop/bare", "shop/done", "shop/orphan", "shop/scratch"]
    assert removal.awaited == ["shop/job"]
    assert removal.skipped == {"shop/agent": "DaemonSet", "shop/static": "static pod"}
    assert said(removal) == [
        ("no-controller", f"pod shop/bare has no controller, {NO_RETURN}"),
        ("orphan", f"pod shop/orphan belongs to a DaemonSet that is gone, {NO_RETURN}"),
        ("local-data", "pod shop/scratch will lose its emptyDir data"),
    ]


@pytest.mark.parametrize(("lost", "left"), [(True, ["shop/a"]), (False, [])])
def test_only_on_an_unreachable_node_is_a_pod_past_its_grace_period_left(lost, left):
    cluster = stacked(workers=[worker_node(1, unreachable=lost)])
    assert list(drain([pod(deletion_timestamp=ago(1))], cluster).skipped) == left


@pytest.mark.parametrize(
    ("cover", "facts", "warnings"),
    [
        (budget(allowed=1, desired=1, expected=2), {}, []),
        (budget(desired=1, expected=2), {}, [("budget", NOT_NOW)]),
        (budget(desired=2, expected=2), {}, [("budget-never", NEVER)]),
        (budget(desired=2, expected=2, current=False), {}, [("budget", NOT_NOW)]),
        (budget(desired=0, expected=0), {}, [("budget", NOT_NOW)]),
        (replace(budget(), namespace="other"), {}, []),
        (budget(), {"labels": {"app": "db"}}, []),
        (budget(), {"phase": "Pending"}, []),
        (budget(), {"owner": AGENT}, []),
    ],
)
def test_a_budget_warns_once_that_it_blocks_now_or_for_ever(cover, facts, warnings):
    assert said(drain([pod("b", **facts), pod("a", **facts)], budgets=[cover])) == warnings


def test_a_pod_under_two_budgets_can_never_be_evicted_whatever_they_allow():
    message = "pod shop/a is under several budgets (all, web), so it can never be evicted"
    removal = drain([pod()], budgets=[budget("web", 1), budget("all", 1)])
    assert said(removal) == [("budget-overlap", message)]


def test_a_volume_bound_to_the_victim_will_be_lost():
    bound = {"w-1": [Volume("pv-1", "shop/data")], "cp-1": [Volume("pv-2", "shop/logs")]}
    message = "volume pv-1 (claim shop/data) is bound to this node, and will be lost"
    held = "it will wait until you give that up: offramp release w-1 local-data"
    assert said(drain([], bound=bound)) == [("node-bound-volume", message), ("local-data", held)]


@pytest.mark.parametrize(
    ("target", "topology", "victim", "step"),
    [
        ("w-1", CLUSTER, {}, "destroy-machine"),
        ("w-1", CLUSTER, {"provider": None}, "delete-node"),
        ("w-1", UNREACHABLE, {}, "destroy-machine"),
        ("cp-1", CLUSTER, {}, "remove-etcd-member"),
        ("cp-1", CLUSTER, {"provider": None}, "remove-etcd-member"),
        ("cp-1", UNREACHABLE, {}, "remove-etcd-member"),
        ("cp-1", EXTERNAL, {}, "destroy-machine"),
        ("cp-1", CLUSTER, {"owner": THEIRS}, "destroy-machine"),
        ("cp-1", CLUSTER, {"owner": THEIRS.but(member_is_ours=True)}, "remove-etcd-member"),
        ("member/e4", WITH_A_STRAY, {}, "remove-etcd-member"),
    ],
)
def test_the_point_of_no_return_is_our_first_step_that_destroys(target, topology, victim, step):
    assert plan(target, topology, victim).removals[0].point_of_no_return == step


def test_without_a_provider_a_workers_machine_stays_on():
    (removal,) = plan("w-1", victim={"provider": None}).removals
    message = "it has no provider, so the machine stays on; stop its kubelet, or a restart "
    assert said(removal) == [("machine", message + "registers the Node again")]
    assert removal.commands == []


@pytest.mark.parametrize(
    ("distribution", "how"),
    [
        ("kubeadm", "as root on cp-1, run: kubeadm reset --force"),
        ("k0s", "as root on cp-1, run: k0s stop && k0s reset"),
        ("k3s", "as root on cp-1, run: systemctl disable --now k3s && k3s-killall.sh"),
        ("unknown", "stop kube-apiserver on cp-1, or power the machine off"),
    ],
)
def test_without_a_provider_the_plan_says_how_to_stop_the_api_server(distribution, how):
    cluster = stacked(distribution=FACTS[distribution])
    planned = plan("cp-1", cluster, {"provider": None}, await_shutdown=False)
    kind, message = said(planned.removals[0])[0]
    assert kind == "machine" and "the machine stays on" in message
    assert message.endswith(f"does not wait for that. After step delete-node, {how}")


def test_hooks_and_provider_commands_are_listed_in_the_order_they_run():
    phases = {"vip": "pre-terminate", "warn": "pre-drain", "page": "blocked", "dump": "pre-drain"}
    hooks = [{"name": name, "phase": phase, "command": [name]} for name, phase in phases.items()]
    held = ["pre-terminate.delete.hook.machine.cluster.x-k8s.io/x", "pre-drain.hook.offramp.dev/y"]
    cluster = stacked(workers=[worker_node(1, annotations=dict.fromkeys(held, ""))], etcd=None)
    planned = plan("+w-2 w-1", cluster, hooks=hooks)
    commands = planned.additions[0].commands + planned.removals[0].commands
    assert planned.order == ["add w-2 in zone a", "remove w-1"]
    assert [(each.phase, each.name, each.command) for each in commands] == [
        ("create", "metal", ["./metal", "up"]),
        ("pre-drain", "warn", ["warn"]),
        ("pre-drain", "dump", ["dump"]),
        ("pre-drain", "y", []),
        ("pre-terminate", "vip", ["vip"]),
        ("pre-terminate", "x", []),
        ("destroy", "metal", ["./metal", "down"]),
    ]


@pytest.mark.parametrize(
    ("states", "moves", "counts", "before_weakest_after", "when"),
    [
        ("hhh", "cp-3", [3, 2], [(3, 1), (2, 0), (2, 0)], "afterwards"),
        ("hhh", "cp-3 +a", [3, 2, 3], [(3, 1), (2, 0), (3, 1)], MEANWHILE),
        ("hhh", "+a cp-1 +b cp-2", [3, 4, 3, 4, 3], [(3, 1), (3, 1), (3, 1)], None),
        ("hhhhh", "cp-5 cp-4", [5, 4, 3], [(5, 2), (4, 1), (3, 1)], None),
        ("hhhhd", "cp-4", [5, 4], [(4, 1), (3, 0), (3, 0)], "afterwards"),
        ("hhd", "cp-3 +a", [3, 2, 3], [(2, 0), (2, 0), (3, 1)], None),
        ("hhd", "cp-2", [3, 2], [(2, 0), (1, -1), (1, -1)], None),
        ("hhhl", "cp-4", [3, 3], [(3, 1), (3, 1), (3, 1)], None),
    ],
)
def test_etcd_is_projected_through_every_move(states, moves, counts, before_weakest_after, when):
    planned = plan(moves, led(states))
    tallies = (planned.etcd.before, planned.etcd.weakest, planned.etcd.after)
    assert [(each.healthy, each.tolerated) for each in tallies] == before_weakest_after
    assert (planned.etcd.counts, planned.etcd.leader) == (counts, "cp-1")
    remaining = [n for move, n in zip(moves.split(), counts[1:], strict=True) if "+" not in move]
    assert [removal.voters_after for removal in planned.removals] == remaining
    assert said(planned) == ([("fault-tolerance", f"{when}, {FRAGILE}")] if when else [])


@pytest.mark.parametrize(
    ("states", "moves", "wishes", "successors"),
    [
        ("hhh", "cp-2", {}, [None]),
        ("hdalhhh", "cp-1", {}, ["cp-5"]),
        ("hhhhh", "cp-1 cp-2", {"leaving": ["e1", "e2"]}, ["cp-3", None]),
        ("hhh", "cp-1 cp-2", {}, ["cp-2", "cp-3"]),
        ("hhh", "+new cp-1 cp-2", {"preferred": ["new"]}, ["new", None]),
    ],
)
def test_leadership_moves_to_a_healthy_voter_that_stays(states, moves, wishes, successors):
    assert [each.successor for each in plan(moves, led(states), **wishes).removals] == successors


def test_a_leader_that_cannot_be_reached_costs_an_election():
    (removal,) = plan("cp-1", led("dhh")).removals
    message = "cp-1 leads etcd and cannot be reached, so removing it will cost an election"
    assert (removal.successor, said(removal)) == (None, [("election", message)])


def test_with_no_way_to_etcd_the_plan_names_the_promises_it_cannot_keep():
    cluster = stacked("hhhh", etcd=replace(etcd("hhhh"), probed=False), etcd_access="k0s")
    assert [warning.message for warning in plan("cp-1", cluster).warnings] == [
        "leadership cannot be moved first: k0s removes the member as it is, so removing the "
        "leader costs an election. Set etcd.command or etcd.endpoints to avoid it",
        "quorum is judged from each member's heartbeat instead of a probe, "
        "and k0s acts some time after it is asked",
    ]


def test_a_workers_plan_says_nothing_of_etcd():
    planned = plan("w-1")
    assert (planned.etcd, planned.warnings, planned.removals[0].voters_after) == (None, [], None)


def test_a_second_voter_is_a_risk_of_its_own():
    message = "etcd has one voter, and a second that fails as it joins takes etcd and the API down"
    assert said(plan("+a cp-1", led("h"))) == [("fault-tolerance", message)]


def test_a_terminating_pod_is_awaited_and_not_evicted():
    removal = drain([pod("a", deletion_timestamp=NOW)])
    assert (removal.evicted, removal.awaited) == ([], ["shop/a"])


def test_a_node_bound_volume_is_announced_even_where_nothing_drains():
    blank = Plan(cluster="prod", cluster_uid="uid", distribution="kubeadm", summary="")
    workloads = Workloads(NOW, bound={"w-1": [Volume("disk", "shop/data")]})
    victim = identify(Target.parse("w-1"), CLUSTER)
    removal = Planner(blank, CLUSTER, workloads, Config()).remove(
        victim, "", AppliedLimits(), drains=False
    )
    assert "node-bound-volume" in dict(said(removal))


@pytest.mark.parametrize(
    ("finalizer", "says"),
    [
        ("karpenter.sh/termination", "Karpenter destroys the machine as soon as"),
        ("cloud.example/instance", "the finalizer cloud.example/instance may destroy the machine"),
        ("wrangler.cattle.io/node", "the machine stays on"),
    ],
)
def test_a_machine_is_not_said_to_stay_on_if_deleting_its_node_may_end_it(finalizer, says):
    cluster = stacked(workers=[worker_node(1, finalizers=(finalizer,))])
    (removal,) = plan("w-1", cluster, victim={"provider": None}).removals
    assert says in removal.warnings[0].message
    assert removal.victim.is_destroyed == ("Karpenter" in says)


def test_a_plan_does_not_index_the_nodes_anew_for_each_worker_that_leaves():
    assert CLUSTER.etcd and CLUSTER.seeing(CLUSTER.etcd) is CLUSTER
    assert CLUSTER.seeing(None).etcd is None
