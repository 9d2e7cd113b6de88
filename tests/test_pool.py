"""Getting off a connection to an API server that has lost its etcd member."""

import asyncio

import pytest
from aiohttp import web

from offramp.kube.connection.pool import Pool
from offramp.kube.errors import ApiError
from tests.harness.gateways import serving
from tests.harness.kubeconfigs import client, kubeconfig, save


@pytest.fixture
async def balancer():
    """Its URL, and the numbers of the connections that lead to a server which hangs."""
    numbers, hanging = {}, set()
    failed = set()

    async def answer(request):
        number = numbers.setdefault(request.transport, len(numbers))
        if -number in hanging - failed:  # This server fails one request before it hangs.
            failed.add(-number)
            return web.Response(status=500)
        if {number, -number} & hanging:
            await asyncio.Event().wait()
        return web.json_response(number, status=404 if request.path == "/absent" else 200)

    async with serving(answer) as url:
        yield url, hanging


@pytest.mark.timeout(30)
async def test_after_a_reset_only_a_new_connection_that_has_answered_is_used(balancer):
    url, hanging = balancer
    pool = Pool()

    async def get(session):
        async with session.get(url) as response:
            return await response.json()

    async def request():
        async with pool.session(get, reusable=True) as session:
            return await get(session)

    assert [await request(), await request()] == [0, 0]
    hanging |= {0, 1, 2}
    pool.reset()
    first, second = await request(), await request()
    assert first == second and first not in hanging
    await pool.close()


@pytest.fixture
async def kube(balancer, tmp_path):
    async with client(save(tmp_path / "config", kubeconfig({"server": balancer[0]}, {}))) as kube:
        yield kube


@pytest.mark.timeout(30)
async def test_an_error_from_a_server_whose_member_is_stopping_is_no_answer(balancer, kube):
    _, hanging = balancer
    assert await kube.request("GET", "/version") == 0
    hanging.add(-1)
    kube.reconnect()
    assert await kube.request("GET", "/version") > 1


@pytest.mark.timeout(30)
async def test_a_connection_that_has_answered_is_kept_when_an_object_is_not_found(kube):
    kube.reconnect()
    connection = await kube.request("GET", "/version")
    with pytest.raises(ApiError, match="404"):
        await kube.request("GET", "/absent")
    assert await kube.request("GET", "/version") == connection
