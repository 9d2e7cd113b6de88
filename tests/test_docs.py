"""The manual's examples parse, and what it points at exists."""

import json
import re
import shlex
from pathlib import Path

import pytest
import typer

from docs import generate
from offramp.cli.main import app
from offramp.files.documents import parse_documents
from offramp.files.manifests import load_objects, read_group
from offramp.model.config import Config
from offramp.model.controls import SetTimeouts
from offramp.model.fleet import FleetFile

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def found(pattern):
    return [
        pytest.param(page, match, id=f"{page.name}-{index}")
        for page in PAGES
        for index, match in enumerate(re.findall(pattern, page.read_text()))
    ]


@pytest.mark.parametrize(("page", "text"), found(r"(?s)```yaml\n(.*?)```"))
def test_configurations_and_manifests_parse(page, text, tmp_path):
    documents = parse_documents(text.encode(), page.name)
    if documents[0].data.get("kind") in ("MaintenancePolicy", "NodeRequest"):
        (tmp_path / "file").write_text(text)
        assert load_objects(tmp_path / "file")
    elif "stages" in documents[0].data:
        assert documents[0].read_as(FleetFile).stages
    elif "kind" in documents[0].data:
        assert read_group(documents, page.name).spec
    else:
        assert documents[0].read_as(Config) != Config()


def test_signals_parse():
    signals = [
        s for page in PAGES for s in re.findall(r'\{"drainTimeout"[^}]*\}', page.read_text())
    ]
    assert signals and all(SetTimeouts.read(json.loads(signal)).changes() for signal in signals)


def test_commands_have_the_flags_that_are_shown():
    lines = [
        line
        for page in PAGES
        for line in re.findall(r"(?m)(?:^|`)offramp ([a-z][^`#|>&\n]*)", page.read_text())
    ]
    assert lines
    for line in lines:
        command, words = typer.main.get_command(app), shlex.split(re.sub(r"[][\\]", " ", line))
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {spelling for parameter in command.params for spelling in parameter.opts}
        assert {word.partition("=")[0] for word in words if re.match("--?[a-z]", word)} <= flags, (
            line
        )


def test_links_lead_to_files():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    ]
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def test_links_lead_to_headings():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    broken = [
        f"{page.name}: {file}#{anchor}"
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text())
        if anchor not in anchors(page.parent / file if file else page)
    ]
    assert broken == []


def test_the_tests_that_are_cited_exist():
    names = re.findall(
        r"def (test_\w+)", "".join(p.read_text() for p in ROOT.glob("tests/**/*.py"))
    )
    cited = re.findall(r"`(test_\w+)`", "".join(page.read_text() for page in PAGES))
    assert (
        cited and [each for each in cited if not any(name.startswith(each) for name in names)] == []
    )


@pytest.mark.parametrize("page", generate.PAGES, ids=lambda page: page.name)
def test_the_generated_tables_are_current(page):
    assert page.read_text() == generate.filled_in(page), "Run: make docs"


def test_every_command_is_in_the_manual():
    listed = re.findall(r"(?m)^### `offramp ([a-z]+)", (ROOT / "docs/commands.md").read_text())
    commands = typer.main.get_command(app).commands
    assert set(listed) == {name for name, command in commands.items() if not command.hidden}


def test_messages_name_no_page_since_an_installed_package_has_none():
    packages = ("offramp", "activities", "workflows", "worker")
    files = [file for name in packages for file in (ROOT / name).rglob("*.py")]
    assert [file for file in files if re.search(r"docs/\S+\.md", file.read_text())] == []
