"""Which limit applies: the operator's, else the owner's, else none."""

from offramp.model.limits import AppliedLimits, Inherited, Limits


def applied_limits(operator: Limits, inherited: Inherited) -> AppliedLimits:
    values, sources = {}, {}
    for name, field in Limits.model_fields.items():
        key = field.alias or name
        sources[key] = "default"
        for source, limits in ((inherited.source, inherited.limits), ("operator", operator)):
            if (value := getattr(limits, name)) is not None:
                values[name], sources[key] = value, source
    return AppliedLimits(**values, sources=sources)
