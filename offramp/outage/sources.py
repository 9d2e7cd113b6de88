"""The backups from which etcd could be restored."""

import asyncio
import mmap
from datetime import UTC, datetime
from pathlib import Path

from offramp.backups.places import BackupError
from offramp.backups.reading import backups_in, stem_of
from offramp.etcd.database import BeingWritten, read_database
from offramp.etcd.snapshot import local_folder
from offramp.model.backup import BackupInfo, BackupInput
from offramp.model.config import Config
from offramp.model.controls import checked
from offramp.model.errors import BadInput, Refused


async def named_backup(given: str, cluster_uid: str) -> BackupInfo:
    """`given` is a backup, a place whose newest backup is meant, or any snapshot of etcd."""
    path = checked(BackupInput, {"to": given}).to or ""
    place, _, name = path.rpartition("/")
    is_file = Path(path).is_file() or stem_of(name) != name
    found = await asyncio.to_thread(backups_in, place if is_file else path, "")
    found = [each for each in found if not is_file or stem_of(each.name) == stem_of(name)]
    if not found and Path(path).is_file():
        return await _bare_snapshot(Path(path), cluster_uid)
    if not found:
        raise BadInput(f"there is no backup at {path}", "Check --from.")
    if not (ours := [each for each in found if cluster_uid in ("", each.cluster_uid)]):
        raise Refused(f"{found[0].path} is another cluster's backup", "Check --from.")
    if len({each.cluster_uid for each in ours}) > 1:
        raise BadInput(f"{path} has the backups of several clusters", "Name one file.")
    return ours[0]


async def _bare_snapshot(path: Path, cluster_uid: str) -> BackupInfo:
    not_one = BadInput(
        f"{path} is no snapshot of etcd", "An encrypted one needs its .json file beside it."
    )
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:

            async def read(offset: int, size: int) -> bytes:
                return data[offset : offset + size]

            if (database := await read_database(read)) is None:
                raise not_one
            if data.find(cluster_uid.encode()) < 0 and data.find(b"k8s:enc:") < 0:
                raise Refused(f"{path} is another cluster's snapshot", "Check --from.")
    except ValueError:
        raise not_one from None
    except BeingWritten:
        raise BadInput(f"{path} is still being written", "Name a finished snapshot.") from None
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}", "Check --from.") from None
    return BackupInfo(
        place=str(path.parent),
        name=path.name,
        cluster_uid=cluster_uid,
        taken_at=datetime.fromtimestamp(path.stat().st_mtime, UTC),
        revision=database.revision,
        member="",
        etcd_version="",
        size_bytes=path.stat().st_size,
    )


async def usual_backups(config: Config, cluster_uid: str) -> tuple[list[BackupInfo], list[str]]:
    """Also returns why a place could not be read."""
    found, errors = [], []
    for place in {config.backups.to, str(local_folder())} if cluster_uid else ():
        try:
            found += await asyncio.to_thread(backups_in, place, cluster_uid) if place else []
        except BackupError as error:
            errors.append(error.cause)
    name = config.cluster or cluster_uid[:8]
    return [each for each in found if each.cluster == name] or found, errors
