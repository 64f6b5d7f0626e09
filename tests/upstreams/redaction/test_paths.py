import pytest

from upstreams.redaction.results import selects


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("$..brand", True),
        ("$.results[*].brand", True),
        ("$.results.brand", True),
        ("$..results.brand", True),
        ("$.results[*]['name','brand']", True),
        ("$.results[*].*", True),
        ("$.results", True),
        ("$.brand", False),
        ("$..name", False),
        ("$.results[*].brand.code", False),
        ("$.others[*].brand", False),
    ],
)
def test_paths_say_whether_they_select_a_chain_of_names(path, expected):
    assert selects(["$.unrelated", path], ["results", "brand"]) is expected
