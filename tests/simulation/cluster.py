"""The simulated cluster as Offramp reads it, and the records that it keeps there."""

import itertools
from functools import cache

from offramp.model.claim import Places
from offramp.model.config import Config
from offramp.model.etcd import EtcdView, Member
from offramp.model.kubernetes import Node
from offramp.model.status import State, Status
from offramp.rules.group.children import Run
from offramp.rules.topology import Topology
from tests.rules.clusters import CONTROL_PLANE, DEAD, NEW, POOL
from tests.simulation.machines import WINDOW_MINUTES, Host, Truth
from tests.simulation.referee import Referee

LABELS = {"cp": CONTROL_PLANE, "pool": POOL, "loose": {}}
_PROVIDER = {action: ["true"] for action in ("create", "destroy", "reboot")}
_GATE = {"name": "g", "prometheus": {"url": "http://gate.invalid", "query": "up"}}


@cache
def _config(has_window, approval, is_frozen):
    window = {"schedule": "0 * * * *", "duration": f"{WINDOW_MINUTES}m", "timeZone": "UTC"}
    freeze = {"from": "2029-01-01", "until": "2031-01-01", "timeZone": "UTC"}
    return Config.model_validate(
        {
            "defaultProvider": "p",
            "providers": {"p": _PROVIDER},
            "windows": [window] * has_window,
            "freezes": [freeze] * is_frozen,
            "gates": [_GATE],
            "approvals": [{"per": approval}] if approval else [],
        }
    )


class SimulatedCluster:
    def __init__(self, dice):
        self.dice, self.story = dice, []
        self.truth = Truth(dice.random() < 0.3, dice.choice([None, None, "Node", "Operation"]))
        self.referee = Referee(self.truth)
        self.claims, self.batch_records, self.group_records, self.groups = {}, {}, {}, {}
        self.places, self.places_revision = Places(), 0
        self.runs = {}
        """The latest run of each workflow ID."""
        self.watched_since = self.now
        self._numbers = itertools.count(1)
        for pool, size in (("cp", 3), ("pool", dice.randint(2, 4)), ("loose", dice.randint(1, 3))):
            for number in range(size):
                self.add(Host(f"{pool}-{number}", pool))

    @property
    def now(self):
        return self.truth.now

    @property
    def config(self):
        return _config(self.truth.has_window, self.truth.approval, self.truth.is_frozen)

    def new_id(self):
        return f"{next(self._numbers):06}"

    def add(self, host):
        host.has_member = host.pool == "cp"
        self.truth.hosts[host.name] = host

    def tell(self, text):
        self.story.append(f"{self.now:%d %H:%M:%S} {text}")

    def open_runs(self, kind=object):
        return [run for run in self.runs.values() if run.is_open and isinstance(run, kind)]

    def latest_run(self, workflow_id, asker):
        return run.seen(asker) if (run := self.runs.get(workflow_id)) else None

    def node(self, name):
        if (host := self.truth.hosts.get(name)) is None:
            return None
        return Node(
            name,
            f"uid-{name}",
            host.created,
            LABELS[host.pool],
            addresses=(name,),
            boot_id=f"boot-{host.boots}",
            version=NEW,
            ready=host.is_up,
            ready_since=host.since,
            cordoned=host.is_cordoned,
        )

    def topology(self):
        members = tuple(
            Member(f"e-{h.name}", h.name, (f"https://{h.name}:2380",), **({} if h.is_up else DEAD))
            for h in self.truth.hosts.values()
            if h.has_member
        )
        leader = next((each.id for each in members if each.healthy), None)
        return Topology(list(map(self.node, self.truth.hosts)), etcd=EtcdView(members, leader))

    def swap_places(self, revision, places):
        if revision != self.places_revision:
            return False
        self.places_revision += places != self.places
        self.places = places
        return True


class SimulatedRun:
    """A workflow. `advance` makes one pass of its current activity, and yields before a write
    that another operation could get ahead of.
    """

    parent = None

    def __init__(self, cluster, kind, name, target, owner):
        self.cluster, self.kind, self.target, self.owner = cluster, kind, target, owner
        self.workflow_id, self.first = kind.workflow_id("c", name), cluster.new_id()
        self.state, self.step, self.blockers, self.is_reversible = State.RUNNING, "admit", [], True
        self.started_at = cluster.now
        cluster.runs[self.workflow_id] = self
        cluster.tell(f"{self} starts")

    def __str__(self):
        return f"{self.workflow_id}#{self.first}"

    @property
    def is_open(self):
        return not self.state.is_final

    def end(self, state):
        self.state, self.blockers, self.owner.is_open = state, [], False
        self.cluster.tell(f"{self} ends {state}")

    def seen(self, asker):
        status = Status(
            workflow_id=self.workflow_id,
            kind=self.kind.name,
            cluster="c",
            target=self.target,
            summary="",
            started_at=self.started_at,
            state=State.PAUSED if self.is_open and self.owner.is_paused else self.state,
            step=self.step,
            blockers=self.blockers,
            reversible=self.is_reversible,
        )
        is_anothers = self.parent is not None and self.parent.name != asker.owner.name
        return Run(self.first, self.is_open, status, is_anothers)
