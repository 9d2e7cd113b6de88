import pytest

from offramp.etcd.errors import Fault, alarms_against, read_error


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        ("unhealthy cluster", Fault.NOT_NOW),
        ("too many requests", Fault.NOT_NOW),
        ("rpc not supported for learner", Fault.NOT_NOW),
        ("can only promote a learner member which is in sync with leader", Fault.NOT_NOW),
        ("member not found", Fault.GONE),
        ("not leader", Fault.WRONG_LEADER),
        ("bad leader transferee", Fault.WRONG_LEADER),
        ("request timed out, leader transfer took too long", Fault.WRONG_LEADER),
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


@pytest.mark.parametrize(
    ("error", "alarms"),
    [
        ("memberID:10 alarm:NOSPACE ", ["NOSPACE"]),
        ("memberID:11 alarm:NOSPACE ", []),
        ("alarm:CORRUPT ", ["CORRUPT"]),  # etcd leaves out an ID of zero.
        ("memberID:99 alarm:NOSPACE ", ["NOSPACE"]),  # It outlived the member that raised it.
        ("etcdserver: no leader", []),
    ],
)
def test_an_alarm_counts_against_its_member_or_else_against_all(error, alarms):
    assert alarms_against("a", {"a", "b"}, [error]) == alarms
