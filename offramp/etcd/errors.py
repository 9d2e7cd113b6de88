"""etcd's refusals, told apart by their text, because their gRPC codes vary by version."""

from enum import Enum, auto

from offramp.model.errors import Trouble


class Fault(Enum):
    NOT_NOW = auto()
    """Refused and not applied: look again, then retry."""
    GONE = auto()
    UNKNOWN = auto()
    """It may have been applied: list the members before repeating it."""
    NEEDS_A_PERSON = auto()


_FAULTS = {
    "unhealthy cluster": Fault.NOT_NOW,
    "too many requests": Fault.NOT_NOW,
    "rpc not supported for learner": Fault.NOT_NOW,
    "can only promote a learner member which is in sync with leader": Fault.NOT_NOW,
    "member not found": Fault.GONE,
    "re-configuration failed due to not enough started members": Fault.NEEDS_A_PERSON,
    "permission denied": Fault.NEEDS_A_PERSON,
    "user name is empty": Fault.NEEDS_A_PERSON,
    "corrupt cluster": Fault.NEEDS_A_PERSON,
    "mvcc: database space exceeded": Fault.NEEDS_A_PERSON,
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


class EtcdTrouble(Trouble):
    kind = "etcd"
    subject = "etcd"


class NotPermitted(EtcdTrouble):
    """Kubernetes denies these credentials the way to etcd. A worker's may have it."""


class EtcdError(EtcdTrouble):
    def __init__(self, cause: str, fault: Fault = Fault.UNKNOWN, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.fault = fault


def read_error(text: str, otherwise: str) -> EtcdError:
    """Only phrases that we know are repeated: `text` may be any command's output."""
    for phrase, fault in (_FAULTS | dict.fromkeys(_OF_UNKNOWN_OUTCOME, Fault.UNKNOWN)).items():
        if f"etcdserver: {phrase}" in text:
            remedy = ""
            if phrase == "unhealthy cluster":
                remedy = "This is normal for five seconds after a member starts."
            elif fault is Fault.NEEDS_A_PERSON:
                remedy = "Check etcd's members, alarms and roles with etcdctl."
            return EtcdError(f"etcd says: {phrase}", fault, remedy)
    return EtcdError(otherwise)
