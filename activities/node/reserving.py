"""Taking a node's place among those that are out, if every limit has room for it."""

import asyncio
from dataclasses import replace
from functools import partial

from activities.node.situation import is_active
from offramp.cluster.cluster import Cluster
from offramp.cluster.others import as_seen_by, read_others
from offramp.model.claim import Claim, Places
from offramp.rules.disruption.places import must_look_at_others, with_place
from offramp.rules.disruption.situation import Situation
from offramp.rules.disruption.verdict import GateReading, Verdict, judge
from offramp.rules.topology import Topology

_Asked = list[tuple[Situation, dict[str, GateReading]]]


async def reserve(cluster: Cluster, seen: Situation, gates: dict[str, GateReading]) -> Verdict:
    """Nodes that ask at once share one list of the Nodes and one of the claims."""
    return await cluster.places.judged_together.ask((seen, gates), partial(_reserve_all, cluster))


async def _reserve_all(cluster: Cluster, asked: _Asked) -> list[Verdict]:
    """The verdicts count only if no other operation has taken a place since they were read."""
    claims, topologies = [seen.claim for seen, _ in asked], list[Topology]()
    while True:
        async with cluster.places.one_at_a_time:
            places, stored = await cluster.places.read()
            if topologies or not any(must_look_at_others(claim, places) for claim in claims):
                verdicts, places = await _judge_in_turn(cluster, asked, topologies, places)
                if await cluster.places.replace(stored, places):
                    return verdicts
        # Listing the Nodes takes long in a large cluster, so giving up a place does not wait.
        topology = await cluster.shared_topology()
        topologies = await asyncio.gather(*(_for(cluster, each, topology) for each in claims))


async def _judge_in_turn(
    cluster: Cluster, asked: _Asked, topologies: list[Topology], places: Places
) -> tuple[list[Verdict], Places]:
    """Each node sees the places that those before it have just taken."""
    listed = await read_others(cluster, topologies[0], places) if topologies else None
    verdicts = []
    for at, (seen, gates) in enumerate(asked):
        if others := listed and replace(listed, topology=topologies[at], places=places):
            others = await as_seen_by(cluster, seen.claim, others, partial(is_active, cluster))
        verdicts.append(verdict := judge(replace(seen, now=cluster.kube.now()), gates, others))
        places = places if verdict.blockers else with_place(places, seen.claim)
    return verdicts, places


async def _for(cluster: Cluster, claim: Claim, topology: Topology) -> Topology:
    needs_etcd = claim.victim.member_id and claim.victim.group
    return await cluster.with_etcd(topology, claim.victim) if needs_etcd else topology
