"""Promise 15: windows, gates and approvals, and the history that tells of them."""

import csv
import io
import json
import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from offramp.client import BadInput, Refused
from offramp.cluster.gates import why_gate_is_closed
from offramp.cluster.install import until_established
from offramp.kube import resources as r
from offramp.lab.manifests import open_definition
from offramp.local import programs
from offramp.local.processes import ChildProcess, free_port
from offramp.model.config import Config
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually
from tests.lab.test_groups import pool, removal_of

PROMETHEUS = programs.Package("prometheus", "2.34.0", ("prometheus",), r"version [23]\.")
EXAMPLES = Path(__file__).parents[2] / "examples"
ALWAYS = {"windows": [{"schedule": "* * * * *", "duration": "1h", "timeZone": "Asia/Tokyo"}]}
FROZEN = {"freezes": [{"from": "2020-01-01", "until": "2099-12-31", "timeZone": "Asia/Tokyo"}]}
FLAG = {"apiVersion": "v1", "kind": "Node", "name": "cp-1"}


def as_user(world, name, group="system:masters"):
    """Returns the flag with which a command runs as that user."""
    pair = world.lab.infra.kube_ca.issue(name, group=group)
    files = {"client-certificate": str(pair.cert), "client-key": str(pair.key)}
    return f"--kubeconfig={world.kubeconfig(name, **files)}"


async def history_of(world, target, *flags):
    """The runs, once Temporal's list shows that the last has ended."""

    async def look():
        runs = (await world.cli("history", target, "-o", "json", *flags)).json["runs"]
        return runs and all(run["finishedAt"] for run in runs) and runs

    return await eventually(look)


async def test_a_batch_gives_its_node_back_when_the_window_closes_and_goes_on_in_the_next(world):
    first, second = await world.workers(2, pool="a")
    hooks = [world.hook("slow", "pre-action")]
    await world.configure(hooks=hooks, **ALWAYS)
    batch = await world.maintain("reboot", selector="pool=a", name="nightly")
    await eventually(lambda: world.hook_calls("slow"))
    assert (await world.node(first)).cordoned
    await world.configure(hooks=hooks, **ALWAYS, **FROZEN)
    world.let_go("slow")

    async def sleeps():
        return ": a freeze is on" in str((await batch.status()).blockers)

    await eventually(sleeps)
    assert not (await world.node(first)).cordoned and world.provider_calls("reboot") == []
    shown = (await world.cli("status", "batch/nightly", env={"TZ": "UTC"})).text
    assert "Fri 2100-01-01 00:00 Asia/Tokyo, which is Thu 15:00 UTC here" in shown
    await world.configure(hooks=hooks, **ALWAYS)
    await ended(batch)
    assert (first.reboots, second.reboots) == (1, 1)
    steps = {
        run["target"]: [s["step"] for s in run["timeline"]]
        for run in await history_of(world, "batch/nightly")
    }
    assert "give-back" in steps[first.name] and "give-back" not in steps[second.name]


@pytest.mark.faults
async def test_a_real_window_closes_on_a_control_plane_and_opens_again_after_a_restart(world):
    _, victim, _ = await world.control_plane()
    window = {"schedule": "* * * * *", "duration": "25s", "timeZone": "Europe/Zurich"}
    await world.configure(hooks=[world.hook("slow", "pre-terminate")], windows=[window])
    removal = await world.remove(victim)
    await eventually(lambda: world.hook_calls("slow"), 90)
    await eventually(lambda: 27 < datetime.now(UTC).second < 35, 90)
    world.let_go("slow")

    async def sleeps():
        return (status := await blocked(removal, "window")).step == "admit" and status

    status = await eventually(sleeps)
    await world.assert_untouched(victim)
    assert await world.records() == [f"offramp-removal-{victim.name}"] and status.reversible
    world.restart_worker()
    last = (await ended(removal)).timeline[-1]
    assert last.started_at > status.blockers[0].until - timedelta(seconds=1)


@pytest.mark.faults
async def test_only_a_reason_or_a_dead_node_gets_past_a_freeze(world):
    (live, dead), _ = await pool(world, 2)
    other = await world.a_worker()
    await world.configure(**FROZEN)
    assert (
        "it will wait: a freeze is on" in (await world.cli("reboot", other.name, "--dry-run")).text
    )
    assert (await world.cli("reboot", other.name, "--yes", "--ignore-window")).status == 2
    words = ("reboot", other.name, "--yes", "--ignore-window", "--reason", "=1+1 kernel")
    assert (await world.cli(*words)).status == 0
    await history_of(world, other.name, "--forced")
    rows = csv.DictReader(io.StringIO((await world.cli("history", other.name, "-o", "csv")).out))
    forced = [
        (row["what"], row["by"], row["claimed"], row["detail"])
        for row in rows
        if row["event"] == "forced"
    ]
    assert forced == [("release window", "operator", "True", "'=1+1 kernel")]

    await world.fleet.power_off(dead, noticed=True)
    await world.edit_group("pool", replicas=0)
    await blocked(removal := await removal_of(world, live), "window")
    await world.assert_gone(dead)
    await world.assert_untouched(live)
    with pytest.raises(BadInput, match="needs a reason"):
        await removal.release("window")
    await (await world.offramp.operation("group/pool")).release("window", "closing the site")
    assert (await ended(removal)).overrides[-1].reason == "closing the site"


async def start_prometheus(world):
    """Returns its URL, and a function that says whether its one alert is to fire."""
    port, folder = free_port(), world.folder
    config = {"global": {"evaluation_interval": "200ms"}, "rule_files": ["rules.yaml"]}
    (folder / "prometheus.yaml").write_text(json.dumps(config))

    def write_rule(fires):
        rule = {
            "alert": "DiskFailing",
            "expr": f"vector(1) == {int(fires)}",
            "labels": {"severity": "critical"},
        }
        (folder / "rules.yaml").write_text(json.dumps({"groups": [{"name": "g", "rules": [rule]}]}))

    write_rule(True)
    flags = [
        f"--config.file={folder}/prometheus.yaml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    program = (await programs.provide(PROMETHEUS))["prometheus"]
    server = ChildProcess([program, *flags], folder / "prometheus.log", {})
    world.stack.callback(server.kill)

    def resolve():
        write_rule(False)
        server.signal(signal.SIGHUP)

    return f"http://127.0.0.1:{port}", resolve


@pytest.mark.faults
async def test_a_firing_alert_holds_the_first_node_and_so_does_no_answer(world):
    machines, (url, resolve) = await world.workers(2, pool="a"), await start_prometheus(world)
    *_, gate = yaml.safe_load((EXAMPLES / "gates.yaml").read_text())["gates"]

    def gate_with(**changes):
        return gate | {"prometheus": gate["prometheus"] | {"url": url} | changes, "for": "1s"}

    async def says(**changes):
        (parsed,) = Config.model_validate({"gates": [gate_with(**changes)]}).gates
        return await why_gate_is_closed(world.kube, parsed) or ""

    async def fires():
        return "its query returns DiskFailing" in await says()

    await eventually(fires)
    assert "refuses the query" in await says(query="up{")
    assert "does not answer" in await says(url=f"http://127.0.0.1:{free_port()}")
    await world.configure(gates=[gate_with()])
    batch = await world.maintain("reboot", selector="pool=a", name="gated")
    assert "gate alerts is closed" in (await blocked(batch, "child")).blockers[0].message
    assert not any(node.cordoned for node in await world.nodes())
    resolve()
    await ended(batch)
    assert [machine.reboots for machine in machines] == [1, 1]
    notes = [
        note["text"] for run in await history_of(world, machines[0].name) for note in run["notes"]
    ]
    assert any("waited, as gate alerts is closed" in note for note in notes)


@pytest.mark.parametrize(
    ("name", "well", "unwell"),
    [
        ("ceph", {"ceph": {"health": "HEALTH_OK"}}, {"ceph": {"health": "HEALTH_WARN"}}),
        ("longhorn", {"robustness": "unknown"}, {"robustness": "degraded"}),
        ("postgres", {"phase": "Cluster in healthy state"}, {"phase": "Failing over"}),
    ],
)
async def test_the_example_gates_pass_only_while_every_object_is_well(world, name, well, unwell):
    gates = Config.model_validate(yaml.safe_load((EXAMPLES / "gates.yaml").read_text())).gates
    (gate,), kube = [each for each in gates if each.name == name], world.kube
    gate.objects.namespace = gate.objects.namespace and "default"
    kind, api = gate.objects.kind, gate.objects.api_version
    resource = r.Resource(api, f"{kind.lower()}s")
    assert f"[{resource.plural}]" in (EXAMPLES / "gates-rights.yaml").read_text()
    assert f"no kind {kind}" in await why_gate_is_closed(kube, gate)
    crd = (await kube.apply(r.DEFINITIONS, open_definition(resource, kind, "Namespaced")))[
        "metadata"
    ]["name"]
    world.stack.push_async_callback(kube.delete, r.DEFINITIONS, crd)
    await until_established(kube, crd)

    async def says(text):
        return text in (await why_gate_is_closed(kube, gate) or "passes")

    await eventually(lambda: says(f"there is no {kind}"))
    for object_name, status, text in (("a", well, "passes"), ("b", unwell, f"of {kind} b is")):
        body = {
            "apiVersion": api,
            "kind": kind,
            "metadata": {"name": object_name, "namespace": "default"},
            "status": status,
        }
        await eventually(lambda body=body: kube.apply(resource, body))
        await eventually(lambda text=text: says(text))


@pytest.mark.faults
async def test_a_gate_is_released_for_one_operation_only(world):
    first, second, third = await world.workers(3)
    await world.configure(
        gates=[{"name": "g", "object": FLAG, "jsonPath": ".no.such", "equals": 1}]
    )
    await blocked(batch := await world.maintain("reboot", first, second), "child")
    await blocked(removal := await world.remove(third), "gate")
    await batch.release("g", "the monitor is broken")
    await ended(batch)
    assert (await blocked(removal, "gate")).step == "admit"


@pytest.mark.faults
async def test_a_second_user_approves_a_control_plane_reboot_that_the_first_could_not(world):
    _, victim, _ = await world.control_plane()
    rule = {"role": "ControlPlane", "per": "Node"}
    await world.configure(
        approvals=[rule], hooks=[world.hook("page", "blocked"), world.hook("slow", "pre-action")]
    )
    await blocked(reboot := await world.maintain("reboot", victim), "approval")
    await eventually(lambda: "needs an approval" in str(world.hook_calls("page")))
    await reboot.resume()
    with pytest.raises(Refused, match="operator asked for this operation"):
        await reboot.approve()
    await world.handle(reboot).signal("approve")
    assert "must say who" in (await blocked(reboot, "approval")).rejected[-1].text
    await world.assert_untouched(victim)

    second = as_user(world, "second")
    ran = await world.cli("approve", victim.name, "--yes", second)
    assert f"Reboot the control-plane node {victim.name}" in ran.text and ran.status == 0
    await blocked(reboot, "hook")
    await reboot.set_timeouts(drain_timeout="1m")
    world.let_go("slow")
    assert "drain 1m" in (await blocked(reboot, "approval")).blockers[0].message
    assert world.provider_calls("reboot") == []
    await world.cli("approve", victim.name, "--yes", second)
    await ended(reboot)
    run = (await history_of(world, victim.name))[-1]
    approvers = [each["by"] for each in run["overrides"] if each["what"] == "approve"]
    assert (run["by"], approvers) == ("operator", ["second", "second"])
    assert "approve, by second (claimed)" in (await world.cli("history", victim.name)).text


@pytest.mark.faults
async def test_one_approval_covers_a_whole_batch_or_rollout_if_the_rule_says_so(world):
    machines, _ = await pool(world, 2)
    await world.configure(approvals=[{"per": "Operation"}])
    await blocked(batch := await world.maintain("reboot", *machines), "child")
    ran = await world.cli("approve", "batch/reboot", "--yes", as_user(world, "second"))
    assert "Reboot 2 nodes, as batch/reboot" in ran.text
    await ended(batch)
    await world.edit_group("pool", replicas=0)
    await world.group_says("pool", "Waiting", "needs an approval: Bring group pool to 0 machines")
    await blocked(group := await world.offramp.operation("group/pool"), "child")
    await world.handle(group).signal("approve", {"by": "second"})
    await world.group_says("pool", "UpToDate")


@pytest.mark.faults
async def test_history_has_every_run_and_says_how_far_back_it_goes(world):
    node = await world.a_worker()
    await ended(await world.maintain("reboot", node))
    await blocked(drain := await world.maintain("drain", node), "out-of-service")
    await drain.pause("lunch")
    await world.handle(drain).terminate()
    await ended(await world.remove(node))

    async def all_three():
        runs = await history_of(world, node.name)
        return len(runs) == 3 and runs

    runs = await eventually(all_three)
    assert [run["state"] for run in runs] == ["succeeded", "failed", "succeeded"]
    assert runs[1]["overrides"][0]["reason"] == "lunch"
    assert "Temporal keeps a finished run for 1d" in (await world.cli("history")).text
    assert "Temporal keeps" not in (ran := await world.cli("history", "--since", "1h")).text
    assert node.name in ran.text
    assert (await world.cli("history", node.name, "--forced", "-o", "json")).json["runs"] == []
