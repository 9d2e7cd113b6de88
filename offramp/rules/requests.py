"""What a removal or an addition is asked to do, from a confirmed plan or a group's move."""

from dataclasses import dataclass

from offramp.model.plan import Plan, PlannedRemoval
from offramp.model.removal import Expected, Machine, RemovalRequest
from offramp.model.rollout import AdditionRequest
from offramp.model.wording import one_line
from offramp.rules.rollout import heirs, purpose
from offramp.rules.stock import Stock
from offramp.rules.victim import Seat


def removal_request(
    plan: Plan, removal: PlannedRemoval, by: str, reason: str, after: str | None
) -> RemovalRequest:
    victim = removal.victim
    return RemovalRequest(
        cluster=plan.cluster,
        target=victim.target,
        provider=victim.provider or "",
        limits=removal.limits.given_by("operator"),
        expected=Expected(
            cluster_uid=plan.cluster_uid,
            node_uid=victim.node_uid,
            member_id=victim.member_id,
            voters_after=None if removal.resumes else removal.voters_after,
            hooks=[c.name for c in removal.commands if c.command and c.phase != "destroy"],
        ),
        by=by,
        reason=one_line(reason),
        successors=removal.successor_ids,
        after=after if victim.control_plane else None,
        await_shutdown=plan.await_shutdown,
    )


@dataclass(frozen=True)
class GroupRequests:
    cluster: str
    cluster_uid: str
    provider: str
    stock: Stock

    def removal(self, seat: Seat, why: str) -> RemovalRequest:
        standing, record = self.stock.standing, self.stock.record
        lost = seat in standing.lost
        return RemovalRequest(
            cluster=self.cluster,
            target=f"member/{seat.member_id}" if lost else seat.node.name,
            provider=self.provider,
            expected=Expected(
                cluster_uid=self.cluster_uid, node_uid=None if lost else seat.node.uid
            ),
            by=f"group/{record.name}",
            reason=purpose(standing),
            chosen_because=why,
            group=record.name,
            machine=record.fleet[seat.node.uid].machine if lost else None,
            successors=heirs(standing) if standing.etcd else [],
            await_shutdown=record.await_shutdown,
        )

    def addition(self, zone: str, operation_id: str) -> AdditionRequest:
        """The machine is named after its group and the start of the operation's id."""
        spec, group = self.stock.standing.spec, self.stock.record.name
        oldest = min(self.stock.nodes, key=lambda node: node.created, default=None)
        return AdditionRequest(
            cluster=self.cluster,
            group=group,
            operation_id=operation_id,
            machine=Machine(
                node=f"{group[:50].replace('.', '-')}-{operation_id[:6]}",
                role=spec.role,
                version=spec.version or (oldest.version if oldest else ""),
                zone=zone,
            ),
            provider=self.provider,
            template=spec.template,
            labels=spec.selector.labels(),
            exact_version=spec.version is not None,
            min_ready=spec.rollout.min_ready,
            join_timeout=spec.rollout.join_timeout,
            reason=purpose(self.stock.standing),
        )
