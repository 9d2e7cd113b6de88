"""A group in a made-up world that keeps going wrong, steered by the real rules.

The world applies whatever is decided, and judges it by its own facts rather than the rules' words.
"""

from dataclasses import dataclass, replace
from datetime import timedelta

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from offramp.model.errors import Refused
from offramp.model.etcd import EtcdView
from offramp.model.group import NodeGroup
from offramp.model.kubernetes import Node
from offramp.model.names import FINALIZER
from offramp.model.node import Machine, RemovalRequest
from offramp.model.rollout import AdditionRequest, GroupRecord, Joining, Leaving, RecordedNode
from offramp.rules.group.inventory import confirmation, take_inventory
from offramp.rules.group.moves import next_moves
from offramp.rules.topology import Topology
from tests.rules.clusters import (
    DEAD,
    NEW,
    NOW,
    OLD,
    control_node,
    control_spec,
    member,
    static_pods,
    worker_node,
    worker_spec,
)

SEEDED = settings(
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # Shrinking a failure takes minutes, and 25 steps are readable.
    max_examples=120,
    stateful_step_count=25,
    suppress_health_check=list(HealthCheck),
)
ANY = st.integers(0, 11)


@dataclass
class Host:
    number: int
    node: Node
    template_hash: str
    registered: bool = True
    in_etcd: bool = False
    learner: bool = False
    answers: bool = True
    voters_after: int = 0

    @property
    def dead_member(self):
        return self.in_etcd and not self.answers


def pick(things, index):
    things = list(things)
    return things[index % len(things)] if things else None


def has_quorum(voters):
    return 2 * sum(host.answers for host in voters) > len(voters)


class World(RuleBasedStateMachine):
    control_plane: bool

    def __init__(self):
        super().__init__()
        self.hosts, self.made, self.now = {}, 0, NOW
        self.record, self.spec = GroupRecord(name="g"), None
        self.can_create, self.blockers, self.at_rest = True, [], False

    def begin(self, spec, size):
        self.spec = spec
        for _ in range(size):
            host = self.make(OLD)
            host.registered, host.in_etcd = True, self.control_plane
        self.resume()

    def make(self, version):
        self.made += 1
        make_node = control_node if self.control_plane else worker_node
        node = make_node(self.made, version=version, ready_since=self.now)
        self.hosts[node.name] = Host(self.made, node, self.spec.template_hash, registered=False)
        return self.hosts[node.name]

    @property
    def voters(self):
        return [host for host in self.hosts.values() if host.in_etcd and not host.learner]

    @property
    def leaving(self):
        return [host for host in self.hosts.values() if host.node.uid in self.record.leaving]

    @property
    def staying(self):
        moving = {host.node.name for host in self.leaving} | set(self.record.joining)
        return [host for name, host in self.hosts.items() if name not in moving]

    def works(self, host):
        has_member = not self.control_plane or (host.in_etcd and host.answers)
        return host.registered and host.node.ready and has_member

    def available(self, host):
        known = self.record.nodes.get(host.node.uid)
        soaked = self.now - host.node.ready_since >= self.spec.rollout.min_ready
        return self.works(host) and (soaked or not known.newcomer)

    def topology(self):
        nodes = [host.node for host in self.hosts.values() if host.registered]
        if not self.control_plane:
            return Topology(nodes)
        members = tuple(
            member(host.number, learner=host.learner, **({} if host.answers else DEAD))
            for host in self.hosts.values()
            if host.in_etcd
        )
        view = EtcdView(members, confirmed=has_quorum(self.voters))
        return Topology(nodes, static_pods(nodes), etcd=view)

    @rule()
    def decide(self):
        group = NodeGroup(name="g", spec=self.spec, uid="group-uid")
        try:
            inventory = take_inventory(
                group, self.record, self.topology(), [], self.can_create, self.now
            )
        except Refused as doubt:
            self.blockers, self.at_rest = [doubt], False
            return
        self.record, self.at_rest = inventory.record, inventory.state.at_rest
        self.blockers = [inventory.blocker] if inventory.blocker else []
        if self.at_rest:
            self.record.stopped = ""
        if self.at_rest or inventory.blocker:
            return
        moves = next_moves(inventory.state)
        self.blockers = moves.blockers
        if moves.add or moves.remove:
            assert not (self.record.stopped or self.record.unconfirmed)
        for _ in moves.add:
            self.start_adding()
        for machine, _ in moves.remove:
            self.start_removing(self.hosts[machine.node.name])
        busy = self.record.leaving or self.record.joining
        assert busy or self.blockers, "it wants a change, does nothing and says nothing"

    def start_adding(self):
        assert self.can_create
        if self.control_plane:
            assert not self.record.joining and not self.record.leaving
            assert not any(host.dead_member for host in self.hosts.values())
        host = self.make(self.spec.version or OLD)
        name = host.node.name
        request = AdditionRequest(
            cluster="c",
            group="g",
            operation_id=name,
            machine=Machine(node=name),
            provider="p",
            min_ready=0,
            join_timeout=0,
        )
        self.record.joining[name] = Joining(request=request, node=name)
        assert len(self.hosts) <= self.spec.replicas + self.surge

    def start_removing(self, host):
        assert host in self.staying
        if self.available(host):
            others = sum(self.available(other) for other in self.staying if other is not host)
            assert others >= self.spec.replicas - self.unavailable
        if not self.can_create and host.registered and host.node.ready:
            size = len(self.staying) + len(self.record.joining)
            assert size > self.spec.replicas, "nothing could take its place"
        if self.control_plane:
            assert not self.record.joining
            assert not host.in_etcd or self.could_lose(host)
            if host.in_etcd and host.answers:
                assert not self.record.leaving
        host.voters_after = len(self.voters) - 1
        target = host.node.name if host.registered else f"member/e{host.number}"
        request = RemovalRequest(cluster="c", target=target)
        self.record.leaving[host.node.uid] = Leaving(request=request)

    def could_lose(self, host):
        return has_quorum(self.voters) and has_quorum([v for v in self.voters if v is not host])

    def step_removal(self, host):
        """False if it waits, as a real removal does, for etcd to be able to spare its member."""
        as_planned = not host.answers or len(self.voters) > host.voters_after
        if not host.in_etcd:
            del self.hosts[host.node.name], self.record.leaving[host.node.uid]
        elif as_planned and self.could_lose(host):
            host.in_etcd = False
        else:
            return False
        return True

    def step_addition(self, name):
        host = self.hosts[name]
        if self.control_plane and not has_quorum(self.voters):
            return False
        if not host.registered:
            self.record.joining[name].created = host.registered = True
            host.in_etcd = host.learner = self.control_plane
        else:
            host.learner = False
            del self.record.joining[name]
            self.record.nodes[host.node.uid] = RecordedNode(
                name=name, template_hash=host.template_hash, newcomer=True
            )
        return True

    @rule(rounds=st.integers(1, 6))
    def work_goes_on(self, rounds):
        for _ in range(rounds):
            self.step_everything()
            self.decide()

    def step_everything(self):
        steps = [self.step_removal(host) for host in self.leaving]
        return any(steps + [self.step_addition(name) for name in list(self.record.joining)])

    @rule(index=ANY)
    def one_removal_goes_on(self, index):
        if host := pick(self.leaving, index):
            self.step_removal(host)
        self.decide()

    @rule(index=ANY)
    def one_addition_goes_on(self, index):
        if name := pick(self.record.joining, index):
            self.step_addition(name)
        self.decide()

    @rule(index=ANY, what=st.sampled_from(["machine", "kubelet", "member"]))
    def something_dies(self, index, what):
        if host := pick(self.staying + self.leaving, index):
            host.answers = host.answers and what == "kubelet"
            host.node = replace(host.node, ready=host.node.ready and what == "member")

    @rule(index=ANY)
    def a_machine_recovers(self, index):
        if host := pick(self.staying + self.leaving, index):
            self.mend(host)

    def mend(self, host):
        host.answers = True
        if not host.node.ready:
            host.node = replace(host.node, ready=True, ready_since=self.now)
        if not host.registered and host in self.staying:
            host.registered = True
            host.node = replace(host.node, uid=f"{host.node.uid}-again")

    @rule(index=ANY)
    def a_join_fails_and_is_rolled_back(self, index):
        if name := pick(self.record.joining, index):
            del self.hosts[name], self.record.joining[name]
            self.record.stopped = f"{name} failed to join"
        self.decide()

    @rule(index=ANY)
    def a_removal_is_aborted(self, index):
        reversible = (h for h in self.leaving if h.in_etcd or not self.control_plane)
        if host := pick(reversible, index):
            del self.record.leaving[host.node.uid]
            self.record.stopped = f"the removal of {host.node.name} was aborted"
        self.decide()

    @rule(index=ANY, held=st.booleans(), dead=st.booleans())
    def a_node_is_deleted(self, index, held, dead):
        self.decide()  # The group has seen the Node, and so knows its member.
        host = pick((host for host in self.staying if host.registered), index)
        if host is None or host.node.deletion_timestamp:
            return
        if held:
            host.node = replace(host.node, deletion_timestamp=self.now, finalizers=(FINALIZER,))
        elif not self.control_plane:
            del self.hosts[host.node.name]
        elif self.record.nodes.get(
            host.node.uid, RecordedNode(name="", template_hash="")
        ).member_id:
            host.registered, host.answers = False, host.answers and not dead

    @rule(version=st.sampled_from([OLD, NEW]), cpus=st.sampled_from([None, 2, 4]))
    def the_version_or_template_is_edited(self, version, cpus):
        self.spec = self.spec.but(version=version, template={"cpus": cpus} if cpus else {})
        self.decide()

    @rule(can_create=st.booleans())
    def the_provider_is_edited(self, can_create):
        self.can_create = can_create

    @rule()
    def time_passes(self):
        self.now += timedelta(seconds=20)

    @rule()
    def resume(self):
        seen = confirmation(self.spec, self.topology().nodes)
        self.record = self.record.but(stopped="", confirmation=seen)
        self.decide()

    def settle(self):
        """Runs with no new fault until nothing moves, which must not take many new machines."""
        most = self.made + self.spec.replicas
        for _ in range(100):
            self.now += timedelta(minutes=1)
            self.resume()
            assert self.made <= most, "it keeps replacing machines"
            if not self.step_everything():
                return
        raise AssertionError("it never comes to rest")

    def teardown(self):
        if self.spec is None:
            return
        self.settle()
        assert self.at_rest or self.blockers or self.record.leaving or self.record.joining

        self.can_create = True
        for host in self.staying + self.leaving:
            self.mend(host)
        self.settle()
        # A live voter that a repair overtook waits, as fewer would remain than its plan showed.
        # Its blocker asks for an abort, after which the group plans afresh.
        for host in self.leaving:
            assert len(self.voters) <= host.voters_after
            del self.record.leaving[host.node.uid]
            self.mend(host)
        self.settle()
        assert self.at_rest, self.blockers
        assert len(self.hosts) == self.spec.replicas
        for host in self.hosts.values():
            assert self.works(host) and not host.node.deletion_timestamp
            assert host.node.version == self.spec.version


def upgrade(surge, unavailable, min_ready):
    return {
        "version": NEW,
        "rollout": {"maxSurge": surge, "maxUnavailable": unavailable, "minReady": min_ready},
        "deletion": {"onNodeDelete": True},
    }


class ControlPlane(World):
    control_plane = True

    @initialize(
        size=st.sampled_from([3, 5, 1]), surge=st.booleans(), min_ready=st.sampled_from([0, 30])
    )
    def start(self, size, surge, min_ready):
        self.surge = int(surge or size == 1)
        self.unavailable = 1 - self.surge
        self.begin(control_spec(size, **upgrade(self.surge, 0, min_ready)), size)

    @rule(index=ANY, vanished=st.integers(1, 2))
    def a_zone_goes_down_and_its_nodes_are_deleted(self, index, vanished):
        for _ in range(vanished):
            self.a_node_is_deleted(index, held=False, dead=True)
        self.something_dies(index + 1, "machine")
        self.decide()

    @rule(replicas=st.sampled_from([1, 3, 5]))
    def it_is_scaled(self, replicas):
        if self.surge or replicas >= 3:
            self.spec = self.spec.but(replicas=replicas)
        self.decide()


class Workers(World):
    control_plane = False

    @initialize(
        size=st.integers(0, 6),
        surge=st.integers(0, 3),
        unavailable=st.integers(0, 3),
        min_ready=st.sampled_from([0, 30]),
    )
    def start(self, size, surge, unavailable, min_ready):
        self.surge, self.unavailable = surge, unavailable if surge or unavailable else 1
        self.begin(worker_spec(size, **upgrade(surge, unavailable, min_ready)), size)

    @rule(replicas=st.integers(0, 7))
    def it_is_scaled(self, replicas):
        self.spec = self.spec.but(replicas=replicas)
        self.decide()


class TestAControlPlaneKeepsQuorumAndConvergesOrSaysWhyNot(ControlPlane.TestCase):
    settings = SEEDED


class TestWorkersKeepTheirLimitsAndConvergeOrSayWhyNot(Workers.TestCase):
    settings = SEEDED
