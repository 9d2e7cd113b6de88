"""Probing all etcd members concurrently, and changing etcd through the routes that answered."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from offramp.etcd.access import AccessMethod
from offramp.etcd.client import Route, Value
from offramp.etcd.errors import LEADER_CHANGED, SILENT, EtcdError, EtcdRequestError, NotPermitted
from offramp.kube.errors import ApiError
from offramp.model.errors import RetryableError
from offramp.model.etcd import EtcdView, Member, describe_access
from offramp.model.wording import join_some
from offramp.rules.etcd.probes import ProbeReply, best_of, by_member, view_from
from offramp.tracing import span

_NO_QUORUM = "is not in touch with a quorum"


@dataclass(frozen=True)
class ClusterMarker:
    """The kube-system Namespace, whose presence proves that an etcd belongs to this cluster."""

    key: str
    uid: str
    revision: str

    def seen_in(self, value: Value | None) -> bool:
        if value and value.data.startswith(b"k8s:enc:"):
            return str(value.revision) == self.revision
        return value is not None and self.uid.encode() in value.data


@dataclass(frozen=True, kw_only=True)
class _Reply(ProbeReply):
    route: Route


@dataclass(frozen=True)
class ProbeResult:
    view: EtcdView
    routes: dict[str, Route]

    async def move_leader(self, to: str) -> None:
        assert self.view.leader is not None
        with span("etcd move-leader", {"etcd.member": to}):
            async with self.routes[self.view.leader].open() as client:
                await client.move_leader(to)

    async def remove(self, member_id: str) -> None:
        """Always asks the same remaining member, so that a retry cannot bypass its refusal."""
        survivors = [m.id for m in self.view.without(member_id).voters if m.healthy]
        through = self.view.leader if self.view.leader in survivors else min(survivors)
        assert through is not None
        with span("etcd member remove", {"etcd.member": member_id}):
            async with self.routes[through].open() as client:
                await client.remove(member_id)


class Prober:
    def __init__(self) -> None:
        self._last_members: Sequence[Member] = []
        """The last member list, so that etcd is still found after the configured member is gone."""

    async def probe(self, method: AccessMethod, marker: ClusterMarker) -> ProbeResult:
        asked: dict[str, tuple[Route, _Reply | RetryableError]] = {}

        async def ask(routes: Iterable[Route]) -> list[_Reply]:
            new = list({route.name: route for route in routes if route.name not in asked}.values())
            answers = await asyncio.gather(*(_probe_route(route, marker) for route in new))
            asked.update({r.name: (r, a) for r, a in zip(new, answers, strict=True)})
            return [answer for _, answer in asked.values() if isinstance(answer, _Reply)]

        def routes_to(members: Iterable[Member], replies: list[_Reply]) -> list[Route]:
            answered = {reply.report.member_id for reply in replies}
            return [route for m in members if m.id not in answered for route in method.routes_to(m)]

        with span("etcd probe", {"etcd.access": method.access}):
            replies = await ask(method.seeds)
            if not any(reply.members for reply in replies):
                replies = await ask([*routes_to(self._last_members, replies), *method.fallbacks])
            if not any(reply.members for reply in replies):
                raise await _explain_failure(method, list(asked.values()))
            replies = await ask(routes_to(_members(replies, marker), replies))
        self._last_members = _members(replies, marker)
        routes = {member_id: reply.route for member_id, reply in by_member(replies).items()}
        return ProbeResult(view_from(replies), routes)


async def _probe_route(route: Route, marker: ClusterMarker) -> _Reply | RetryableError:
    """A change of leader ends every read that is under way, even on a healthy member."""
    answer = await _ask_member(route, marker)
    if isinstance(answer, _Reply) and answer.fault.endswith(LEADER_CHANGED):
        return await _ask_member(route, marker)
    return answer


async def _ask_member(route: Route, marker: ClusterMarker) -> _Reply | RetryableError:
    try:
        async with route.open() as client:
            report = await client.status()
            try:
                # The linearizable read comes first, so that the member list is up to date.
                has_marker, fault = marker.seen_in(await client.read(marker.key)), ""
            except EtcdRequestError as error:
                silent = error.cause.startswith(SILENT)
                has_marker, fault = False, _NO_QUORUM if silent else error.cause
            try:
                members = await client.members()
            except EtcdRequestError as error:
                members, has_marker, fault = [], False, fault or error.cause
            # A fault follows the member's name, as in "cp-1 says: no leader".
            return _Reply(report, members, fault.removeprefix("etcd "), has_marker, route=route)
    except RetryableError as problem:
        return problem


def _members(replies: list[_Reply], marker: ClusterMarker) -> Sequence[Member]:
    if (best := best_of(replies)).foreign:
        raise EtcdError(
            f"the etcd at {best.route.name} is another cluster's: "
            f"its {marker.key} is not this cluster's",
            "Point etcd.endpoints at this cluster's members, or set etcd.prefix.",
        )
    return best.members


async def _explain_failure(
    method: AccessMethod, asked: list[tuple[Route, _Reply | RetryableError]]
) -> RetryableError:
    # From 3.5 on, etcdctl cannot list the members without a quorum.
    if any(isinstance(answer, _Reply) and answer.fault == _NO_QUORUM for _, answer in asked):
        return EtcdError("etcd has no quorum now", "Bring its members back first.")
    for route, answer in asked:
        if isinstance(answer, ApiError) and answer.status == 403:
            cause = f"these credentials may not use {method.access} on etcd's pods"
            remedy = "Grant that in kube-system, or configure etcd in offramp.yaml."
            return NotPermitted(cause, remedy)
        diagnose = getattr(route, "diagnose", None)
        if diagnose and isinstance(answer, EtcdRequestError) and (error := await diagnose()):
            return error  # type: ignore[no-any-return]
    failures = join_some(
        f"{route.name} {answer.fault if isinstance(answer, _Reply) else answer.cause}"
        for route, answer in asked
    )
    cause = (
        f"cannot reach etcd {describe_access(method.access)}: {failures or 'no address is known'}"
    )
    return EtcdError(cause, "Check the etcd settings in offramp.yaml; `offramp doctor` tries them.")
