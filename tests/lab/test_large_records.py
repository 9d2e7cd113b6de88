"""The record of the largest group fits in a Lease."""

import random
import uuid

import pytest

from offramp.kube.records import GROUP_RECORDS
from offramp.model.errors import OfframpError
from offramp.model.rollout import Confirmation, GroupRecord, RecordedNode


def record_of(size):
    dice = random.Random(1)
    nodes = {
        str(uuid.UUID(int=dice.getrandbits(128), version=4)): RecordedNode(
            name=f"i-0{dice.getrandbits(64):016x}.eu-west-1.compute.internal",
            template_hash="4f2a9c",
        )
        for _ in range(size)
    }
    confirmation = Confirmation(selector="pool=large", nodes=sorted(nodes), deleted=[])
    return GroupRecord(name="large", nodes=nodes, confirmation=confirmation)


async def test_5000_nodes_fit_and_many_more_are_refused(world):
    record = record_of(5000)
    stored = await GROUP_RECORDS.write(world.kube, "large", record, None)
    assert stored.value == record
    assert record.room_for() >= 10
    with pytest.raises(OfframpError, match="larger than Kubernetes allows"):
        await GROUP_RECORDS.write(world.kube, "large", record_of(9000), stored)
    assert await GROUP_RECORDS.read(world.kube, "large") == stored
    await GROUP_RECORDS.delete(world.kube, "large", stored)
