"""A write waits for admission webhooks, but not for an API server that has hung."""

import asyncio
from types import SimpleNamespace

import pytest
from aiohttp import web

from offramp.kube import resources as r
from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from tests.harness.gateways import serving
from tests.harness.kubeconfigs import client, kubeconfig, save
from tests.harness.waiting import eventually

pytestmark = pytest.mark.timeout(30)


@pytest.fixture
async def api(tmp_path, monkeypatch):
    """Its writes wait until they are admitted, and the usual timeout is half a second."""
    *others, _, brief = Kube.request.__defaults__
    monkeypatch.setattr(Kube.request, "__defaults__", (*others, 0.5, brief))
    api = SimpleNamespace(admitted=asyncio.Event(), has_hung=False, reads=0)

    async def answer(request):
        api.reads += request.method == "GET"
        if request.method != "GET" or api.has_hung:
            await api.admitted.wait()
        return web.json_response({"answered": True})

    async with (
        serving(answer) as url,
        client(save(tmp_path / "config", kubeconfig({"server": url}, {}))) as api.kube,
    ):
        yield api


async def overdue_cordon(api):
    write = asyncio.create_task(api.kube.patch(r.NODES, "a", {"spec": {"unschedulable": True}}))
    await eventually(lambda: api.reads > 1 or write.done())
    return write


async def test_a_write_waits_while_reads_are_answered(api):
    write = await overdue_cordon(api)
    api.admitted.set()
    assert await write == {"answered": True}


async def test_a_write_ends_once_reads_hang(api):
    write = await overdue_cordon(api)
    api.has_hung = True
    with pytest.raises(ApiError, match="does not answer"):
        await write


async def test_an_overdue_write_ends_once_its_connection_is_abandoned(api):
    write = await overdue_cordon(api)
    api.kube.reconnect()
    with pytest.raises(ApiError, match="does not answer"):
        await write


@pytest.mark.parametrize(
    "write",
    [
        lambda kube: kube.create(r.LEASES, {"metadata": {"namespace": r.SYSTEM}}),
        lambda kube: kube.patch(r.LEASES, "lock", {}, r.SYSTEM),
        lambda kube: kube.delete(r.LEASES, "lock", r.SYSTEM),
        lambda kube: kube.patch(r.ETCD_MEMBERS, "a", {"spec": {"leave": True}}),
        lambda kube: kube.patch(
            r.NODES, "a", {"metadata": {"annotations": {"etcd.k3s.cattle.io/remove": "true"}}}
        ),
    ],
)
async def test_a_lease_and_a_request_to_leave_etcd_are_not_waited_for(api, write):
    with pytest.raises(ApiError, match="does not answer"):
        await write(api.kube)
    assert api.reads == 0
