"""The state of etcd after one round of probes. IDs are hexadecimal, as etcdctl prints them."""

from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

LOOPBACK = ("127.0.0.1", "localhost", "::1")


def address_url(address: str, port: int | None) -> str:
    return f"https://{f'[{address}]' if ':' in address else address}:{port}"


def describe_access(access: str) -> str:
    """`access` is a value of `etcd.access`, or the distribution whose objects speak for etcd."""
    return {
        "direct": "at its own addresses",
        "exec": "with etcdctl in its pods",
        "port-forward": "through a port-forward to its pods",
        "ssh": "through ssh to its hosts",
        "command": "with etcd.command",
    }.get(access, f"only through {access}'s own objects")


@dataclass(frozen=True, slots=True)
class Sizes:
    """In bytes. etcd reports its quota from 3.6 on."""

    file: int = 0
    in_use: int = 0
    quota: int = 0

    @property
    def unused(self) -> int:
        return max(self.file - self.in_use, 0)


@dataclass(frozen=True, slots=True)
class Member:
    id: str
    name: str = ""
    """The name is empty until the member has started once."""
    peer_urls: tuple[str, ...] = ()
    client_urls: tuple[str, ...] = ()
    learner: bool = False
    answers: bool = True
    fault: str = ""
    """Why the member is unhealthy. It is empty if the member is caught up and has no alarm."""
    version: str = ""
    has_alarm: bool = False
    sizes: Sizes = field(default=Sizes(), compare=False)

    @property
    def healthy(self) -> bool:
        return self.answers and not self.fault

    @property
    def label(self) -> str:
        return self.name or f"member/{self.id}"

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(urlsplit(url).hostname or "" for url in self.peer_urls)


@dataclass(frozen=True, slots=True)
class MemberStatus:
    """A member's reply to the Status call, which it answers even without quorum."""

    member_id: str
    cluster_id: str
    leader: str | None
    errors: tuple[str, ...] = ()
    version: str = ""
    revision: int = 0
    applied_index: int = 0
    sizes: Sizes = Sizes()


@dataclass(frozen=True, slots=True, order=True)
class Alarm:
    kind: str
    member_id: str
    """The member that raised it. The alarm stays when that member leaves."""


@dataclass(frozen=True, slots=True)
class EtcdView:
    members: tuple[Member, ...]
    leader: str | None = None
    confirmed: bool = True
    """True if the member list was read with quorum, so a member that it lacks is really gone."""
    probed: bool = True
    """False if etcd is unreachable and the view comes from the distribution's objects."""
    alarms: tuple[Alarm, ...] = ()

    @property
    def voters(self) -> tuple[Member, ...]:
        return tuple(member for member in self.members if not member.learner)

    @property
    def is_out_of_space(self) -> bool:
        return {alarm.kind for alarm in self.alarms} == {"NOSPACE"}

    def member(self, member_id: str | None) -> Member | None:
        return next((member for member in self.members if member.id == member_id), None)

    def plus(self, member: Member) -> "EtcdView":
        return replace(self, members=(*self.members, member))

    def with_health(self, member_id: str | None, answers: bool) -> "EtcdView":
        """Returns the view as it would be with this member stopped, or back and well."""
        members = (
            replace(m, answers=answers, fault="") if m.id == member_id else m for m in self.members
        )
        return replace(self, members=tuple(members))

    def without(self, member_id: str) -> "EtcdView":
        members = tuple(member for member in self.members if member.id != member_id)
        return replace(self, members=members)
