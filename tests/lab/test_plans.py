"""--dry-run and doctor: what an operator sees before trusting anything."""

import asyncio
import json

import pytest

from offramp.kube import resources as r
from tests.lab.test_groups import NEW, OLD

ONLY_KUBECONFIG = dict.fromkeys(("OFFRAMP_CONFIG", "TEMPORAL_ADDRESS", "TEMPORAL_CONFIG_FILE"))


def reader(*resources):
    return [{"apiGroups": ["*"], "resources": list(resources), "verbs": ["get", "list"]}]


@pytest.mark.quick
async def test_a_dry_run_names_every_trap_at_80_columns_and_writes_nothing(world):
    leader, *_ = await world.control_plane()
    affinity = {"key": "kubernetes.io/hostname", "operator": "In", "values": [leader.name]}
    volume = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": "/data"},
    }
    volume |= {"claimRef": {"namespace": "default", "name": "db"}}
    volume |= {
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [affinity]}]}}
    }
    await asyncio.gather(
        world.wedge(leader),
        world.app("web", leader, budget={"maxUnavailable": 1}),
        world.pod("scratch", leader, volumes=[{"name": "tmp", "emptyDir": {}}]),
        world.kube.create(r.VOLUMES, {"metadata": {"name": "disk"}, "spec": volume}),
    )
    await world.budget("web", name="web-too", maxUnavailable=1)
    config = world.write_config(hooks=[world.hook("move-vip", "pre-terminate")])
    words, nowhere = (
        ["remove", leader.name, "--dry-run", "--config", config],
        {"TEMPORAL_ADDRESS": "127.0.0.1:1"},
    )
    text, data = await asyncio.gather(
        world.cli(*words, env=nowhere), world.cli(*words, "-o", "json", env=nowhere)
    )

    assert (text.status, data.status, world.referee.writes()) == (0, 0, [])
    assert all(len(line) <= 80 or len(line.split()) <= 1 for line in text.out.splitlines())
    for expected in (
        "Before 3 voters, 3 healthy, tolerates 1 failure",
        "After 2 voters, 2 healthy, tolerates 0 failures",
        "Leadership moves to cp-",
        "Evict 3 pods",
        "Leave 4 pods (static pod)",
        "Hook pre-terminate move-vip: sh -c",
        f"Destroy {leader.provider_id}, by lab:",
        "No return from remove-etcd-member on",
    ):
        assert expected in text.text
    (removal,) = data.json["removals"]
    kinds = sorted(warning["kind"] for warning in removal["warnings"])
    assert kinds == [
        "budget-never",
        "budget-overlap",
        "local-data",
        "local-data",
        "no-controller",
        "node-bound-volume",
    ]
    assert all(warning["message"] in text.text for warning in removal["warnings"])


async def test_with_read_only_rights_what_cannot_be_seen_is_called_unknown(world):
    leader, *_ = await world.control_plane()
    token = await world.account("reader", reader("nodes", "namespaces", "pods"))
    env = ONLY_KUBECONFIG | {"KUBECONFIG": world.kubeconfig("reader", token=token)}
    plan, doctor = await asyncio.gather(
        world.cli("remove", leader.name, "--dry-run", "-o", "json", env=env),
        world.cli("doctor", env=env),
    )
    assert (plan.status, plan.json["etcd"]) == (0, None)
    assert {"etcd", "disruption budgets", "node-bound volumes"} <= {
        u["name"] for u in plan.json["unknown"]
    }
    assert doctor.status == 1
    assert "may not create pods/eviction, to evict" in doctor.text
    assert "these credentials may not use exec on etcd's pods" in doctor.text


async def test_a_rollouts_plan_covers_its_last_node_too(world):
    machines = await world.workers(5, version=OLD, pool="pool")
    await world.wedge(machines[-1])
    manifest = world.manifest("pool", replicas=5, version=NEW.lstrip("v"))
    (world.folder / "pool.yaml").write_bytes(json.dumps(manifest, indent=1).encode("utf-16"))
    ran = await world.cli("rollout", "-f", "pool.yaml", "--dry-run")
    assert (ran.status, world.referee.writes()) == (0, [])
    assert f"{machines[-1].name} (worker): runs {OLD}, not {NEW}" in ran.text
    assert "budget default/ledger needs 1 of 1 pods" in ran.text


async def test_removing_first_says_what_it_risks_and_an_unsafe_plan_exits_3(world):
    await world.control_plane()
    spec = {"replicas": 3, "version": "v1.34.9", "rollout": {"maxSurge": 0}}
    (world.folder / "cp.json").write_text(json.dumps(world.manifest("cp", "ControlPlane", **spec)))
    ran, skipping = await asyncio.gather(
        world.cli("rollout", "-f", "cp.json", "--dry-run"),
        world.cli("rollout", "-f", "cp.json", "--dry-run", "--version", "1.36.0"),
    )
    assert ran.status == 0 and "Voters 3 → 2 → 3 → 2 → 3 → 2 → 3" in ran.text
    assert "part of the way through, one more failure takes etcd and the API down" in ran.text
    assert skipping.status == 3 and "Refused: v1.36.0 skips a minor version" in skipping.text


async def test_doctor_says_how_etcd_is_reached_and_what_to_mend(world):
    await world.control_plane()
    broken = world.write_config(
        "broken.yaml", hooks=[{"name": "vip", "phase": "pre-drain", "command": ["./vip.sh"]}]
    )
    bare, configured = await asyncio.gather(
        world.cli("doctor", "-o", "json", env=ONLY_KUBECONFIG),
        world.cli("doctor", "--config", broken),
    )
    assert (bare.status, bare.json["distribution"], bare.json["etcdAccess"]) == (
        0,
        "kubeadm",
        "exec",
    )
    assert "reached at its own addresses: 3 of 3 voters healthy" in configured.text
    assert configured.status == 1 and "hook vip: cannot run ./vip.sh" in configured.text


async def test_a_node_that_cluster_api_owns_is_refused_without_its_provider(world):
    node = await world.a_worker(pool="pool")
    owner = {"machine": "md-0-abc", "owner-kind": "MachineSet", "owner-name": "md-0"}
    await world.edit_node(
        node, annotations={f"cluster.x-k8s.io/{key}": value for key, value in owner.items()}
    )
    (refusal,) = (await world.offramp.plan_removal([node.name])).refusals
    assert f"Cluster API owns {node.name}" in refusal.message
    await world.group("pool", replicas=0)
    await world.group_says("pool", "OwnedByClusterAPI", "change MachineSet md-0")
