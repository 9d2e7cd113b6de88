import pytest

from offramp.model.distribution import Installation
from offramp.model.kubernetes import StaticPod
from offramp.model.names import Target
from offramp.rules.node.admission import identify, why_control_plane_needs
from offramp.rules.node.control_plane import CONTROLLERS, unknowns
from offramp.rules.topology import Endpoint
from tests.rules.clusters import control_node, stacked, static_pods

NODES = [control_node(number) for number in (1, 2, 3)]
OTHER_SCHEDULERS = [("kube-scheduler", "cp-2"), ("kube-scheduler", "cp-3")]


def cluster(states="hhh", down=(), **changes):
    controllers = [
        StaticPod(part, f"{part}-{node.name}", node.name, (part, node.name) not in down)
        for node in NODES
        for part in CONTROLLERS
    ]
    return stacked(states, static_pods=static_pods(NODES, down) + controllers, **changes)


def refusal(topology):
    found = why_control_plane_needs(identify(Target.parse("cp-1"), topology), topology)
    return found and found.cause


@pytest.mark.parametrize(
    ("states", "down", "missing"),
    [
        ("hhh", [], None),
        ("hhh", OTHER_SCHEDULERS[:1], None),
        ("hhh", OTHER_SCHEDULERS, "kube-scheduler"),
        ("hhh", [(CONTROLLERS[0], "cp-2"), ("kube-apiserver", "cp-3")], CONTROLLERS[0]),
        ("dhh", OTHER_SCHEDULERS, None),  # A dead machine takes nothing with it that works.
    ],
)
def test_a_working_controller_manager_and_scheduler_must_remain(states, down, missing):
    expected = missing and f"no other working {missing} would remain without cp-1"
    assert refusal(cluster(states, down)) == expected


@pytest.mark.parametrize("field", ["own_server", "control_plane_endpoint"])
@pytest.mark.parametrize(
    ("host", "addresses", "refused"),
    [
        ("10.0.0.1", ["10.0.0.1"], True),
        ("cp-1", [], True),
        ("api.example", ["10.0.0.1"], True),
        ("api.example", ["10.0.0.1", "10.0.0.2"], False),
        ("api.example", [], False),
        ("10.0.0.2", ["10.0.0.2"], False),
    ],
)
def test_an_address_of_the_api_must_not_lead_only_to_the_victim(field, host, addresses, refused):
    cause = refusal(cluster(**{field: Endpoint(host, frozenset(addresses))}))
    assert (f"{host}, is cp-1 itself" in (cause or "")) == refused


def test_what_cannot_be_seen_is_called_unknown_and_refuses_nothing():
    topology = stacked(installation=Installation(hidden="the ConfigMap kube-system/kubeadm-config"))
    victim = identify(Target.parse("cp-1"), topology)
    assert list(unknowns(victim, topology)) == [*CONTROLLERS, "controlPlaneEndpoint"]
    assert (refusal(topology), unknowns(victim, cluster())) == (None, {})
