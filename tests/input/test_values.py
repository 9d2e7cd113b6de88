"""Durations, versions, targets, selectors and other people's text."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from offramp.model.duration import format_duration, format_elapsed, parse_duration
from offramp.model.errors import BadInput
from offramp.model.limits import Limits
from offramp.model.names import Target
from offramp.model.selector import NodeSelector
from offramp.model.version import Version, VersionText
from offramp.model.wording import as_markdown, one_line
from tests.input.seeded import seeded

TEN_YEARS = timedelta(days=3650)
spell_version = TypeAdapter(VersionText).validate_python


def anything(*pieces):
    """Mostly near misses, which reach further into a parser than noise does."""
    near = st.lists(st.sampled_from(pieces), max_size=7).map("".join)
    return near | st.text()


NOT_TEXT = st.none() | st.booleans() | st.integers() | st.floats() | st.lists(st.integers())


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        ("90s", 90),
        ("1h30m", 5400),
        ("1.5h", 5400),
        ("2d", 172_800),
        ("500ms", 0.5),
        (" 10m\n", 600),
        ("600", 600),
        (600, 600),
        (0.25, 0.25),
        ("0", 0),
        ("None", 0),
        ("0.0001s", 0.001),
    ],
)
def test_a_duration_is_read_as_people_write_it(given, seconds):
    assert parse_duration(given) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("10:00", "'10:00' could be minutes or hours; write it like 90s"),
        ("-5m", "is negative"),
        ("10M", "is not a duration"),
        ("1h30", "is not a duration"),
        ("10 minutes", "is not a duration"),
        ("", "is not a duration"),
        (True, "is not a duration"),
        (None, "is not a duration"),
        (float("inf"), "is not a duration"),
        ("3651d", "is over ten years"),
    ],
)
def test_a_doubtful_duration_is_refused_rather_than_guessed(given, words):
    with pytest.raises(ValueError, match=words):
        parse_duration(given)


@seeded
@given(st.integers(0, TEN_YEARS // timedelta(milliseconds=1)))
def test_a_duration_survives_being_written_and_read(milliseconds):
    duration = timedelta(milliseconds=milliseconds)
    assert parse_duration(format_duration(duration)) == parse_duration(duration) == duration


@seeded
@given(anything("1", "0", "999999", ".", "ms", "s", "m", "h", "d", ":", "-", " ") | NOT_TEXT)
def test_anything_gives_a_bounded_duration_or_advice(given):
    try:
        assert timedelta(0) <= parse_duration(given) <= TEN_YEARS
    except ValueError as error:
        assert "write" in str(error)


@pytest.mark.parametrize(
    ("seconds", "text"), [(-1, "0.0s"), (1.26, "1.3s"), (61.9, "1m1s"), (3725, "1h2m")]
)
def test_elapsed_time_is_shown_more_coarsely_as_it_grows(seconds, text):
    assert format_elapsed(timedelta(seconds=seconds)) == text


@pytest.mark.parametrize("prefix", ["", "v", " V"])
@pytest.mark.parametrize("suffix", ["", "+k0s.0", "+rke2r1", "-eks-1"])
def test_a_version_keeps_its_suffix_for_the_provider_and_is_compared_without(prefix, suffix):
    assert spell_version(f"{prefix}1.34.3{suffix}") == f"v1.34.3{suffix}"
    assert Version.read(f"{prefix}1.34.3{suffix}") == (1, 34, 3)


@seeded
@given(st.builds(Version, *[st.integers(0, 9999)] * 3))
def test_a_version_survives_being_written_and_read(version):
    assert Version.read(spell_version(str(version))) == version


@seeded
@given(anything("v", "1", "1.34", ".3", ".", "+k0s", "-", " ", "\n") | NOT_TEXT)
def test_anything_gives_a_full_version_or_advice(given):
    try:
        assert Version.read(spell_version(given)) == Version.read(given) is not None
    except ValidationError as error:
        assert "like v1.34.3" in str(error)


@pytest.mark.parametrize(
    ("text", "workflow_id"),
    [
        ("cp-1", "remove/prod/cp-1"),
        ("node/cp-1", "remove/prod/cp-1"),
        (" Nodes/ip-10-0-0-1.ec2.internal\r\n", "remove/prod/ip-10-0-0-1.ec2.internal"),
        ("member/00AB12", "remove/prod/member/ab12"),
        ("member", "remove/prod/member"),
        ("group/pool", "rollout/prod/pool"),
        ("nodegroup.offramp.dev/pool", "rollout/prod/pool"),
    ],
)
def test_every_spelling_of_a_target_reaches_the_same_workflow(text, workflow_id):
    assert Target.parse(text).workflow_id("prod") == workflow_id


@pytest.mark.parametrize(
    "text",
    ["", "CP-1", "pod/web", "node/", "/cp-1", "a/b/c", "../x", "member/cp-1", "member/" + "f" * 17],
)
def test_a_malformed_target_is_refused(text):
    with pytest.raises(BadInput, match="is not a target"):
        Target.parse(text)


@seeded
@given(anything("node/", "member/", "group/", "/", "a", "0F", "-", ".", " ", "x" * 250))
def test_anything_gives_a_target_that_reads_back_the_same_or_advice(text):
    try:
        target = Target.parse(text)
    except BadInput as error:
        assert "member/<hex id>" in error.remedy
    else:
        assert Target.parse(str(target)) == target


def expressions(*terms):
    keys = ("key", "operator", "values")
    return {"matchExpressions": [dict(zip(keys, term, strict=False)) for term in terms]}


@pytest.mark.parametrize(
    ("selector", "text", "matches"),
    [
        ({"matchLabels": {"a": "1"}}, "a=1", [True, False, False]),
        ({"matchLabels": {"a": ""}}, "a=", [False, True, False]),
        (expressions(("a", "in", ["1", "2"])), "a in (1,2)", [True, False, False]),
        (expressions(("a", "NotIn", ["1"])), "a notin (1)", [False, True, True]),
        (expressions(("a", "Exists")), "a", [True, True, False]),
        (expressions(("a", "DoesNotExist")), "!a", [False, False, True]),
        (expressions(("a", "In", ["1"]), ("a", "Exists")), "a in (1),a", [True, False, False]),
        (
            expressions(("a", "In", ["2", "1"]), ("a", "NotIn", ["2"])),
            "a in (2,1),a notin (2)",
            [True, False, False],
        ),
    ],
)
def test_a_selector_matches_as_kubernetes_does_and_takes_its_new_nodes(selector, text, matches):
    read = NodeSelector.model_validate(selector)
    assert [read.matches(labels) for labels in ({"a": "1"}, {"a": ""}, {})] == matches
    assert str(read) == text
    assert read.matches(read.labels())


@pytest.mark.parametrize(
    ("selector", "words"),
    [
        ({}, "would take every Node"),
        ({"matchLabels": {"a b": ""}}, "is not a label's name"),
        ({"matchLabels": {"a": "b,c=d"}}, "is not a label's value"),
        (expressions(("a", "In")), "needs values"),
        (expressions(("a", "NotIn")), "needs values"),
        (expressions(("a", "Exists", ["1"])), "takes no values"),
        ({"matchLabels": {"a": "1"}} | expressions(("a", "DoesNotExist")), "no Node could match"),
    ],
)
def test_a_selector_that_would_take_the_wrong_nodes_is_refused(selector, words):
    with pytest.raises(ValidationError, match=words):
        NodeSelector.model_validate(selector)


@seeded
@given(anything("\x1b[2J", "\r\n", "\u202e", " ", "word" * 9))
def test_other_peoples_text_becomes_one_short_printable_line(text):
    line = one_line(text, 20)
    assert line.isprintable() and len(line) <= 20


def test_other_peoples_text_makes_no_link_or_html():
    assert as_markdown("![x](https://www.example.com) <b>") == (
        r"\!\[x\](https\://www\.example.com) \<b\>"
    )


def test_a_copy_with_a_misspelt_field_is_an_error():
    with pytest.raises(TypeError, match="has no field drain_timout"):
        Limits().but(drain_timout="1s")
