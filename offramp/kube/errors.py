"""The error raised when a request to the API server fails."""

from collections.abc import Sequence

from offramp.model.errors import RetryableError


class ApiError(RetryableError):
    """Status 0 means that there was no response, so the request may have been applied."""

    kind = "api"
    subject = "kubernetes"

    def __init__(
        self,
        status: int,
        cause: str,
        remedy: str = "",
        causes: Sequence[str] = (),
        retry_after: float | None = None,
        absent: bool = False,
        is_silent: bool = False,
    ) -> None:
        super().__init__(cause, remedy)
        self.status = status
        self.causes = causes
        self.retry_after = retry_after
        self.absent = absent
        """True only if Kubernetes itself reported NotFound. A 404 alone may come from a proxy."""
        self.is_down = is_silent or (status >= 500 and "etcd" in cause)
        """True if the API server did not answer, or could not read from etcd."""
