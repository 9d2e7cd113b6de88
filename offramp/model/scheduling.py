"""What a pod needs from a node, as far as Offramp models the scheduler."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from offramp.model.kubernetes import Pod, Taint
from offramp.model.selector import Selector


@dataclass(frozen=True, slots=True)
class Toleration:
    key: str = ""
    value: str | None = None
    """None tolerates any value."""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        is_same = self.key in ("", taint.key) and self.value in (None, taint.value)
        return is_same and self.effect in ("", taint.effect)


@dataclass(frozen=True, slots=True)
class Needs:
    pod: Pod
    requests: Mapping[str, int] = field(default_factory=dict)
    """The amounts are in thousandths of each resource's unit. One of them is `pods`."""
    node_selector: Mapping[str, str] = field(default_factory=dict)
    affinity: tuple[Selector, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    host_ports: frozenset[str] = frozenset()
    priority: int = 0
    unmodelled: str = ""
    """If set, a constraint that the pod has and Offramp does not model."""
