"""Errors shown to users. Each has a cause, a remedy and an exit status."""


class OfframpError(Exception):
    exit_status = 1

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause.rstrip('.')}. {remedy}".strip())
        self.cause = cause
        self.remedy = remedy


class BadInput(OfframpError):
    exit_status = 2


class NotConfigured(BadInput):
    """A provider or an action was named that offramp.yaml does not have."""


class NoSuchTarget(BadInput):
    def __init__(self, target: str, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.target = target


class Refused(OfframpError):
    """Going on would be unsafe, and waiting would not help."""

    exit_status = 3


class Superseded(OfframpError):
    """Something that the operation identified by ID was replaced, so it must change no more."""


class TakenOver(Superseded):
    """A removal has taken a maintenance's node, which ends the maintenance as an abort would."""


class RetryableError(OfframpError):
    """An external call failed and may recover. An operation shows it as a blocker and retries."""

    kind = "error"
    subject = "offramp"
