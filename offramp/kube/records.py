"""Offramp's state in the cluster, stored as JSON in annotations on Leases in kube-system.

Leases are used because a kubelet cannot change them there, and permission to write them, unlike
ConfigMaps, gives no control over the cluster's configuration. Every write is a compare-and-swap.
"""

import asyncio
import json
import lzma
import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.resources import LEASES, SYSTEM
from offramp.kube.watch import Scope
from offramp.model.backup import BackupInfo
from offramp.model.base import NEWEST_FORMAT, Json, Record, digest
from offramp.model.batch import BatchRecord
from offramp.model.claim import Claim, HeartbeatRequest, Holder, Inquiry, Places, Spare
from offramp.model.errors import OfframpError, RetryableError
from offramp.model.fleet import TurnRecord
from offramp.model.history import OwnRuns
from offramp.model.maintenance_policy import PolicyRecord
from offramp.model.rollout import AdditionRecord, GroupRecord

KEY = "offramp.dev/record"
_MAX_BYTES = 260_000  # Kubernetes allows 256 KiB for all of an object's annotations.
_COMPRESSED = '{"format":2,"xz":'
_EDITING = WeakValueDictionary[tuple[Kube, str], asyncio.Lock]()

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Stored(Generic[R]):
    value: R
    revision: str
    text: str = field(default="", compare=False)
    """The JSON as stored, including any keys that only a later release knows."""


class UnreadableRecord(RetryableError):
    def __init__(self, lease: str) -> None:
        remedy = "Upgrade Offramp if a newer release wrote it; otherwise delete that Lease."
        super().__init__(f"cannot read the record in Lease {SYSTEM}/{lease}", remedy)
        self.lease = lease


@dataclass(frozen=True)
class Records(Generic[R]):
    kind: str
    model: type[R]

    @property
    def scope(self) -> Scope[Stored[R] | str]:
        """Each item is a stored record, or the name of a Lease that cannot be parsed."""
        return Scope(LEASES, self._parse_or_name, SYSTEM, labels=f"{KEY}={self.kind}")

    async def all(self, kube: Kube) -> list[R]:
        """Raises if any record is unreadable, for decisions that must not overlook one."""
        records, unreadable = await self.listing(kube)
        if unreadable:
            raise UnreadableRecord(unreadable[0])
        return records

    async def readable(self, kube: Kube) -> list[R]:
        return (await self.listing(kube))[0]

    async def listing(self, kube: Kube) -> tuple[list[R], list[str]]:
        """Returns the records, and the names of the Leases that cannot be parsed."""
        found = await self.scope.fetch(kube)
        records = [each.value for each in found if isinstance(each, Stored)]
        return records, [each for each in found if isinstance(each, str)]

    async def read(self, kube: Kube, key: str) -> Stored[R] | None:
        raw = await kube.get(LEASES, self.lease_name(key), SYSTEM)
        return self._parse(raw) if raw else None

    async def write(
        self, kube: Kube, key: str, value: R, over: Stored[R] | None, spec: Json | None = None
    ) -> Stored[R] | None:
        """Returns None if another writer got there first."""
        name = self.lease_name(key)
        content = _dump(value)
        if over:
            _keep_unknown_keys(json.loads(over.text), _dump(over.value), content)
        metadata = {
            "name": name,
            "namespace": SYSTEM,
            "labels": {KEY: self.kind},
            "annotations": {KEY: _annotation(name, content)},
        }
        lease = {"metadata": metadata, "spec": spec or {}}
        try:
            if over is None:
                return self._parse(await kube.create(LEASES, lease))
            # This is a patch because an update would recreate a deleted Lease.
            metadata["resourceVersion"] = over.revision
            return self._parse(await kube.patch(LEASES, name, lease, SYSTEM))
        except ApiError as error:
            if error.status == 409 or (over and error.absent):
                return None
            raise

    async def update(self, kube: Kube, key: str, change: Callable[[R | None], R]) -> R:
        while True:
            stored = await self.read(kube, key)
            value = change(stored.value.model_copy(deep=True) if stored else None)
            if (stored and stored.value == value) or await self.write(kube, key, value, stored):
                return value

    async def edit(self, kube: Kube, key: str, change: Callable[[R], None]) -> None:
        """Changes a record in place, if there is one. A process's edits take turns, which only
        saves conflicts.
        """
        async with _EDITING.setdefault((kube, self.lease_name(key)), asyncio.Lock()):
            while stored := await self.read(kube, key):
                change(value := stored.value.model_copy(deep=True))
                if value == stored.value or await self.write(kube, key, value, stored):
                    return

    async def delete(self, kube: Kube, key: str, stored: Stored[R]) -> bool:
        name = self.lease_name(key)
        return await kube.delete(LEASES, name, SYSTEM, resourceVersion=stored.revision)

    def lease_name(self, key: str) -> str:
        if len(key) > 200 or not re.fullmatch(r"[a-z0-9.-]+", key):
            key = f"{re.sub('[^a-z0-9]', '-', key[:180])}-{digest(key)}"
        return f"offramp-{self.kind}-{key}"

    def _parse(self, raw: Json) -> Stored[R]:
        meta = raw["metadata"]
        text = meta.get("annotations", {}).get(KEY, "")
        try:
            if text.startswith(_COMPRESSED):
                text = _decompressed(text)
            value = self.model.model_validate_json(text)
        except (ValueError, lzma.LZMAError):
            raise UnreadableRecord(meta["name"]) from None
        if value.format > NEWEST_FORMAT:
            raise UnreadableRecord(meta["name"])
        return Stored(value, meta["resourceVersion"], text)

    def _parse_or_name(self, raw: Json) -> Stored[R] | str:
        try:
            return self._parse(raw)
        except UnreadableRecord as error:
            return error.lease


def _annotation(lease: str, content: Json) -> str:
    """Only a record that would not fit is compressed, so that people can read the others."""
    text = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
    if len(data := text.encode()) > _MAX_BYTES:
        text = f'{_COMPRESSED}"{b64encode(lzma.compress(data, preset=1)).decode()}"}}'
    if len(text) > _MAX_BYTES:
        cause = f"the record in Lease {SYSTEM}/{lease} would be larger than Kubernetes allows"
        raise OfframpError(cause, "Divide these Nodes into smaller groups or batches.")
    return text


@lru_cache(maxsize=4)
def _decompressed(annotation: str) -> str:
    """Each node of a large batch reads its record many times between two changes."""
    return lzma.decompress(b64decode(json.loads(annotation)["xz"])).decode()


def _dump(record: Record) -> Json:
    return record.model_dump(mode="json", exclude_none=True)


def _keep_unknown_keys(stored: Json, parsed: Json, new: Json) -> None:
    """Copies into `new` each key that parsing dropped, if its parent object is still there."""
    for key, value in stored.items():
        if key not in parsed:
            if value is not None:
                new.setdefault(key, value)
        elif all(isinstance(each.get(key), dict) for each in (stored, parsed, new)):
            _keep_unknown_keys(value, parsed[key], new[key])


NODE_CLAIMS = Records("removal", Claim)
GROUP_RECORDS = Records("group", GroupRecord)
BATCH_RECORDS = Records("batch", BatchRecord)
ADDITION_RECORDS = Records("addition", AdditionRecord)
POLICY_RECORDS = Records("policy", PolicyRecord)
LOCKS = Records("lock", Holder)
INQUIRIES = Records("inquiry", Inquiry)
SPARES = Records("spare", Spare)
HEARTBEAT_REQUESTS = Records("heartbeat", HeartbeatRequest)
PLACES = Records("places", Places)
BACKUPS = Records("backup", BackupInfo)
TURNS = Records("fleet", TurnRecord)
OWN_RUNS = Records("runs", OwnRuns)


async def last_backup(kube: Kube) -> BackupInfo | None:
    stored = await BACKUPS.read(kube, "last")
    return stored.value if stored else None
