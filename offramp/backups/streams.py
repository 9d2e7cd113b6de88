"""File objects through which a backup passes on its way between etcd, age and a store."""

import asyncio
import hashlib
import io
from collections.abc import AsyncIterator, Callable
from typing import Any

_TRAILER = 32


class Pulled(io.RawIOBase):
    """Lets a thread read what the event loop receives."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks, self._loop, self._rest = chunks, asyncio.get_running_loop(), b""
        self.error: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._rest:
            try:
                self._rest = asyncio.run_coroutine_threadsafe(self._next(), self._loop).result()
            except Exception as error:  # age would turn it into an error of its own.
                self.error = error
                raise
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size

    async def _next(self) -> bytes:
        async for chunk in self._chunks:
            if chunk:
                return chunk
        return b""


class Hashed(io.RawIOBase):
    """Passes on what is written to it, and keeps its SHA-256."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write, self.hash = write, hashlib.sha256()
        self.error: Exception | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.hash.update(data)
        try:
            self._write(bytes(data))
        except Exception as error:
            self.error = error
            raise
        return len(data)


class SnapshotCheck:
    """A snapshot from etcd ends in the SHA-256 of the rest."""

    def __init__(self) -> None:
        self._hash, self._held, self.size = hashlib.sha256(), b"", 0

    def update(self, chunk: bytes) -> None:
        data, self.size = self._held + chunk, self.size + len(chunk)
        self._hash.update(data[:-_TRAILER])
        self._held = data[-_TRAILER:]

    @property
    def has_trailer(self) -> bool:
        return self.size % 512 == _TRAILER

    @property
    def is_whole(self) -> bool:
        return self.size > _TRAILER and self._hash.digest() == self._held
