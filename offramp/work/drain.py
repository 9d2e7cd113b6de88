"""Taking a node out for a person to work on, and putting it back."""

from offramp.work.kind import WorkKind


class Drain(WorkKind):
    touches_host = False
    stays_out = True


class Returning(WorkKind):
    touches_host = False
    only_returns = True
