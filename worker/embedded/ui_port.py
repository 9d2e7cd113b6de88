"""The embedded Temporal's published UI, for its owner alone, with their controls signed."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from urllib.parse import unquote

import aiohttp
from aiohttp import web
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError
from temporalio.api.common.v1 import Header, Payloads
from yarl import URL

from offramp.local.peers import Peers
from offramp.local.relay import Connect, listen, relay
from worker.embedded.controls import HEADER, Signer

_CONTROL = re.compile(r"/api/v1/namespaces/[^/]+/workflows/(.+)/(signal|update)/([^/]+)")
# A web page can point a name of its own at loopback, and would then act as the browser's user.
_LOOPBACK = {"127.0.0.1", "localhost", "::1"}
_OF_ONE_CONNECTION = {"connection", "content-length", "transfer-encoding"}


@asynccontextmanager
async def serving_ui(port: int, server_port: int, signer: Signer) -> AsyncIterator[None]:
    async with AsyncExitStack() as cleanup:
        session = aiohttp.ClientSession(
            auto_decompress=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=["Accept-Encoding"],
        )
        await cleanup.enter_async_context(session)
        ways: list[Connect] = []
        forward = partial(_forward, session, server_port, signer)
        for path, handler in (("ui-owner.sock", forward), ("ui-others.sock", _refuse)):
            server = web.Server(handler, access_log=None, handler_cancellation=True)
            runner = web.ServerRunner(server, shutdown_timeout=0.1)
            await runner.setup()
            cleanup.push_async_callback(runner.cleanup)
            await web.UnixSite(runner, path).start()
            ways.append(partial(asyncio.open_unix_connection, path))
        cleanup.callback((await relay(listen(port), Peers(), *ways)).close)
        yield


async def _refuse(request: web.BaseRequest) -> web.Response:
    return web.Response(status=403, text="This embedded Temporal belongs to another user.\n")


async def _forward(
    session: aiohttp.ClientSession, port: int, signer: Signer, request: web.BaseRequest
) -> web.Response:
    if request.url.host not in _LOOPBACK:
        return web.Response(status=403, text="Open this page at 127.0.0.1 or localhost.\n")
    body = await request.read()
    if control := _CONTROL.fullmatch(request.rel_url.raw_path):
        with suppress(ValueError, AttributeError, ParseError):  # Temporal says what is wrong.
            body = _signed(body, signer, *map(unquote, control.groups()))
    url = URL(f"http://127.0.0.1:{port}{request.rel_url.raw_path_qs}", encoded=True)
    headers = [(k, v) for k, v in request.headers.items() if k.lower() not in _OF_ONE_CONNECTION]
    try:
        async with session.request(
            request.method, url, headers=headers, data=body or None, allow_redirects=False
        ) as answer:
            kept = [
                each for each in answer.headers.items() if each[0].lower() not in _OF_ONE_CONNECTION
            ]
            return web.Response(status=answer.status, headers=kept, body=await answer.read())
    except aiohttp.ClientError:
        return web.Response(status=502, text="The embedded Temporal does not answer.\n")


def _signed(body: bytes, signer: Signer, workflow_id: str, kind: str, name: str) -> bytes:
    request = json.loads(body)
    holder = request if kind == "signal" else request.get("request").get("input")
    given = ParseDict(holder.get("input" if kind == "signal" else "args") or {}, Payloads())
    header = Header(fields={HEADER: signer.sign(workflow_id, name, given.payloads)})
    holder["header"] = MessageToDict(header)
    return json.dumps(request).encode()
