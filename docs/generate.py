"""Fills in the tables of commands.md and configuration.md from the code: `make docs`.

It rewrites what stands between `<!-- generated: SUBJECT -->` and `<!-- end -->`, and leaves the
rest of each page as it is.
"""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from offramp.cli.app import _TASKS
from offramp.cli.main import app
from offramp.model.config import Config
from offramp.model.duration import format_duration
from offramp.model.fleet import Stage
from offramp.model.group import GroupSpec
from offramp.model.maintenance_policy import PolicySpec
from offramp.model.node_request import RequestSpec
from offramp.model.provider import ProviderConfig, built_in_types
from offramp.model.selector import Selector

PAGES = [Path(__file__).with_name(name) for name in ("commands.md", "configuration.md")]
REGION = re.compile(r"(?s)(<!-- generated: (.+?) -->\n).*?(<!-- end -->)")
_EVERYWHERE = {"--config", "--kubeconfig", "--context", "--help"}
_SHARED_FROM = 4
_TYPES = {
    str: "text",
    int: "number",
    bool: "`true` or `false`",
    Path: "path",
    date: "day",
    timedelta: "duration",
    Any: "anything",
}


def _table(heads: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"

    body = "".join(map(line, rows))
    return line(heads) + "|" + "---|" * len(list(heads)) + "\n" + body if body else ""


def _commands(command: Any, path: str) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        yield path, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(subcommand, f"{path} {name}")


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.metavar
    annotation = parameter.type_descriptor.annotation
    choices = "|".join(annotation) if _is_a(annotation, Enum) else ""
    value = parameter.metavar or choices or parameter.name.upper()
    return ", ".join(parameter.opts) + ("" if parameter.is_flag else f" {value}")


def _arguments(path: str, command: Any) -> list[tuple[str, str]]:
    return [
        (_spelling(each), re.sub(r"\S*<.+?>", r"`\g<0>`", each.help))
        for each in command.params
        if each.help and not each.hidden
        if path == "offramp worker" or not _EVERYWHERE & {*each.opts}
    ]


def _paragraph(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 120, break_on_hyphens=False) + "\n"


def _describe_command(path: str, command: Any, shared: list[tuple[str, str]]) -> Iterator[str]:
    needed = [p for p in command.params if p.param_type_name == "argument" or p.required]
    usage = " ".join([path, *(_spelling(each).rpartition(", ")[2] for each in needed)])
    arguments = _arguments(path, command)
    flags = [re.search(r"--[\w-]+", each[0]) for each in shared if each in arguments]
    yield f"### `{usage}`\n"
    yield _paragraph(command.help)
    yield "".join(f"- `{name}`: {text}\n" for name, text in arguments if (name, text) not in shared)
    if named := [f"`{flag[0]}`" for flag in flags if flag]:
        yield _paragraph(f"Shared flags: {', '.join(named)}.")


def _describe_commands() -> Iterator[tuple[str, str]]:
    """Explains once each argument that several commands have, and groups them as --help does."""
    root: Any = typer.main.get_command(app)
    uses = Counter(each for found in _commands(root, "offramp") for each in _arguments(*found))
    shared = [each for each, commands in uses.items() if commands >= _SHARED_FROM]
    shared.sort(key=lambda each: re.sub(r"^-\w, ", "", each[0]))
    rows = ((f"`{name}`", text) for name, text in shared)
    yield "shared arguments", _table(("Argument", "Meaning"), rows)
    parts = []
    for task, names in _TASKS.items():
        parts.append(f"## {task}\n")
        for name in names:
            for path, command in _commands(root.commands[name], f"offramp {name}"):
                parts += _describe_command(path, command, shared)
    yield "commands", "\n".join(filter(None, parts))


def _alternatives(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [
            t for each in get_args(annotation) for t in _alternatives(each) if t is not NoneType
        ]
    return [annotation]


def _is_a(annotation: Any, base: type) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, base)


def _type_name(annotation: Any) -> str:
    first, *others = _alternatives(annotation)
    if others:
        return "number or percentage"
    if get_origin(first) is list:
        (item,) = _alternatives(get_args(first)[0])
        return f"list of {_type_name(item)}" if _is_a(item, Enum) else "list"
    if _is_a(first, Enum):
        *most, last = (f"`{each.value}`" for each in first)
        return f"{', '.join(most)} or {last}"
    return "mapping" if get_origin(first) is dict or _is_a(first, BaseModel) else _TYPES[first]


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, timedelta):
        return f"`{format_duration(value)}`"
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    if isinstance(value, list) and value:
        return f"`[{', '.join(value)}]`"
    return f"`{value}`" if isinstance(value, str | int) and value != "" else ""


def _nested(annotation: Any) -> tuple[type[BaseModel] | None, str]:
    """Returns the model inside a field, and what stands between the field's key and its keys."""
    inner, joint = _alternatives(annotation)[0], "."
    if get_origin(inner) in (list, dict):
        joint = "[]." if get_origin(inner) is list else ".NAME."
        inner = _alternatives(get_args(inner)[-1])[0]
    return inner if _is_a(inner, BaseModel) and not _is_a(inner, Selector) else None, joint


def _rows(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, str, str, str]]:
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        assert field.description, f"{model.__name__}.{name} needs a description"
        # The table has a column for the default, which a CRD's description must spell out.
        meaning = re.sub(r" Default[ :].*", "", field.description)
        yield key, _type_name(field.annotation), _default(field), meaning
        inner, joint = _nested(field.annotation)
        if inner is ProviderConfig:
            yield from _provider_rows(key + joint)
        elif inner:
            yield from _rows(inner, key + joint)


def _provider_rows(prefix: str) -> Iterator[tuple[str, str, str, str]]:
    """Gives each key once, with the built-in types that take it."""
    types, takers = built_in_types(), dict[tuple[str, str, str, str], list[str]]()
    for name, model in types.items():
        for row in _rows(model, prefix):
            takers.setdefault(row, []).append(f"`{name}`")
    for (key, value, default, meaning), names in takers.items():
        if key == f"{prefix}type":
            value = f"{', '.join(names)}, or another package's"
        elif len(names) < len(types):
            meaning = f"For {' and '.join(names)}. {meaning}"
        yield key, value, default, meaning


def _describe_model(model: type[BaseModel], title: str) -> Iterator[tuple[str, str]]:
    """Gives one table for the top level, and one for each key that has keys of its own."""
    tables: dict[str, list[tuple[str, ...]]] = {}
    for key, *cells in _rows(model):
        subject = f"{title} {re.split(r'[.[]', key)[0]}" if "." in key else title
        tables.setdefault(subject, []).append((f"`{key}`", *cells))
    for subject, rows in tables.items():
        yield subject, _table(("Key", "Value", "Default", "Meaning"), rows)


def subjects() -> dict[str, str]:
    return {
        **dict(_describe_commands()),
        **dict(_describe_model(Config, "offramp.yaml")),
        **dict(_describe_model(GroupSpec, "NodeGroup")),
        **dict(_describe_model(PolicySpec, "MaintenancePolicy")),
        **dict(_describe_model(Stage, "fleet stages")),
        **dict(_describe_model(RequestSpec, "NodeRequest")),
    }


def filled_in(page: Path) -> str:
    texts = subjects()
    return REGION.sub(lambda found: found[1] + texts[found[2]] + found[3], page.read_text())


if __name__ == "__main__":
    for each in PAGES:
        each.write_text(filled_in(each))
