"""Local data, the kubelets that depend on one machine, and edits beside a running operation."""

import pytest

from offramp.model.config import Config
from offramp.model.kubernetes import Owner, Pod, Volume
from offramp.model.names import Target
from offramp.rules.drain.local_data import data_of_pods
from offramp.rules.node.admission import identify
from offramp.rules.node.control_plane import why_kubelets_need
from offramp.rules.node.protections import configured_protections
from offramp.rules.policy.edits import describe_edits, with_edits
from offramp.rules.topology import Endpoint
from tests.rules.clusters import stacked, worker_node


@pytest.mark.parametrize(
    "file",
    [
        {},
        {"drain": {"doNotDisrupt": None, "awaitRecovery": None}},
        {"heedCordons": None, "awaitShutdown": None},
    ],
)
def test_no_protection_has_to_be_turned_on(file):
    protections = configured_protections(Config.model_validate(file))
    assert set(protections.model_dump(exclude={"approval"}).values()) == {True}


@pytest.mark.parametrize(
    ("pod", "is_data"),
    [
        ({"host_paths": ("/srv/postgres",)}, True),
        ({"host_paths": ("/var/lib/mysql",)}, True),
        ({"host_paths": ("/etcetera",)}, True),
        ({"claims": ("shop/on-host",)}, True),
        ({"claims": ("shop/remote",)}, False),
        ({"host_paths": ("/var/log/pods", "/etc/localtime", "/")}, False),
        ({"host_paths": ("/var/lib/calico",), "owner": Owner("DaemonSet", "cni", "ds")}, False),
        ({"host_paths": ("/var/lib/etcd",), "mirror": True}, False),
    ],
)
def test_which_host_paths_hold_data(pod, is_data):
    volumes = [Volume("pv-1", "shop/on-host", host_path="/data"), Volume("pv-2", "shop/remote")]
    assert bool(data_of_pods([Pod("shop", "db", "uid", **pod)], volumes)) == is_data


@pytest.mark.parametrize(
    ("server", "why"),
    [
        (Endpoint("10.0.0.1"), "the kubelets of w-1 reach the API only through cp-1"),
        (Endpoint("api", frozenset({"10.0.0.1"})), "only through cp-1"),
        (Endpoint("api", frozenset({"10.0.0.1", "10.0.0.2"})), None),
        (Endpoint("10.0.0.2"), None),
        (None, "they cannot be asked"),
    ],
)
def test_a_machine_stays_if_a_kubelet_knows_no_other_way_to_the_api(server, why):
    cluster = stacked(workers=[worker_node(1)], kubelet_servers={"w-1": server})
    found = why_kubelets_need(identify(Target("node", "cp-1"), cluster), cluster)
    assert found is None if why is None else why in found


GUARDED = {
    "approvals": [{"role": "Worker", "per": "Node"}],
    "authorization": "Cluster",
    "gates": [
        {"name": "alerts", "prometheus": {"url": "http://prometheus.invalid", "query": "ALERTS"}}
    ],
    "hooks": [{"name": "dump", "phase": "pre-drain", "command": ["dump"]}],
    "actions": {"patch": {"command": ["patch"]}},
    "providers": {"metal": {"destroy": ["destroy"]}},
}


def test_an_emptied_file_takes_nothing_from_a_running_operation():
    confirmed = Config.model_validate(GUARDED)
    file = Config.model_validate({"drain": {"localData": "Warn"}, "heedCordons": False})
    assert with_edits(confirmed, file).as_json() == confirmed.as_json()
    assert describe_edits(confirmed, file).startswith("keeps the providers, actions, hooks, drain")


def test_a_mended_provider_or_hook_applies_and_a_changed_action_does_not():
    confirmed = Config.model_validate(GUARDED)
    edits = {
        "hooks": [{"name": "dump", "phase": "pre-drain", "command": ["mended"]}],
        "providers": {"metal": {"destroy": ["mended"]}},
        "actions": {"patch": {"command": ["other"]}},
    }
    file = Config.model_validate(GUARDED | edits)
    assert with_edits(confirmed, file).as_json() == file.but(actions=confirmed.actions).as_json()
    said = "takes the new providers, hooks, and keeps the actions that it was confirmed with"
    assert describe_edits(confirmed, file) == said
    assert describe_edits(confirmed, confirmed) == ""
