"""Which etcd member runs on which Node. A doubtful answer is a refusal."""

import ipaddress
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from offramp.model.errors import Refused
from offramp.model.etcd import Member
from offramp.model.kubernetes import Node
from offramp.model.wording import join_some


@dataclass(frozen=True)
class MemberMatcher:
    """Everything that ties members to Nodes."""

    members: Sequence[Member]
    nodes: Sequence[Node]
    control_plane: Collection[str] = ()
    """Nodes that show any sign of being control plane."""
    hosts_etcd: Collection[str] = ()
    """Nodes that show any sign of running etcd."""
    suffixed: bool = False
    """k3s and RKE2 name a member <node>-<8 hex digits>."""
    declared: Mapping[str, str] = field(default_factory=dict)

    def member_of(self, node: Node) -> Member | None:
        """None means proven to have no member."""
        if node.name in self.declared:
            return self._declared(node)
        named = [member for member in self.members if self.names(member, node.name)]
        placed = [member for member in self.members if _at(member, node)]
        if not named and not placed:
            self._prove_none(node)
            return None
        found = [member for member in named if member in placed] or named or placed
        if len(found) > 1:
            raise _doubt(node, f"it matches {join_some(map(_show, found))}")
        member = found[0]
        rivals = [other for other in self.nodes if other.uid != node.uid]
        if member not in placed:
            if placed or any(_at(member, other) for other in rivals):
                raise _doubt(node, f"{_show(member)} has its name but not its address")
        elif member not in named:
            if any(self.names(member, other.name) or _at(member, other) for other in rivals):
                raise _doubt(node, f"{_show(member)} matches another Node too")
            # A kubelet reports its own addresses, so a worker could claim any member's.
            if node.name not in self.control_plane:
                raise _doubt(node, f"it looks like a worker, yet has {_show(member)}'s address")
        return member

    def node_of(self, member: Member) -> Node | None:
        claimants = [
            node
            for node in self.nodes
            if (node.name in self.declared or self._suggests(member, node))
            and self.member_of(node) == member
        ]
        if len(claimants) > 1:
            raise _doubt(claimants[0], f"{_show(member)} matches {claimants[1].name} too")
        return claimants[0] if claimants else None

    def names(self, member: Member, node: str) -> bool:
        if self.suffixed:
            return re.fullmatch(re.escape(node) + "-[0-9a-f]{8}", member.name) is not None
        return member.name.lower() == node

    def _suggests(self, member: Member, node: Node) -> bool:
        return self.names(member, node.name) or _at(member, node)

    def _declared(self, node: Node) -> Member | None:
        name = self.declared[node.name]
        found = [member for member in self.members if name in (member.name, member.id)]
        if len(found) > 1:
            raise _doubt(node, f"several members are named {name}")
        if not found and name != "none":
            self._prove_none(node, suspect=True)
        return found[0] if found else None

    def _prove_none(self, node: Node, suspect: bool = False) -> None:
        if node.name not in self.control_plane:
            return
        strays = [
            member
            for member in self.members
            if not {member.name, member.id} & set(self.declared.values())
            and not any(self._suggests(member, other) for other in self.nodes)
        ]
        if not suspect and node.name not in self.hosts_etcd:
            # A host name might resolve to this Node; another IP address is another host.
            strays = [member for member in strays if not all(map(_is_address, member.hosts))]
        if strays:
            raise _doubt(node, f"{join_some(map(_show, strays))} matches no Node and may be its")


def _at(member: Member, node: Node) -> bool:
    return any(host == node.name or host in node.addresses for host in member.hosts)


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _show(member: Member) -> str:
    return f"member {member.name or 'without a name'} ({member.id})"


def _doubt(node: Node, why: str) -> Refused:
    return Refused(
        f"cannot tell which etcd member runs on {node.name}: {why}",
        f"Say so in offramp.yaml: etcd.members: {{{node.name}: <member's name or ID, or none>}}.",
    )
