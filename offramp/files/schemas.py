"""JSON Schemas with which an editor completes and checks offramp.yaml and NodeGroup manifests."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import CoreSchema

from offramp.model.base import Json, UserInput
from offramp.model.config import Config
from offramp.model.group import GroupSpec

FOLDER = Path(__file__).parents[1] / "schemas"


class _Manifest(UserInput):
    """A set of Nodes that Offramp keeps at a size and a version."""

    api_version: Literal["offramp.dev/v1alpha1"]
    kind: Literal["NodeGroup"]
    metadata: Json
    spec: GroupSpec
    status: Json | None = None


class _Generator(GenerateJsonSchema):
    def model_schema(self, schema: Any) -> JsonSchemaValue:
        """Offramp refuses unknown keys, so an editor should too."""
        return super().model_schema(schema) | {"additionalProperties": False}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        """A duration's default would be shown in ISO 8601, which Offramp does not read."""
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: CoreSchema | Any) -> bool:
        return False


def schema_text(kind: str) -> str:
    model, title = (Config, "offramp.yaml") if kind == "config" else (_Manifest, "NodeGroup")
    schema = model.model_json_schema(schema_generator=_Generator)
    return json.dumps({"$schema": _Generator.schema_dialect, **schema, "title": title}, indent=1)
