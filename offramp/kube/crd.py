"""Offramp's CustomResourceDefinitions, generated from the pydantic models."""

import re

from pydantic.alias_generators import to_camel

from offramp.model.base import Json, Model
from offramp.model.grant import GrantSpec, GrantStatus
from offramp.model.group import API_GROUP, API_VERSION, GroupSpec, GroupStatus
from offramp.model.maintenance_policy import TRIGGERS, PolicySpec, PolicyStatus
from offramp.model.node_request import RequestSpec, RequestStatus


def definition() -> Json:
    def condition(field: str) -> str:
        return f'.status.conditions[?(@.type=="Ready")].{field}'

    columns = [
        ("Role", "string", ".spec.role", 0),
        ("Desired", "integer", ".spec.replicas", 0),
        ("Current", "integer", ".status.replicas", 0),
        ("Ready", "integer", ".status.readyReplicas", 0),
        ("Up-to-date", "integer", ".status.updatedReplicas", 0),
        ("Version", "string", ".spec.version", 0),
        ("Status", "string", condition("reason"), 0),
        ("Age", "date", ".metadata.creationTimestamp", 0),
        ("Message", "string", condition("message"), 1),
    ]
    schema = {
        "type": "object",
        "description": "A set of Nodes that Offramp keeps at a size and a version.",
        "required": ["spec"],
        "properties": {"spec": _schema(GroupSpec), "status": _schema(GroupStatus)},
    }
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    }
    return _definition("NodeGroup", schema, {"status": {}, "scale": scale}, columns)


def policy_definition() -> Json:
    columns = [
        ("Action", "string", ".spec.action", 0),
        ("Due", "integer", ".status.due", 0),
        ("Last run", "string", ".status.lastRun", 0),
        ("Next", "string", ".status.nextRun", 0),
        ("Status", "string", '.status.conditions[?(@.type=="Ready")].reason', 0),
        ("Waits for", "string", ".status.waitingFor", 0),
    ]
    spec = _schema(PolicySpec)
    triggers = [f"has(self.{to_camel(each)})" for each in TRIGGERS]
    spec["properties"]["when"] |= _rules(
        (
            f"[{', '.join(triggers)}].exists_one(x, x)",
            f"give one of {', '.join(map(to_camel, TRIGGERS))}",
        ),
        ("!has(self.rebootNeeded) || self.rebootNeeded", "rebootNeeded can only be true"),
        ("has(self.schedule) == has(self.timeZone)", "schedule and timeZone go together"),
    )
    spec |= _rules(
        (
            "(self.action == 'upgrade') == has(self.when.version)",
            "action: upgrade and when.version go together",
        ),
        (
            "!(self.action in ['drain', 'return', 'remove'])",
            "a policy cannot do that; use a NodeRequest",
        ),
    )
    schema = {
        "type": "object",
        "description": "Work that Offramp does on nodes whenever it is due.",
        "required": ["spec"],
        "properties": {
            "metadata": {
                "type": "object",
                "properties": {"name": {"type": "string", "maxLength": 50}},
            },
            "spec": spec,
            "status": _schema(PolicyStatus),
        },
    }
    return _definition("MaintenancePolicy", schema, {"status": {}}, columns)


def request_definition() -> Json:
    def condition(kind: str, field: str) -> str:
        return f'.status.conditions[?(@.type=="{kind}")].{field}'

    columns = [
        ("Node", "string", ".spec.node", 0),
        ("Action", "string", ".spec.action", 0),
        ("Drained", "string", condition("Drained", "status"), 0),
        ("Succeeded", "string", condition("Succeeded", "status"), 0),
        ("Age", "date", ".metadata.creationTimestamp", 0),
        ("Message", "string", condition("Succeeded", "message"), 0),
    ]
    spec = _schema(RequestSpec) | _rules(("self == oldSelf", "is immutable; make a new request"))
    schema = {
        "type": "object",
        "description": "One piece of work on one node.",
        "required": ["spec"],
        "properties": {"spec": spec, "status": _schema(RequestStatus)},
    }
    return _definition("NodeRequest", schema, {"status": {}}, columns)


def _rules(*rules: tuple[str, str]) -> Json:
    return {"x-kubernetes-validations": [{"rule": rule, "message": text} for rule, text in rules]}


def grant_definition(kind: str) -> Json:
    columns = [(key.title(), "string", f".spec.{key}", 0) for key in ("by", "operation", "what")]
    immutable = _rules(("self == oldSelf", "is immutable"))
    schema = {
        "type": "object",
        "description": "Allows one start, override or approval of one Offramp operation.",
        "required": ["spec"],
        "properties": {"spec": _schema(GrantSpec) | immutable, "status": _schema(GrantStatus)},
    }
    age = ("Age", "date", ".metadata.creationTimestamp", 0)
    return _definition(kind, schema, {"status": {}}, [*columns, age])


def _definition(
    kind: str, schema: Json, subresources: Json, columns: list[tuple[str, str, str, int]]
) -> Json:
    plural = re.sub("y$", "ie", kind.lower()) + "s"
    version = {
        "name": API_VERSION,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": subresources,
        "additionalPrinterColumns": [
            {"name": name, "type": shown_as, "jsonPath": path, "priority": priority}
            for name, shown_as, path, priority in columns
        ],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{API_GROUP}"},
        "spec": {
            "group": API_GROUP,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural, "singular": kind.lower()},
            "versions": [version],
        },
    }


def _schema(model: type[Model]) -> Json:
    whole = model.model_json_schema()
    return _structural(whole, whole.pop("$defs", {}))


def _structural(schema: Json, definitions: Json) -> Json:
    """Kubernetes allows no `$ref` or union with null, and prunes fields that have no schema."""
    schema = dict(schema)
    if options := schema.pop("anyOf", None):
        (only,) = [option for option in options if option != {"type": "null"}]
        schema = only | schema
    if reference := schema.pop("$ref", None):
        schema = definitions[reference.rpartition("/")[2]] | schema
    for key in ("title", "default"):
        schema.pop(key, None)
    if "enum" in schema:
        schema["enum"] = [*schema["enum"], *(value.lower() for value in schema["enum"])]
    if "properties" in schema:
        properties = schema["properties"].items()
        schema["properties"] = {name: _structural(each, definitions) for name, each in properties}
    if "items" in schema:
        schema["items"] = _structural(schema["items"], definitions)
    if schema.get("additionalProperties") is True:
        del schema["additionalProperties"]
        schema["x-kubernetes-preserve-unknown-fields"] = True
    return schema
