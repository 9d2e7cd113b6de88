"""How a call to the API server fails."""

from collections.abc import Sequence

from offramp.model.errors import RetryableError


class ApiError(RetryableError):
    """Status 0 means that no answer came, so the request may or may not have landed."""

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
    ) -> None:
        super().__init__(cause, remedy)
        self.status = status
        self.causes = causes
        self.retry_after = retry_after
        self.absent = absent
        """Kubernetes itself said so. A proxy's 404 proves nothing."""
