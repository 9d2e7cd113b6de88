"""Which etcd member runs on which Node. An ambiguous match raises Refused."""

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
    members: Sequence[Member]
    nodes: Sequence[Node]
    control_plane: Collection[str] = ()
    """The names of the Nodes that show any sign of being control-plane nodes."""
    hosts_etcd: Collection[str] = ()
    """The names of the Nodes that show any sign of running etcd."""
    suffixed: bool = False
    """True for k3s and RKE2, which name a member <node>-<8 hex digits>."""
    declared: Mapping[str, str] = field(default_factory=dict)

    def member_of(self, node: Node) -> Member | None:
        """Returns None only if the Node certainly has no member."""
        if node.name in self.declared:
            return self._declared(node)
        by_name = [member for member in self.members if self.names(member, node.name)]
        by_address = [member for member in self.members if _is_at(member, node)]
        if not by_name and not by_address:
            self._require_no_member(node)
            return None
        found = [member for member in by_name if member in by_address] or by_name or by_address
        if len(found) > 1:
            raise _ambiguous(node, f"it matches {join_some(map(_label, found))}")
        member = found[0]
        others = [other for other in self.nodes if other.uid != node.uid]
        if member not in by_address:
            if by_address or any(_is_at(member, other) for other in others):
                raise _ambiguous(node, f"{_label(member)} has its name but not its address")
        elif member not in by_name:
            if any(self._may_run_on(member, other) for other in others):
                raise _ambiguous(node, f"{_label(member)} matches another Node too")
            # A kubelet reports its own addresses, so a worker node could claim any member's.
            if node.name not in self.control_plane:
                why = f"it looks like a worker, yet has {_label(member)}'s address"
                raise _ambiguous(node, why)
        return member

    def node_of(self, member: Member) -> Node | None:
        claimants = [
            node
            for node in self.nodes
            if (node.name in self.declared or self._may_run_on(member, node))
            and self.member_of(node) == member
        ]
        if len(claimants) > 1:
            raise _ambiguous(claimants[0], f"{_label(member)} matches {claimants[1].name} too")
        return claimants[0] if claimants else None

    def names(self, member: Member, node: str) -> bool:
        if self.suffixed:
            return re.fullmatch(re.escape(node) + "-[0-9a-f]{8}", member.name) is not None
        return member.name.lower() == node

    def _may_run_on(self, member: Member, node: Node) -> bool:
        return self.names(member, node.name) or _is_at(member, node)

    def _declared(self, node: Node) -> Member | None:
        name = self.declared[node.name]
        found = [member for member in self.members if name in (member.name, member.id)]
        if len(found) > 1:
            raise _ambiguous(node, f"several members are named {name}")
        if not found and name != "none":
            self._require_no_member(node, expects_member=True)
        return found[0] if found else None

    def _require_no_member(self, node: Node, expects_member: bool = False) -> None:
        if node.name not in self.control_plane:
            return
        unmatched = [
            member
            for member in self.members
            if not {member.name, member.id} & set(self.declared.values())
            and not any(self._may_run_on(member, other) for other in self.nodes)
        ]
        if not expects_member and node.name not in self.hosts_etcd:
            # A host name might resolve to this Node, but another IP address is another host.
            unmatched = [m for m in unmatched if not all(map(_is_ip_address, m.hosts))]
        if unmatched:
            labels = join_some(map(_label, unmatched))
            raise _ambiguous(node, f"{labels} matches no Node and may be its")


def _is_at(member: Member, node: Node) -> bool:
    return any(host == node.name or host in node.addresses for host in member.hosts)


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _label(member: Member) -> str:
    return f"member {member.name or 'without a name'} ({member.id})"


def _ambiguous(node: Node, why: str) -> Refused:
    return Refused(
        f"cannot tell which etcd member runs on {node.name}: {why}",
        f"Say so in offramp.yaml: etcd.members: {{{node.name}: <member's name or ID, or none>}}.",
    )
