"""Errors meant for people. Each names the cause and the remedy, and carries its exit status."""


class OfframpError(Exception):
    exit_status = 1

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause.rstrip('.')}. {remedy}".strip())
        self.cause = cause
        self.remedy = remedy


class BadInput(OfframpError):
    exit_status = 2


class Refused(OfframpError):
    """Going on would be unsafe, and waiting would not help."""

    exit_status = 3


class Superseded(OfframpError):
    """What an operation pinned has been replaced, so it must not touch anything more."""


class RetryableError(OfframpError):
    """Something outside failed and may recover. An operation shows it as a blocker and retries."""

    kind = "error"
    subject = "offramp"
