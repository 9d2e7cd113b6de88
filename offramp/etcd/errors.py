"""etcd's refusals, told apart by their text, because their gRPC codes vary by version."""

from enum import Enum, auto

from offramp.model.errors import RetryableError


class EtcdErrorKind(Enum):
    NOT_NOW = auto()
    """Refused and not applied: look again, then retry."""
    GONE = auto()
    UNKNOWN = auto()
    """It may have been applied: list the members before repeating it."""
    NEEDS_A_PERSON = auto()


_FAULTS = {
    "unhealthy cluster": EtcdErrorKind.NOT_NOW,
    "too many requests": EtcdErrorKind.NOT_NOW,
    "rpc not supported for learner": EtcdErrorKind.NOT_NOW,
    "can only promote a learner member which is in sync with leader": EtcdErrorKind.NOT_NOW,
    "member not found": EtcdErrorKind.GONE,
    "re-configuration failed due to not enough started members": EtcdErrorKind.NEEDS_A_PERSON,
    "permission denied": EtcdErrorKind.NEEDS_A_PERSON,
    "user name is empty": EtcdErrorKind.NEEDS_A_PERSON,
    "corrupt cluster": EtcdErrorKind.NEEDS_A_PERSON,
    "mvcc: database space exceeded": EtcdErrorKind.NEEDS_A_PERSON,
}
_OF_UNKNOWN_OUTCOME = (
    "no leader",
    "not leader",
    "leader changed",
    "bad leader transferee",
    "request timed out, leader transfer took too long",
    "request timed out",
    "server stopped",
)


class EtcdError(RetryableError):
    kind = "etcd"
    subject = "etcd"


class NotPermitted(EtcdError):
    """Kubernetes denies these credentials the way to etcd. A worker's may have it."""


class EtcdRequestError(EtcdError):
    def __init__(
        self, cause: str, fault: EtcdErrorKind = EtcdErrorKind.UNKNOWN, remedy: str = ""
    ) -> None:
        super().__init__(cause, remedy)
        self.fault = fault


def read_error(text: str, otherwise: str) -> EtcdRequestError:
    """Only phrases that we know are repeated: `text` may be any command's output."""
    for phrase, fault in (
        _FAULTS | dict.fromkeys(_OF_UNKNOWN_OUTCOME, EtcdErrorKind.UNKNOWN)
    ).items():
        if f"etcdserver: {phrase}" in text:
            remedy = ""
            if phrase == "unhealthy cluster":
                remedy = "This is normal for five seconds after a member starts."
            elif fault is EtcdErrorKind.NEEDS_A_PERSON:
                remedy = "Check etcd's members, alarms and roles with etcdctl."
            return EtcdRequestError(f"etcd says: {phrase}", fault, remedy)
    return EtcdRequestError(otherwise)
