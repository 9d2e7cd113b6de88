"""Kubernetes versions. Their order ignores a distribution's suffix (+k0s, +rke2r1, -eks-1)."""

import re
from typing import Annotated, NamedTuple, Self

from pydantic import BeforeValidator, WithJsonSchema

_PATTERN = r"^[vV]?([0-9]{1,4})\.([0-9]{1,4})\.([0-9]{1,4})([-+_][0-9A-Za-z.+_-]+)?$"


class Version(NamedTuple):
    major: int
    minor: int
    patch: int

    @classmethod
    def read(cls, text: str) -> Self | None:
        found = re.fullmatch(_PATTERN, text.strip())
        return cls(int(found[1]), int(found[2]), int(found[3])) if found else None

    def __str__(self) -> str:
        return f"v{self.major}.{self.minor}.{self.patch}"


def is_same_version(one: str, other: str) -> bool:
    """Builds are told apart only if both name one. k0s's kubelet reports +k0s for +k0s.0."""
    short, long = sorted((text.strip().partition("+")[2] for text in (one, other)), key=len)
    is_same_build = not short or f"{long}.".startswith(f"{short}.")
    return Version.read(one) == Version.read(other) and is_same_build


def _normalize(given: object) -> str:
    if isinstance(given, int | float):
        raise ValueError(
            f"was read as the number {given}, in which 1.30 and 1.3 are the same; "
            "write all three parts, like v1.34.3"
        )
    if not isinstance(given, str) or Version.read(given) is None:
        raise ValueError(f"{str(given)[:40]!r} is not a full version; write it like v1.34.3")
    return "v" + given.strip().lstrip("vV")


# The version stays a string, because a provider needs the suffix to pick its image.
VersionText = Annotated[
    str, BeforeValidator(_normalize), WithJsonSchema({"type": "string", "pattern": _PATTERN})
]
