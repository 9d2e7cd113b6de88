"""Manifests for the Deployments and PodDisruptionBudgets that run on a lab's Nodes."""

from offramp.kube.resources import DEPLOYMENTS
from offramp.model.base import Json

__all__ = ["DEPLOYMENTS", "budget", "deployment", "pod_template"]


def pod_template(app: str, **spec: object) -> Json:
    containers = [{"name": "app", "image": "simulated"}]
    return {"metadata": {"labels": {"app": app}}, "spec": {"containers": containers, **spec}}


def deployment(
    app: str, replicas: int, namespace: str = "default", prefer: str = "", **spec: object
) -> Json:
    """`prefer` names a Node that the scheduler chooses for as long as it is schedulable."""
    if prefer:
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [prefer]}]}
        key = "preferredDuringSchedulingIgnoredDuringExecution"
        spec["affinity"] = {"nodeAffinity": {key: [{"weight": 100, "preference": term}]}}
        spec.setdefault("tolerations", [{"key": "node-role.kubernetes.io/control-plane"}])
    return {
        "apiVersion": DEPLOYMENTS.api,
        "kind": "Deployment",
        "metadata": {"name": app, "namespace": namespace},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": app}},
            "template": pod_template(app, **spec),
        },
    }


def budget(app: str, namespace: str = "default", name: str = "", **spec: object) -> Json:
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name or app, "namespace": namespace},
        "spec": {"selector": {"matchLabels": {"app": app}}, **spec},
    }
