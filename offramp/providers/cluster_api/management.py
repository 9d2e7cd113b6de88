"""Access to one Cluster in a Cluster API management cluster. No other Cluster is searched."""

import base64
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from offramp.files.documents import parse_documents
from offramp.kube.api import Kube
from offramp.kube.connection.credentials import Kubeconfig
from offramp.kube.errors import ApiError
from offramp.kube.resources import SECRETS, Resource
from offramp.kube.watch import Scope, Watches
from offramp.model.base import Json
from offramp.model.cluster_api import (
    ClusterApiCluster,
    ClusterApiObject,
    ClusterApiOptions,
    DrainRule,
)
from offramp.model.errors import BadInput, RetryableError
from offramp.model.node import MachineRef
from offramp.providers.cluster_api import parse as parse

GROUP = "cluster.x-k8s.io"
_VERSIONS = ("v1beta2", "v1beta1")
_SAFE_IN_A_SECRET = {
    "cluster": {
        "server",
        "certificate-authority-data",
        "insecure-skip-tls-verify",
        "tls-server-name",
        "proxy-url",
    },
    "user": {"client-certificate-data", "client-key-data", "token"},
}

Reader = Callable[[Scope[Any]], Awaitable[list[Any]]]


class ClusterApiError(RetryableError):
    kind = "cluster-api"
    subject = "cluster-api"


@dataclass(frozen=True)
class Scopes:
    machines: Scope[ClusterApiObject]
    cluster: Scope[ClusterApiCluster]
    rules: Scope[DrainRule]


class ManagementCluster:
    def __init__(self, name: str, provider: ClusterApiOptions) -> None:
        self.name = name
        self.provider = provider
        self.kube = Kube(Kubeconfig(provider.kubeconfig, provider.context))
        self.watches = Watches(self.kube)
        self._namespace, self._cluster = provider.namespace, provider.cluster or ""
        self._scopes: Scopes | None = None

    async def close(self) -> None:
        await self.watches.close()
        await self.kube.close()

    async def fresh(self, scope: Scope[Any]) -> list[Any]:
        """A Reader that makes a consistent list. Activities pass one that uses watches instead."""
        return await scope.fetch(self.kube)

    async def scopes(self) -> Scopes:
        if self._scopes is None:
            api, namespace = await self._served_api(), self._namespace
            labels = f"{GROUP}/cluster-name={self._cluster}"
            fields = f"metadata.name={self._cluster}"
            drain_rules = Resource(api, "machinedrainrules", optional=True)
            self._scopes = Scopes(
                Scope(Resource(api, "machines"), parse.parse_object, namespace, labels=labels),
                Scope(Resource(api, "clusters"), parse.cluster, namespace, fields=fields),
                Scope(drain_rules, parse.drain_rule, namespace),
            )
        return self._scopes

    async def _served_api(self) -> str:
        try:
            served = (await self.kube.request("GET", f"/apis/{GROUP}"))["versions"]
        except ApiError as error:
            if error.status != 404:
                raise
            served = []
        for version in _VERSIONS:
            if any(each["version"] == version for each in served):
                return f"{GROUP}/{version}"
        cause = f"provider {self.name}'s cluster serves no {GROUP} {' or '.join(_VERSIONS)}"
        raise ClusterApiError(cause, "Point its kubeconfig at the management cluster.")

    async def machines(self, read: Reader) -> list[ClusterApiObject]:
        return [m for m in await read((await self.scopes()).machines) if m.cluster == self._cluster]

    async def machine(self, ref: MachineRef, read: Reader | None = None) -> ClusterApiObject | None:
        resource = (await self.scopes()).machines.resource
        scope = Scope(resource, parse.parse_object, self._namespace, f"metadata.name={ref.name}")
        found = await (read or self.fresh)(scope)
        return next((machine for machine in found if machine.uid == ref.uid), None)

    async def cluster(self, read: Reader) -> ClusterApiCluster | None:
        return next(iter(await read((await self.scopes()).cluster)), None)

    async def owner_chain(self, machine: ClusterApiObject, read: Reader) -> list[ClusterApiObject]:
        """Returns the Machine, then its MachineSet and MachineDeployment or its control plane."""
        chain = [machine]
        while (owner := chain[-1].owner) and owner.kind != "Cluster" and len(chain) < 4:
            api = owner.api_version
            if api.partition("/")[0] == GROUP:
                api = (await self.scopes()).machines.resource.api
            resource = Resource(api, f"{owner.kind.lower()}s", optional=True)
            scope = Scope(
                resource, parse.parse_object, self._namespace, f"metadata.name={owner.name}"
            )
            found = await read(scope)
            if not found or found[0].uid != owner.uid:
                break
            chain += found
        return chain

    async def annotate(self, machine: ClusterApiObject, changes: Mapping[str, str | None]) -> None:
        """Changes only these keys, and adds no hook to a Machine that is being deleted."""

        def change(raw: Json) -> Json | None:
            meta = raw["metadata"]
            wanted = {
                key: value
                for key, value in changes.items()
                if meta.get("annotations", {}).get(key) != value
                and not (value and ".hook." in key and "deletionTimestamp" in meta)
            }
            return {"metadata": {"annotations": wanted}} if wanted else None

        resource = (await self.scopes()).machines.resource
        await self.kube.edit(resource, machine.name, machine.uid, change, self._namespace)

    async def delete(self, machine: ClusterApiObject) -> None:
        resource = (await self.scopes()).machines.resource
        await self.kube.delete(resource, machine.name, self._namespace, uid=machine.uid)

    async def secret(self, purpose: str) -> dict[str, bytes]:
        found = await self.kube.get(SECRETS, f"{self._cluster}-{purpose}", self._namespace) or {}
        return {key: base64.b64decode(value) for key, value in found.get("data", {}).items()}

    async def workload_kubeconfig(self) -> Json:
        """Refuses fields that would let the Secret's author run commands or read files here."""
        source = f"Secret {self._namespace}/{self._cluster}-kubeconfig"
        documents = parse_documents((await self.secret("kubeconfig")).get("value", b""), source)
        if not documents or not isinstance(content := documents[0].data, dict):
            raise ClusterApiError(f"{source} holds no kubeconfig", "Check the provider's cluster.")
        for kind, safe in _SAFE_IN_A_SECRET.items():
            for entry in content.get(f"{kind}s") or ():
                if unsafe := sorted(set(entry.get(kind) or ()) - safe):
                    raise BadInput(
                        f"{source} uses {unsafe[0][:40]}, which could run a command or read a file",
                        "Give the workload cluster's kubeconfig in offramp.yaml instead.",
                    )
        return content
