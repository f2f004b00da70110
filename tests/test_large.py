"""JSON that is read and written in pieces is the same as JSON that is read and written at once."""

import base64
import gc
import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treadle.engine.core import large
from treadle.grammars import jsontext
from treadle.serving.http.uploads import Upload

TEXTS = st.text(st.sampled_from('a \\",:[]{}\né猫😀'), max_size=60)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(TEXTS, inner, max_size=6),
    max_leaves=25,
)
small_pieces = patch.object(large, "PIECE", 32)


def parse(text):
    return large.parse(text.encode(), lambda piece: jsontext.parse(piece.decode()))


@small_pieces
@settings(deadline=None, max_examples=150)
@given(VALUES, st.booleans(), st.sampled_from([None, 20]))
def test_pieces_make_the_whole(value, ascii_only, indent):
    assert b"".join(large.pieces(value)) == jsontext.compact(value)
    assert b"".join(large.pieces(value, sort=True)) == jsontext.compact(json.loads(json.dumps(value, sort_keys=True)))
    assert repr(parse(json.dumps(value, ensure_ascii=ascii_only, indent=indent))) == repr(value)


@small_pieces
@settings(deadline=None, max_examples=150)
@given(VALUES, st.integers(0, 999), st.sampled_from(["", *'\\",:[]{} 1']), st.booleans())
def test_broken_json_is_refused_as_it_is_at_once(value, place, mark, replaces):
    text = json.dumps([value, "x" * 40, value], ensure_ascii=False)
    text = text[: (at := place % len(text))] + mark + text[at + replaces :]
    try:
        expected = jsontext.parse(text)
    except ValueError:
        with pytest.raises(ValueError):
            parse(text)
    else:
        assert parse(text) == expected


@small_pieces
def test_a_key_that_is_repeated_in_another_piece_is_refused():
    with pytest.raises(ValueError, match="'a' occurs twice"):
        parse(f'{{"a": 1, "b": "{"x" * 99}", "a": 2}}')


def test_the_collector_does_not_scan_a_large_value_and_it_stays_usable():
    rows = [{"id": n, "tags": [str(n)]} for n in range(large.PIECE // 10)]
    parsed = large.parse(json.dumps(rows).encode(), json.loads)
    assert not any(map(gc.is_tracked, [*parsed, *(row["tags"] for row in parsed)]))
    parsed[0]["tags"].append({"new": []})
    gc.collect()
    assert parsed[1:] == rows[1:] and parsed[0]["tags"] == ["0", {"new": []}]


@pytest.mark.parametrize("encode", [base64.b64encode, base64.encodebytes])
def test_a_large_upload_is_decoded_across_its_pieces(encode):
    data = bytes(range(256)) * 1000
    assert Upload(name="a.txt", data=encode(data).decode()).data == data
    with pytest.raises(ValueError, match="not base64"):
        Upload(name="a.txt", data=encode(data).decode()[5:])
