"""Writes the files here that have their source elsewhere. Run it with `make manifests`.

The CRDs and the rights come from the code, and the worker's pod from the chart.
"""

import asyncio
import json
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

import yaml

from offramp.cluster.install import account, definitions, manifests, roles
from offramp.kube import authorization
from offramp.kube.rights import EXEC_IN_ETCD, HOST_POD_RIGHTS, KUBEADM_RIGHTS, SURGE_RIGHT
from offramp.local import programs
from offramp.model.base import Json

FOLDER = Path(__file__).parent
HELM = programs.Package("kubernetes-helm", "4.2.0", ("helm",), "^$")
_WRITTEN = "# `make manifests` writes this file.\n"
_HOME = "RELEASE_NAMESPACE"
# Each has its rights, the chart's condition for them, and what they amount to.
_COMPONENTS = {
    "kubeadm": (
        KUBEADM_RIGHTS,
        ".Values.rights.kubeadm",
        "For kubeadm clusters. Offramp reads this ConfigMap to refuse the removal of the machine\n"
        "that is the controlPlaneEndpoint, and patches it to set the version at which a\n"
        "control-plane machine joins. Whoever may patch it also chooses its images and flags.",
    ),
    "etcd-exec": (
        [EXEC_IN_ETCD],
        'eq .Values.etcd.access "exec"',
        "Lets the worker run etcdctl in etcd's pods. RBAC cannot narrow that to one program, or\n"
        "to pods whose names change with their machines, so this is root on the control plane.",
    ),
    "host-pods": (
        HOST_POD_RIGHTS,
        ".Values.pod.enabled",
        "Lets the worker run privileged pods in kube-system, for the `pod` provider and to stop a\n"
        "removed machine's API server. That is root on every node.",
    ),
    "surge": (
        [SURGE_RIGHT],
        ".Values.rights.surge",
        "Lets a drain start a pod's replacement first, which takes one label off the pod. RBAC\n"
        "cannot narrow that to labels, so this also allows changing the image of any pod.",
    ),
}


def _as_yaml(objects: Iterable[Json]) -> str:
    return yaml.safe_dump_all(json.loads(json.dumps(list(objects))), sort_keys=False)


def _for_chart(objects: Iterable[Json]) -> str:
    return "---\n" + _as_yaml(objects).replace(_HOME, "{{ .Release.Namespace }}")


def _values_schema(value: object, key: str = "") -> Json:
    """A misspelt value would otherwise be ignored in silence."""
    if isinstance(value, dict) and value and key not in ("config", "resources"):
        properties = {name: _values_schema(each, name) for name, each in value.items()}
        properties |= {} if key else {"global": {}}
        return {"type": "object", "additionalProperties": False, "properties": properties}
    return {"type": {bool: "boolean", str: "string", list: "array", dict: "object"}[type(value)]}


def helm(*arguments: object) -> str:
    program = asyncio.run(programs.provide(HELM))["helm"]
    return subprocess.check_output([program, *map(str, arguments)], text=True)


def _worker() -> str:
    values = "--set=temporal.address=temporal:7233", "--set=tolerations=null"
    only = "--show-only=templates/worker.yaml"
    text = helm("template", FOLDER / "chart", "--namespace=offramp", only, *values)
    # kustomize restarts the pods itself, and nothing finds this service through the API server.
    unwanted = r"# Source: .*\n| +annotations:\n.*offramp.dev/settings.*\n| +- --relay-temporal\n"
    return re.sub(unwanted, "", text).strip().removeprefix("---\n") + "\n"


def files() -> dict[str, str]:
    kept = {"helm.sh/resource-policy": "keep"}  # Deleting a CRD would delete its objects.
    kinds = [
        each | {"metadata": each["metadata"] | {"annotations": kept}} for each in definitions()
    ]
    generated = _for_chart([*kinds, *account(_HOME), *authorization.manifests(_HOME)])
    texts = {"install.yaml": _as_yaml(manifests()), "worker.yaml": _WRITTEN + _worker()}
    for name, (rights, condition, warning) in _COMPONENTS.items():
        comment = "".join(f"# {line}\n" for line in warning.splitlines())
        texts[f"{name}/rights.yaml"] = (
            _WRITTEN + comment + _as_yaml(roles(f"offramp-{name}", rights))
        )
        own = _for_chart(roles(f"offramp-{name}", rights, _HOME))
        generated += f"{{{{- if {condition} }}}}\n{own}{{{{- end }}}}\n"
    values = yaml.safe_load((FOLDER / "chart/values.yaml").read_text())
    return texts | {
        "chart/templates/generated.yaml": _WRITTEN + generated,
        "chart/alerts.yaml": _WRITTEN + (FOLDER / "alerts.yaml").read_text(),
        "chart/values.schema.json": json.dumps(_values_schema(values), indent=1) + "\n",
    }


if __name__ == "__main__":
    for path, text in files().items():
        (FOLDER / path).write_text(text)
