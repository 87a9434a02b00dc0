import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raven_kernel import parse_call

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
OBJECTS = st.dictionaries(st.text(), VALUES, min_size=1, max_size=3)


def parse(source):
    return parse_call("id", "name", source)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("", {}),
        ("null", {}),
        ('{"a": [1, 2,],\n}', {"a": [1, 2]}),
        ('```json\n{"a": 1}\n```', {"a": 1}),
        ("{'a': 'say \"hi\"', 'b': True, 'c': None}", {"a": 'say "hi"', "b": True, "c": None}),
        ('{"a": "two\nlines"}', {"a": "two\nlines"}),
        (json.dumps('{"a": 1}'), {"a": 1}),
        ('{"a": "True, ]\'",}', {"a": "True, ]'"}),
        ('{"a": 1, "a": 1}', {"a": 1}),
    ],
)
def test_a_slip_with_one_meaning_is_mended(source, expected):
    assert (parse(source).fault, parse(source).arguments) == (None, expected)


@pytest.mark.parametrize(
    "source",
    [
        '{"a": 1}{"a": 2}',
        '{"a": 1, "a": 2}',
        '{"a": "say "hi""}',
        r'{"path": "C:\dir\new"}',
        "{'a': 'it's'}",
        '{"a": [1,,2]}',
        '{"a": NaN}',
        '{"a": 1e999}',
        "[1]",
        "{a: b}",
        '{"a":' * 100 + "1" + "}" * 100,
        "[" * 100_000,
    ],
    ids=lambda source: source[:20],
)
def test_anything_that_needs_a_guess_is_refused(source):
    assert parse(source).fault
    assert parse(source).arguments == {}


@given(OBJECTS)
def test_valid_json_is_never_changed_and_a_trailing_comma_changes_nothing(value):
    source = json.dumps(value, ensure_ascii=False)
    assert parse(source).arguments == parse(source[:-1] + ",}").arguments == value


@given(OBJECTS, st.data())
def test_no_cut_off_call_is_ever_completed(value, data):
    source = json.dumps(value)
    assert parse(source[: data.draw(st.integers(1, len(source) - 1))]).fault


@given(st.text("{}[]\"',:\\ aT1`\n"))
def test_any_text_gives_arguments_that_can_be_sent(source):
    assert json.dumps(parse(source).arguments, allow_nan=False).startswith("{")
