"""What the example providers and hooks share: Offramp's protocol, and small files of state."""

import fcntl
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

Json = dict[str, Any]


class Failed(Exception):
    """Its text reaches status and history, so it never quotes another program's output."""

    status = 1


class NotYet(Failed):
    status = 75


def answer(handle: Callable[[Json], Json]) -> NoReturn:
    os.umask(0o077)
    try:
        reply, status = handle(json.load(sys.stdin)), 0
    except Failed as failure:
        reply, status = {"message": str(failure)}, failure.status
    except Exception as error:  # Its text could quote a secret.
        reply, status = {"message": f"unexpected {type(error).__name__}"}, 1
    print(json.dumps(reply))
    sys.exit(status)


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[int]:
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise NotYet("another call is at work") from None
        yield file.fileno()


def load(path: Path) -> Json:
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError as error:
        raise Failed(f"cannot read {path}: {error.strerror}") from None
    except (TypeError, ValueError):
        raise Failed(f"{path} is not a JSON object") from None


def save(path: Path, content: Json) -> None:
    """Offramp may kill a call at any instant, so the file is replaced whole."""
    draft = path.with_name(f".{path.name}.draft")
    with draft.open("w") as file:
        file.write(json.dumps(content, indent=2) + "\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
