"""Finding the backups in a place, and reading one for a restore."""

import hashlib
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from offramp.backups.places import BackupError, store_at
from offramp.backups.streams import Hashed
from offramp.model.backup import BackupInfo
from offramp.model.errors import BadInput

ENCRYPTED, INFO = ".age", ".json"
_CHUNK = 1 << 20


def stem_of(name: str) -> str:
    return name.removesuffix(ENCRYPTED).removesuffix(".db").removesuffix(INFO)


def backups_in(place: str, cluster_uid: str) -> list[BackupInfo]:
    """The newest comes first. With no UID, those of any cluster count."""
    store, found = store_at(place), []
    names = set(store.names())
    for name in names:
        if name.startswith("offramp-") and name.endswith(INFO):
            with suppress(ValueError), store.read(name) as file:
                info = BackupInfo.model_validate_json(file.read(_CHUNK))
                is_own = all(each.startswith(f"{stem_of(name)}.") for each in info.checksums)
                is_there = info.name in info.checksums and names.issuperset(info.checksums)
                if is_own and is_there and cluster_uid in ("", info.cluster_uid):
                    found.append(info.but(place=place))
    return sorted(found, key=lambda info: info.taken_at, reverse=True)


def read_identities(file: Path | None, info: BackupInfo) -> list[Any]:
    from pyrage import IdentityError, x25519

    if not info.name.endswith(ENCRYPTED):
        return []
    remedy = "Pass --identity with the file that age-keygen wrote."
    if file is None:
        raise BadInput(f"{info.path} is encrypted", remedy)
    try:
        words = file.read_text(encoding="utf-8-sig").split()
        keys = [x25519.Identity.from_str(w) for w in words if w.startswith("AGE-SECRET-KEY-")]
    except OSError as error:
        raise BadInput(f"cannot read {file}: {error.strerror}", "Check the path.") from None
    except (IdentityError, ValueError):
        keys = []
    if not keys:
        raise BadInput(f"{file} holds no private key of age", remedy)
    return keys


def read_file(
    info: BackupInfo, name: str, identities: list[Any], write: Callable[[bytes], object]
) -> None:
    """Raises at the end if the file is not what was stored, so only then can it be trusted."""
    with store_at(info.place).read(name) as file:
        source, target = _HashedReader(file), Hashed(write)
        if name.endswith(ENCRYPTED):
            _decrypt(source, target, identities, name)
        else:
            shutil.copyfileobj(source, target, _CHUNK)
    if info.checksums.get(name) not in (None, source.hash.hexdigest()):
        raise BackupError(f"{info.place}/{name} has changed since it was written", "Use another.")


def _decrypt(source: "_HashedReader", target: Hashed, identities: list[Any], name: str) -> None:
    import pyrage

    try:
        pyrage.decrypt_io(source, target, identities)
    except (pyrage.DecryptError, OSError) as error:
        if target.error:
            raise target.error from None
        raise BackupError(f"cannot decrypt {name}: {error}", "Check --identity.") from None


class _HashedReader:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self.hash = file, hashlib.sha256()

    def read(self, size: int = -1) -> bytes:
        self.hash.update(data := self._file.read(size))
        return data
