"""Choosing a port for a server that will bind it a moment later."""

import socket

from offramp.local.processes import free_port


def test_no_port_is_one_that_the_kernel_gives_to_connections():
    ports = [free_port(preferred=44157), *(free_port() for _ in range(20))]
    assert len(set(ports)) == len(ports) and max(ports) < 32768


def test_a_preferred_port_is_kept_unless_it_is_taken():
    port = free_port()
    assert free_port(preferred=port) == port
    with socket.create_server(("127.0.0.1", port)):
        assert free_port(preferred=port) != port
