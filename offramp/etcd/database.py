"""Reading a few pages of an etcd member's file, which is bbolt's, to see how far it has got.

A member that has started without quorum serves no clients, and k0s's hosts have no etcdutl.
"""

import json
import struct
from collections.abc import Awaitable, Callable

from offramp.model.etcd import Member
from offramp.model.recovery import Database

Read = Callable[[int, int], Awaitable[bytes]]
"""Gives the bytes at an offset."""

_MAGIC, _BRANCH, _LEAF = 0xED0CDAED, 1, 2
_HEADER = struct.Struct("<QHHI")  # The page's ID, its kind, its elements and its further pages.
_META = struct.Struct("<IIIIQQQQQ")
_BRANCH_ELEMENT, _LEAF_ELEMENT = struct.Struct("<IIQ"), struct.Struct("<IIII")
_BUCKET_HEADER, _MOST_PAGES, _MOST_DEPTH = 16, 1024, 16
_START = 2 << 16  # Two pages of the largest size.
_CORRUPT = b"\x10\x02"  # How an AlarmMember of that kind ends.


class BeingWritten(Exception):
    """The file has changed while it was read."""


async def read_database(read: Read) -> Database | None:
    """Returns None if the file is not etcd's, or is damaged where this looks."""
    start = await read(0, _START)
    try:
        database = await _Tree(read).summary(start)
    except (struct.error, LookupError, ValueError):
        database = None
    # After one commit, which always shows here, any page may be reused for other data.
    if await read(0, _START) != start:
        raise BeingWritten
    return database


class _Tree:
    def __init__(self, read: Read) -> None:
        self._read = read
        self._page_size = 0

    async def summary(self, start: bytes) -> Database:
        buckets = dict(await self._items(await self._root(start)))
        meta = dict(await self._bucket(buckets[b"meta"]))
        newest = [key for key, _ in await self._bucket(buckets[b"key"], only_last=True)]
        revisions = [*newest, meta.get(b"finishedCompactRev", b"")]
        members = [json.loads(value) for _, value in await self._bucket(buckets[b"members"])]
        alarms = [key for key, _ in await self._bucket(buckets[b"alarm"])]
        return Database(
            revision=max(int.from_bytes(each[:8]) for each in revisions),
            index=int.from_bytes(meta.get(b"consistent_index", b"")),
            members=tuple(
                Member(f"{m['id']:x}", m.get("name", ""), tuple(m["peerURLs"])) for m in members
            ),
            corrupt=tuple(f"{_varint(a[1:-2]):x}" for a in alarms if a.endswith(_CORRUPT)),
        )

    async def _root(self, start: bytes) -> bytes:
        """The file begins with two pages that take turns to describe it."""
        first = _META.unpack_from(start, _HEADER.size)
        self._page_size = first[2]
        metas = [first, _META.unpack_from(start, self._page_size + _HEADER.size)]
        return await self._page(max((m for m in metas if m[0] == _MAGIC), key=lambda m: m[8])[4])

    async def _page(self, number: int) -> bytes:
        page = await self._read(number * self._page_size, self._page_size)
        own, kind, _, more = _HEADER.unpack_from(page)
        if own != number or kind not in (_BRANCH, _LEAF) or more > _MOST_PAGES:
            raise ValueError
        if more:
            return await self._read(number * self._page_size, (more + 1) * self._page_size)
        return page

    async def _bucket(self, value: bytes, only_last: bool = False) -> list[tuple[bytes, bytes]]:
        """A small bucket has no page of its own."""
        root = int.from_bytes(value[:8], "little")
        page = await self._page(root) if root else value[_BUCKET_HEADER:]
        return await self._items(page, only_last)

    async def _items(
        self, page: bytes, only_last: bool = False, depth: int = 0
    ) -> list[tuple[bytes, bytes]]:
        _, kind, count, _ = _HEADER.unpack_from(page)
        if depth > _MOST_DEPTH:
            raise ValueError
        items = []
        for place in range(count)[-1 if only_last else 0 :]:
            at = _HEADER.size + place * _LEAF_ELEMENT.size
            if kind == _BRANCH:
                child = await self._page(_BRANCH_ELEMENT.unpack_from(page, at)[2])
                items += await self._items(child, only_last, depth + 1)
            else:
                _, offset, key, value = _LEAF_ELEMENT.unpack_from(page, at)
                start = at + offset
                items.append((page[start : start + key], page[start + key : start + key + value]))
        return items


def _varint(data: bytes) -> int:
    return sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(data))
