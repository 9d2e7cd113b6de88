"""Getting off a connection to an API server that has lost its etcd member."""

import asyncio

import pytest
from aiohttp import web

from offramp.kube.pool import Pool


@pytest.fixture
async def balancer():
    """Its URL, and the numbers of the connections that lead to a server which hangs."""
    numbers, hanging = {}, set()

    async def answer(request):
        number = numbers.setdefault(request.transport, len(numbers))
        if number in hanging:
            await asyncio.Event().wait()
        return web.json_response(number)

    runner = web.ServerRunner(web.Server(answer, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}", hanging
    await runner.cleanup()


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
