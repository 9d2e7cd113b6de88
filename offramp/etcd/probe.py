"""Asking every member, at once, how it is; and changing etcd through the routes that answered."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, replace

from offramp.etcd.access import Way
from offramp.etcd.errors import EtcdError, EtcdTrouble, NotPermitted, alarms_against
from offramp.etcd.link import Route, Standing, Value
from offramp.kube.errors import ApiError
from offramp.model.errors import Trouble
from offramp.model.etcd import EtcdView, Member
from offramp.model.wording import some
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


@dataclass(frozen=True)
class _Reply:
    route: Route
    standing: Standing
    members: list[Member]
    fault: str = ""
    """Why the linearizable read failed."""
    ours: bool = False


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
        self._known: list[Member] = []
        """The last list, so that etcd is still found once the configured member has gone."""

    async def probe(self, way: Way, witness: Witness) -> Probed:
        asked: dict[str, tuple[Route, _Reply | Trouble]] = {}

        async def ask(routes: Iterable[Route]) -> list[_Reply]:
            new = list({route.name: route for route in routes if route.name not in asked}.values())
            answers = await asyncio.gather(*(_ask(route, witness) for route in new))
            asked.update({r.name: (r, a) for r, a in zip(new, answers, strict=True)})
            return [answer for _, answer in asked.values() if isinstance(answer, _Reply)]

        def routes_to(members: Iterable[Member], replies: list[_Reply]) -> list[Route]:
            heard = {reply.standing.member_id for reply in replies}
            return [route for m in members if m.id not in heard for route in way.routes_to(m)]

        with span("etcd probe", {"etcd.access": way.access}):
            replies = await ask(way.seeds)
            if not any(reply.members for reply in replies):
                replies = await ask([*routes_to(self._known, replies), *way.fallbacks])
            if not any(reply.members for reply in replies):
                raise await _why_silent(way, list(asked.values()))
            replies = await ask(routes_to(_best(replies, witness).members, replies))
        best = _best(replies, witness)
        self._known = best.members
        # An address may have passed to another cluster's member, and k0s gives all the same one.
        cluster = best.standing.cluster_id
        heard = {r.standing.member_id: r for r in replies if r.standing.cluster_id == cluster}
        # If two accounts differ a change has just landed. Count only who is in both.
        lists = [{m.id for m in reply.members} for reply in heard.values() if reply.ours]
        listed = {member.id for member in best.members}
        members = tuple(
            _judged(member, heard.get(member.id), all(member.id in ids for ids in lists), listed)
            for member in sorted(best.members, key=lambda member: (member.name, member.id))
        )
        leaders = {reply.standing.leader for reply in heard.values() if reply.ours}
        view = EtcdView(members, leaders.pop() if len(leaders) == 1 else None, best.ours)
        return Probed(view, {member_id: reply.route for member_id, reply in heard.items()})


async def _ask(route: Route, witness: Witness) -> _Reply | Trouble:
    try:
        async with route.open() as link:
            standing = await link.status()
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
            return _Reply(route, standing, members, fault, ours)
    except Trouble as trouble:
        return trouble


def _best(replies: list[_Reply], witness: Witness) -> _Reply:
    best = max(replies, key=lambda reply: (reply.ours, bool(reply.fault), len(reply.members)))
    if not best.ours and not best.fault:
        raise EtcdTrouble(
            f"the etcd at {best.route.name} is another cluster's: "
            f"its {witness.key} is not this cluster's",
            "Point etcd.endpoints at this cluster's members, or set etcd.prefix.",
        )
    return best


def _judged(member: Member, reply: _Reply | None, agreed: bool, listed: set[str]) -> Member:
    if not member.name:
        return replace(member, answers=False, fault="has never started")
    if reply is None:
        return replace(member, answers=False, fault="does not answer")
    if member.learner:
        return replace(member, fault="is a learner")
    alarms = alarms_against(member.id, listed, reply.standing.errors)
    fault = f"has the alarm {some(alarms)}" if alarms else reply.fault
    if not fault and not (agreed and reply.ours):
        fault = "disagrees with the other members"
    return replace(member, fault=fault)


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
