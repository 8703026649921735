import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mindgames.core.yaml_text import dump_yaml, parse_yaml

LOOKALIKES = ["5e-6", "2025-01-31", "2025_01_31", "12:30", "no", "null", "~", "", "<<", "=", "*a", "010", "- a", "a: b"]
TEXT = st.one_of(
    st.text(st.characters()),
    st.text(" \t\n\r\x85\xa0\u2028\u2029\ufeff\ud800'\"\\#:-a1", max_size=200),
    st.sampled_from(LOOKALIKES),
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=200)
@given(TEXT, JSON)
@example("text", "one\x85two")
@example("one list in two places", [[1]] * 2)
@example("text", LOOKALIKES)
def test_any_json_value_comes_back_as_it_was_written(key, value):
    content = dump_yaml({key: value}).encode()
    assert repr(parse_yaml(content, "file")) == repr(yaml.safe_load(content)) == repr({key: value})
