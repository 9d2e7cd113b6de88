"""Real k0s controllers reboot, upgrade, join and leave, and etcd keeps its quorum."""

import itertools
import json
import os
import re
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from tests.real.bed.k0s.cluster import NEW, OLD, K0sBed, why_it_cannot_run
from tests.real.bed.k0s.machine import K0sMachine
from tests.real.bed.network import MIRROR
from tests.real.bed.processes import BedError, run, until
from tests.real.test_spares import group
from tests.real.watching import objects

pytestmark = [pytest.mark.real, pytest.mark.timeout(2400)]

ETCDCTL = ["/opt/cache/etcd/bin/etcdctl", *K0sMachine.etcd_keys]
WITH_KEYS = {"etcd": {"command": ["ssh", "{host}", *ETCDCTL]}}
HOSTS = {"type": "ssh", "user": "ops", "mirror": f"{MIRROR}/k0s"}
OLD_ETCD = "--ignore-check=etcd-version"  # The bed keeps its own, whichever k0s runs.
CONTROLLERS = {"matchLabels": {"node-role.kubernetes.io/control-plane": "true"}}
BY_SSH = {"providers": {"hosts": HOSTS}}
STOP = ["sh", "-c", 'ssh "$OFFRAMP_NODE" systemctl disable --now k0scontroller']
WITH_PROVIDER = {"defaultProvider": "ssh", "providers": {"ssh": {"destroy": STOP}}}


@pytest.fixture
def k0s(new_bed):
    def up(variable=NEW, **shape):
        if why := why_it_cannot_run() or why_it_cannot_run(variable):
            pytest.skip(f"real k0s cannot run here: {why}")
        return new_bed(K0sBed, variable=variable, **shape)

    return up


def offramp(bed, *words, config=None):
    (bed.folder / "offramp.yaml").write_text(json.dumps(config or {}))
    command = list(map(str, [*bed.operator(), "offramp", *words]))
    ran = subprocess.run(command, cwd=bed.folder, capture_output=True, text=True, timeout=900)
    print(f"$ offramp {' '.join(words)}\n{ran.stdout}{ran.stderr}")
    return ran.returncode, " ".join(f"{ran.stdout} {ran.stderr}".split())


def remove(bed, name, config=None):
    machine = bed.machine(name)
    member = machine.etcdctl("endpoint", "status")[0]["Status"]["header"]["member_id"]
    target = name if machine.runs_pods else f"member/{member:x}"
    return offramp(bed, "remove", target, "--yes", config=config)


def stops_on_leave():
    """Before 1.34.4, a controller runs on after it has left etcd."""
    return int(re.match(r"v1\.34\.(\d+)", run(os.environ[NEW], "version"))[1]) >= 4


def remove_and_stop(bed, name, config, needs_provider):
    """Where nothing else would stop the controller, it must be refused without a provider."""
    status, text = remove(bed, name, config)
    if needs_provider:
        assert status == 3 and "it has no Node on which a pod could do that" in text
        status, text = remove(bed, name, config | WITH_PROVIDER)
    assert status == 0 and not runs_k0s(bed.machine(name))
    return text


def members(machine):
    return sorted(each["name"] for each in machine.etcdctl("member", "list")["members"])


def make_leader(bed, name):
    statuses = {
        m: bed.machine(m).etcdctl("endpoint", "status")[0]["Status"]
        for m in members(bed.machine(name))
    }
    (leader,) = [m for m, each in statuses.items() if each["leader"] == each["header"]["member_id"]]
    bed.machine(leader).run(*ETCDCTL, "move-leader", f"{statuses[name]['header']['member_id']:x}")


def runs_k0s(machine):
    with suppress(BedError):
        return bool(machine.run("pidof", "kube-apiserver"))
    return False


@contextmanager
def a_client_writes(*machines):
    """Fails if a write is lost, or if none is taken for longer than an election explains."""
    written, stop = {}, threading.Event()

    def write():
        for number, machine in enumerate(itertools.cycle(machines)):
            with suppress(BedError):
                machine.etcdctl("--command-timeout=1s", "put", f"/client/{number}", "x")
                written[number] = time.monotonic()
            if stop.wait(0.3):
                return

    began = time.monotonic()
    (thread := threading.Thread(target=write)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    gap = max(b - a for a, b in itertools.pairwise([began, *written.values(), time.monotonic()]))
    print(f"{len(written)} writes were acknowledged, at most {gap:.1f} s apart")
    survivor = next(filter(runs_k0s, machines))
    stored = survivor.run(*ETCDCTL, "get", "--prefix", "--keys-only", "/client/").split()
    assert {f"/client/{number}" for number in written} <= set(stored) and gap < 10


def nothing_is_left_but(bed, *names):
    for kind in ("etcdmembers", "controlnodes"):
        assert {each["metadata"]["name"] for each in objects(bed, kind)} == set(names)
    leases = {each["metadata"]["name"] for each in objects(bed, "leases", "-nkube-node-lease")}
    assert {name for name in leases if "-ctrl-" in name} == {f"k0s-ctrl-{name}" for name in names}


def test_controllers_with_no_node_are_rebooted_upgraded_and_scaled_down(k0s):
    bed = k0s(OLD, controllers=3, workers=1)
    machines = [bed.machine(name) for name in ("cp-1", "cp-2", "cp-3", "w-1")]
    version, boots = bed.publish(os.environ[NEW]), {each.boot_id() for each in machines}
    assert "through ssh" in offramp(bed, "doctor", config=BY_SSH)[1]
    with a_client_writes(*machines[:3]):
        assert offramp(bed, "reboot", "--all", "--yes", config=BY_SSH)[0] == 0
        assert boots.isdisjoint(each.boot_id() for each in machines)
        upgrade = ("upgrade", version.partition("+")[0], OLD_ETCD, "--yes")
        assert offramp(bed, *upgrade, config=BY_SSH)[0] == 0
        assert all(version in each.run("k0s", "status") for each in machines)
        file = group(bed.folder, selector=CONTROLLERS, replicas=1)
        assert offramp(bed, "rollout", "--file", file, "--yes", config=BY_SSH)[0] == 0
    (last,) = filter(runs_k0s, machines)
    assert members(last) == [last.name]
    nothing_is_left_but(bed, last.name)
    bed.await_ready(machines[3])


def test_a_controller_that_has_died_is_replaced_by_a_spare_and_a_worker_joins(k0s):
    bed = k0s(controllers=3)
    spares = [bed.machine(name) for name in ("cp-4", "w-1")]
    for spare in spares:
        spare.power_on()
    config = {"providers": {"hosts": HOSTS | {"spares": [each.address for each in spares]}}}
    (dead := bed.machine("cp-3")).run("k0s", "stop")
    repair = {"after": "5s", "steps": ["Replace"]}
    file = group(bed.folder, selector=CONTROLLERS, replicas=3, repair=repair)
    assert offramp(bed, "rollout", "--file", file, "--yes", config=config)[0] == 0
    names = members(spares[0])
    assert len(names) == 3 and dead.name not in names
    assert not (dead.root / "var/lib/k0s/pki").exists()
    nothing_is_left_but(bed, *names)
    file = group(
        bed.folder, "pool", role="Worker", selector={"matchLabels": {"pool": "a"}}, replicas=1
    )
    assert offramp(bed, "rollout", "--file", file, "--yes", config=config)[0] == 0
    assert len(objects(bed, "nodes")) == 1


def test_the_only_controller_is_rebooted_and_upgraded_only_as_an_accepted_outage(k0s):
    bed = k0s(OLD, controllers=1)
    version, boot = bed.publish(os.environ[NEW]), (machine := bed.machine("cp-1")).boot_id()
    for words in (["reboot", "cp-1"], ["upgrade", version, OLD_ETCD]):
        assert offramp(bed, *words, "--yes", config=BY_SSH)[0] == 3
        assert offramp(bed, *words, "--yes", "--accept-outage", config=BY_SSH)[0] == 0
    assert machine.boot_id() != boot and version in machine.run("k0s", "status")


@pytest.mark.parametrize("run_pods", [False, True])
def test_with_etcds_keys_three_controllers_become_one(k0s, run_pods):
    bed = k0s(controllers=3, workers=1, controllers_run_pods=run_pods)
    last = bed.machine("cp-1")
    with a_client_writes(last):
        make_leader(bed, "cp-3")
        remove_and_stop(bed, "cp-3", WITH_KEYS, needs_provider=not (run_pods or stops_on_leave()))
        make_leader(bed, "cp-2")
        # k0s would stop this one too early.
        remove_and_stop(bed, "cp-2", WITH_KEYS, needs_provider=not run_pods)
    assert members(last) == ["cp-1"]
    nothing_is_left_but(bed, "cp-1")
    bed.await_ready(bed.machine("w-1"))


def test_without_keys_the_last_step_is_refused_and_quorum_is_never_lost(k0s):
    bed = k0s(controllers=3, workers=1)
    last = bed.machine("cp-1")
    with a_client_writes(last):
        make_leader(bed, "cp-3")
        text = remove_and_stop(bed, "cp-3", {}, needs_provider=not stops_on_leave())
        assert "the API server of cp-3 no longer answers" in text or not stops_on_leave()
        status, text = remove(bed, "cp-2")
        assert status == 3 and "k0s may stop a controller before it removes its member" in text
    assert members(last) == ["cp-1", "cp-2"] and not runs_k0s(bed.machine("cp-3"))


def test_after_k0s_stop_on_one_controller_another_is_not_rebooted(k0s):
    bed = k0s(controllers=3, controllers_run_pods=True)
    config = {"defaultProvider": "ssh", "providers": {"ssh": {"reboot": ["false"]}}}
    bed.machine("cp-3").run("k0s", "stop")
    for words in (["reboot", "cp-2"], ["remove", "cp-2", "--provider="]):
        status, text = offramp(bed, *words, "--yes", config=config)
        assert status == 3 and "cp-3 has been stopped" in text


def test_with_no_external_address_the_controller_that_a_worker_joined_through_stays(k0s):
    bed = k0s(controllers=3, workers=1, load_balancer=False)
    status, text = remove(bed, "cp-1")
    assert status == 3 and "the kubelets of w-1 reach the API only through cp-1" in text
    config = {"defaultProvider": "ssh", "providers": {"ssh": {"reboot": ["false"]}}}
    status, text = offramp(bed, "reboot", "--all", "--dry-run", config=config)
    assert status == 3 and "reach the API only through cp-1" in text
    remove_and_stop(bed, "cp-3", {}, needs_provider=not stops_on_leave())
    until("the worker", lambda: bed.kubectl("wait", "--for=condition=Ready", "node/w-1"))
