"""Writing a backup's files, reading them back, and only then pruning older backups."""

import asyncio
import hashlib
import io
import shutil
from collections.abc import AsyncIterator, Sequence
from typing import Any

from offramp.backups.places import BackupError, Store, store_at
from offramp.backups.reading import ENCRYPTED, INFO, backups_in, stem_of
from offramp.backups.streams import Hashed, Pulled, SnapshotCheck
from offramp.model.backup import BackupInfo

_CHUNK = 1 << 20


async def write_backup(
    info: BackupInfo, snapshot: AsyncIterator[bytes], files: bytes | None, keys: Sequence[str]
) -> BackupInfo:
    """A backup counts once its BackupInfo is there, so that is written last."""
    check, suffix = SnapshotCheck(), ENCRYPTED * bool(keys)
    stem = stem_of(info.name)
    info = info.but(name=f"{stem}.db{suffix}", files=f"{stem}.tar.gz{suffix}" if files else "")

    async def checked() -> AsyncIterator[bytes]:
        async for chunk in snapshot:
            check.update(chunk)
            yield chunk
        if not check.is_whole:
            raise BackupError(f"the snapshot from {info.member} does not match its own checksum")

    def write(source: Pulled) -> BackupInfo:
        store = store_at(info.place)
        sums = {info.name: _store(store, info.name, source, keys)}
        if files:
            sums[info.files] = _store(store, info.files, io.BytesIO(files), keys)
        proved = info.but(checksums=sums, size_bytes=check.size)
        _store(store, stem + INFO, io.BytesIO(proved.model_dump_json(indent=2).encode()), ())
        return proved

    return await asyncio.to_thread(write, Pulled(checked()))


def _store(store: Store, name: str, source: Any, keys: Sequence[str]) -> str:
    with store.write(name) as file:
        target = Hashed(file.write)
        if keys:
            _encrypt(source, target, keys)
        else:
            shutil.copyfileobj(source, target, _CHUNK)
    read_back = hashlib.sha256()
    with store.read(name) as file:
        while chunk := file.read(_CHUNK):
            read_back.update(chunk)
    if read_back.digest() != target.hash.digest():
        store.delete(name)
        raise BackupError(f"{name} reads back otherwise than it was written", "Check that storage.")
    return read_back.hexdigest()


def _encrypt(source: Any, target: Hashed, keys: Sequence[str]) -> None:
    import pyrage

    try:
        pyrage.encrypt_io(source, target, [pyrage.x25519.Recipient.from_str(k) for k in keys])
    except Exception as error:
        raise getattr(source, "error", None) or target.error or error from None


def prune(newest: BackupInfo, keep: int) -> list[str]:
    """Deletes only what Offramp has written for this cluster. Returns the backups' names."""
    store = store_at(newest.place)
    found = backups_in(newest.place, newest.cluster_uid)
    others = [b for b in found if b.cluster == newest.cluster and b.name != newest.name]
    for old in (pruned := others[keep - 1 :]):
        for name in (stem_of(old.name) + INFO, *old.checksums):
            store.delete(name)
    return [old.name for old in pruned]
