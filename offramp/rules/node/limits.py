"""Which limit applies: the operator's, else the owner's, else none. And who answers for it."""

from collections.abc import Mapping

from offramp.model.controls import Control, SetTimeouts
from offramp.model.limits import AppliedLimits, InheritedLimits, Limits


def applied_limits(
    operator: Limits, inherited: InheritedLimits, earlier: Limits | None = None
) -> AppliedLimits:
    """`earlier` is for a plan: the limits that a run which it takes up had been given."""
    values, sources = {}, {}
    layers = {
        inherited.source: inherited.limits,
        "earlier run": earlier or Limits(),
        "operator": operator,
    }
    for name, field in Limits.model_fields.items():
        key = field.alias or name
        sources[key] = "default"
        for source, limits in layers.items():
            if (value := getattr(limits, name)) is not None:
                values[name], sources[key] = value, source
    return AppliedLimits(**values, sources=sources)


def setters(before: Mapping[str, Control], given: SetTimeouts) -> dict[str, Control]:
    """Who gave each of the operator's limits, the latest last."""
    changed = {Limits.model_fields[name].alias or name: v for name, v in given.changes().items()}
    who = Control(by=given.by, reason=given.reason)
    kept = {key: control for key, control in before.items() if key not in changed}
    return kept | {key: who for key, value in changed.items() if value is not None}


def responsible_for(key: str, limits: AppliedLimits, set_by: Mapping[str, Control]) -> Control:
    """A drain is forced by its limit and by `Force` together, so the later word counts."""
    keys = (key, "onDrainTimeout") if key == "drainTimeout" else (key,)
    operators = [control for each, control in set_by.items() if each in keys]
    return operators[-1] if operators else Control(by=limits.sources[key])
