import pytest

from offramp.etcd.errors import Fault, read_error


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        ("unhealthy cluster", Fault.NOT_NOW),
        ("too many requests", Fault.NOT_NOW),
        ("rpc not supported for learner", Fault.NOT_NOW),
        ("can only promote a learner member which is in sync with leader", Fault.NOT_NOW),
        ("member not found", Fault.GONE),
        ("not leader", Fault.UNKNOWN),
        ("bad leader transferee", Fault.UNKNOWN),
        ("request timed out, leader transfer took too long", Fault.UNKNOWN),
        ("re-configuration failed due to not enough started members", Fault.NEEDS_A_PERSON),
        ("permission denied", Fault.NEEDS_A_PERSON),
        ("corrupt cluster", Fault.NEEDS_A_PERSON),
        ("mvcc: database space exceeded", Fault.NEEDS_A_PERSON),
        ("no leader", Fault.UNKNOWN),
        ("leader changed", Fault.UNKNOWN),
        ("server stopped", Fault.UNKNOWN),
        ("request timed out", Fault.UNKNOWN),
        ("request timed out, possibly due to previous leader failure", Fault.UNKNOWN),
        ("request timed out, possibly due to connection lost", Fault.UNKNOWN),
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
    assert (error.fault, error.cause) == (Fault.UNKNOWN, "it failed")
