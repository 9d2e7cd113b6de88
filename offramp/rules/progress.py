"""How long a batch or a rollout still needs, judged by its own times so far."""

import math

from offramp.model.batch import Timing


def seconds_left(timing: Timing, nodes: int, at_once: int) -> int | None:
    if not timing.nodes:
        return None
    return math.ceil(math.ceil(nodes / max(at_once, 1)) * timing.seconds / timing.nodes)
