"""Whether a group's spec makes sense for this cluster. An invalid group does nothing."""

from collections.abc import Iterable, Sequence

from offramp.model.config import Config
from offramp.model.errors import Refused
from offramp.model.group import GroupSpec, NodeGroup
from offramp.model.kubernetes import Node, Role
from offramp.model.names import CLUSTER_API_MACHINE
from offramp.model.plan import Finding
from offramp.model.version import Version
from offramp.model.wording import join_some
from offramp.rules.etcd.versions import why_etcd_cannot_follow
from offramp.rules.group.inventory import selected
from offramp.rules.group.moves import surge_and_unavailable
from offramp.rules.group.version_skew import (
    api_server_versions,
    runs_another_version,
    versions,
    why_version_is_unsafe,
)
from offramp.rules.topology import Topology


def why_group_is_invalid(
    group: NodeGroup, others: Iterable[NodeGroup], topology: Topology, config: Config
) -> Finding | None:
    if (spec := group.spec) is None:
        return _invalid("InvalidSpec", group.fault)
    mine = selected(spec, topology.nodes)
    if spec.provider and spec.provider not in config.providers:
        known = join_some(config.providers) or "none"
        message = f"provider {spec.provider[:80]!r} is not in offramp.yaml, which has: {known}"
        return _invalid("UnknownProvider", message)
    if owned := [node for node in mine if CLUSTER_API_MACHINE in node.annotations]:
        annotations, names = owned[0].annotations, join_some(node.name for node in owned)
        owner = [annotations.get(f"cluster.x-k8s.io/owner-{key}", "") for key in ("kind", "name")]
        where = " ".join(owner).strip()[:150] or f"Machine {annotations[CLUSTER_API_MACHINE][:100]}"
        return _invalid("OwnedByClusterAPI", f"Cluster API owns {names}; change {where}")
    control_plane = spec.role is Role.CONTROL_PLANE
    if wrong := [n.name for n in mine if topology.may_be_control_plane(n) != control_plane]:
        message = f"the selector takes {join_some(wrong)}, not of role {spec.role}"
        return _invalid("WrongRole", message)
    for other in others:
        if other.name != group.name and other.spec and (both := selected(other.spec, mine)):
            names = join_some(node.name for node in both)
            return _invalid("Overlapping", f"group {other.name} also selects {names}; narrow one")
    if control_plane and (why := _why_not_a_control_plane(spec, mine, topology, config)):
        return _invalid(*why)
    if (wanted := Version.read(spec.version or "")) and (servers := api_server_versions(topology)):
        uids = {node.uid for node in mine}
        kubelets = versions(node.version for node in topology.nodes if node.uid not in uids)
        outdated = any(runs_another_version(spec, node) for node in mine)
        needs_new = outdated or len(mine) < spec.replicas
        if needs_new and (skew := why_version_is_unsafe(spec.role, wanted, servers, kubelets)):
            return _invalid("VersionSkew", skew)
        again = f"Then: offramp resume group/{group.name}"
        if needs_new and control_plane and (old := why_etcd_cannot_follow(topology, wanted)):
            return _invalid("EtcdVersion", f"{old}. {again}")
        if needs_new and (obstacle := topology.join_obstacle):
            return _invalid(obstacle.name, f"{obstacle.message}. {again}")
    return None


def what_is_overwritten(live: NodeGroup, spec: GroupSpec) -> str | None:
    if not live.uid or live.spec in (None, spec):
        return None
    old, new = live.spec.as_json() if live.spec else {}, spec.as_json()
    changes = [
        key
        if isinstance(value, dict | list)
        else f"{key} {old[key]} → {value}".replace("None", "unset")
        for key, value in new.items()
        if old[key] != value
    ]
    return (
        f"this overwrites the NodeGroup {live.name} in the cluster ({', '.join(changes)}). "
        "If a tool applies that from Git, change it there instead"
    )


def ambiguous(doubt: Refused) -> Finding:
    return _invalid("AmbiguousMember", str(doubt))


def _invalid(reason: str, message: str) -> Finding:
    return Finding(kind="spec", name=reason, message=message)


def _why_not_a_control_plane(
    spec: GroupSpec, mine: Sequence[Node], topology: Topology, config: Config
) -> tuple[str, str] | None:
    if spec.replicas == 0:
        return "InvalidReplicas", "a control plane needs at least one machine; raise replicas"
    if not mine:
        return "NoNodesSelected", f"the selector {spec.selector} matches no Node; check it"
    if spec.replicas % 2 == 0 and config.etcd.access != "external":
        return "InvalidReplicas", (
            f"{spec.replicas} etcd voters tolerate no more failures than {spec.replicas - 1}; "
            "choose an odd number"
        )
    if surge_and_unavailable(spec)[0] == 0 and spec.replicas < 3:
        return "InvalidRollout", "maxSurge: 0 removes first, which needs at least 3 replicas"
    if spec.deletion.on_node_delete and topology.distribution.node_deletion_removes_member:
        return "InvalidDeletion", (
            f"{topology.distribution} removes a server's etcd member as soon as its Node is "
            "deleted, so no finalizer can make that safe; switch onNodeDelete off"
        )
    return None
