"""Measurements, and the targets that they are held to."""

import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class Figures:
    samples: dict[tuple[str, str], list[float]] = field(default_factory=lambda: defaultdict(list))
    verdicts: list[tuple[str, str, str]] = field(default_factory=list)

    def add(self, what: str, value: float, unit: str = "s") -> None:
        self.samples[what, unit].append(value)
        print(f"  {what}: {_number(value)} {unit}", file=sys.stderr, flush=True)

    def __getitem__(self, what: str) -> float:
        """The median."""
        (values,) = (values for (name, _), values in self.samples.items() if name == what)
        return statistics.median(values)

    def at_most(self, what: str, value: float, limit: float, unit: str = "") -> None:
        self._judge(f"{what}: at most {limit:g} {unit}", value, unit, value <= limit)

    def at_least(self, what: str, value: float, limit: float, unit: str = "") -> None:
        self._judge(f"{what}: at least {limit:g} {unit}", value, unit, value >= limit)

    def _judge(self, target: str, value: float, unit: str, met: bool) -> None:
        measured = f"{_number(value)} {unit}".strip()
        self.verdicts.append((target.strip(), measured, "met" if met else "**missed**"))

    def __str__(self) -> str:
        """As Markdown, for the manual."""
        lines = ["| Measured | Median | Range | Runs |", "|---|---|---|---|"]
        for (what, unit), values in self.samples.items():
            median = f"{_number(statistics.median(values))} {unit}".strip()
            spread = f"{_number(min(values))} to {_number(max(values))}" if values[1:] else ""
            lines.append(f"| {what} | {median} | {spread} | {len(values)} |")
        lines += ["", "| Target | Result | |", "|---|---|---|"]
        return "\n".join(lines + [f"| {' | '.join(verdict)} |" for verdict in self.verdicts])


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
