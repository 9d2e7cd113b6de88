"""What a plan says about the control-plane machines that are to stop, one after another."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from offramp.model.claim import Claim
from offramp.model.config import Config
from offramp.model.node import Victim
from offramp.model.plan import Finding, Plan
from offramp.model.wording import join_some
from offramp.rules.node.turn import why_another_is_out, why_it_is_an_outage, why_it_must_not_stop
from offramp.rules.topology import Topology
from offramp.work.kinds import kind_of


def control_plane_findings(
    plan: Plan,
    victims: Sequence[Victim],
    topology: Topology,
    claims: Collection[Claim],
    config: Config,
) -> None:
    """Adds refusals and warnings. It assumes that each node in maintenance comes back."""
    work, planes = plan.work, [victim for victim in victims if victim.control_plane]
    assert work is not None
    if any(finding.kind == "etcd" for finding in plan.unknown):
        topology = replace(topology, etcd_error=None)  # The service may have rights that we lack.

    def add(findings: list[Finding], kind: str, name: str, message: str) -> None:
        if all(finding.message != message for finding in findings):
            findings.append(Finding(kind=kind, name=name, message=message))

    if kind_of(work).stays_out and len(planes) > 1:
        names = join_some(victim.name for victim in planes)
        add(
            plan.refusals,
            "unsafe",
            "control-plane",
            f"one control-plane node is out at a time, so drain only one of {names}",
        )
    begun = {claim.victim.name for claim in claims}
    others = [claim for claim in claims if all(claim.victim.name != v.name for v in planes)]
    expected = topology
    for claim in claims:
        expected = _healed(expected, claim.victim) if claim.is_maintenance else expected
    for victim in planes:
        if victim.name not in begun and (
            refusal := why_it_must_not_stop(victim, expected, work.accept_outage)
        ):
            if not plan.refusals:
                add(plan.refusals, "unsafe", victim.name, str(refusal))
            return
        if why := why_it_is_an_outage(victim, topology):
            add(plan.warnings, "outage", victim.name, f"an outage, which you have accepted: {why}")
        elif (server := topology.own_server) and server.leads_only_to(
            {victim.name, *victim.machine.addresses}
        ):
            message = f"Offramp's API server is on {victim.name}, so it waits while that is down"
            add(plan.warnings, "api", victim.name, message)
        ignored = [claim for claim in claims if claim not in others]
        if blocker := why_another_is_out(
            victim, _uncordoned(topology, ignored), others, config.heed_cordons is not False
        ):
            add(plan.warnings, blocker.kind, blocker.name, f"it will wait: {blocker.message}")
        expected = _healed(expected, victim)


def _healed(topology: Topology, victim: Victim) -> Topology:
    name, view = victim.name, topology.etcd
    return replace(
        topology,
        nodes=[replace(node, ready=True) if node.name == name else node for node in topology.nodes],
        static_pods=[replace(p, ready=True) if p.node == name else p for p in topology.static_pods],
        etcd=view.with_health(victim.member_id, answers=True) if view else None,
    )


def _uncordoned(topology: Topology, claims: Collection[Claim]) -> Topology:
    names = {claim.victim.name for claim in claims}
    nodes = [replace(n, cordoned=False) if n.name in names else n for n in topology.nodes]
    return replace(topology, nodes=nodes)
