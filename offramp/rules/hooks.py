"""Annotations that hold a removal. They count by presence, whatever their value."""

import shlex
from collections.abc import Mapping

from offramp.model.config import Phase


def holding_annotations(annotations: Mapping[str, str], phase: Phase) -> dict[str, str]:
    """Annotation key to hook name."""
    prefixes = (f"{phase}.hook.offramp.dev", f"{phase}.delete.hook.machine.cluster.x-k8s.io")
    return {
        key: key.rpartition("/")[2]
        for key in sorted(annotations)
        if key.partition("/")[0] in prefixes
    }


def release_command(target: str, hook: str) -> str:
    return shlex.join(["offramp", "release", target, hook])
