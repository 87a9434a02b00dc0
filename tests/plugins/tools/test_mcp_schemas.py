import jsonschema
from hypothesis import given
from hypothesis import strategies as st

from raven_mcp.schemas import repaired

KEYWORDS = "type items properties required anyOf allOf additionalProperties $ref enum minimum a"
WORDS = st.sampled_from(["object", "array", "str", "any", "#", "#/properties/a", "a"])
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYWORDS.split()), inner, max_size=4)
    ),
)


@given(ANYTHING)
def test_any_json_becomes_a_valid_schema_or_is_refused(schema):
    for each in (schema, {"properties": {"a": schema}}):
        try:
            mended = repaired(each)
        except ValueError:
            continue
        jsonschema.Draft202012Validator.check_schema(mended)
        assert mended["type"] == "object"
        assert repaired(mended) == mended


def test_a_good_schema_is_left_alone():
    schema = {
        "type": "object",
        "properties": {"type": {"$ref": "#/$defs/node"}, "items": {"type": ["string", "null"]}},
        "required": ["type"],
        "additionalProperties": False,
        "$defs": {"node": {"type": "array", "items": {"$ref": "#/$defs/node"}}},
    }
    assert repaired(schema) == schema


def test_a_union_at_the_top_becomes_one_object():
    branches = [{"properties": {key: {"type": "string"}}, "required": [key]} for key in "ab"]
    assert repaired({"oneOf": branches}) == {
        "type": "object",
        "properties": {"a": {"type": "string"}, "b": {"type": "string"}},
    }
