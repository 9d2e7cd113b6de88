"""The published JSON Schemas agree with the code, and with the manual's examples."""

import json

import jsonschema
import pytest

from offramp.cluster.install import definitions
from offramp.files.documents import parse_documents
from offramp.files.schemas import FOLDER, schema_text
from offramp.model.fleet import FleetFile
from tests.test_docs import found


def validate(data):
    if "stages" in data:
        return FleetFile.model_validate(data)
    for spec in (each["spec"] for each in definitions()):
        if data.get("kind") == spec["names"]["kind"] != "NodeGroup":
            return jsonschema.validate(data, spec["versions"][0]["schema"]["openAPIV3Schema"])
    kind = "nodegroup" if "kind" in data else "config"
    return jsonschema.validate(data, json.loads((FOLDER / f"{kind}.json").read_text()))


@pytest.mark.parametrize("kind", ["config", "nodegroup"])
def test_the_published_schema_is_current(kind):
    assert (FOLDER / f"{kind}.json").read_text() == schema_text(kind) + "\n"


@pytest.mark.parametrize(("page", "text"), found(r"(?s)```yaml\n(.*?)```"))
def test_an_editor_accepts_the_manuals_examples(page, text):
    validate(parse_documents(text.encode(), page.name)[0].data)


@pytest.mark.parametrize("data", [{"drian": {}}, {"blockedAfter": "soon"}, {"kind": "NodeGroup"}])
def test_an_editor_marks_a_mistake(data):
    with pytest.raises(jsonschema.ValidationError):
        validate(data)
