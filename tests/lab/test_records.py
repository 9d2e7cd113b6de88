"""What Offramp stores in the cluster, beside other releases and other writers."""

import json

import pytest

from offramp.client import BadInput
from offramp.kube import resources as r
from offramp.kube.groups import read_groups, save_spec
from offramp.kube.records import KEY
from tests.harness.operations import blocked, ended
from tests.lab.test_controls import wedged
from tests.lab.test_etcd import HOLD


async def stored(world, lease):
    found = await world.kube.get(r.LEASES, lease, r.SYSTEM)
    return json.loads(found["metadata"]["annotations"][KEY])


async def store(world, kind, name, text):
    metadata = {"name": f"offramp-{kind}-{name}", "namespace": r.SYSTEM}
    metadata |= {"labels": {KEY: kind}, "annotations": {KEY: text}}
    await world.kube.apply(
        r.LEASES, {"apiVersion": r.LEASES.api, "kind": "Lease", "metadata": metadata}
    )


async def test_keys_that_a_later_release_wrote_survive_a_rewrite(world):
    node, removal = await wedged(world)
    lease = f"offramp-removal-{node.name}"
    record = await stored(world, lease)
    record["later"], record["victim"]["later"] = 1, 2
    await store(world, "removal", node.name, json.dumps(record))
    await world.edit_node(node, annotations={HOLD: ""})
    await world.unwedge()
    await blocked(removal, "hook")
    record = await stored(world, lease)
    assert (record["drained"], record.get("later"), record["victim"].get("later")) == (True, 1, 2)


async def test_an_unreadable_record_holds_only_its_own_node_or_group(world):
    damaged, other = await world.workers(2)
    await store(world, "removal", damaged.name, "{")
    await store(world, "group", "pool", json.dumps({"format": 99, "name": "pool"}))
    await ended(await world.remove(other))
    ran = await world.cli("remove", damaged.name, "--yes")
    assert ran.status == 1 and f"Lease kube-system/offramp-removal-{damaged.name}" in ran.err
    await world.assert_untouched(damaged)


async def test_a_spec_is_not_saved_over_an_edit_that_was_made_since_it_was_read(world):
    spec = world.manifest("pool", replicas=3)["spec"]
    await store(world, "group", "pool", json.dumps({"name": "pool", "spec": spec}))
    group = (await read_groups(world.kube))["pool"]
    await save_spec(world.kube, group, group.spec.but(replicas=5))
    with pytest.raises(BadInput, match="was edited meanwhile"):
        await save_spec(world.kube, group, group.spec.but(paused=True))
    assert (await stored(world, "offramp-group-pool"))["spec"]["replicas"] == 5


async def test_the_longest_node_name_gets_a_workflow_id_that_temporals_databases_hold(world):
    name = ".".join(["n" * 63] * 4)[:253]
    await world.kube.create(r.NODES, {"metadata": {"name": name}})
    removal = await world.remove(name, provider="")
    assert len(removal.workflow_id) == 255
    await ended(removal)
    assert (await world.cli("status", name, "-o", "json")).json["target"] == name
