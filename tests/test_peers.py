"""Telling whose a loopback connection is."""

import socket

import pytest

from offramp.local.peers import Peers, held_by_own_process
from tests.harness.other_user import their_socket


@pytest.fixture
def connect():
    with socket.create_server(("127.0.0.1", 0)) as server:
        accepted = []

        def connect(client, host="127.0.0.1"):
            client.connect((host, server.getsockname()[1]))
            accepted.append(server.accept())
            return accepted[-1][1], server.getsockname()

        yield connect
        for connection, _ in accepted:
            connection.close()


@pytest.mark.parametrize("is_owner", [Peers().is_owner, held_by_own_process])
def test_a_connection_is_the_owners_only_while_it_is_open(connect, is_owner):
    with socket.socket() as client:
        assert is_owner(*(ends := connect(client)))
    assert not is_owner(*ends)


def test_grpc_connects_from_an_ipv6_socket(connect):
    with socket.socket(socket.AF_INET6) as client:
        assert Peers().is_owner(*connect(client, "::ffff:127.0.0.1"))


def test_another_user_is_not_the_owner_with_the_owners_port_or_after_closing(connect):
    with socket.socket() as ours, their_socket() as theirs:
        (_, port), _ = connect(ours)
        theirs.bind(("127.0.0.2", port))
        assert not Peers().is_owner(*(ends := connect(theirs)))
    assert not Peers().is_owner(*ends)
