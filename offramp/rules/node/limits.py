"""Which limits apply, and who set them. The operator's limits override the owner's."""

from collections.abc import Mapping

from offramp.model.controls import Control, SetTimeouts
from offramp.model.limits import AppliedLimits, InheritedLimits, Limits


def applied_limits(
    operator: Limits, inherited: InheritedLimits, earlier: Limits | None = None
) -> AppliedLimits:
    """Only a plan passes `earlier`, the limits of the earlier run that it would resume."""
    values, sources = {}, {}
    earlier = earlier or Limits()
    layers = {inherited.source: inherited.limits, "earlier run": earlier, "operator": operator}
    for name, field in Limits.model_fields.items():
        key = field.alias or name
        sources[key] = "default"
        for source, limits in layers.items():
            if (value := getattr(limits, name)) is not None:
                values[name], sources[key] = value, source
    return AppliedLimits(**values, sources=sources)


def setters(before: Mapping[str, Control], given: SetTimeouts) -> dict[str, Control]:
    """Returns who set each of the operator's limits, with the most recent last."""
    changed = {Limits.model_fields[name].alias or name: v for name, v in given.changes().items()}
    who = Control(by=given.by, reason=given.reason)
    kept = {key: control for key, control in before.items() if key not in changed}
    return kept | {key: who for key, value in changed.items() if value is not None}


def responsible_for(key: str, limits: AppliedLimits, set_by: Mapping[str, Control]) -> Control:
    """Forcing a drain takes both its timeout and `Force`, so the later setter is responsible."""
    keys = (key, "onDrainTimeout") if key == "drainTimeout" else (key,)
    operators = [control for each, control in set_by.items() if each in keys]
    return operators[-1] if operators else Control(by=limits.sources[key])
