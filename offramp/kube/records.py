"""What Offramp writes down in the cluster: JSON on Leases in kube-system.

A kubelet cannot touch them, and the right to write Leases, unlike ConfigMaps, gives no say
over how the cluster is configured. Every write is a compare-and-swap.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import ValidationError

from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.resources import LEASES, SYSTEM
from offramp.kube.watch import Scope
from offramp.model.base import FORMAT, Json, Record, digest
from offramp.model.errors import Trouble
from offramp.model.removal import Holder, RemovalRecord
from offramp.model.rollout import GroupRecord

KEY = "offramp.dev/record"

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Stored(Generic[R]):
    value: R
    revision: str


@dataclass(frozen=True)
class Records(Generic[R]):
    kind: str
    model: type[R]

    @property
    def scope(self) -> Scope[Stored[R]]:
        return Scope(LEASES, self._parse, SYSTEM, labels=f"{KEY}={self.kind}")

    async def all(self, kube: Kube) -> list[R]:
        return [stored.value for stored in await self.scope.fetch(kube)]

    async def read(self, kube: Kube, key: str) -> Stored[R] | None:
        raw = await kube.get(LEASES, self._name(key), SYSTEM)
        return self._parse(raw) if raw else None

    async def write(
        self, kube: Kube, key: str, value: R, over: Stored[R] | None, spec: Json | None = None
    ) -> Stored[R] | None:
        """None if somebody else wrote first."""
        name = self._name(key)
        metadata = {
            "name": name,
            "namespace": SYSTEM,
            "labels": {KEY: self.kind},
            "annotations": {KEY: value.model_dump_json(exclude_none=True)},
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
        return await kube.delete(LEASES, self._name(key), SYSTEM, resourceVersion=stored.revision)

    def _name(self, key: str) -> str:
        if len(key) > 200 or not re.fullmatch(r"[a-z0-9.-]+", key):
            key = f"{re.sub('[^a-z0-9]', '-', key[:180])}-{digest(key)}"
        return f"offramp-{self.kind}-{key}"

    def _parse(self, raw: Json) -> Stored[R]:
        meta = raw["metadata"]
        try:
            value = self.model.model_validate_json(meta.get("annotations", {}).get(KEY, ""))
        except ValidationError:
            value = None
        if value is None or value.format > FORMAT:
            raise Trouble(
                f"cannot read the record in Lease {SYSTEM}/{meta['name']}",
                "Upgrade Offramp if a newer release wrote it; otherwise delete that Lease.",
            )
        return Stored(value, meta["resourceVersion"])


REMOVALS = Records("removal", RemovalRecord)
GROUP_RECORDS = Records("group", GroupRecord)
LOCKS = Records("lock", Holder)
