"""YAML and JSON files, in any encoding an editor saves, with errors that name their line."""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from offramp.model.base import first_error
from offramp.model.errors import BadInput
from offramp.model.wording import one_line

_MAX_BYTES = 1 << 20
_MAX_DEPTH = 40
_MAX_VALUES = 50_000
_TAG_PREFIX = "tag:yaml.org,2002:"
_JSON_ESCAPE = re.compile(r"(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\.", re.IGNORECASE)
# Copying from a web page leaves these behind, and the YAML parser's errors would not name them.
_PASTE_MISTAKES = (
    (r"^[ -]*(\w[\w./-]*:)?\xa0", "has a no-break space", "Use plain spaces."),
    (r"^```", "has a Markdown code fence", "Delete that line."),
)

M = TypeVar("M", bound=BaseModel)


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Guesses fewer types than YAML 1.1, which reads 10:00 as 600, 010 as 8 and no as false."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9][0-9]{0,30})",
    "float": r"-?[0-9]{1,30}(\.[0-9]{1,30}|(\.[0-9]{1,30})?[eE][-+][0-9]{1,2})",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG_PREFIX + _tag, re.compile(rf"({_pattern})\Z"), None)


@dataclass(frozen=True)
class Document:
    source: str
    data: Any
    tree: yaml.Node | None = None
    place: tuple[str | int, ...] = ()

    def part(self, *keys: str | int) -> "Document":
        data = self.data
        for key in keys:
            data = data.get(key) if isinstance(data, dict) else data[key]
        return Document(self.source, data, self.tree, self.place + keys)

    def read_as(self, model: type[M], **context: object) -> M:
        try:
            return model.model_validate(_without_blanks(self.data), context=context)
        except ValidationError as error:
            place, text = first_error(error)
            raise self.fault(text, *place) from None

    def fault(self, text: str, *keys: str | int) -> BadInput:
        place, node, line = self.place + keys, self.tree, ""
        for key in place:
            if isinstance(node, yaml.MappingNode):
                found = [(name, value) for name, value in node.value if name.value == key]
            elif isinstance(node, yaml.SequenceNode) and isinstance(key, int):
                found = [(item, item) for item in node.value[key : key + 1]]
            else:
                found = []
            if not found:
                break
            line, node = f":{found[0][0].start_mark.line + 1}", found[0][1]
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place)
        return BadInput(f"{self.source}{line}: {f'{path[1:]}: ' if path else ''}{text}")


def read_documents(path: Path) -> list[Document]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}", "Check the path.") from None
    return parse_documents(content, str(path))


def read_standard_input() -> list[Document]:
    return parse_documents(sys.stdin.buffer.read(_MAX_BYTES + 1), "standard input")


def parse_documents(content: bytes, source: str) -> list[Document]:
    if len(content) > _MAX_BYTES:
        raise BadInput(f"{source} is larger than 1 MiB", "Check that it is the file you meant.")
    text = _decode(content, source)
    if text.lstrip().startswith("{") and _is_json(text):
        text = _json_as_yaml(text)
    try:
        _check_size(text, source)
        loader, documents = _Loader(text), []
        while loader.check_node():
            tree = loader.get_node()
            _check_keys(tree, source)
            documents.append(Document(source, loader.construct_document(tree), tree))
    except yaml.MarkedYAMLError as error:
        # str(error) would quote the line, which may contain a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        remedy = "Check the indentation (spaces, not tabs) and the quotes there."
        raise BadInput(f"{source}:{line}: not valid YAML: {error.problem}", remedy) from None
    except (yaml.YAMLError, ValueError):
        raise BadInput(f"{source} is not YAML or JSON text", "Save it as UTF-8 text.") from None
    return [document for document in documents if document.data is not None]


def _decode(content: bytes, source: str) -> str:
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{source}:{line}: not UTF-8 or UTF-16 text", "Save it as UTF-8.") from None
    # Files that were joined with cat keep each one's byte order mark.
    text = text.replace("\ufeff", "").rstrip("\x1a")
    for pattern, cause, remedy in _PASTE_MISTAKES:
        if found := re.search(pattern, text, re.MULTILINE):
            line = text.count("\n", 0, found.start()) + 1
            raise BadInput(f"{source}:{line}: {cause}", remedy)
    return text


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _json_as_yaml(text: str) -> str:
    """JSON allows tabs where YAML does not, and escapes an emoji as a surrogate pair."""

    def join_surrogates(escape: re.Match[str]) -> str:
        return str(json.loads(f'"{escape[0]}"')) if escape[1] else escape[0]

    return _JSON_ESCAPE.sub(join_surrogates, text).replace("\t", " ")


def _check_size(text: str, source: str) -> None:
    """Measures what aliases would expand to, without expanding them."""
    sizes: dict[str | None, tuple[int, int]] = {}
    opened: list[tuple[str | None, int, int]] = []
    total = deepest = 0
    for event in yaml.parse(text, Loader=_Loader):
        _check_tag(event, source)
        if isinstance(event, yaml.CollectionStartEvent):
            sizes[event.anchor] = (_MAX_VALUES, 0)  # A recursive alias would expand forever.
            opened.append((event.anchor, total, deepest))
            total, deepest = total + 1, len(opened)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, outer = opened.pop()
            sizes[anchor] = (total - before, deepest - len(opened))
            deepest = max(deepest, outer)
        elif isinstance(event, yaml.AliasEvent):
            values, depth = sizes.get(event.anchor, (1, 0))
            total, deepest = total + values, max(deepest, len(opened) + depth)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = (1 + len(event.value) // 64, 0)
            total += sizes[event.anchor][0]
        if deepest > _MAX_DEPTH:
            raise BadInput(f"{source} is nested over {_MAX_DEPTH} levels deep", "Flatten it.")
        if total > _MAX_VALUES:
            cause = f"{source} expands to over {_MAX_VALUES:,} values"
            raise BadInput(cause, "Use fewer aliases or values.")


def _check_tag(event: yaml.Event, source: str) -> None:
    """Refuses tags, because they create dates, bytes and sets that cannot be sent as JSON."""
    if (tag := getattr(event, "tag", None)) and tag != f"{_TAG_PREFIX}str":
        line = event.start_mark.line + 1 if event.start_mark else 1
        cause = f"the tag {one_line(tag.replace(_TAG_PREFIX, '!!'), 40)} is not supported"
        raise BadInput(f"{source}:{line}: {cause}", "Leave it out, or put the value in quotes.")


def _check_keys(node: yaml.Node, source: str) -> None:
    """Refuses duplicate keys, of which the YAML parser would silently keep the last."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _check_keys(item, source)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if (name := str(key.value)) in seen:
                line = key.start_mark.line + 1
                raise BadInput(f"{source}:{line}: {name[:60]} is given twice", "Keep one.")
            seen.add(name)
            if isinstance(key, yaml.ScalarNode) and name != "<<":
                key.tag = f"{_TAG_PREFIX}str"
            _check_keys(value, source)


def _without_blanks(data: object) -> object:
    """Drops null values, such as an empty `hooks:`. A label with no value becomes empty."""
    if isinstance(data, list):
        return [_without_blanks(item) for item in data]
    if not isinstance(data, dict):
        return data
    cleaned: dict[object, object] = {}
    for key, value in data.items():
        if key == "matchLabels" and isinstance(value, dict):
            cleaned[key] = {name: "" if text is None else text for name, text in value.items()}
        elif value is not None:
            cleaned[key] = value if key == "template" else _without_blanks(value)
    return cleaned
