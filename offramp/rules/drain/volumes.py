"""Volumes that block a removal, and volumes that would be lost with the machine."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from offramp.model.kubernetes import Attachment, Node, Volume

_ZONAL_KEY = re.compile(r"(zone|region)(-?id)?$", re.IGNORECASE)


def still_attached(
    devices: Iterable[str],
    attachments: Iterable[Attachment],
    volumes: Mapping[str, Volume],
    staying_claims: Collection[str],
    staying_ids: Iterable[str] = (),
) -> list[str]:
    """Returns the attached volumes, even unidentified ones, except those of pods that stay."""
    staying = [volume for volume in volumes.values() if volume.claim in staying_claims]
    ids = [each for each in (*staying_ids, *(volume.device_id for volume in staying)) if each]

    def stays(device: str) -> bool:
        return any(re.search(rf"(?<![\w.-]){re.escape(each)}(?![\w.-])", device) for each in ids)

    by_device = {volume.device: volume.name for volume in volumes.values()}
    names = {by_device.get(device, device) for device in devices if not stays(device)}
    names |= {a.volume or a.name for a in attachments if a.attached and not stays(a.handle)}
    return sorted(names - {volume.name for volume in staying})


def bound_to_one_node(volumes: Iterable[Volume], nodes: Sequence[Node]) -> dict[str, list[Volume]]:
    """Returns the claimed volumes whose data is on one machine, keyed by its Node's name."""
    bound: dict[str, list[Volume]] = {}
    for volume, users in _users([v for v in volumes if not _is_zonal(v)], nodes):
        if len(users) == 1:
            bound.setdefault(users[0], []).append(volume)
    return bound


def left_without_a_node(
    volumes: Iterable[Volume], nodes: Sequence[Node], leaving: Collection[str]
) -> list[Volume]:
    """Returns the network disks that only leaving nodes can reach. Their data is not lost."""
    found = _users(volumes, nodes)
    return [
        volume
        for volume, users in found
        if users
        and (_is_zonal(volume) or len(users) > 1)
        and all(name in leaving for name in users)
    ]


def _is_zonal(volume: Volume) -> bool:
    keys = (each.key for term in volume.affinity for each in term.match_expressions)
    return all(_ZONAL_KEY.search(key) for key in keys)


def _users(volumes: Iterable[Volume], nodes: Sequence[Node]) -> list[tuple[Volume, list[str]]]:
    """Returns each claimed volume that has an affinity, with the nodes that can use it."""
    if not (volumes := [volume for volume in volumes if volume.claim and volume.affinity]):
        return []
    labels = {node.name: {**node.labels, "metadata.name": node.name} for node in nodes}
    by_label: dict[tuple[str, str], list[str]] = {}
    for name, own in labels.items():
        for label in own.items():
            by_label.setdefault(label, []).append(name)
    users: dict[str, list[str]] = {}  # Thousands of volumes share a few affinities.
    for volume in volumes:
        if (key := "|".join(map(str, volume.affinity))) not in users:
            found: dict[str, None] = {}
            for term in volume.affinity:
                first = next(
                    (each for each in term.match_expressions if each.operator == "In"), None
                )
                near = (
                    [n for v in first.values for n in by_label.get((first.key, v), ())]
                    if first
                    else labels
                )
                found |= {name: None for name in near if term.matches(labels[name])}
            users[key] = list(found)
    return [(volume, users["|".join(map(str, volume.affinity))]) for volume in volumes]
