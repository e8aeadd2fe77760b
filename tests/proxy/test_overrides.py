import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from thinktrace import InputError
from thinktrace.proxy.overrides import apply_override, parse_overrides

AWKWARD = st.lists(
    st.sampled_from([*"[]{}'\",=:#\\ é&*!|>%@-?\n", ",a=", "b.c", "1", "null"]), max_size=8
).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | AWKWARD,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(AWKWARD, inner, max_size=3),
    max_leaves=6,
)


def as_yaml(value):
    style = "'" if isinstance(value, str) else None
    text = yaml.safe_dump(value, default_flow_style=True, default_style=style, width=10**6)
    return text.removesuffix("...\n").strip()


@given(
    st.lists(st.tuples(st.sampled_from(["a", "b.c_d", "e.0.f-g"]), VALUES), max_size=3),
    st.sampled_from([json.dumps, as_yaml]),
    st.sampled_from([",", ", ", " ,"]),
)
def test_any_values_come_back(pairs, write, comma):
    assert parse_overrides(comma.join(f"{key}={write(value)}" for key, value in pairs)) == pairs


@given(st.lists(AWKWARD | st.sampled_from(["a=", "!!int ", "2024-13-01", '"\\U99999999"', "\0"])))
def test_any_text_parses_or_is_refused(pieces):
    try:
        pairs = parse_overrides("a=" + "".join(pieces))
    except InputError as error:
        pairs = [(str(error).partition(" ")[0], None)]
    assert pairs[0][0] in ("a", "--overrides")


def test_plain_values_keep_their_commas_and_apostrophes():
    assert parse_overrides("a=Well, it's late,b=</think>,c=,d=http://h/v1?x=1,") == [
        ("a", "Well, it's late"),
        ("b", "</think>"),
        ("c", None),
        ("d", "http://h/v1?x=1"),
    ]


def test_an_item_of_a_list_is_picked_by_number_or_name():
    tree = {"steps": ["endpoint", "reasoning"]}
    apply_override(tree, "steps.reasoning.config.x", 1)
    apply_override(tree, "steps.0.enabled", False)
    assert tree["steps"] == [
        {"name": "endpoint", "enabled": False},
        {"name": "reasoning", "config": {"x": 1}},
    ]
    with pytest.raises(InputError, match="there is no '2'"):
        apply_override(tree, "steps.2.enabled", False)
