"""Volumes that block a removal, and volumes that would be lost with the machine."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from offramp.model.kubernetes import Attachment, Node, Volume


def still_attached(
    devices: Iterable[str],
    attachments: Iterable[Attachment],
    volumes: Mapping[str, Volume],
    staying_claims: Collection[str],
) -> list[str]:
    """Returns the attached volumes, even unidentified ones, except those of pods that stay."""
    by_device = {volume.device: volume.name for volume in volumes.values()}
    names = {by_device.get(device, device) for device in devices}
    names |= {a.volume or a.name for a in attachments if a.attached}
    staying = {volume.name for volume in volumes.values() if volume.claim in staying_claims}
    return sorted(names - staying)


def bound_to_one_node(volumes: Iterable[Volume], nodes: Sequence[Node]) -> dict[str, list[Volume]]:
    """Returns the claimed volumes that only one Node can use, keyed by that Node's name."""
    labels = {node.name: {**node.labels, "metadata.name": node.name} for node in nodes}
    users: dict[str, list[str]] = {}  # Thousands of volumes share a few affinities.
    bound: dict[str, list[Volume]] = {}
    for volume in volumes:
        if volume.claim and volume.affinity:
            key = "|".join(map(str, volume.affinity))
            if key not in users:
                terms = volume.affinity
                users[key] = [n for n in labels if any(t.matches(labels[n]) for t in terms)]
            if len(users[key]) == 1:
                bound.setdefault(users[key][0], []).append(volume)
    return bound
