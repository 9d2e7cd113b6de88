"""Reading what a gate asks about. No answer is never a pass."""

import ssl
import time
from datetime import timedelta

import aiohttp

from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.records import last_backup
from offramp.kube.resources import Resource
from offramp.model.base import Json
from offramp.model.errors import RetryableError
from offramp.model.policy import Gate, Objects, PrometheusQuery
from offramp.model.wording import one_line
from offramp.rules.disruption.verdict import GateReading
from offramp.rules.policy.gates import why_backup_is_too_old, why_objects_fail, why_series_fail

_TIMEOUT = aiohttp.ClientTimeout(total=5)
_UNWATCHED_SECONDS = 15  # A gate that was not looked at for longer may have failed meanwhile.
_HARMLESS = "PromQL info"  # Prometheus 2.48 to 2.53 lists these notes among its warnings.


class Gates:
    """Remembers since when each gate has been seen to pass."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._passing: dict[tuple[str, str], tuple[float, float]] = {}

    async def read(self, gate: Gate, operation_id: str) -> GateReading:
        """Each operation counts for itself, since the node before may have closed the gate."""
        why, now = await why_gate_is_closed(self._kube, gate), time.monotonic()
        self._passing = {k: v for k, v in self._passing.items() if now - v[1] < _UNWATCHED_SECONDS}
        since, _ = self._passing.pop(key := (operation_id, gate.name), (now, now))
        if not why:
            self._passing[key] = since, now
        return GateReading(why, timedelta(seconds=now - since))


async def why_gate_is_closed(kube: Kube, gate: Gate) -> str | None:
    try:
        if gate.prometheus:
            return why_series_fail(await _series(gate.prometheus))
        if gate.backup_within:
            last = await last_backup(kube)
            return why_backup_is_too_old(last, gate.backup_within, kube.now())
        assert gate.objects is not None
        return why_objects_fail(gate, await _objects(kube, gate.objects))
    except RetryableError as problem:
        return one_line(problem.cause)


async def _objects(kube: Kube, wanted: Objects) -> list[Json]:
    api = wanted.api_version
    try:
        served = (await kube.request("GET", Resource(api, "").path()))["resources"]
    except ApiError as error:
        if error.status != 404:
            raise
        served = []
    for each in served:
        if each["kind"].lower() == wanted.kind.lower() and "/" not in each["name"]:
            query = {"fieldSelector": f"metadata.name={wanted.name}" if wanted.name else ""}
            namespace = wanted.namespace if each["namespaced"] else ""
            return await kube.items(
                Resource(api, each["name"]), namespace, labelSelector=wanted.selector, **query
            )
    raise RetryableError(f"the cluster has no kind {wanted.kind} in {api}")


async def _series(prometheus: PrometheusQuery) -> list[Json]:
    url, token = prometheus.url, prometheus.bearer_token_file
    try:
        headers = {"Authorization": f"Bearer {token.read_text().strip()}"} if token else {}
        tls = ssl.create_default_context(cafile=prometheus.ca_file) if prometheus.ca_file else True
    except (OSError, ValueError):
        raise RetryableError("its bearerTokenFile or caFile cannot be read") from None
    try:
        async with (
            aiohttp.ClientSession(headers=headers, timeout=_TIMEOUT) as session,
            session.get(
                f"{url}/api/v1/query", params={"query": prometheus.query}, ssl=tls
            ) as reply,
        ):
            if reply.status in (401, 403):
                raise RetryableError(f"{url} refuses the query's credentials")
            answer = await reply.json()
        if answer["status"] != "success":
            raise RetryableError(f"Prometheus refuses the query: {answer['error']}")
        warnings = [each for each in answer.get("warnings") or () if not each.startswith(_HARMLESS)]
        if warnings:  # Thanos, for one, answers in part when a store is down.
            raise RetryableError(f"the answer may be incomplete: {warnings[0]}")
        is_series = answer["data"]["resultType"] in ("vector", "matrix")
        return list(answer["data"]["result"]) if is_series else [{}]
    except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError, AttributeError):
        raise RetryableError(f"{url} does not answer as Prometheus would") from None
