import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateways.core.json_text import BadJson, decode, nests_deeper_than

texts = st.text('[]{}"\\a', max_size=6)
values = st.recursive(
    st.integers() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
)


def depth(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(values, st.integers(0, 4))
def test_nesting_is_measured_exactly_whatever_the_strings_hold(value, limit):
    assert nests_deeper_than(json.dumps(value).encode(), limit) == (depth(value) > limit)


def test_half_an_emoji_becomes_a_replacement_character():
    text = rb'["cut \ud83d", "whole \ud83d\ude00", "escaped \\ud83d"]'

    assert decode(msgspec.json.Decoder(), text) == ["cut \ufffd", "whole 😀", r"escaped \ud83d"]


def test_bad_utf8_is_refused_even_in_a_part_left_raw():
    with pytest.raises(BadJson, match="UTF-8"):
        decode(msgspec.json.Decoder(dict[str, msgspec.Raw]), b'{"text": "\xff"}')
