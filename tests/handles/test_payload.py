"""What a handle holds of a result, and what its stub says."""

import json

import pytest

from handles import stubs
from handles.errors import HandleError
from handles.payload import choose_payload

ROWS = [{"id": 1, "name": "é", "score": 2.0}, {"id": 2, "tags": []}]
LINK = {"type": "resource_link", "uri": "file:///a", "name": "a"}


def part(value):
    return {
        "type": "text",
        "text": value if isinstance(value, str) else json.dumps(value, indent=2),
    }


def resource(**members):
    return {"type": "resource", "resource": {"uri": "file:///r", **members}}


def choose(content, structured=None):
    return choose_payload(json.dumps(content).encode(), json.dumps(structured).encode(), 200)


def describe(data, **known):
    sizes = {"inline_limit": 200, "min_bytes": 0, "max_bytes": 2**20}
    capture = stubs.CaptureRequest("h", {}, "", redacted_paths=[], **sizes, **known)
    return stubs.build_handle(capture, b"", json.dumps(data).encode())[0]


@pytest.mark.parametrize(
    ("content", "structured", "held"),
    [
        ([part({"rows": ROWS})], {"rows": ROWS}, {"rows": ROWS}),
        ([part({"b": 1, "a": 2})], {"a": 2.0, "b": 1}, {"a": 2.0, "b": 1}),
        ([], {"rows": ROWS}, {"rows": ROWS}),
        ([part(ROWS)], None, ROWS),
        ([part(ROWS)], {"result": ROWS}, {"result": ROWS}),
        ([part(row) for row in ROWS], {"result": ROWS}, {"result": ROWS}),
        ([part("a"), part("1")], {"result": ["a", "1"]}, {"result": ["a", "1"]}),
        ([part(ROWS)], {"result": part(ROWS)["text"]}, ROWS),
        ([part(ROWS)], {"result": json.dumps(ROWS)}, ROWS),
        ([part("body")], {"text": "body", "path": "a"}, {"text": "body", "path": "a"}),
    ],
)
def test_json_is_held_once_however_the_upstream_repeats_it(content, structured, held):
    payload = choose(content, structured)

    assert payload.data.decode() == json.dumps(held, ensure_ascii=False, separators=(",", ":"))
    assert (payload.is_json, payload.inline) == (True, [])


@pytest.mark.parametrize(
    ("content", "structured", "held"),
    [
        ([part("[1, 2"), part("3]")], None, "[1, 2\n3]"),
        ([part("42")], None, "42"),
        ([part("[INFO] started")], None, "[INFO] started"),
        ([part("plain")], {"result": "plain"}, "plain"),
        ([part("[]"), resource(text="x" * 300)], None, "[]\n" + "x" * 300),
        ([], None, ""),
    ],
)
def test_anything_else_is_held_as_text(content, structured, held):
    payload = choose(content, structured)

    assert (payload.is_json, payload.data.decode(), payload.inline) == (False, held, [])


def test_content_that_says_something_else_stays_inline():
    extras = [part("2 rows"), part({"rows": [True]}), LINK]

    payload = choose([part({"rows": [1]}), *extras], {"rows": [1]})

    assert [json.loads(bytes(raw)) for raw in payload.inline] == extras


def test_numbers_are_held_as_written():
    written = b'[0.1234567890123456789012,123456789012345678901234567890,1e999,"\\u00e9"]'

    assert choose_payload(b"", written, 0).data == written.replace(b"\\u00e9", "é".encode())


@pytest.mark.parametrize(
    "content",
    [
        [part("x" * 300)],
        [{"type": "image", "data": "", "mimeType": "image/png"}],
        [resource(blob="")],
        [{"type": "text", "text": 7}],
        "nonsense",
    ],
)
def test_a_result_that_would_lose_something_is_not_held(content):
    with pytest.raises(HandleError) as refusal:
        choose(content, {"rows": ROWS})

    assert refusal.value.code == "unsupported_content"


def test_a_stub_stays_small_whatever_the_names_in_the_result():
    long = "k" * 5000

    assert len(json.dumps(describe({long: [1], "rows": [{long: 1}]}).description)) < 1000
    with pytest.raises(HandleError, match="too much content"):
        choose([resource(text="x", uri=long)])


def test_the_items_are_the_largest_array():
    description = describe({"tags": [1, 2, 3], "the rows": ROWS, "total_count": 9}).description

    assert (description["itemsPath"], description["items"]) == ('$["the rows"]', 2)
    assert description["fields"] == ["id", "name", "score", "tags"]
    assert description["totalItems"] == 9
    assert "$.tags, $.total_count" in description["usage"]


@pytest.mark.parametrize(
    ("flags", "completeness"),
    [
        ({"has_more": True}, "partial"),
        ({"hasMore": False, "nextCursor": "c"}, "partial"),
        ({"hasMore": False, "next_cursor": None}, "complete"),
        ({"nextCursor": ""}, "unknown"),
        ({"has_more": "true"}, "unknown"),
        ({"has_more": False, "offset": 800, "total_count": 802}, "partial"),
        ({"has_more": False, "offset": 0, "page": 1, "total_count": 2}, "complete"),
        ({"has_more": False, "total": 3}, "partial"),
        ({"has_more": False, "total": 1999, "currency": "eur"}, "complete"),
        ({"has_more": False, "totalRows": "900"}, "partial"),
        ({"has_more": False, "page": 9}, "partial"),
        ({"has_more": False, "prev_cursor": "c"}, "partial"),
        ({"has_more": False, "truncated": "yes"}, "unknown"),
        ({"truncated": True}, "partial"),
        ({"truncated": False}, "unknown"),
        ({"IsTruncated": True}, "partial"),
        ({"incomplete_results": True}, "partial"),
        ({"isLast": True, "startAt": 50}, "partial"),
        ({"isLast": True, "startAt": 0}, "complete"),
        ({"done": False}, "partial"),
        ({"count": 90, "next": None}, "partial"),
        ({"@odata.nextLink": "https://example.com/2"}, "partial"),
        ({"NextToken": "t" * 9000}, "partial"),
        ({"_links": {"next": {"href": "/2"}}}, "partial"),
        ({"links": [{"rel": "prev", "href": "/1"}]}, "partial"),
        ({"response_metadata": {"next_cursor": "c"}}, "partial"),
        ({"meta": {"pagination": {"total_pages": 4}}}, "partial"),
        ({"pageInfo": {"hasNextPage": False, "hasPreviousPage": True}}, "partial"),
        ({"pageInfo": {"hasNextPage": False, "endCursor": "c"}}, "complete"),
        ({"tags": {"has_more": False}}, "unknown"),
        ({"has_more": False, "author": {"page": 7, "total": 50}}, "complete"),
    ],
)
def test_completeness_follows_the_payloads_own_flags(flags, completeness):
    description = describe({"rows": ROWS, **flags}).description

    assert description["completeness"] == completeness
    assert description["over"] == ("source" if completeness == "complete" else "captured")
    assert ("warning" in description) == (completeness == "partial")


@pytest.mark.parametrize(
    "data",
    [
        {"errors": [], "data": {"issues": {"nodes": ROWS, "pageInfo": {"hasNextPage": True}}}},
        {"hits": {"total": {"value": 90, "relation": "eq"}, "hits": ROWS}},
        {"results": [{"rows": ROWS * 500, "truncated": True}]},
        {"text": "A long file", "truncated": True},
    ],
)
def test_a_gap_is_found_wherever_the_bulk_lies(data):
    assert describe(data).description["completeness"] == "partial"


LONG = {"id": 7, "body": "x" * 9000}
LAST = {"has_more": False}


@pytest.mark.parametrize(
    ("data", "completeness"),
    [
        ({"items": [LONG | {"labels": []}], "total_count": 1} | LAST, "complete"),
        ({"items": [LONG | {"labels": ROWS, "page": 4, "done": False}]} | LAST, "complete"),
        ({"items": [LONG | {"labels": ROWS}], "total_count": 2} | LAST, "partial"),
        ({"items": [LONG | {"comments": {"data": ROWS} | LAST}]}, "unknown"),
        ({"id": 7, "title": "Ship it", "done": False, "comments": ROWS}, "unknown"),
        ({"id": 7, "total": 1999, "lines": ROWS}, "unknown"),
        ({"id": 7, "total": 1999, "limit": 2, "lines": ROWS}, "partial"),
        ({"id": 7, "total": 1999, "lines": {"data": ROWS} | LAST}, "unknown"),
        ({"title": "Chapter 2", "previous": "/1", "next": "/3", "text": "Once"}, "unknown"),
        ({"page_count": 12, "text": "A whole document"}, "unknown"),
        ({"total_pages": 2, "pages": ROWS}, "unknown"),
        ({"total_pages": 5, "pages": ROWS}, "partial"),
        ({"metadata": {"pages": 12}, "tables": ROWS}, "unknown"),
        ({"page": 1, "pages": 2, "rows": ROWS}, "partial"),
        ({"files": ROWS, "total_size": 52_000}, "unknown"),
        ({"records": ROWS, "totalSize": 900, "done": True}, "partial"),
        ({"open": ROWS, "closed": [1], "total": 3}, "unknown"),
        ({"total": 3, "users": {name: {"tags": [1]} for name in "abc"}}, "unknown"),
        ({"data": [1], "included": ROWS * 5, "total": 9} | LAST, "unknown"),
        ({"rows": ROWS, "next_cursor": "0", "next_page": -1} | LAST, "complete"),
        ({"rows": ROWS, "links": {"next": {"href": None}}} | LAST, "complete"),
        ({"rows": ROWS, "links": [{"rel": "next", "href": None}]} | LAST, "complete"),
        ({"rows": ROWS, "summary": {"total_count": 900}} | LAST, "partial"),
        ({"rows": ROWS, "meta": {"page": {"number": 3}}} | LAST, "partial"),
        ({"rows": ROWS, "metadata": {"continue": "c"}}, "partial"),
        ({"rows": ROWS, "omitted": 40} | LAST, "partial"),
        ({"rows": ROWS, "truncated": 40}, "partial"),
    ],
)
def test_a_whole_result_is_not_partial_and_a_part_is_not_complete(data, completeness):
    assert describe(data).description["completeness"] == completeness


@pytest.mark.parametrize(
    ("arguments", "completeness"),
    [
        ({"cursor": "*", "offset": 0, "page": 1}, "complete"),
        ({"cursor": "0"}, "complete"),
        ({"url": "https://example.com/rows?page=1&per_page=50"}, "complete"),
        ({"url": "https://example.com/rows?page=3"}, "partial"),
        ({"path": "/v1/charges?starting_after=ch_1"}, "partial"),
        ({"page": {"number": 2}}, "partial"),
        ({"page[offset]": 50}, "partial"),
        ({"sysparm_offset": 50}, "partial"),
        ({"utc_offset": 60}, "complete"),
        ({"offset": "itr1/rec1"}, "unknown"),
        ({"pagination_cursor": "c"}, "partial"),
        ({"search_after": [1, "a"]}, "partial"),
        ({"since_id": 20}, "unknown"),
    ],
)
def test_the_calls_arguments_may_show_a_later_page(arguments, completeness):
    stub = describe({"rows": ROWS} | LAST, arguments=json.dumps(arguments))

    assert stub.description["completeness"] == completeness


def test_what_the_upstream_kind_knows_outranks_the_flags():
    known = {"completeness": "partial", "warning": "Still indexing.", "total_items": 7}

    description = describe({"rows": ROWS, "has_more": False}, **known).description

    assert [description[k] for k in ("completeness", "warning", "totalItems")] == [*known.values()]


@pytest.mark.parametrize(("size", "shown"), [(10, 3), (900, 2), (3000, 0)])
def test_the_preview_holds_whole_items_within_two_kibibytes(size, shown):
    captured = describe(["x" * size] * 5)

    assert json.loads(bytes(captured.preview)) == ["x" * size] * shown
    assert captured.next_offset == shown
