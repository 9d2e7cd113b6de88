"""The oidc auth-provider, which keeps its tokens in the kubeconfig and refreshes them there."""

import base64
import json
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

import aiohttp
import yaml

from offramp.kube.connection.entries import OidcConfig
from offramp.kube.connection.merging import read_kubeconfig
from offramp.kube.connection.proxy import connector, http_proxy, proxy_for
from offramp.kube.connection.tls import Tls
from offramp.kube.errors import ApiError
from offramp.local.locks import locked
from offramp.model.base import Json
from offramp.model.errors import BadInput
from offramp.model.wording import one_line

_MARGIN = 10.0
_TIMEOUT = aiohttp.ClientTimeout(total=20)
_SIGN_IN = "Sign in again, and put the new id-token and refresh-token in the kubeconfig."


async def id_token(config: OidcConfig, file: Path, user: str) -> tuple[str, float]:
    """Returns the token, and when to ask again."""
    if _good_until(config.id_token) > time.time():
        return config.id_token, _good_until(config.id_token)
    try:
        # A refresh token may be good for one use, and the command and the service share it.
        async with locked(file):
            token = await _refresh_in(file, user)
    except OSError as error:
        cause = f"cannot save the oidc auth-provider's new tokens in {file}: {error.strerror}"
        raise BadInput(cause, "Make it writable, or use a credential plugin.") from None
    return token, max(_good_until(token), time.time() + 1)


async def _refresh_in(file: Path, user: str) -> str:
    config = OidcConfig.model_validate(_stored(file, user)[1])
    if _good_until(config.id_token) > time.time():
        return config.id_token
    tokens = await _refresh(config)
    content, stored = _stored(file, user)  # The file may have been edited in the meantime.
    stored.update(tokens)
    # It is written in place, so that its mode, its links and the lock on it are kept.
    with file.open("r+b") as output:
        output.write(yaml.safe_dump(content, encoding="utf-8", sort_keys=False))
        output.truncate()
    return tokens["id-token"]


def _stored(file: Path, user: str) -> tuple[Json, Json]:
    """Returns the file's content, and the part of it that configures this user's provider."""
    document = read_kubeconfig(file)
    content: Json = document.data if document else {}
    try:
        entry = next(each for each in content["users"] if each["name"] == user)
        config = entry["user"]["auth-provider"]["config"]
        for key in [key for key, value in config.items() if value is None]:
            del config[key]
    except (LookupError, TypeError, AttributeError, StopIteration):
        raise BadInput(f"{file} has no config for the oidc auth-provider", _SIGN_IN) from None
    return content, config


def claim(token: str, name: str) -> Any:
    """Returns one claim of a JWT without verifying it, or None."""
    try:
        return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))[name]
    except (LookupError, TypeError, ValueError):
        return None


def _good_until(token: str) -> float:
    try:
        return float(claim(token, "exp")) - _MARGIN
    except (TypeError, ValueError):
        return 0


async def _refresh(config: OidcConfig) -> dict[str, str]:
    if not (config.refresh_token and config.idp_issuer_url and config.client_id):
        cause = (
            "the oidc auth-provider has no valid id-token, and needs a refresh-token,"
            " an idp-issuer-url and a client-id to get one"
        )
        raise ApiError(401, cause, _SIGN_IN)
    issuer = config.idp_issuer_url.rstrip("/")
    subject = f"the oidc auth-provider's issuer {one_line(issuer)}"
    tls = _tls(config)
    grant = {"grant_type": "refresh_token", "refresh_token": config.refresh_token}
    client = {"client_id": config.client_id, "client_secret": config.client_secret}
    basic = base64.b64encode(":".join(map(quote_plus, client.values())).encode()).decode()
    try:
        discovery = await _ask(f"{issuer}/.well-known/openid-configuration", tls)
        endpoint = discovery["token_endpoint"]
        # An issuer wants the client's secret either in a header or in the form.
        answer = await _ask(endpoint, tls, grant, {"Authorization": f"Basic {basic}"})
        if not answer:
            form = grant | {key: value for key, value in client.items() if value}
            answer = await _ask(endpoint, tls, form)
    except (aiohttp.ClientError, TimeoutError, LookupError, TypeError, ValueError):
        remedy = "Check the network, idp-issuer-url and idp-certificate-authority."
        raise ApiError(401, f"{subject} does not answer as an issuer would", remedy) from None
    if not isinstance(token := answer.get("id_token"), str):
        raise ApiError(401, f"{subject} gave no id-token for the refresh-token", _SIGN_IN)
    return {"id-token": token, "refresh-token": answer.get("refresh_token") or config.refresh_token}


def _tls(config: OidcConfig) -> Tls:
    if config.idp_certificate_authority_data or not config.idp_certificate_authority:
        return Tls(config.idp_certificate_authority_data or None)
    try:
        return Tls(Path(config.idp_certificate_authority).read_bytes())
    except OSError as error:
        cause = f"cannot read the idp-certificate-authority: {error.strerror}"
        raise BadInput(cause, "Check its path, which should be absolute.") from None


async def _ask(
    url: str, tls: Tls, form: dict[str, str] | None = None, headers: dict[str, str] | None = None
) -> Json:
    """Returns an empty answer if the issuer refuses."""
    proxy, context = proxy_for(url), tls.context()
    async with (
        aiohttp.ClientSession(connector=connector(proxy), timeout=_TIMEOUT) as session,
        session.request(
            "POST" if form else "GET",
            url,
            data=form,
            headers=headers,
            ssl=context,
            proxy=http_proxy(proxy),
        ) as response,
    ):
        if response.status >= 500:
            response.raise_for_status()
        return dict(json.loads(await response.read())) if response.ok else {}
