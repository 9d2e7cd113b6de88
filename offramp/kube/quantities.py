"""Kubernetes's resource quantities, such as 500m or 2Gi."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache

_SCALES = {unit: Decimal(1000) ** power for power, unit in enumerate("num kMGTPE", -3)}
_SCALES |= {f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)}


def amounts(quantities: Mapping[str, str]) -> dict[str, int]:
    """Returns each in thousandths of its unit."""
    return {name: _thousandths(str(text)) for name, text in quantities.items()}


@lru_cache(maxsize=4096)
def _thousandths(text: str) -> int:
    number = re.sub(r"[a-zA-Z]+$", "", text)
    return math.ceil(Decimal(number) * _SCALES[text[len(number) :] or " "] * 1000)
