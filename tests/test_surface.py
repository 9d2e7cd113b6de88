"""What other people's scripts rely on. Nothing in surface.txt may go; additions are recorded.

To record additions: python -m tests.test_surface
"""

import inspect
from pathlib import Path

import typer
from temporalio.workflow import _Definition

from activities.runtime.definition import ACTIVITIES
from offramp import client
from offramp.cli.doctor import Report
from offramp.cli.main import app
from offramp.cluster.install import definitions
from offramp.kube import records
from offramp.model.claim import Claim
from offramp.model.config import Config
from offramp.model.control_plane import CertificateReport, EtcdReport
from offramp.model.controls import (
    Approve,
    Control,
    ForcePods,
    Release,
    Return,
    SetMaxUnavailable,
    SetTimeouts,
    Skip,
    SkipCluster,
)
from offramp.model.fleet import FleetFile, FleetPlan
from offramp.model.grant import GrantSpec
from offramp.model.history import History
from offramp.model.overview import Overview
from offramp.model.plan import Plan
from offramp.model.recovery import RecoveryRecord
from offramp.model.service import InstalledService
from offramp.model.status import State, Status
from offramp.temporal.embedded import Launch, RunConfig
from worker.cluster import WORKFLOWS

RECORDED = Path(__file__).with_name("surface.txt")
NAMES = {Claim: "RemovalRecord"}  # As it was recorded.


def commands(command, path):
    for parameter in command.params:
        for spelling in parameter.opts:
            yield f"{path} {spelling}{' (required)' * parameter.required}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from commands(subcommand, f"{path} {name}")


def fields(schema, definitions, path):
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        # A model may hold others of its kind, whose fields are not listed again.
        schema, definitions = definitions[name], definitions | {name: {"type": "object"}}
    for option in schema.get("anyOf", ()):
        yield from fields(option, definitions, path)
    for value in schema.get("enum", [schema["type"]] if "type" in schema else []):
        yield f"{path}: {value}"
    if schema.get("x-kubernetes-int-or-string"):
        yield f"{path}: integer or string"
    for name, each in schema.get("properties", {}).items():
        yield from fields(each, definitions, f"{path}.{name}")
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            yield from fields(schema[key], definitions, f"{path}[]")


def calls(method):
    """Its parameters; and those that it had before any optional keyword was added at the end."""
    parameters = list(inspect.signature(method).parameters.values())
    while True:
        yield ", ".join(parameter.name for parameter in parameters)
        optional = [p for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is not p.empty]
        if not optional:
            return
        parameters.remove(optional[-1])


def surface():
    yield from commands(typer.main.get_command(app), "offramp")
    yield from (f"exit {state}: {state.exit_status}" for state in State)
    stored = [each.model for each in vars(records).values() if isinstance(each, records.Records)]
    stored += [Launch, RunConfig, InstalledService, RecoveryRecord]
    for model in (
        Status,
        Plan,
        Report,
        Config,
        Control,
        Release,
        SetTimeouts,
        Return,
        ForcePods,
        SetMaxUnavailable,
        Approve,
        History,
        GrantSpec,
        Skip,
        EtcdReport,
        FleetFile,
        FleetPlan,
        Overview,
        SkipCluster,
        CertificateReport,
        *stored,
    ):
        schema = model.model_json_schema()
        yield from fields(schema, schema.get("$defs"), NAMES.get(model, model.__name__))
    for spec in (each["spec"] for each in definitions()):
        (version,) = spec["versions"]
        kind = f"{spec['names']['kind']}/{version['name']}"
        yield from fields(version["schema"]["openAPIV3Schema"], {}, kind)
    for definition in map(_Definition.must_from_class, WORKFLOWS):
        for kind in ("signals", "updates", "queries"):
            yield from (
                f"{definition.name} {kind} {name}" for name in getattr(definition, kind) if name
            )
    yield from (f"activity {step.name}{' (waits)' * step.waits_long}" for step in ACTIVITIES)
    yield from (f"python {name}" for name in client.__all__)
    for owner in (client.Offramp, client.Operation, client.ControlPlane, client.Fleet):
        for name, method in inspect.getmembers(owner, callable):
            if not name.startswith("_"):
                yield from (f"python {owner.__name__}.{name}({each})" for each in calls(method))


def test_nothing_that_was_released_has_gone():
    now = set(surface())
    optional = {f"{line} (required)" for line in now}  # No script minds that it may be left out.
    assert sorted(set(RECORDED.read_text().splitlines()) - now - optional) == []


def test_every_addition_is_recorded():
    assert sorted(set(surface()) - set(RECORDED.read_text().splitlines())) == []


if __name__ == "__main__":
    before = RECORDED.read_text().splitlines() if RECORDED.exists() else []
    RECORDED.write_text("\n".join(sorted({*before, *surface()})) + "\n")
