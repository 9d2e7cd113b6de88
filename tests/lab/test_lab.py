"""The lab and the demo, from outside."""

import os
import shlex
import signal
import sys

import psutil
import pytest

from offramp.kube import parse
from offramp.kube.resources import PODS, SYSTEM
from offramp.local.processes import module_command, module_environment
from tests.harness.commands import run
from tests.harness.waiting import eventually
from tests.lab.test_embedded import is_over


@pytest.mark.faults
async def test_up_env_and_down_and_no_process_outlives_a_crash(no_lab, tmp_path):
    env = module_environment() | {"XDG_STATE_HOME": str(tmp_path)}

    async def lab(*words):
        return await run(module_command("offramp", "lab", *words), env, tmp_path)

    def processes():
        parent = psutil.Process(int((tmp_path / "offramp/_lab/pid").read_text()))
        return [parent, *parent.children(recursive=True)]

    assert (await lab("env")).status == 1
    try:
        assert (await lab("up", "--control-planes", "1", "--workers", "1")).status == 0
        offramp = f"{shlex.quote(sys.executable)} -m offramp"
        script = "export TEMPORAL_TLS_SERVER_NAME=temporal.example ETCDCTL_USER=root:secret"
        script += f' && eval "$({offramp} lab env)" && {offramp} remove worker-1 --yes'
        script += ' && test -z "$ETCDCTL_USER"'
        script += " && kubectl get nodes -o name"
        ran = await run(["sh", "-c", f"{script} && temporal workflow list"], env, tmp_path)
        assert ran.status == 0 and "node/cp-1\n" in ran.out and "node/worker-1" not in ran.out
        started = processes()
        listening = {
            c.laddr.ip for p in started for c in p.net_connections() if c.status == "LISTEN"
        }
        assert all(address.startswith("127.") for address in listening)
        os.kill(started[0].pid, signal.SIGKILL)
        await eventually(lambda: all(map(is_over, started)))

        assert (await lab("up", "--control-planes", "1", "--workers", "0")).status == 0
        started = processes()
    finally:
        assert (await lab("down")).status == 0
    await eventually(lambda: all(map(is_over, started)))
    assert not (tmp_path / "offramp/_lab").exists()


@pytest.mark.faults
async def test_the_demo_tells_its_story_and_checks_it(no_lab, tmp_path):
    ran = await run(module_command("offramp", "demo"), module_environment(), tmp_path)
    assert ran.status == 0, ran
    assert "budget default/ledger" in ran.text and "the longest gap in" in ran.text


async def test_a_live_kubelet_undoes_the_node_controllers_not_ready(world):
    name = f"etcd-{world.fleet.control_plane[0].name}"
    marked = [{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "True"}]
    await world.kube.patch(PODS, name, {"status": {"conditions": marked}}, SYSTEM, "status")

    async def is_ready():
        return parse.pod(await world.kube.get(PODS, name, SYSTEM)).ready

    assert await eventually(is_ready)
