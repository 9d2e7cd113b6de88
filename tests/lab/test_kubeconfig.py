"""Whatever kubeconfig kubectl accepts, Offramp accepts."""

import json
import os
import re
import shutil
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import yaml

from offramp.etcd.direct import Direct
from offramp.kube import resources as r
from offramp.kube.streams import execute, forward
from offramp.lab.pki import Pair
from offramp.model.errors import OfframpError
from tests.harness import kubeconfigs
from tests.harness.commands import run
from tests.harness.gateways import Gateways, id_token, issue, issuer, server_tls, serving
from tests.harness.kubeconfigs import V1, credential, data, files_of, save, status_of
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually

PAGE = Path(__file__).parents[2] / "docs" / "development" / "kubeconfig.md"
ANYTHING = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
REVIEWS = r.Resource("authentication.k8s.io/v1", "selfsubjectreviews")
CA, CA_DATA, NAME = "certificate-authority", "certificate-authority-data", "tls-server-name"
ROBOT = "system:serviceaccount:default:robot"
PROXY_VARIABLES = [
    spelling
    for name in ("HTTP", "HTTPS", "NO")
    for spelling in (f"{name}_PROXY", f"{name.lower()}_proxy")
]


def authority_of(world):
    cert = world.lab.infra.kube_ca.cert
    return Pair(cert, cert.with_suffix(".key"))


class Stage:
    """The lab and the servers before it. Its methods write files and return the environment."""

    async def build(self, world):
        infra, folder = world.lab.infra, world.folder
        self.folder = folder
        self.address = f"{infra.address}:{infra.api_port}"
        self.ca = infra.kube_ca.cert
        self.ada = issue(folder / "ada", authority_of(world))
        self.token = await world.account("robot", ANYTHING)
        self.root = issue(folder / "root", authority=True)
        self.intermediate = issue(folder / "intermediate", self.root, authority=True)
        self.leaf = issue(folder / "leaf", self.intermediate)
        upstream = ssl.create_default_context(cafile=self.ca)
        upstream.verify_flags &= ~ssl.VERIFY_X509_STRICT
        upstream.load_cert_chain(infra.admin.cert, infra.admin.key)
        self.gateways = servers = Gateways(world.stack, infra.address, infra.api_port)
        self.gateway = await servers.gateway(server_tls(self.leaf), upstream)
        self.prefixed = await servers.gateway(server_tls(self.leaf), upstream, "/k8s/clusters/c-1")
        self.plain = await servers.gateway(None, upstream)
        self.http = await servers.http_proxy()
        self.https = await servers.http_proxy(server_tls(self.ada))
        self.socks = await servers.socks_proxy()
        self.unspent = set()
        answer = serving(issuer(self.unspent), server_tls(self.ada))
        self.issuer = await world.stack.enter_async_context(answer)
        return self

    def content(self, cluster=None, user=None, **context):
        usual = {"server": f"https://{self.address}", CA: str(self.ca)}
        user = files_of(self.ada) if user is None else user
        return kubeconfigs.kubeconfig(usual | (cluster or {}), user, **context)

    def file(self, cluster=None, user=None, **context):
        content = self.content(cluster, user, **context)
        return {"KUBECONFIG": str(save(self.folder / "kube" / "config", content))}

    def user(self, **fields):
        return self.file(user=fields)

    def behind_gateway(self, cluster=None, user=None):
        usual = {"server": f"https://{self.gateway}", CA: str(self.intermediate.cert)}
        return self.file(usual | (cluster or {}), user or {"token": "grace"})

    def by_name(self, **variables):
        """Only a proxy can reach this name."""
        return self.file({"server": "https://api.invalid:6443", NAME: "localhost"}) | variables

    def beside_proxy(self, no_proxy):
        """A connection to 0.0.0.0 stays on loopback, but is not exempt from HTTPS_PROXY."""
        server = f"https://{self.gateway.replace('127.0.0.1', '0.0.0.0')}"
        env = self.behind_gateway({"server": server, NAME: "localhost"})
        return env | {"HTTPS_PROXY": self.http, "NO_PROXY": no_proxy}

    def text(self, name, text):
        (self.folder / "kube").mkdir(exist_ok=True)
        (self.folder / "kube" / name).write_text(text)
        return str(self.folder / "kube" / name)

    def plugin(self, output=None, **fields):
        """It notes all that it was given."""
        output = output or credential(fields.get("apiVersion", V1), token=self.token)
        noted = f'printf "%s\\0" "$KUBERNETES_EXEC_INFO" "$REGION" "$@" >{self.folder}/given'
        script = f"{noted}; cat {self.text('credential', output)}"
        return kubeconfigs.plugin(self.folder / "kube" / "bin" / "login", script, **fields)

    def oidc(self, seconds):
        self.unspent.add("first")
        config = {
            "idp-issuer-url": self.issuer,
            "idp-certificate-authority-data": data(self.ca),
            "client-id": "app",
            "client-secret": "key",
            "id-token": id_token("stored", seconds),
            "refresh-token": "first",
        }
        return self.behind_gateway(user={"auth-provider": {"name": "oidc", "config": config}})

    def relative(self):
        env = self.file({CA: "../ca.crt"}, {"client-certificate": "a.crt", "client-key": "./a.key"})
        for source, target in (
            (self.ca, "../ca.crt"),
            (self.ada.cert, "a.crt"),
            (self.ada.key, "a.key"),
        ):
            shutil.copy(source, self.folder / "kube" / target)
        return env

    def several(self):
        """The first file wins, with whole entries, and each path starts at its own file."""
        self.text("token", self.token)
        users = {"users": self.content(user={"tokenFile": "token"})["users"]}
        rest = self.content(user=files_of(self.ada) | {"as": "eve"}) | {"current-context": "other"}
        paths = [
            self.folder / "missing",
            save(self.folder / "kube" / "users", users),
            os.devnull,
            save(self.folder / "current", {"current-context": "lab"}),
            "",
            save(self.folder / "rest", rest),
        ]
        return {"KUBECONFIG": os.pathsep.join(map(str, paths))}

    def saved(self, change, encoding="utf-8"):
        env = self.file()
        path = Path(env["KUBECONFIG"])
        path.write_bytes(change(path.read_text()).encode(encoding))
        return env

    def beside(self, **entries):
        content = self.content()
        for kind, more in entries.items():
            content[kind] += more
        return {"KUBECONFIG": self.text("config", json.dumps(content, indent="\t"))}

    def in_home(self):
        save(self.folder / ".kube" / "config", self.content())
        return {"KUBECONFIG": "", "HOME": str(self.folder)}

    def witnessed(self, env):
        """Returns and forgets what the servers, the plugin and the kubeconfig show of a client."""
        seen, given = sorted(self.gateways.seen), self.folder / "given"
        self.gateways.seen.clear()
        if given.exists():
            request, *rest = given.read_text().split("\0")
            seen += [json.loads(request), rest]
            given.unlink()
        refreshed = "first+" in self.unspent
        self.unspent.clear()
        if refreshed:
            (user,) = yaml.safe_load(Path(env["KUBECONFIG"]).read_text())["users"]
            seen.append(user["user"]["auth-provider"]["config"]["refresh-token"])
        return seen


@dataclass
class Row:
    feature: str
    write: Callable[[Stage], dict[str, str]]
    user: str = "ada"
    """Who the API server takes the client for."""
    refusal: str = ""
    """Words of Offramp's error."""
    kubectl_agrees: bool = field(default=True, kw_only=True)

    @property
    def verdicts(self):
        offramp = not self.refusal
        return [
            "accepts" if each else "refuses" for each in (offramp == self.kubectl_agrees, offramp)
        ]


EVERYTHING = {
    "as": "eve",
    "as-uid": "42",
    "as-groups": ["system:masters", "night shift"],
    "as-user-extra": {"example.com/reason": ["drain", "patch"]},
}
FOR_PLUGIN = [
    {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "lab", "ports": [1]}},
    {"name": "other", "extension": {"unused": True}},
]
SPARE = [
    {"name": f"spare-{n}", "cluster": {"server": "x", CA_DATA: "A" * 8000}} for n in range(150)
]

ROWS = [
    Row("`certificate-authority`, `client-certificate` and `client-key`", Stage.file),
    Row(
        "The same three as `-data`",
        lambda s: s.file(
            {CA: None, CA_DATA: data(s.ca)},
            {"client-certificate-data": data(s.ada.cert), "client-key-data": data(s.ada.key)},
        ),
    ),
    Row("An intermediate authority, without its root", Stage.behind_gateway, "grace"),
    Row(
        "The server's own certificate as the authority",
        lambda s: s.behind_gateway({CA: str(s.leaf.cert)}),
        "grace",
    ),
    Row(
        "Several authorities, with comments between them",
        lambda s: s.file(
            {CA: s.text("all", f"{s.root.cert.read_text()}# Büro\n{s.ca.read_text()}")}
        ),
    ),
    Row(
        "No authority, so that the system's are used",
        lambda s: s.file({CA: None}) | {"SSL_CERT_FILE": str(s.ca)},
    ),
    Row(
        "An authority that did not sign the server's certificate",
        lambda s: s.file({CA: str(s.root.cert)}),
        refusal="certificate-authority",
    ),
    Row(
        "A file and its `-data` together",
        lambda s: s.file({CA_DATA: data(s.ca)}),
        refusal="both certificate-authority and certificate-authority-data",
    ),
    Row("`tls-server-name`", lambda s: s.file({NAME: "localhost"})),
    Row(
        "A `tls-server-name` that the certificate lacks",
        lambda s: s.file({NAME: "other.invalid"}),
        refusal="tls-server-name",
    ),
    Row(
        "`insecure-skip-tls-verify`", lambda s: s.file({CA: None, "insecure-skip-tls-verify": True})
    ),
    Row(
        "`insecure-skip-tls-verify` beside an authority",
        lambda s: s.file({"insecure-skip-tls-verify": True}),
        refusal="both insecure-skip-tls-verify",
    ),
    Row(
        "A `server` with a path, and a final slash",
        lambda s: s.behind_gateway({"server": f"https://{s.prefixed}/k8s/clusters/c-1/"}),
        "grace",
    ),
    Row(
        "A `server` with `http://`, which is sent no credentials",
        lambda s: s.behind_gateway({"server": f"http://{s.plain}"}),
        "nobody",
    ),
    Row(
        "A `server` with no scheme, which means `http://`",
        lambda s: s.behind_gateway({"server": s.plain}),
        "nobody",
    ),
    Row(
        "A `server` with no scheme that expects TLS",
        lambda s: s.file({"server": s.address}),
        refusal="https://",
    ),
    Row(
        "`disable-compression`", lambda s: s.behind_gateway({"disable-compression": True}), "grace"
    ),
    Row(
        "`proxy-url` with `http://`, and a password",
        lambda s: s.file({"proxy-url": f"http://me:p%40ss@{s.http}"}),
    ),
    Row("`proxy-url` with `https://`", lambda s: s.file({"proxy-url": f"https://{s.https}"})),
    Row("`proxy-url` with `socks5://`", lambda s: s.file({"proxy-url": f"socks5://{s.socks}"})),
    Row(
        "`socks5://` with a password, a name that only the proxy knows, and `tls-server-name`",
        lambda s: s.file(
            {
                "server": "https://api.invalid:6443",
                NAME: "localhost",
                "proxy-url": f"socks5://me:p%40ss@{s.socks}",
            }
        ),
    ),
    Row(
        "`proxy-url` with another scheme",
        lambda s: s.file({"proxy-url": f"socks4://{s.socks}"}),
        refusal="proxy-url",
    ),
    Row("`HTTPS_PROXY`", lambda s: s.by_name(HTTPS_PROXY=s.http, NO_PROXY=".api.invalid")),
    Row("`HTTPS_PROXY` with `socks5://`", lambda s: s.by_name(https_proxy=f"socks5://{s.socks}")),
    Row("`NO_PROXY` with a CIDR range", lambda s: s.beside_proxy("a.invalid, 0.0.0.0/8"), "grace"),
    Row("`token`", lambda s: s.user(token=s.token), ROBOT),
    Row("`tokenFile`", lambda s: s.user(tokenFile=s.text("token", f"{s.token}\n")), ROBOT),
    Row(
        "`tokenFile` beside `token`, where the file wins",
        lambda s: s.user(token="stale", tokenFile=s.text("token", s.token)),
        ROBOT,
    ),
    Row(
        "`username` and `password`, for a gateway that takes them",
        lambda s: s.behind_gateway(user={"username": "grace", "password": "open sesame"}),
        "grace:open sesame",
    ),
    Row(
        "`username` beside `token`",
        lambda s: s.user(token=s.token, username="grace"),
        refusal="both a token and a username",
    ),
    Row(
        "`as`, `as-uid`, `as-groups` and `as-user-extra`",
        lambda s: s.user(token=s.token, **EVERYTHING),
        "eve",
    ),
    Row(
        "`as-groups` without `as`",
        lambda s: s.user(token=s.token, **{"as-groups": ["system:masters"]}),
        refusal="as-groups",
    ),
    Row("`auth-provider` `oidc` with a valid `id-token`", lambda s: s.oidc(3600), "stored"),
    Row("`auth-provider` `oidc` with a `refresh-token` to use", lambda s: s.oidc(-1), "refreshed"),
    Row(
        "`auth-provider` `gcp` or `azure`",
        lambda s: s.user(**{"auth-provider": {"name": "gcp"}}),
        refusal="auth-provider gcp",
    ),
    Row(
        "`exec` that gives a token, with `args` and `env`",
        lambda s: s.user(
            exec=s.plugin(args=["a b", ""], env=[{"name": "REGION", "value": "north"}])
        ),
        ROBOT,
    ),
    Row(
        "`exec` that gives a certificate",
        lambda s: s.user(exec=s.plugin(credential(**status_of(s.ada)))),
    ),
    Row(
        "`exec` with `provideClusterInfo` and the cluster's `extensions`",
        lambda s: s.file(
            {
                NAME: "localhost",
                "proxy-url": f"http://{s.http}",
                "disable-compression": True,
                "extensions": FOR_PLUGIN,
            },
            {"exec": s.plugin(provideClusterInfo=True)},
        ),
        ROBOT,
    ),
    Row(
        "`exec` with a relative `command`",
        lambda s: s.user(exec=s.plugin(command="bin/login")),
        ROBOT,
    ),
    Row(
        "`exec` with `apiVersion` v1beta1",
        lambda s: s.user(exec=s.plugin(apiVersion=f"{V1}beta1", interactiveMode=None, env=None)),
        ROBOT,
    ),
    Row(
        "`exec` with `apiVersion` v1alpha1",
        lambda s: s.user(exec=s.plugin(apiVersion=f"{V1}alpha1")),
        refusal="v1alpha1 is not supported",
    ),
    Row(
        "`exec` with `apiVersion` v1 and no `interactiveMode`",
        lambda s: s.user(exec=s.plugin(interactiveMode=None)),
        ROBOT,
        kubectl_agrees=False,
    ),
    Row(
        "`exec` with `interactiveMode: Always`, and no terminal",
        lambda s: s.user(exec=s.plugin(interactiveMode="Always")),
        refusal="needs a person",
    ),
    Row(
        "`exec` that is not installed, with an `installHint`",
        lambda s: s.user(exec=s.plugin(command="no-such-login", installHint="Ask\nthe desk.")),
        refusal="Ask the desk.",
    ),
    Row(
        "`exec` beside a certificate or a token, which wins",
        lambda s: s.user(exec=s.plugin(), **files_of(s.ada)),
    ),
    Row(
        "A context's `namespace` and `extensions`, and unknown keys",
        lambda s: s.file({"colour": "red"}, namespace="elsewhere", extensions=FOR_PLUGIN),
    ),
    Row("Paths relative to the kubeconfig", Stage.relative),
    Row("Several files in `KUBECONFIG`, some missing or empty", Stage.several, ROBOT),
    Row("`~/.kube/config`", Stage.in_home),
    Row(
        "UTF-8 with a byte order mark, and CRLF",
        lambda s: s.saved(lambda text: text.replace("\n", "\r\n"), "utf-8-sig"),
    ),
    Row("UTF-16, as PowerShell saves it", lambda s: s.saved(str, "utf-16")),
    Row("A key that is given twice", lambda s: s.saved(lambda text: f"current-context: x\n{text}")),
    Row("JSON, of over 1 MiB", lambda s: s.beside(clusters=SPARE)),
    Row(
        "A broken entry that the context does not use",
        lambda s: s.beside(users=[{"name": "old", "user": {"client-certificate": "gone"}}]),
    ),
    Row(
        "Two entries of one name in one file",
        lambda s: s.beside(users=[{"name": "lab", "user": {"token": s.token}}]),
        refusal="a second user is named lab",
    ),
]


async def ask_kubectl(world, env):
    command = [world.lab.programs["kubectl"], "auth", "whoami", "-o", "json"]
    ran = await run(command, world.env(dict.fromkeys(PROXY_VARIABLES) | env), world.folder)
    return ran.json["status"]["userInfo"] if ran.status == 0 else ran.text


async def ask_offramp(world, env):
    """Also watches, runs a program in a pod and forwards a port, which only a known user may."""
    pod = f"etcd-{world.fleet.control_plane[0].name}"
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (dict.fromkeys(PROXY_VARIABLES, "") | env).items():
            patch.setenv(name, value)
        async with kubeconfigs.client() as kube:
            try:
                review = {"apiVersion": REVIEWS.api, "kind": "SelfSubjectReview", "metadata": {}}
                user = (await kube.create(REVIEWS, review))["status"]["userInfo"]
            except OfframpError as error:
                return str(error)
            query = {"watch": "1", "resourceVersion": "0"}
            async with kube.watch(r.NAMESPACES.path(), query, 10) as watch:
                assert json.loads(await watch.content.readline())["type"] == "ADDED"
            assert b"etcdctl" in (await execute(kube, pod, "etcd", ["etcdctl", "version"]))[1]
            async with forward(kube, pod, 2379) as port:
                etcd = Direct(f"https://127.0.0.1:{port}", world.lab.infra.etcd_credentials)
                async with etcd.open() as client:
                    assert (await client.status()).member_id
            return user


async def test_offramp_takes_each_kubeconfig_as_kubectl_does(world, subtests):
    stage = await Stage().build(world)
    for machine in world.fleet.control_plane:  # Each API server learns of the new role by itself.
        path = world.lab.infra.write_kubeconfig(
            world.folder / "one", machine.address, {"token": stage.token}
        )
        async with kubeconfigs.client(path) as kube:
            await eventually(lambda kube=kube: kube.items(r.NODES))
    for row in ROWS:
        with subtests.test(row.feature):
            answers = []
            for ask in ask_kubectl, ask_offramp:
                env = row.write(stage)
                try:
                    answer = await ask(world, env)
                finally:  # What a failed row left behind must not fail the next.
                    witnessed = stage.witnessed(env)
                answers.append((answer, witnessed))
            (theirs, _), (ours, _) = answers
            verdicts = [
                "refuses" if isinstance(each, str) else "accepts" for each in (theirs, ours)
            ]
            assert verdicts == row.verdicts, answers
            if row.refusal:
                assert row.refusal in ours
            else:
                assert ours["username"] == row.user
                assert answers[0] == answers[1] or not row.kubectl_agrees


def test_the_manual_has_the_same_table():
    shown = re.findall(
        r"(?m)^\| (.+) \| (accepts|refuses) \| (accepts|refuses) \|$", PAGE.read_text()
    )
    assert shown == [(row.feature, *row.verdicts) for row in ROWS]


@pytest.mark.faults
async def test_a_drain_outlasts_a_plugins_certificate_and_waits_for_a_person(world):
    folder, secret = world.folder, "sign-in-code-8YQ2"

    def sign_in(name):
        """The expiry has passed, so Offramp asks the plugin again every second."""
        status = status_of(issue(folder / name, authority_of(world)))
        (folder / "next").write_text(
            credential(**status, expirationTimestamp="2000-01-01T00:00:00Z")
        )
        (folder / "next").rename(folder / "credential")

    node = await world.a_worker()
    await world.wedge(node)
    sign_in("morning")
    script = f"echo {secret} >&2; cat {folder}/credential || {{ echo {secret}; exit 1; }}"
    path = world.kubeconfig("plugin", exec=kubeconfigs.plugin(folder / "login", script))
    await world.configure(kubeconfig=str(path))
    removal = await world.remove(node)
    await blocked(removal, "budget")

    (folder / "credential").unlink()
    await eventually(lambda: needs_a_person(removal, path))
    sign_in("evening")
    await world.unwedge()
    await ended(removal)
    assert any(request["user"]["username"] == "evening" for request in world.referee.requests())
    history = await world.handle(removal).fetch_history()
    assert all(secret.encode() not in event.SerializeToString() for event in history.events)
    assert secret not in world.worker_log()


async def needs_a_person(removal, path):
    said = " ".join(f"{each.message} {each.remedy}" for each in (await removal.status()).blockers)
    assert "may need a person" in said and f"KUBECONFIG={path} kubectl --context lab" in said, said
    return True
