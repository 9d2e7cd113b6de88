"""Credentials that change, plugins that need a person, and kubeconfigs that cannot be used."""

import asyncio
import os
import shutil
import ssl
import time
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pexpect
import pytest
from aiohttp import web

from offramp.kube.connection import merging, plugin
from offramp.kube.connection.credentials import Kubeconfig
from offramp.kube.errors import ApiError
from offramp.kube.streams import execute
from offramp.local.processes import free_port, module_command
from offramp.model.errors import BadInput, OfframpError
from tests.harness import kubeconfigs
from tests.harness.gateways import Gateways, id_token, issue, issuer, server_tls, serving
from tests.harness.kubeconfigs import client, credential, files_of, save, status_of
from tests.harness.waiting import eventually

SECRET = "hush-7Q2"


@pytest.fixture
async def api(tmp_path):
    """A server that answers with the client's token, or else the name on its certificate."""
    authority = issue(tmp_path / "ca", authority=True)
    tls = server_tls(issue(tmp_path / "server", authority))
    tls.load_verify_locations(authority.cert)
    tls.verify_mode = ssl.CERT_OPTIONAL
    revoked = set()

    async def answer(request):
        subject = (request.get_extra_info("peercert") or {}).get("subject", ())
        name = dict(part[0] for part in subject).get("commonName")
        name = request.headers.get("Authorization", "").removeprefix("Bearer ") or name
        if name in revoked:
            return web.Response(status=401)
        if not (socket := web.WebSocketResponse(protocols=["v4.channel.k8s.io"])).can_prepare(
            request
        ):
            return web.json_response(name)
        await socket.prepare(request)
        await socket.send_bytes(b"\1" + name.encode())
        await socket.send_bytes(b'\3{"status": "Success"}')
        return socket

    async with serving(answer, tls) as url:

        def write(user, **cluster):
            cluster = {"server": url, "certificate-authority": str(authority.cert)} | cluster
            return save(tmp_path / "config", kubeconfigs.kubeconfig(cluster, user))

        yield SimpleNamespace(url=url, authority=authority, revoked=revoked, write=write)


@pytest.fixture
def an_hour_later(monkeypatch):
    now = time.time
    return lambda: monkeypatch.setattr(time, "time", lambda: now() + 3601)


async def who(kube):
    return await kube.request("GET", "/version")


async def failure(path):
    async with client(path) as kube:
        with pytest.raises(OfframpError) as raised:
            await who(kube)
    assert SECRET not in str(raised.value)
    return raised.value


async def test_a_rotated_certificate_is_used_before_the_old_one_is_refused(
    api, tmp_path, an_hour_later
):
    pair = issue(tmp_path / "user", api.authority, "old")
    async with client(api.write(files_of(pair))) as kube:
        assert await who(kube) == "old"
        issue(tmp_path / "user", api.authority, "new")
        an_hour_later()
        assert await who(kube) == "new"


async def test_a_half_rotated_certificate_leaves_the_old_one_in_use(api, tmp_path, an_hour_later):
    pair = issue(tmp_path / "user", api.authority, "old")
    async with client(api.write(files_of(pair))) as kube:
        await who(kube)
        shutil.copy(issue(tmp_path / "new", api.authority).cert, pair.cert)
        an_hour_later()
        assert await who(kube) == "old"


async def test_renewal_keeps_its_connections_and_ignores_an_edited_kubeconfig(
    api, tmp_path, an_hour_later
):
    (tmp_path / "token").write_text("old")
    async with client(api.write({"tokenFile": "token"})) as kube:
        before = await kube.credentials()
        (tmp_path / "token").write_text("new\r\n", "utf-16")
        api.write({"token": "edited"})
        an_hour_later()
        assert await who(kube) == "new"
        assert (await kube.credentials()).tls is before.tls


async def test_a_401_is_answered_by_reading_the_kubeconfig_again_even_for_exec(api):
    async with client(api.write({"token": "first"})) as kube:
        await who(kube)
        api.revoked.add("first")
        api.write({"token": "second"})
        assert await execute(kube, "pod", "etcd", ["id"]) == (True, b"second", b"")


@pytest.mark.parametrize("expires", [True, False])
async def test_a_plugin_runs_once_for_each_certificate(api, tmp_path, an_hour_later, expires):
    def sign_in(name, hours):
        expiry = time.strftime("%FT%TZ", time.gmtime(time.time() + 3600 * hours))
        status = status_of(issue(tmp_path / name, api.authority))
        output = credential(**status, expirationTimestamp=expiry if expires else None)
        (tmp_path / "credential").write_text(output)

    script = f"cd {tmp_path}; echo >>runs; cat credential"
    async with client(api.write({"exec": kubeconfigs.plugin(tmp_path / "login", script)})) as kube:
        sign_in("old", 1)
        assert set(await asyncio.gather(*(who(kube) for _ in range(20)))) == {"old"}
        sign_in("new", 2)
        an_hour_later() if expires else api.revoked.add("old")
        assert set(await asyncio.gather(*(who(kube) for _ in range(20)))) == {"new"}
    assert (tmp_path / "runs").read_text() == "\n\n"


async def test_a_request_that_gives_up_does_not_end_a_sign_in(api, tmp_path):
    os.mkfifo(tmp_path / "person")
    login = kubeconfigs.plugin(tmp_path / "login", f"cd {tmp_path}; echo >>runs; cat person")
    async with client(api.write({"exec": login})) as kube:
        impatient = asyncio.create_task(who(kube))
        await eventually((tmp_path / "runs").exists)
        impatient.cancel()
        signed_in = asyncio.to_thread((tmp_path / "person").write_text, credential(token="ada"))
        assert (await asyncio.gather(who(kube), signed_in))[0] == "ada"
    assert (tmp_path / "runs").read_text() == "\n"


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (f"echo {SECRET}; exit 3", "exited with status 3; it may need a person"),
        ("exec sleep 600", "did not finish within 1s; it may need a person"),
        (f"echo {SECRET}", "did not print an ExecCredential"),
        (f"echo '{credential(token=[SECRET])}'", "did not print an ExecCredential"),
        (f"echo '{credential(SECRET, token=SECRET)}'", "another apiVersion"),
        (f"echo '{credential(clientKeyData=SECRET)}'", "only one of"),
        (f"echo '{credential()}'", "neither a token nor a certificate"),
    ],
)
async def test_a_failing_plugin_is_explained_and_never_quoted(
    api, tmp_path, monkeypatch, capfd, caplog, script, words
):
    monkeypatch.setattr(os, "isatty", lambda _: False)
    monkeypatch.setattr(plugin, "_LIMIT_WITHOUT_TERMINAL", plugin.timedelta(seconds=1))
    login = kubeconfigs.plugin(tmp_path / "login", f"echo {SECRET} >&2; {script}")
    error = await failure(path := api.write({"exec": login}))
    assert isinstance(error, ApiError) and words in error.cause
    assert f"KUBECONFIG={path} kubectl --context lab get nodes" in error.remedy
    assert SECRET not in f"{capfd.readouterr()} {caplog.text}"


@pytest.mark.parametrize(
    ("mode", "redirection", "token"),
    [("Always", "", "typed"), ("IfAvailable", "2>log", "typed"), ("Never", "", "nothing")],
)
async def test_a_plugin_talks_to_the_person_at_the_terminal(
    api, tmp_path, mode, redirection, token
):
    script = f"""echo "Your code is {SECRET}" >&2; read answer
        case $KUBERNETES_EXEC_INFO in *'"interactive":true'*) ;; *) answer=nothing$answer;; esac
        echo '{credential(token="TOKEN")}' | sed s/TOKEN/$answer/"""
    path = api.write({"exec": kubeconfigs.plugin(tmp_path / "login", script, interactiveMode=mode)})
    api.revoked.add(token)  # The command then stops, with an error that shows who was refused.

    def converse():
        command = " ".join(module_command("offramp", "doctor", "--kubeconfig", path))
        with pexpect.spawn("sh", ["-c", f"{command} {redirection}"], cwd=tmp_path) as terminal:
            while terminal.expect([pexpect.EOF, f"Your code is {SECRET}"]):
                prompts.append(terminal.sendline("typed") if token == "typed" else None)
            return terminal.before.decode()

    prompts = []
    assert "the API server answered 401" in await asyncio.to_thread(converse)
    assert prompts and not (redirection and (tmp_path / "log").read_text())


async def test_two_clients_spend_an_oidc_refresh_token_once(api, tmp_path):
    tls = server_tls(issue(tmp_path / "issuer", api.authority))
    async with serving(issuer(unspent := {SECRET}), tls) as url:
        config = {
            "idp-issuer-url": url,
            "idp-certificate-authority": str(api.authority.cert),
            "client-id": "app",
            "client-secret": "key",
            "id-token": id_token("stored", -1),
            "refresh-token": SECRET,
        }
        user = {"auth-provider": {"name": "oidc", "config": config}}
        (path := api.write(user)).chmod(0o600)
        async with client(path) as command, client(path) as service:
            assert len(set(await asyncio.gather(who(command), who(service)))) == 1
        assert unspent == {f"{SECRET}+"} and path.stat().st_mode & 0o777 == 0o600
        assert "gave no id-token" in (await failure(api.write(user))).cause


async def test_a_pod_uses_its_service_account_unless_a_kubeconfig_is_named(
    api, tmp_path, monkeypatch
):
    monkeypatch.setattr(merging, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", api.url.rpartition(":")[2])
    (tmp_path / "token").write_text("pod")
    for listed in "", Kubeconfig().search_path:  # The embedded service is given the latter.
        monkeypatch.setenv("KUBECONFIG", listed)
        async with client() as kube:
            assert await who(kube) == "pod"
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "mistyped"))
    assert "there is no kubeconfig" in (await failure(None)).cause


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
async def test_a_proxy_that_is_down_is_named_without_its_password(api, scheme):
    address = f"127.0.0.1:{free_port()}"
    error = await failure(api.write({}, **{"proxy-url": f"{scheme}://me:{SECRET}@{address}"}))
    assert error.cause == f"the proxy at {scheme}://{address} does not answer"


async def test_a_certificate_is_checked_through_a_socks_proxy(api):
    async with AsyncExitStack() as stack:
        proxy = await Gateways(stack, "127.0.0.1", int(api.url.rpartition(":")[2])).socks_proxy()
        cluster = {"proxy-url": f"socks5://{proxy}", "tls-server-name": "other.invalid"}
        assert "does not match the kubeconfig" in (await failure(api.write({}, **cluster))).cause


@pytest.mark.parametrize(
    ("cluster", "user", "words"),
    [
        ({"server": None}, {}, "clusters[0].cluster.server: is required"),
        ({"server": "https://[oops"}, {}, "the server is not a URL"),
        ({"server": "https://127.0.0.1:port"}, {}, "the server is not a URL"),
        ({"tls-server-name": "https://api"}, {}, "tls-server-name is not a host name"),
        ({"proxy-url": f"me:{SECRET}@proxy"}, {}, "proxy-url is not"),
        ({"certificate-authority": "gone"}, {}, "cannot read the certificate-authority"),
        ({"certificate-authority": "config"}, {}, "holds no certificate"),
        ({}, {"client-certificate-data": SECRET}, "client-certificate-data: should be base64"),
        ({}, {"client-certificate": "ca.crt"}, "the client-key is empty"),
        ({}, {"client-certificate": "ca.crt", "client-key": "server.key"}, "not a usable pair"),
        ({}, {"client-certificate": "ca.crt", "client-key": SECRET * 40}, "read the client-key"),
        ({}, {"token": f"{SECRET}\n{SECRET}"}, "has a line break"),
        ({}, {"token": [SECRET]}, "user.token: should be text"),
        ({}, {"tokenFile": os.devnull}, "is empty"),
        ({}, {"exec": {"command": "true"}}, "exec.apiVersion: is required"),
    ],
)
async def test_a_faulty_field_is_named_and_no_secret_is_repeated(api, cluster, user, words):
    error = await failure(api.write(user, **cluster))
    assert isinstance(error, BadInput) and words in error.cause


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "has no current context"),
        ("current-context: gone", "has no context named 'gone'"),
        (f"just {SECRET}", "should be a mapping"),
        (f"users:\n\t- token: {SECRET}", "config:2: not valid YAML"),
        ("users:\n- name: a\n\xa0 user: {}", "config:3: has a no-break space"),
    ],
)
async def test_a_file_that_is_no_kubeconfig_is_explained(tmp_path, text, words):
    (tmp_path / "config").write_text(text)
    assert words in (await failure(tmp_path / "config")).cause


async def test_a_pipe_and_a_folder_are_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "is a pipe" in (await failure(tmp_path / "pipe")).cause
    assert "Is a directory" in (await failure(tmp_path)).cause
