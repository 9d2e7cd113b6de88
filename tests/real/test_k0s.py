"""Real k0s controllers leave, and etcd keeps its quorum."""

import itertools
import json
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from tests.real.bed.processes import BedError, until
from tests.real.k0s_bed.cluster import K0sBed, why_it_cannot_run
from tests.real.watching import objects

pytestmark = [pytest.mark.real, pytest.mark.timeout(1200)]

PKI = "/var/lib/k0s/pki"
KEYS = [
    f"--cacert={PKI}/etcd/ca.crt",
    f"--cert={PKI}/apiserver-etcd-client.crt",
    f"--key={PKI}/apiserver-etcd-client.key",
]
WITH_KEYS = {"etcd": {"command": ["ssh", "{host}", "etcdctl", *KEYS]}}


@pytest.fixture
def k0s(installed, temporal_program):
    """Brings up a new cluster of the given shape."""
    if why := why_it_cannot_run():
        pytest.skip(f"real k0s cannot run here: {why}")
    with ExitStack() as cleanup:

        def up(**shape):
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="offramp-"))
            bed = K0sBed(Path(folder) / "bed")
            cleanup.callback(bed.down)
            bed.up(**shape)
            (bed.folder / "bin/offramp").symlink_to(installed / "offramp")
            return bed

        yield up


def offramp(bed, *words, config=None):
    (bed.folder / "offramp.yaml").write_text(json.dumps(config or {}))
    command = list(map(str, [*bed.operator(), "offramp", *words]))
    ran = subprocess.run(command, cwd=bed.folder, capture_output=True, text=True, timeout=400)
    print(f"$ offramp {' '.join(words)}\n{ran.stdout}{ran.stderr}")
    return ran.returncode, " ".join(f"{ran.stdout} {ran.stderr}".split())


def remove(bed, name, config=None):
    machine = bed.machine(name)
    member = machine.etcdctl("endpoint", "status")[0]["Status"]["header"]["member_id"]
    target = name if machine.runs_pods else f"member/{member:x}"
    return offramp(bed, "remove", target, "--yes", config=config)


def members(machine):
    return sorted(each["name"] for each in machine.etcdctl("member", "list")["members"])


def make_leader(bed, name):
    statuses = {
        m: bed.machine(m).etcdctl("endpoint", "status")[0]["Status"]
        for m in members(bed.machine(name))
    }
    (leader,) = [m for m, each in statuses.items() if each["leader"] == each["header"]["member_id"]]
    bed.machine(leader).run(
        "etcdctl", *KEYS, "move-leader", f"{statuses[name]['header']['member_id']:x}"
    )


def runs_k0s(machine):
    with suppress(BedError):
        return bool(machine.run("pidof", "kube-apiserver"))
    return False


@contextmanager
def a_client_writes(machine):
    """Fails if a write is lost, or if none is taken for longer than an election explains."""
    written, stop = {}, threading.Event()

    def write():
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            with suppress(BedError):
                machine.etcdctl("--command-timeout=1s", "put", f"/client/{number}", "x")
                written[number] = time.monotonic()

    began = time.monotonic()
    (thread := threading.Thread(target=write)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    gap = max(b - a for a, b in itertools.pairwise([began, *written.values(), time.monotonic()]))
    print(f"{len(written)} writes were acknowledged, at most {gap:.1f} s apart")
    stored = machine.run("etcdctl", *KEYS, "get", "--prefix", "--keys-only", "/client/").split()
    assert {f"/client/{number}" for number in written} <= set(stored) and gap < 10


@pytest.mark.parametrize("run_pods", [False, True])
def test_with_etcds_keys_three_controllers_become_one(k0s, run_pods):
    bed = k0s(controllers=3, workers=1, controllers_run_pods=run_pods)
    last = bed.machine("cp-1")
    with a_client_writes(last):
        make_leader(bed, "cp-3")
        assert remove(bed, "cp-3", config=WITH_KEYS)[0] == 0
        assert not runs_k0s(bed.machine("cp-3"))
        make_leader(bed, "cp-2")
        status, text = remove(bed, "cp-2", config=WITH_KEYS)
        if not run_pods:  # No pod can stop this one, and k0s would stop it too early.
            assert status == 3 and "it has no Node on which a pod could do that" in text
            destroy = ["sh", "-c", 'ssh "$OFFRAMP_NODE" systemctl disable --now k0scontroller']
            provider = {"defaultProvider": "ssh", "providers": {"ssh": {"destroy": destroy}}}
            status, _ = remove(bed, "cp-2", config=WITH_KEYS | provider)
        assert status == 0 and not runs_k0s(bed.machine("cp-2"))
    assert members(last) == ["cp-1"]
    for kind in ("etcdmembers", "controlnodes"):
        assert [each["metadata"]["name"] for each in objects(bed, kind)] == ["cp-1"]
    bed.await_ready(bed.machine("w-1"))


def test_without_keys_the_last_step_is_refused_and_quorum_is_never_lost(k0s):
    bed = k0s(controllers=3, workers=1)
    last = bed.machine("cp-1")
    with a_client_writes(last):
        make_leader(bed, "cp-3")
        status, text = remove(bed, "cp-3")
        assert status == 0 and "the API server of cp-3 no longer answers" in text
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
    assert status == 6 and "it has no Node" in text
    assert remove(bed, "cp-3")[0] == 0
    until("the worker", lambda: bed.kubectl("wait", "--for=condition=Ready", "node/w-1"))
