"""Small clusters for the rules to judge. Machine `cp-2` has address 10.0.0.2 and member `e2`."""

from datetime import UTC, datetime, timedelta

from offramp.distributions.detection import DISTRIBUTIONS
from offramp.model.etcd import EtcdView, Member
from offramp.model.group import GroupSpec
from offramp.model.kubernetes import Node, StaticPod
from offramp.model.names import ZONE_LABEL
from offramp.rules.group.victims import GroupMachine
from offramp.rules.topology import Topology

NOW = datetime(2030, 1, 1, tzinfo=UTC)
CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}
POOL = {"pool": "general"}
OLD, NEW = "v1.33.5", "v1.34.3"
DEAD = {"answers": False, "fault": "does not answer"}


def ago(seconds):
    return NOW - timedelta(seconds=seconds)


def control_node(number, **changes):
    facts = {
        "name": f"cp-{number}",
        "uid": f"uid-cp-{number}",
        "created": ago(10_000 - number),
        "labels": CONTROL_PLANE,
        "addresses": (f"10.0.0.{number}",),
        "version": OLD,
    }
    return Node(**facts | changes)


def worker_node(number, **changes):
    facts = {
        "name": f"w-{number}",
        "uid": f"uid-w-{number}",
        "labels": POOL,
        "addresses": (f"10.0.1.{number}",),
    }
    return control_node(number, **facts | changes)


def member(number, host=None, **changes):
    url = f"https://{host or f'10.0.0.{number}'}:2380"
    return Member(**{"id": f"e{number}", "name": f"cp-{number}", "peer_urls": (url,)} | changes)


def etcd(states):
    """One letter a member: healthy, dead, alarmed, unstarted or learner."""
    facts = {
        "h": {},
        "d": DEAD,
        "a": {"fault": "has a NOSPACE alarm", "has_alarm": True},
        "u": {"name": "", "answers": False, "fault": "has not started"},
        "l": {"learner": True},
    }
    return EtcdView(tuple(member(n, **facts[state]) for n, state in enumerate(states, 1)))


def static_pods(nodes, down=()):
    return [
        StaticPod(part, f"{part}-{node.name}", node.name, (part, node.name) not in down)
        for node in nodes
        for part in ("etcd", "kube-apiserver")
    ]


def stacked(states="hhh", workers=(), **changes):
    nodes = [control_node(number) for number in range(1, len(states) + 1)]
    facts = {"nodes": [*nodes, *workers], "static_pods": static_pods(nodes), "etcd": etcd(states)}
    return Topology(**facts | changes)


def control_spec(replicas=3, **changes):
    spec = {"role": "ControlPlane", "selector": {"matchLabels": CONTROL_PLANE}}
    return GroupSpec.model_validate(spec | {"replicas": replicas} | changes)


def worker_spec(replicas=3, **changes):
    return control_spec(replicas, **{"role": "Worker", "selector": {"matchLabels": POOL}} | changes)


def machine(
    name, zone="", age=0, marked=False, outdated=False, unhealthy=False, dead=False, **changes
):
    node = Node(
        name,
        f"uid-{name}",
        ago(age),
        {ZONE_LABEL: zone} if zone else {},
        {"offramp.dev/remove-first": ""} if marked else {},
        ready=not unhealthy,
    )
    why = "its etcd member does not answer" if dead else "not Ready" if unhealthy else ""
    facts = {"outdated": "runs an old version" if outdated else "", "available": not why}
    return GroupMachine(node, unhealthy=why, member_is_dead=dead, **facts | changes)


FACTS = {each.facts.name: each.facts for each in DISTRIBUTIONS}
