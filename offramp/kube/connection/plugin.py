"""Runs a kubeconfig's credential plugin.

Whatever a plugin prints may be a secret. Its standard error goes to a terminal or nowhere, and no
error quotes either stream.
"""

import asyncio
import base64
import json
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import yaml
from pydantic import AwareDatetime, Field

from offramp.files.documents import Document
from offramp.kube.connection.entries import Cluster, Entry, Plugin
from offramp.kube.errors import ApiError
from offramp.local.running import ProcessResult, run
from offramp.model.base import Json
from offramp.model.duration import format_duration
from offramp.model.errors import BadInput
from offramp.model.wording import one_line

_API_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_EXTENSION = "client.authentication.k8s.io/exec"
_LIMIT_WITHOUT_TERMINAL = timedelta(seconds=30)
_LIMIT_ON_TERMINAL = timedelta(minutes=15)  # A sign-in code lasts about this long.


class Issued(Entry):
    token: str = ""
    certificate: str = Field("", alias="clientCertificateData")
    key: str = Field("", alias="clientKeyData")
    expires: AwareDatetime | None = Field(None, alias="expirationTimestamp")


class _ExecCredential(Entry):
    api_version: str = Field("", alias="apiVersion")
    status: Issued


async def run_plugin(plugin: Plugin, cluster: Cluster, authority: bytes, sign_in: str) -> Issued:
    """`sign_in` is a command that runs the same plugin for a person."""
    program = _find(plugin)
    subject = f"the kubeconfig's credential plugin {one_line(Path(program).name)}"
    terminal = next(filter(os.isatty, (2, 1, 0)), None)
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise ApiError(
            401,
            f"{subject} needs a person (interactiveMode: Always), and there is no terminal here",
            "If it remembers a sign-in, set interactiveMode: IfAvailable and type this in a"
            f" terminal: {sign_in}. Otherwise run `offramp worker` in a terminal.",
        )
    spec: Json = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster, authority)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    env = {variable.name: variable.value for variable in plugin.env}
    env["KUBERNETES_EXEC_INFO"] = json.dumps(request, separators=(",", ":"), default=str)
    command = [program, *plugin.args]
    if terminal is not None:
        result = await _run_on_terminal(command, env, terminal, interactive)
    else:
        result = await run(command, Path(), _LIMIT_WITHOUT_TERMINAL, env=env)
    if not result.started:
        raise BadInput(f"{subject} {result.fault}", "Check the user's exec in the kubeconfig.")
    if result.status != 0:
        cause = f"{subject} {result.fault}"
        if terminal is None:
            cause += "; it may need a person, and there is no terminal here"
        raise ApiError(401, cause, f"To sign in, type this in a terminal: {sign_in}")
    try:
        return _read(result.stdout, plugin.api_version)
    except ValueError as error:
        remedy = f"Upgrade the plugin, and try it with: {sign_in}"
        raise ApiError(401, f"{subject} {error}", remedy) from None


def _find(plugin: Plugin) -> str:
    """Like kubectl, it searches this process's PATH, and not one that the plugin's env sets."""
    if plugin.api_version not in _API_VERSIONS:
        cause = f"the exec apiVersion {one_line(plugin.api_version)} is not supported"
        raise BadInput(cause, f"Upgrade the plugin, and use {_API_VERSIONS[0]}.")
    if program := shutil.which(plugin.command):
        return program
    cause = f"the credential plugin {one_line(plugin.command)} is missing or not executable"
    raise BadInput(cause, one_line(plugin.install_hint, 600) or "Install it, or correct PATH.")


def _cluster_info(cluster: Cluster, authority: bytes) -> Json:
    optional = {
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(authority).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next((each.extension for each in cluster.extensions if each.name == _EXTENSION), None)
    given = {key: value for key, value in optional.items() if value}
    return {"server": cluster.server, **given, "config": config}


async def _run_on_terminal(
    command: Sequence[str], env: Mapping[str, str], terminal: int, interactive: bool
) -> ProcessResult:
    """The plugin stays in this process group, so it can read the terminal and gets Ctrl-C."""
    screen = os.dup(terminal)  # In the child, descriptors 0 and 1 are replaced first.
    try:
        process = await asyncio.create_subprocess_exec(
            *command,
            env=os.environ | dict(env),
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=screen,
        )
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", "invalid arguments")
        return ProcessResult(None, f"could not be started ({why})", started=False)
    finally:
        os.close(screen)
    try:
        async with asyncio.timeout(_LIMIT_ON_TERMINAL.total_seconds()):
            output, _ = await process.communicate()
    except TimeoutError:
        return ProcessResult(None, f"did not finish within {format_duration(_LIMIT_ON_TERMINAL)}")
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
            with suppress(TimeoutError):  # A child of its own may still hold the pipe.
                await asyncio.wait_for(process.wait(), 1)
    return ProcessResult(process.returncode, f"exited with status {process.returncode}", output)


def _read(output: bytes, api_version: str) -> Issued:
    try:
        is_json = output.lstrip().startswith(b"{")  # kubectl takes YAML too.
        data = json.loads(output) if is_json else yaml.safe_load(output)
        credential = Document("", data).read_as(_ExecCredential)
    except Exception:  # Any of these errors could quote the output.
        raise ValueError("did not print an ExecCredential") from None
    issued = credential.status
    if credential.api_version not in ("", api_version):
        raise ValueError(f"answered with another apiVersion than {api_version}")
    if bool(issued.certificate) != bool(issued.key):
        raise ValueError("gave only one of clientCertificateData and clientKeyData")
    if not (issued.token or issued.certificate):
        raise ValueError("gave neither a token nor a certificate")
    return issued
