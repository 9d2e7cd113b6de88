"""Stands between a worker and everything that it changes, to strike at the worst moments."""

import asyncio
import inspect
import re
import sys
from contextlib import suppress
from datetime import timedelta

import aiohttp
from aiohttp import web
from temporalio.api.failure.v1 import Failure
from temporalio.api.workflowservice.v1 import RespondActivityTaskFailedByIdRequest
from temporalio.service import RPCError

from offramp.kube.api import Kube
from offramp.kube.connection.credentials import Kubeconfig
from offramp.local.running import run

# What differs between two tries at the same effect.
_INCIDENTAL = re.compile(
    r'"resourceVersion": "\d+"|[0-9a-f-]{36}|\d{4}-\d\d-\d\dT[\d:.]+Z|\b[a-z]+-[0-9a-f]{6}\b'
    r'|seconds\\":[\d.]+'
)
_RELAY = """import sys, urllib.request
answer = urllib.request.urlopen(sys.argv[1], "\\n".join(sys.argv[2:]).encode()).read().decode()
sys.exit(answer or 0)"""


class Trap:
    """`before` and `after` are told of each effect. If one says yes, the worker hears nothing."""

    def __init__(self, world):
        self._world = world
        self.landed = []
        self.before = self.after = lambda effect: False
        self.expire_watches = 0
        self.turned_away = None
        """Give it a set, and each eviction is noted there and told to come back in an hour."""
        self.stale_cache = False
        """The API server's cache knows no pod, and its watches of them say nothing."""

    async def set(self):
        world, infra = self._world, self._world.lab.infra
        self._kube = Kube(Kubeconfig(infra.kubeconfig))
        world.stack.push_async_callback(self._kube.close)
        app = web.Application()
        app.router.add_post("/etcdctl", self._etcd)
        app.router.add_route("*", "/{path:.*}", self._kubernetes)
        await (
            runner := web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        ).setup()
        world.stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        kubeconfig = world.kubeconfig("trapped", token="none")
        kubeconfig.write_text(
            kubeconfig.read_text().replace(f"https://{infra.address}:{infra.api_port}", url)
        )
        (world.folder / "relay.py").write_text(_RELAY)
        self._etcdctl = str(world.lab.programs["etcdctl"])
        changes = f"exec {sys.executable} -IS {world.folder}/relay.py {url}/etcdctl"
        script = f'case "$*" in *move-leader*|*"member remove"*) {changes} "$@";; esac; '
        script += f'exec {self._etcdctl} "$@"'
        answer = world.lab.cloud.answer
        world.lab.cloud.answer = lambda request: self._provider(answer, request)
        command = ["sh", "-c", script, "-", *world.etcdctl_flags("{host}")]
        await world.configure(kubeconfig=str(kubeconfig), etcd={"command": command})
        return self

    async def _through(self, effect, do):
        effect = _INCIDENTAL.sub("…", effect)
        if await _settled(self.before(effect)):
            return None
        answer = await do()
        self.landed.append(effect)
        return None if await _settled(self.after(effect)) else answer

    async def _provider(self, answer, request):
        if request["action"] in ("status", "needsReboot"):
            return await answer(request)
        return await self._through(
            f"provider {request['action']} {request['node']}", lambda: answer(request)
        ) or (1, {})

    async def _etcd(self, request):
        words = (await request.text()).split("\n")
        effect = "etcd " + " ".join(word for word in words if not word.startswith("--"))
        finished = await self._through(
            effect, lambda: run([self._etcdctl, *words], self._world.folder, timedelta(seconds=20))
        )
        return web.Response(
            body=b"lost" if finished is None else finished.stderr if finished.status else b""
        )

    async def _kubernetes(self, request):
        body = await request.text()
        if "watch" in request.query and self.expire_watches:
            self.expire_watches -= 1
            return web.Response(text='{"type": "ERROR", "object": {"code": 410, "metadata": {}}}\n')
        if self.turned_away is not None and request.path.endswith("/eviction"):
            self.turned_away.add(request.path)
            return web.Response(status=429, headers={"Retry-After": "3600"})
        if (
            self.stale_cache
            and request.path == "/api/v1/pods"
            and "resourceVersion" in request.query
        ):
            if "watch" in request.query:
                await web.StreamResponse().prepare(request)
                await asyncio.Event().wait()
            return web.json_response({"metadata": {"resourceVersion": "1"}, "items": []})
        headers = {
            name: request.headers[name] for name in ("Content-Type",) if name in request.headers
        }
        async with self._kube.connection(headers) as (session, server, access):

            async def forward():
                timeout = aiohttp.ClientTimeout()
                return await session.request(
                    request.method,
                    server + request.raw_path,
                    data=body or None,
                    timeout=timeout,
                    **access,
                )

            if request.method == "GET" or request.path.endswith(("/events", "/status")):
                upstream = await forward()
            elif (
                upstream := await self._through(f"{request.method} {request.path} {body}", forward)
            ) is None:
                return web.Response(status=504)
            async with upstream:
                response = web.StreamResponse(status=upstream.status)
                await response.prepare(request)
                with suppress(aiohttp.ClientError, ConnectionError):
                    async for chunk in upstream.content.iter_any():
                        await response.write(chunk)
                return response


async def _settled(value):
    return await value if inspect.isawaitable(value) else value


async def declare_dead(world):
    """Spares the wait for a killed worker's heartbeats to time out. Temporal does the same then."""
    async for each in world.temporal.list_workflows("ExecutionStatus = 'Running'"):
        described = await world.temporal.get_workflow_handle(each.id).describe()
        for pending in described.raw_description.pending_activities:
            request = RespondActivityTaskFailedByIdRequest(
                namespace="default",
                workflow_id=each.id,
                activity_id=pending.activity_id,
                failure=Failure(message="dead"),
            )
            request.failure.application_failure_info.type = "WorkerKilled"
            with suppress(RPCError):
                await world.temporal.workflow_service.respond_activity_task_failed_by_id(request)
