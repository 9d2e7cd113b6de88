"""etcd's errors, classified by their text because their gRPC codes vary by version."""

from enum import Enum, auto

from offramp.model.errors import RetryableError

SILENT = "does not answer"
LEADER_CHANGED = "leader changed"


class EtcdErrorKind(Enum):
    NOT_NOW = auto()
    """The request was refused and not applied. Check etcd again, then retry."""
    GONE = auto()
    UNKNOWN = auto()
    """The request may have been applied. List the members before repeating it."""
    NEEDS_A_PERSON = auto()


_KINDS_BY_PHRASE = {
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
    "mvcc: required revision has been compacted": EtcdErrorKind.GONE,
    "no leader": EtcdErrorKind.UNKNOWN,
    "not leader": EtcdErrorKind.UNKNOWN,
    LEADER_CHANGED: EtcdErrorKind.UNKNOWN,
    "bad leader transferee": EtcdErrorKind.UNKNOWN,
    "request timed out, leader transfer took too long": EtcdErrorKind.UNKNOWN,
    "request timed out": EtcdErrorKind.UNKNOWN,
    "server stopped": EtcdErrorKind.UNKNOWN,
}


class EtcdError(RetryableError):
    kind = "etcd"
    subject = "etcd"


class NotPermitted(EtcdError):
    """RBAC denies these credentials access to etcd's pods. The Offramp service may have it."""


class EtcdRequestError(EtcdError):
    def __init__(
        self, cause: str, fault: EtcdErrorKind = EtcdErrorKind.UNKNOWN, remedy: str = ""
    ) -> None:
        super().__init__(cause, remedy)
        self.fault = fault


def read_error(text: str, otherwise: str) -> EtcdRequestError:
    """Quotes only known phrases, because `text` may be the output of any command."""
    for phrase, fault in _KINDS_BY_PHRASE.items():
        if f"etcdserver: {phrase}" in text:
            remedy = ""
            if phrase == "unhealthy cluster":
                remedy = "This is normal for five seconds after a member starts."
            elif fault is EtcdErrorKind.NEEDS_A_PERSON:
                remedy = "Check etcd's members, alarms and roles with etcdctl."
            return EtcdRequestError(f"etcd says: {phrase}", fault, remedy)
    return EtcdRequestError(otherwise)
