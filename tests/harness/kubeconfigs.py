"""Writing kubeconfigs and credential plugins."""

import base64
import json
from contextlib import asynccontextmanager

import yaml

from offramp.kube.api import Kube
from offramp.kube.connection.credentials import Kubeconfig

V1 = "client.authentication.k8s.io/v1"


def kubeconfig(cluster, user, name="lab", **context):
    """A field whose value is None is left out."""
    cluster, user = (
        {key: value for key, value in fields.items() if value is not None}
        for fields in (cluster, user)
    )
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
    }


def save(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump(content))
    return path


def data(path):
    return base64.b64encode(path.read_bytes()).decode()


def files_of(pair):
    return {"client-certificate": str(pair.cert), "client-key": str(pair.key)}


def status_of(pair):
    return {"clientCertificateData": pair.cert.read_text(), "clientKeyData": pair.key.read_text()}


def credential(api=V1, **status):
    return json.dumps({"apiVersion": api, "kind": "ExecCredential", "status": status})


def plugin(path, script, **fields):
    """Writes a shell script, and returns the `exec` that runs it."""
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    given = {"apiVersion": V1, "command": str(path), "interactiveMode": "IfAvailable"} | fields
    return {key: value for key, value in given.items() if value is not None}


@asynccontextmanager
async def client(path=None):
    kube = Kube(Kubeconfig(path))
    try:
        yield kube
    finally:
        await kube.close()
