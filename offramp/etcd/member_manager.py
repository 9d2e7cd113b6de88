"""Some distributions keep their own list of etcd members, and remove a member on request."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from offramp.model.etcd import Member
from offramp.model.node import Victim


@dataclass(frozen=True)
class ListedMember:
    member: Member
    lease: str
    """The Lease that its host renews."""
    stops_on_leave: bool = False


class MemberManager(ABC):
    must_remove_live_members = False
    """True if it would lose track of a live member that was removed through etcd."""

    @abstractmethod
    async def members(self) -> list[ListedMember]: ...

    @abstractmethod
    async def ask_to_leave(self, victim: Victim) -> bool:
        """Returns False if there is no object on which to set the request."""

    @abstractmethod
    async def progress(self, victim: Victim) -> str | None:
        """Returns its message about the request to leave, or None if there is no request."""

    @abstractmethod
    async def has_left(self, victim: Victim) -> bool: ...

    async def tidy(self, victim: Victim) -> None:
        """Deletes the objects that describe a removed member."""
        return
