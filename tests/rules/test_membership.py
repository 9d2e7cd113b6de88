import pytest

from offramp.model.errors import Refused
from offramp.rules.etcd.membership import MemberMatcher
from tests.rules.clusters import control_node, member, worker_node

ONE, TWO, TEN = control_node(1), control_node(2), control_node(10)
WORKER = worker_node(1)
LIAR = worker_node(1, addresses=("10.0.0.1",))


def links(members, nodes, **facts):
    control_plane = {node.name for node in nodes if node.labelled_control_plane}
    return MemberMatcher(members, nodes, control_plane, **facts)


@pytest.mark.parametrize(
    ("known", "found"),
    [
        pytest.param(links([member(10), member(1)], [ONE, TEN]), "e1", id="name and address"),
        pytest.param(links([member(1, "etcd.example")], [ONE]), "e1", id="name alone"),
        pytest.param(links([member(1, "etcd.example", name="CP-1")], [ONE]), "e1", id="capitals"),
        pytest.param(links([member(1, name="etcd1")], [ONE]), "e1", id="address alone"),
        pytest.param(links([member(1, "cp-1", name="etcd1")], [ONE]), "e1", id="host name"),
        pytest.param(links([member(1, name="")], [ONE]), "e1", id="unstarted"),
        pytest.param(
            links([member(1, "[fd00::1]", name="x")], [control_node(1, addresses=("fd00::1",))]),
            "e1",
            id="IPv6",
        ),
        pytest.param(
            links([member(9, name="cp-1"), member(1)], [ONE]), "e1", id="address settles namesakes"
        ),
        pytest.param(
            links(
                [member(10, "a", name="cp-10-0a1b2c3d"), member(1, "b", name="cp-1-0a1b2c3d")],
                [ONE, TEN],
                suffixed=True,
            ),
            "e1",
            id="suffix",
        ),
        pytest.param(links([member(1)], [ONE, LIAR]), "e1", id="a liar does not hide the owner"),
        pytest.param(links([member(10)], [ONE, TEN]), None, id="cp-10 is not cp-1"),
        pytest.param(
            links([member(10, name="cp-10-0a1b2c3d")], [ONE, TEN], suffixed=True),
            None,
            id="nor with a suffix",
        ),
        pytest.param(links([member(9)], [ONE]), None, id="a stray at another address"),
        pytest.param(links([member(9, "x")], [WORKER]), None, id="a worker beside a stray"),
        pytest.param(links([member(9)], [ONE], declared={"cp-1": "cp-9"}), "e9", id="declared"),
        pytest.param(links([member(9)], [ONE], declared={"cp-1": "e9"}), "e9", id="declared ID"),
        pytest.param(
            links([member(9, "x")], [ONE], declared={"cp-1": "none"}), None, id="declared none"
        ),
        pytest.param(
            links([member(2)], [ONE, TWO], declared={"cp-1": "e1"}), None, id="declared and removed"
        ),
    ],
)
def test_a_node_is_linked_to_its_member_or_proven_to_have_none(known, found):
    linked = known.member_of(known.nodes[0])
    assert (linked and linked.id) == found


STRAY = "member cp-9 (e9) matches no Node and may be its"


@pytest.mark.parametrize(
    ("known", "why"),
    [
        (
            links([member(8, name="cp-1"), member(9, name="cp-1")], [ONE]),
            "it matches member cp-1 (e8), member cp-1 (e9)",
        ),
        (
            links([member(2, name="cp-1")], [ONE, TWO]),
            "member cp-1 (e2) has its name but not its address",
        ),
        (
            links([member(9, name="cp-1"), member(1, name="")], [ONE]),
            "member cp-1 (e9) has its name but not its address",
        ),
        (links([member(1)], [LIAR, ONE]), "member cp-1 (e1) matches another Node too"),
        (links([member(1)], [LIAR]), "it looks like a worker, yet has member cp-1 (e1)'s address"),
        (links([member(9, "etcd.example")], [ONE]), STRAY),
        (links([member(9)], [ONE], hosts_etcd={"cp-1"}), STRAY),
        (links([member(9)], [ONE], declared={"cp-1": "misspelt"}), STRAY),
        (
            links([member(8, name="x"), member(9, name="x")], [ONE], declared={"cp-1": "x"}),
            "several members are named x",
        ),
    ],
)
def test_a_doubtful_link_is_refused_with_the_way_to_declare_it(known, why):
    node = known.nodes[0]
    with pytest.raises(Refused) as refusal:
        known.member_of(node)
    assert refusal.value.cause == f"cannot tell which etcd member runs on {node.name}: {why}"
    assert f"etcd.members: {{{node.name}: " in refusal.value.remedy


def test_a_member_is_linked_back_to_its_node_or_to_none():
    known = links([member(1), member(10), member(9)], [TEN, ONE, WORKER])
    assert [known.node_of(each) for each in known.members] == [ONE, TEN, None]


def test_a_member_declared_for_two_nodes_belongs_to_neither():
    known = links([member(1)], [ONE, TWO], declared={"cp-2": "e1"})
    with pytest.raises(Refused, match="matches cp-2 too"):
        known.node_of(member(1))
