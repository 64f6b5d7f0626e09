import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway_project.config_as_code import yaml_io
from gateway_project.config_as_code.documents import RepoEntry
from gateway_project.config_as_code.entries import FileContext, FileEntry

REPO = "slug: shop\nref: 1.10\nintervalSeconds: 60\nexclude: [no, '007', é]\n"
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
TOWER = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99))

texts = st.text(
    st.characters(exclude_categories=["Cs"], exclude_characters="\0")
) | st.sampled_from(["1e3", "089", "tRue", "~", "", "<<", "a\n b ", "\r\n", "2027-01-02", "${A}"])
keys = texts.filter(lambda key: key != "<<")
values = st.recursive(
    texts | st.booleans() | st.none() | st.integers() | st.floats(-1e9, 1e9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)


def document(content, environment=None):
    return FileEntry(yaml_io.read(content), "", FileContext(environment)).document(RepoEntry)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(values)
def test_whatever_is_exported_reads_back_the_same(value):
    written = {"anything": value}

    assert json.dumps(document(yaml_io.write(written).encode())) == json.dumps(written)


@pytest.mark.parametrize(
    "content",
    [
        REPO.encode(),
        REPO.encode("utf-8-sig"),
        REPO.replace("\n", "  \r\n").encode("utf-16"),
        f"# Ours\n---\n{REPO}...\n---\n".encode(),
        REPO.replace("slug: shop", "<<: {slug: shop, ref: other}").encode(),
        '{\n\t"slug": "shop", "ref": "1.10",\n\t"intervalSeconds": 60,'
        ' "exclude": ["no", "007", "é"]}'.encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    assert document(content) == {
        "slug": "shop",
        "ref": "1.10",
        "intervalSeconds": 60,
        "exclude": ["no", "007", "é"],
    }


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a: 1\nb: 2\na: 3", 3, "already on line 1"),
        (LAUGHS, 18, "over 1,000,000 values"),
        (TOWER, 64, "nested more than 64"),
        ("[" * 100_000, 1, "nest"),
        ("a: &a [*a]", 1, "No anchor"),
        ("a:\n  b: !!python/name:os.system x", 2, "tags"),
        ("a:\n\tb: 1", 2, "not tabs"),
        ("```yaml\na: 1\n```", 1, "Remove the ```"),
        ("- a:\xa01\n  b: 2", 2, "no-break space"),
        ("a: {value: ${TOKEN}}", 1, "put quotes"),
        ("a: 1\n---\nb: 2", 3, "second YAML document"),
        ('a: 1\nb: "\\0"', 2, "NUL"),
        ("é: 1\nb: \x07", 2, "control character"),
        ("a: 1\nb: hunter2: x", 2, "Not valid YAML"),
        ("# nothing\n", 0, "empty"),
        ("#" * (yaml_io.MAX_BYTES + 1), 0, "over 16 MiB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(text, line, cause):
    with pytest.raises(yaml_io.BadFile) as refusal:
        yaml_io.read(text.encode())

    [fault] = refusal.value.faults
    assert fault.line == line and cause in fault.detail
    assert "hunter2" not in refusal.value.detail


def test_only_a_secret_member_reads_the_environment():
    content = b"ref: ${A}\nwebhookSecret: with-${A}"

    assert document(content, {"A": "x"}) == {"ref": "${A}", "webhookSecret": "with-x"}
    assert document(content) == {"ref": "${A}"}
