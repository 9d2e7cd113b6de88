"""Lists that reuse what they have parsed, and watches whose API server has gone."""

import asyncio
from contextlib import ExitStack

import pytest
from aiohttp import web

from offramp.kube import parse, watch
from offramp.kube.errors import ApiError
from offramp.kube.pods import pods_on
from offramp.kube.resources import NODES
from offramp.kube.watch import Scope, Watches
from tests.harness.gateways import serving
from tests.harness.kubeconfigs import client, kubeconfig, save


class Server:
    def __init__(self):
        self.items = []
        self.watched = asyncio.Queue()

    async def answer(self, request):
        if "watch" not in request.query:
            items = {} if self.items is None else {"items": self.items}
            return web.json_response({"metadata": {"resourceVersion": "1"}} | items)
        await web.StreamResponse().prepare(request)
        self.watched.put_nowait(request.query.get("fieldSelector", "nodes"))
        return await asyncio.Event().wait()


@pytest.fixture
def server():
    return Server()


@pytest.fixture
async def kube(server, tmp_path):
    async with (
        serving(server.answer) as url,
        client(save(tmp_path / "config", kubeconfig({"server": url}, {}))) as kube,
    ):
        yield kube


def node(name, **spec):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": "7"}, "spec": spec}


async def test_a_list_reuses_only_what_has_not_changed_even_under_the_same_version(server, kube):
    """After a restore of etcd, a resourceVersion can come round again."""
    scope = Scope(NODES, parse.node, reuses_items=True)
    server.items = [node("a"), node("b"), node("c")]
    a, b, _ = await scope.fetch(kube)
    server.items = [node("a"), node("b", unschedulable=True)]
    same, changed = await scope.fetch(kube)
    assert same is a
    assert (b.cordoned, changed.cordoned) == (False, True)


async def test_an_answer_with_no_items_is_not_taken_for_an_empty_list(server, kube):
    server.items = None
    with pytest.raises(ApiError, match="did not answer as an API server would"):
        await pods_on("a").fetch(kube)


@pytest.mark.timeout(30)
async def test_a_watch_of_one_nodes_pods_comes_back_last_unless_it_is_read(
    server, kube, monkeypatch
):
    monkeypatch.setattr(watch, "_UNREAD_SPREAD", 10**9)
    watches = Watches(kube)
    with ExitStack() as stack:
        scopes = Scope(NODES, parse.node), pods_on("idle"), pods_on("busy")
        *_, busy = [stack.enter_context(watches.listen(each, asyncio.Event())) for each in scopes]
        for each in scopes:
            await server.watched.get()
            with watches.listen(each, asyncio.Event()) as informer:
                await informer.items()
        kube.reconnect()
        assert await server.watched.get() == "nodes"
        await busy.items()
        assert await server.watched.get() == "spec.nodeName=busy"
        assert server.watched.empty()
    await watches.close()
