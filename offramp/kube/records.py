"""What Offramp writes down in the cluster: JSON on Leases in kube-system.

A kubelet cannot touch them, and the right to write Leases, unlike ConfigMaps, gives no say
over how the cluster is configured. Every write is a compare-and-swap.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from pydantic import ValidationError

from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.resources import LEASES, SYSTEM
from offramp.kube.watch import Scope
from offramp.model.base import NEWEST_FORMAT, Json, Record, digest
from offramp.model.claim import Claim, Holder, Inquiry
from offramp.model.errors import RetryableError
from offramp.model.rollout import GroupRecord

KEY = "offramp.dev/record"

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Stored(Generic[R]):
    value: R
    revision: str
    text: str = field(default="", compare=False)
    """As it is stored, with any keys that only a later release knows."""


class UnreadableRecord(RetryableError):
    def __init__(self, lease: str) -> None:
        super().__init__(
            f"cannot read the record in Lease {SYSTEM}/{lease}",
            "Upgrade Offramp if a newer release wrote it; otherwise delete that Lease.",
        )
        self.lease = lease


@dataclass(frozen=True)
class Records(Generic[R]):
    kind: str
    model: type[R]

    @property
    def scope(self) -> Scope[Stored[R] | str]:
        """A Lease that cannot be read is given by its name."""
        return Scope(LEASES, self._parse_or_name, SYSTEM, labels=f"{KEY}={self.kind}")

    async def all(self, kube: Kube) -> list[R]:
        """For decisions that must not overlook any record."""
        records, unreadable = await self.listing(kube)
        if unreadable:
            raise UnreadableRecord(unreadable[0])
        return records

    async def readable(self, kube: Kube) -> list[R]:
        return (await self.listing(kube))[0]

    async def listing(self, kube: Kube) -> tuple[list[R], list[str]]:
        """The records, and the names of the Leases that cannot be read."""
        found = await self.scope.fetch(kube)
        records = [each.value for each in found if isinstance(each, Stored)]
        return records, [each for each in found if isinstance(each, str)]

    async def read(self, kube: Kube, key: str) -> Stored[R] | None:
        raw = await kube.get(LEASES, self.lease_name(key), SYSTEM)
        return self._parse(raw) if raw else None

    async def write(
        self, kube: Kube, key: str, value: R, over: Stored[R] | None, spec: Json | None = None
    ) -> Stored[R] | None:
        """None if somebody else wrote first."""
        name = self.lease_name(key)
        content = _dump(value)
        if over:
            _keep_unknown_keys(json.loads(over.text), _dump(over.value), content)
        metadata = {
            "name": name,
            "namespace": SYSTEM,
            "labels": {KEY: self.kind},
            "annotations": {KEY: json.dumps(content, ensure_ascii=False, separators=(",", ":"))},
        }
        lease = {"metadata": metadata, "spec": spec or {}}
        try:
            if over is None:
                return self._parse(await kube.create(LEASES, lease))
            # A patch, because an update would bring a deleted Lease back.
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

    async def delete(self, kube: Kube, key: str, stored: Stored[R]) -> bool:
        return await kube.delete(
            LEASES, self.lease_name(key), SYSTEM, resourceVersion=stored.revision
        )

    def lease_name(self, key: str) -> str:
        if len(key) > 200 or not re.fullmatch(r"[a-z0-9.-]+", key):
            key = f"{re.sub('[^a-z0-9]', '-', key[:180])}-{digest(key)}"
        return f"offramp-{self.kind}-{key}"

    def _parse(self, raw: Json) -> Stored[R]:
        meta = raw["metadata"]
        text = meta.get("annotations", {}).get(KEY, "")
        try:
            value = self.model.model_validate_json(text)
        except ValidationError:
            raise UnreadableRecord(meta["name"]) from None
        if value.format > NEWEST_FORMAT:
            raise UnreadableRecord(meta["name"])
        return Stored(value, meta["resourceVersion"], text)

    def _parse_or_name(self, raw: Json) -> Stored[R] | str:
        try:
            return self._parse(raw)
        except UnreadableRecord as error:
            return error.lease


def _dump(record: Record) -> Json:
    return record.model_dump(mode="json", exclude_none=True)


def _keep_unknown_keys(stored: Json, understood: Json, new: Json) -> None:
    """Copies into `new` each key that reading dropped, if the object that held it remains."""
    for key, value in stored.items():
        if key not in understood:
            if value is not None:
                new.setdefault(key, value)
        elif all(isinstance(each.get(key), dict) for each in (stored, understood, new)):
            _keep_unknown_keys(value, understood[key], new[key])


NODE_CLAIMS = Records("removal", Claim)
GROUP_RECORDS = Records("group", GroupRecord)
LOCKS = Records("lock", Holder)
INQUIRIES = Records("inquiry", Inquiry)
