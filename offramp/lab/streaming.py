"""A simulated kubelet's exec and port-forward endpoints, which lead to the machine's real etcd."""

import asyncio
import json
import ssl
import struct
from datetime import timedelta

import aiohttp
from aiohttp import web

from offramp.lab.machine import Machine
from offramp.lab.manifests import files_in_etcd_pod
from offramp.local import programs
from offramp.local.running import run

_PROTOCOLS = ("v4.channel.k8s.io",)


async def serve_streams(machine: Machine) -> web.AppRunner:
    infra = machine.infra
    etcdctl = str((await programs.provide(programs.ETCD))["etcdctl"])
    # etcdctl runs outside any pod, so the pod's paths and loopback URL need translating.
    from_pod = files_in_etcd_pod(machine) | {"https://127.0.0.1:2379": machine.client_url}

    async def execute(request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(protocols=_PROTOCOLS)
        await socket.prepare(request)
        program, *arguments = request.query.getall("command")
        missing = f"{program}: executable file not found in $PATH"
        status = {"status": "Failure", "reason": "InternalError", "message": missing}
        if program in machine.programs_in_etcd_pod:
            parts = (argument.partition("=") for argument in arguments)
            words = [flag + equals + from_pod.get(value, value) for flag, equals, value in parts]
            finished = await run([etcdctl, *words], machine.folder, timedelta(seconds=30))
            failure = {"status": "Failure", "reason": "NonZeroExitCode"}
            status = {"status": "Success"} if finished.status == 0 else failure
            if not socket.closed:
                await socket.send_bytes(b"\1" + finished.stdout)
                await socket.send_bytes(b"\2" + finished.stderr)
        if not socket.closed:
            await socket.send_bytes(b"\3" + json.dumps(status).encode())
        return socket

    async def forward(request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(protocols=_PROTOCOLS)
        await socket.prepare(request)
        port = int(request.query["port"])
        for channel in (0, 1):
            await socket.send_bytes(struct.pack("<BH", channel, port))
        try:
            if port != 2379:
                raise ConnectionRefusedError
            reader, writer = await asyncio.open_connection(machine.address, infra.etcd_port)
        except OSError:
            await socket.send_bytes(b"\1connection refused")
            return socket

        async def relay() -> None:
            while data := await reader.read(1 << 15):
                await socket.send_bytes(b"\0" + data)
            await socket.close()

        relay_task = asyncio.create_task(relay())
        try:
            async for frame in socket:
                if frame.type is aiohttp.WSMsgType.BINARY:
                    writer.write(frame.data[1:])
        finally:
            relay_task.cancel()
            writer.close()
            await asyncio.gather(relay_task, return_exceptions=True)
        return socket

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=infra.kube_ca.cert)
    tls.load_cert_chain(machine.serving.cert, machine.serving.key)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    app = web.Application()
    app.router.add_get("/exec/kube-system/{pod:etcd-[^/]+}/etcd", execute)
    app.router.add_get("/portForward/kube-system/{pod:etcd-[^/]+}", forward)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, machine.address, infra.kubelet_port, ssl_context=tls).start()
    return runner
