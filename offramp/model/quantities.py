"""Kubernetes's resource quantities, such as 500m or 2Gi."""

import math
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache


def amounts(quantities: Mapping[str, str]) -> dict[str, int]:
    """Returns each in thousandths of its unit."""
    return {name: _thousandths(str(text)) for name, text in quantities.items()}


@lru_cache(maxsize=4096)
def _thousandths(text: str) -> int:
    # The package takes a third of a second to import, and only a plan that moves pods needs it.
    from kubernetes.utils import parse_quantity

    amount: Decimal = parse_quantity(text)
    return math.ceil(amount * 1000)
