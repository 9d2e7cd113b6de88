"""What may stand between a client and an API server: proxies, a gateway and an OIDC issuer.

Each listens on loopback and leads to one fixed address, whatever it is asked for.
"""

import asyncio
import base64
import json
import ssl
import time
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from offramp.lab.pki import Pair


def issue(path, signer=None, name="", seconds=3600, authority=False):
    """Writes a certificate for an administrator or a loopback server, or one for an authority."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = issuer = x509.Name.from_rfc4514_string(f"CN={name or path.name},O=system:masters")
    signing_key = key
    if signer:
        issuer = x509.load_pem_x509_certificate(signer.cert.read_bytes()).subject
        signing_key = serialization.load_pem_private_key(signer.key.read_bytes(), None)
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ip_address("127.0.0.1"))]
    certificate = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(seconds=seconds))
        .add_extension(x509.BasicConstraints(authority, None), critical=True)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(signing_key, hashes.SHA256())
    )
    pair, pem = Pair(path.with_suffix(".crt"), path.with_suffix(".key")), serialization.Encoding.PEM
    pair.cert.write_bytes(certificate.public_bytes(pem))
    form = serialization.PrivateFormat.PKCS8
    pair.key.write_bytes(key.private_bytes(pem, form, serialization.NoEncryption()))
    return pair


def server_tls(pair):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pair.cert, pair.key)
    return tls


def id_token(name, seconds):
    claims = json.dumps({"sub": name, "exp": int(time.time() + seconds)})
    return f"e30.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.c2lnbmVk"


class Gateways:
    def __init__(self, stack, address, port):
        self.seen = set()
        """What the clients have asked of any of these servers."""
        self._stack = stack
        self._tasks = []  # The event loop alone would not keep them alive.
        self._upstream = address, port

    async def http_proxy(self, tls=None):
        async def tunnel(reader, writer, connect):
            line, headers = await _head(reader)
            self.seen.add(f"{line.split(' HTTP')[0]} {headers.get('proxy-authorization')}")
            upstream = await connect()
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await _copy(reader, upstream)

        return await self._listen(tunnel, tls)

    async def socks_proxy(self):
        async def tunnel(reader, writer, connect):
            async def counted():
                return await reader.readexactly((await reader.readexactly(1))[0])

            await reader.readexactly(1)
            login = None
            if 2 in await counted():
                writer.write(b"\5\2")
                await reader.readexactly(1)
                login = await counted(), await counted()
                writer.write(b"\1\0")
            else:
                writer.write(b"\5\0")
            is_name = (await reader.readexactly(4))[3] == 3
            host = await counted() if is_name else await reader.readexactly(4)
            self.seen.add(f"SOCKS {host} {await reader.readexactly(2)} {login}")
            upstream = await connect()
            writer.write(b"\5\0\0\1" + bytes(6))
            await _copy(reader, upstream)

        return await self._listen(tunnel)

    async def gateway(self, tls, upstream_tls, prefix=""):
        """Like Rancher's, it reads a request's credentials itself and impersonates their owner."""

        async def relay(reader, writer, connect):
            upstream = await connect(upstream_tls)
            while True:
                line, headers = await _head(reader)
                method, path, version = line.split()
                if not path.startswith(f"{prefix}/api"):
                    writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                    return
                self.seen.add(f"gzip: {'gzip' in headers.get('accept-encoding', '')}")
                headers["impersonate-user"] = _owner(headers.pop("authorization", ""))
                headers["impersonate-group"] = "system:masters"
                lines = [f"{method} {path.removeprefix(prefix)} {version}"]
                lines += [f"{name}: {value}" for name, value in headers.items()]
                upstream.write("\r\n".join([*lines, "", ""]).encode())
                if "upgrade" in headers:
                    await _copy(reader, upstream)
                    return
                upstream.write(await reader.readexactly(int(headers.get("content-length", 0))))

        return await self._listen(relay, tls)

    async def _listen(self, serve, tls=None):
        async def accept(reader, writer):
            writers, replies = [writer], []
            self._tasks.append(asyncio.current_task())

            async def connect(upstream_tls=None):
                source, upstream = await asyncio.open_connection(*self._upstream, ssl=upstream_tls)
                writers.append(upstream)
                replies.append(asyncio.create_task(_copy(source, writer)))
                return upstream

            with suppress(OSError, asyncio.IncompleteReadError):
                await serve(reader, writer, connect)
            for each in writers:
                each.close()
            for reply in replies:
                reply.cancel()

        server = await asyncio.start_server(accept, "127.0.0.1", 0, ssl=tls)
        self._stack.callback(server.close)
        return f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


def _owner(authorization):
    scheme, _, value = authorization.partition(" ")
    if scheme == "Basic":
        return base64.b64decode(value).decode()
    if value.count(".") == 2:
        return json.loads(base64.urlsafe_b64decode(value.split(".")[1] + "=="))["sub"]
    return value or "nobody"


async def _head(reader):
    line, *rest = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    fields = (each.partition(": ") for each in rest)
    return line, {name.lower(): value for name, _, value in fields}


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
    writer.close()


@asynccontextmanager
async def serving(answer, tls=None):
    """Yields the URL of a server that gives every request to `answer`."""
    runner = web.ServerRunner(web.Server(answer, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        yield f"http{'s' if tls else ''}://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def issuer(unspent):
    """Answers as an OIDC issuer that takes each of the `unspent` refresh tokens once."""

    async def answer(request):
        if request.path == "/.well-known/openid-configuration":
            return web.json_response({"token_endpoint": f"https://{request.host}/token"})
        given = (await request.post())["refresh_token"]
        if given not in unspent or _owner(request.headers.get("Authorization", "")) != "app:key":
            return web.json_response({"error": "invalid_grant"}, status=400)
        unspent.remove(given)
        unspent.add(f"{given}+")
        tokens = {"id_token": id_token("refreshed", 3600), "refresh_token": f"{given}+"}
        return web.json_response(tokens | {"access_token": "unused", "token_type": "Bearer"})

    return answer
