import pytest

from offramp.model.claim import Claim
from offramp.model.node import Machine, Victim
from offramp.rules.drain.new_pods import why_drain_no_longer_holds
from tests.rules.clusters import NOW, ago, worker_node
from tests.rules.test_drain import AGENT, labelled, pod

RECORD = Claim(operation_id="1", victim=Victim(target="w-1", machine=Machine(node="w-1")))


@pytest.mark.parametrize(
    ("found", "blocks"),
    [
        (pod(), True),
        (pod(phase="Pending"), True),
        (pod(phase="Succeeded"), False),
        (pod(owner=AGENT), False),
        (pod(deletion_timestamp=ago(1)), False),
        (pod(tolerates_cordon=True), False),
        (labelled("skip"), False),
    ],
)
def test_a_pod_blocks_if_a_drain_would_have_waited_for_it(found, blocks):
    assert bool(why_drain_no_longer_holds(RECORD, worker_node(1), [found], NOW)) == blocks


@pytest.mark.parametrize(("left", "blocks"), [([], True), (["disk"], False), (None, False)])
def test_a_volume_blocks_if_it_was_not_attached_when_the_drain_ended(left, blocks):
    record, node = RECORD.but(volumes_left=left), worker_node(1, volumes=("disk",))
    assert bool(why_drain_no_longer_holds(record, node, [], NOW)) == blocks
