"""A folder or an S3 prefix, behind one interface. Every call blocks."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from offramp.model.backup import S3
from offramp.model.errors import RetryableError
from offramp.model.wording import one_line

_PART_BYTES = 16 << 20


class BackupError(RetryableError):
    kind = "snapshot"
    subject = "snapshot"


class Store(Protocol):
    def names(self) -> list[str]: ...

    def write(self, name: str) -> AbstractContextManager[BinaryIO]:
        """The file gets its name only once it is whole."""

    def read(self, name: str) -> AbstractContextManager[BinaryIO]: ...

    def delete(self, name: str) -> None: ...


def store_at(place: str) -> Store:
    return _Bucket(place) if place.startswith(S3) else _Folder(Path(place))


@dataclass(frozen=True)
class _Folder:
    path: Path

    def names(self) -> list[str]:
        with self._errors():
            return os.listdir(self.path) if self.path.exists() else []

    @contextmanager
    def write(self, name: str) -> Iterator[BinaryIO]:
        with self._errors():
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            part = self.path / f".{name}.part"
            part.unlink(missing_ok=True)
            try:
                with open(part, "xb", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                part.replace(self.path / name)
            finally:
                part.unlink(missing_ok=True)

    @contextmanager
    def read(self, name: str) -> Iterator[BinaryIO]:
        with self._errors(), (self.path / name).open("rb") as file:
            yield file

    def delete(self, name: str) -> None:
        with self._errors():
            (self.path / name).unlink(missing_ok=True)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"cannot use {error.filename or self.path}: {error.strerror}"
            raise BackupError(cause, "Check the path, its rights and its free space.") from None


class _Bucket:
    """The credentials and the endpoint come from where every AWS tool looks for them."""

    def __init__(self, place: str) -> None:
        import boto3  # It is slow to import.

        self._place = place
        self._bucket, _, prefix = place.removeprefix(S3).partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        with self._errors():
            self._client = boto3.session.Session().client("s3")

    def names(self) -> list[str]:
        with self._errors():
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix, Delimiter="/"
            )
            keys = (each["Key"] for page in pages for each in page.get("Contents", ()))
            return [key.removeprefix(self._prefix) for key in keys]

    def write(self, name: str) -> AbstractContextManager[BinaryIO]:
        return self._open(name, "wb", min_part_size=_PART_BYTES)

    def read(self, name: str) -> AbstractContextManager[BinaryIO]:
        return self._open(name, "rb")

    def delete(self, name: str) -> None:
        with self._errors():
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    @contextmanager
    def _open(self, name: str, mode: str, **options: Any) -> Iterator[BinaryIO]:
        from smart_open import s3

        key = self._prefix + name
        with (
            self._errors(),
            s3.open(self._bucket, key, mode, client=self._client, **options) as file,
        ):
            yield file

    @contextmanager
    def _errors(self) -> Iterator[None]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (BotoCoreError, ClientError, OSError, ValueError) as error:
            cause = f"cannot use {self._place}: {one_line(str(error))}"
            raise BackupError(cause, "Check the bucket, and the AWS_ variables.") from None
