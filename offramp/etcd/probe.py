"""Asking every member, at once, how it is; and changing etcd through the routes that answered."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from offramp.etcd.access import Way
from offramp.etcd.errors import EtcdError, EtcdTrouble, NotPermitted
from offramp.etcd.link import Route, Value
from offramp.kube.errors import ApiError
from offramp.model.errors import Trouble
from offramp.model.etcd import EtcdView, Member
from offramp.model.wording import some
from offramp.rules.probes import Account, best_of, by_member, view_from
from offramp.tracing import span

_NO_QUORUM = "is not in touch with a quorum"


@dataclass(frozen=True)
class Witness:
    """An object that only this cluster's etcd holds: the kube-system Namespace."""

    key: str
    uid: str
    revision: str

    def seen_in(self, value: Value | None) -> bool:
        if value and value.data.startswith(b"k8s:enc:"):
            return str(value.revision) == self.revision
        return value is not None and self.uid.encode() in value.data


@dataclass(frozen=True, kw_only=True)
class _Reply(Account):
    route: Route


@dataclass(frozen=True)
class Probed:
    view: EtcdView
    routes: dict[str, Route]

    async def move_leader(self, to: str) -> None:
        assert self.view.leader is not None
        with span("etcd move-leader", {"etcd.member": to}):
            async with self.routes[self.view.leader].open() as link:
                await link.move_leader(to)

    async def remove(self, member_id: str) -> None:
        """Through a survivor, and always the same one: we do not shop for a member that agrees."""
        survivors = [m.id for m in self.view.without(member_id).voters if m.healthy]
        through = self.view.leader if self.view.leader in survivors else min(survivors)
        assert through is not None
        with span("etcd member remove", {"etcd.member": member_id}):
            async with self.routes[through].open() as link:
                await link.remove(member_id)


class Prober:
    def __init__(self) -> None:
        self._known: Sequence[Member] = []
        """The last list, so that etcd is still found once the configured member has gone."""

    async def probe(self, way: Way, witness: Witness) -> Probed:
        asked: dict[str, tuple[Route, _Reply | Trouble]] = {}

        async def ask(routes: Iterable[Route]) -> list[_Reply]:
            new = list({route.name: route for route in routes if route.name not in asked}.values())
            answers = await asyncio.gather(*(_ask(route, witness) for route in new))
            asked.update({r.name: (r, a) for r, a in zip(new, answers, strict=True)})
            return [answer for _, answer in asked.values() if isinstance(answer, _Reply)]

        def routes_to(members: Iterable[Member], replies: list[_Reply]) -> list[Route]:
            heard = {reply.report.member_id for reply in replies}
            return [route for m in members if m.id not in heard for route in way.routes_to(m)]

        with span("etcd probe", {"etcd.access": way.access}):
            replies = await ask(way.seeds)
            if not any(reply.members for reply in replies):
                replies = await ask([*routes_to(self._known, replies), *way.fallbacks])
            if not any(reply.members for reply in replies):
                raise await _why_silent(way, list(asked.values()))
            replies = await ask(routes_to(_members(replies, witness), replies))
        self._known = _members(replies, witness)
        routes = {member_id: reply.route for member_id, reply in by_member(replies).items()}
        return Probed(view_from(replies), routes)


async def _ask(route: Route, witness: Witness) -> _Reply | Trouble:
    try:
        async with route.open() as link:
            report = await link.status()
            try:
                # The read goes first. It brings the member up to date, and so its list.
                ours, fault = witness.seen_in(await link.read(witness.key)), ""
            except EtcdError as error:
                silent = error.cause.startswith("does not answer")
                ours, fault = False, _NO_QUORUM if silent else error.cause
            try:
                members = await link.members()
            except EtcdError as error:
                members, ours, fault = [], False, fault or error.cause
            return _Reply(report, members, fault, ours, route=route)
    except Trouble as trouble:
        return trouble


def _members(replies: list[_Reply], witness: Witness) -> Sequence[Member]:
    if (best := best_of(replies)).foreign:
        raise EtcdTrouble(
            f"the etcd at {best.route.name} is another cluster's: "
            f"its {witness.key} is not this cluster's",
            "Point etcd.endpoints at this cluster's members, or set etcd.prefix.",
        )
    return best.members


async def _why_silent(way: Way, asked: list[tuple[Route, _Reply | Trouble]]) -> Trouble:
    # From 3.5 on, etcdctl cannot list the members without a quorum.
    if any(isinstance(answer, _Reply) and answer.fault == _NO_QUORUM for _, answer in asked):
        return EtcdTrouble("etcd has no quorum now", "Bring its members back first.")
    for route, answer in asked:
        if isinstance(answer, ApiError) and answer.status == 403:
            return NotPermitted(
                f"these credentials may not use {way.access} on etcd's pods",
                "Grant that in kube-system, or configure etcd in offramp.yaml.",
            )
        diagnose = getattr(route, "diagnose", None)
        if diagnose and isinstance(answer, EtcdError) and (error := await diagnose()):
            return error  # type: ignore[no-any-return]
    said = some(
        f"{route.name} {answer.fault if isinstance(answer, _Reply) else answer.cause}"
        for route, answer in asked
    )
    return EtcdTrouble(
        f"cannot reach etcd by {way.access}: {said or 'no address is known'}",
        "Check the etcd settings in offramp.yaml; `offramp doctor` tries them.",
    )
