import pytest

from offramp.etcd.errors import EtcdErrorKind, read_error


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        ("unhealthy cluster", EtcdErrorKind.NOT_NOW),
        ("too many requests", EtcdErrorKind.NOT_NOW),
        ("rpc not supported for learner", EtcdErrorKind.NOT_NOW),
        ("can only promote a learner member which is in sync with leader", EtcdErrorKind.NOT_NOW),
        ("member not found", EtcdErrorKind.GONE),
        ("not leader", EtcdErrorKind.UNKNOWN),
        ("bad leader transferee", EtcdErrorKind.UNKNOWN),
        ("request timed out, leader transfer took too long", EtcdErrorKind.UNKNOWN),
        ("re-configuration failed due to not enough started members", EtcdErrorKind.NEEDS_A_PERSON),
        ("permission denied", EtcdErrorKind.NEEDS_A_PERSON),
        ("corrupt cluster", EtcdErrorKind.NEEDS_A_PERSON),
        ("mvcc: database space exceeded", EtcdErrorKind.NEEDS_A_PERSON),
        ("no leader", EtcdErrorKind.UNKNOWN),
        ("leader changed", EtcdErrorKind.UNKNOWN),
        ("server stopped", EtcdErrorKind.UNKNOWN),
        ("request timed out", EtcdErrorKind.UNKNOWN),
        ("request timed out, possibly due to previous leader failure", EtcdErrorKind.UNKNOWN),
        ("request timed out, possibly due to connection lost", EtcdErrorKind.UNKNOWN),
    ],
)
def test_a_refusal_is_known_by_its_text_wherever_it_stands(message, fault):
    error = read_error(f"token=hunter2\nError: etcdserver: {message}\n", "it failed")
    assert error.fault is fault
    assert error.cause.startswith(f"etcd says: {message.partition(',')[0]}")
    assert "hunter2" not in str(error)


@pytest.mark.parametrize(
    "text",
    [
        # Offramp neither adds nor promotes members, so these three get the cautious reading.
        "etcdserver: can only promote a learner member",
        "etcdserver: too many learner members in cluster",
        "etcdserver: Peer URLs already exists",
        "ssh: permission denied",
        "member not found",
        "",
    ],
)
def test_any_other_text_is_not_repeated_and_leaves_the_outcome_unknown(text):
    error = read_error(text, "it failed")
    assert (error.fault, error.cause) == (EtcdErrorKind.UNKNOWN, "it failed")
