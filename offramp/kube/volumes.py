"""Reading PersistentVolumes and VolumeAttachments."""

from collections.abc import Iterable

from offramp.kube import parse
from offramp.kube.api import Kube
from offramp.kube.resources import ATTACHMENTS, VOLUME_CLAIMS, VOLUMES
from offramp.kube.watch import Scope
from offramp.model.kubernetes import Volume

ALL_VOLUMES = Scope(VOLUMES, parse.volume)
ALL_ATTACHMENTS = Scope(ATTACHMENTS, parse.attachment)


async def read_volumes(
    kube: Kube, names: Iterable[str], claims: Iterable[str]
) -> dict[str, Volume]:
    """Reads each volume by name, because a large cluster has too many to list for every node."""
    wanted = set(names)
    for claim in claims:
        namespace, _, name = claim.partition("/")
        found = await kube.get(VOLUME_CLAIMS, name, namespace) or {}
        wanted.add(found.get("spec", {}).get("volumeName", ""))
    volumes = {name: await kube.get(VOLUMES, name) for name in wanted if name}
    return {name: parse.volume(raw) for name, raw in volumes.items() if raw}
