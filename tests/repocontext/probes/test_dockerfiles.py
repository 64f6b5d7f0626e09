import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repocontext.dockerfile.reader import read_dockerfile
from repocontext.dockerfile.stages import evaluate
from repocontext.errors import UnreadableFile
from repocontext.probes.base import BuildSettings

WORDS = st.sampled_from(
    [
        "a",
        "/b/c.sh",
        "x=1",
        "&&",
        "b #no",
        "$V",
        "${V:-d}",
        '"p q"',
        "'r s'",
        "é",
        "[",
        "a\\ b",
        "1<2",
    ]
)
PHRASES = st.lists(WORDS, min_size=1, max_size=4)
ARRAYS = st.lists(WORDS, max_size=3).map(lambda items: json.dumps(items).split(" "))
PAIRS = st.lists(
    st.sampled_from(["A=1", 'B="p q"', "C=", "D='$V'", "E=a=b"]), min_size=1, max_size=3
)
FLAGS = st.lists(st.sampled_from(["--from=a", "--link", "--chown='a:b'"]), max_size=2)
OPENERS = {"<<EOF": "EOF", '<<"Q"': "Q", "<<-TAB": "\tTAB", "3<<'FD'": "FD"}


@st.composite
def instruction(draw, escape):
    keyword, arguments = draw(
        st.one_of(
            st.tuples(
                st.sampled_from(["RUN", "CMD", "ENTRYPOINT", "COPY", "ADD"]), PHRASES | ARRAYS
            ),
            st.tuples(st.sampled_from(["FROM", "EXPOSE", "USER", "WORKDIR", "VOLUME"]), PHRASES),
            st.tuples(st.sampled_from(["ENV", "LABEL", "ARG"]), PAIRS),
            st.tuples(st.just("ENV"), PHRASES.map(lambda words: ["NAME", *words])),
            st.tuples(st.just("HEALTHCHECK"), (PHRASES | ARRAYS).map(lambda w: ["CMD", *w])),
        )
    )
    takes_heredocs = keyword in ("RUN", "COPY", "ADD") and not arguments[0].startswith("[")
    openers = draw(st.lists(st.sampled_from(list(OPENERS)), max_size=2 if takes_heredocs else 0))
    gaps = st.sampled_from([" ", " ", "\t", f" {escape}\n", f" {escape} \t\n\n  # note\n  "])
    text = draw(st.sampled_from(["", "  "])) + draw(st.sampled_from([keyword, keyword.lower()]))
    for word in [*draw(FLAGS), *arguments, *openers]:
        text += (" " if text.count('"') % 2 else draw(gaps)) + word
    for opener in openers:
        body = draw(st.lists(st.sampled_from(["FROM x", "# kept", "", "a \\", " EOF"]), max_size=3))
        text += "".join(f"\n{line}" for line in [*body, OPENERS[opener]])
    return text + draw(st.sampled_from(["\n", "\n\n", f"\n# comment {escape}\n", "\n# escape=`\n"]))


@st.composite
def dockerfiles(draw):
    header, escape = draw(st.sampled_from([("", "\\"), ("# syntax=a/b\n#Escape = `\n", "`")]))
    text = header + "".join(draw(st.lists(instruction(escape), min_size=1, max_size=5)))
    return draw(st.sampled_from(["", "\ufeff"])) + text.replace(
        "\n", draw(st.sampled_from(["\n", "\r\n"]))
    )


def ours(one):
    arguments = one.arguments
    if one.keyword in ("ENV", "LABEL"):
        arguments = [part for pair in arguments for part in pair.split("=", 1)]
    heredocs = [(heredoc.name, heredoc.content) for heredoc in one.heredocs]
    lines = one.start_line, one.end_line
    return one.keyword, one.flags, one.form == "exec", arguments, heredocs, lines


def theirs(one):
    heredocs = [(heredoc.name, heredoc.content.replace("\r", "")) for heredoc in one.heredocs]
    lines = one.start_line, one.end_line
    return one.cmd.upper(), list(one.flags), one.json, list(one.value), heredocs, lines


@settings(max_examples=200, deadline=None, derandomize=True)
@given(dockerfiles())
def test_the_reader_agrees_with_buildkit_on_generated_files(text):
    oracle = pytest.importorskip("dockerfile", reason="the dockerfile package has no wheel here")

    expected = [theirs(one) for one in oracle.parse_string(text)]

    assert [ours(one) for one in read_dockerfile(text).instructions] == expected


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.lists(WORDS | st.sampled_from(["\nENV ", "\nCOPY ", "\nARG ", "${", "}", '"', "<<", " "]))
)
def test_any_text_is_either_read_or_refused_with_a_reason(pieces):
    try:
        build = evaluate("Dockerfile", read_dockerfile("FROM a\nUSER " + "".join(pieces)))
    except UnreadableFile as refusal:
        assert "line" in str(refusal) or "deeply" in str(refusal)
    else:
        assert build.stages[0].config.user is not None


def test_newer_buildkit_forms_are_read():
    text = "# check=skip=all\n# escape=`\nFROM a\n"
    text += "RUN cat << EOF `\n >b\nFROM c\nEOF\nRUN echo ``\nUSER a"

    read = read_dockerfile(text).instructions

    assert [one.keyword for one in read] == ["FROM", "RUN", "RUN", "USER"]
    assert read[1].heredocs[0].content == "FROM c\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# only a comment", "has no instructions"),
        ("FROM a\nCMD [1]", "other than strings on line 2"),
        ("FROM a\nENV PATH", "ENV without a value on line 2"),
        ("FROM a\nRUN <<EOF\nx", "never closes the heredoc opened on line 2"),
        ("FROM a\nRUNN x", "unknown instruction on line 2"),
        ("RUN x", "before any FROM"),
        ("FROM a\nENV A=aa\n" + "ENV A=$A$A\n" * 40, "expands past"),
        (b"\x7fELF\0\0", "is binary"),
        ("FROM a\n" + "#" * 2**20, "over the size limit of 1,048,576 bytes"),
    ],
    ids=range(9),
)
def test_a_broken_dockerfile_is_a_warning_and_the_others_are_still_read(probe, text, cause):
    found = probe({"Dockerfile": text, "web/Dockerfile": "FROM a:1"})

    assert found.warnings("dockerfiles").startswith("Dockerfile ")
    assert cause in found.warnings("dockerfiles")
    assert found.views["entrypoint"]["primary"] == "web/Dockerfile"
    assert found.views["confidence_summary"]["overall"] == "low"
    assert "blocking_shell" in found.views["risk_flags"]["unchecked"]


MULTI_STAGE = """\
ARG VERSION=22
FROM node:${VERSION}-slim AS Base
ARG PORT=3000
ENV HOME=/srv
ARG HOME=/ignored
WORKDIR $HOME
CMD ["inherited"]
FROM golang AS tools
USER root
FROM base AS run
WORKDIR app
EXPOSE $PORT 53/UDP
COPY docker/start.sh /
USER ${WHO:-node}
ENTRYPOINT ["/start.sh"]
"""


def test_the_final_stage_inherits_from_its_ancestors_only(probe):
    assert probe({"Dockerfile": MULTI_STAGE, "docker/start.sh": ""}).image == {
        "dockerfile": "Dockerfile",
        "stage": "run",
        "final_base_image": "node:22-slim",
        "entrypoint": {"form": "exec", "argv": ["/start.sh"]},
        "cmd": None,
        "script": "docker/start.sh",
        "user": "node",
        "workdir": "/srv/app",
        "ports": ["53/udp", "3000/tcp"],
        "confidence": "high",
        "evidence": [f"Dockerfile:{line}" for line in (15, 2, 11, 12, 14)],
    }


def test_a_target_and_build_arguments_choose_what_is_built(probe):
    builds = {"Dockerfile": BuildSettings("BASE", {"VERSION": "20", "UNDECLARED": "x"})}

    image = probe({"Dockerfile": MULTI_STAGE}, builds=builds).image

    assert (image["stage"], image["final_base_image"]) == ("Base", "node:20-slim")
    assert image["cmd"] == {"form": "exec", "argv": ["inherited"]}


def test_an_unknown_target_is_named(probe):
    found = probe({"Dockerfile": MULTI_STAGE}, builds={"Dockerfile": BuildSettings("prod")})

    assert "has no stage named 'prod'" in found.warnings("dockerfiles")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ARG U=a\nFROM x\nUSER $U", {"user": "$U", "confidence": "low"}),
        ("ARG U=a\nFROM x\nARG U\nUSER $U${U:+b}${V:+c}", {"user": "ab", "confidence": "high"}),
        ("FROM x\nARG B=y\nFROM ${B}", {"final_base_image": "${B}", "confidence": "low"}),
        ("FROM x\nENV A=1\nENV A=2 B=$A\nUSER $B\\$A'$A'", {"user": "1$A$A"}),
        ("FROM x\nENV PATH=/a:$PATH A=1\nCMD $A", {"cmd": {"form": "shell", "command": "$A"}}),
        ("FROM x\nENV PATH=/a:$PATH", {"confidence": "high", "stage": None, "user": None}),
        ('FROM x\nCMD ["a"]\nENTRYPOINT ["b"]', {"cmd": {"form": "exec", "argv": ["a"]}}),
        ('FROM x\nENTRYPOINT b\nCMD ["a"]', {"cmd": None}),
        ('FROM x AS a\nENTRYPOINT ["b"]\nFROM a\nENTRYPOINT []', {"entrypoint": None}),
        (
            'FROM x AS a\nCOPY . /src\nFROM y\nCOPY --from=a /src/go /\nCMD ["/go"]',
            {"script": "go"},
        ),
        ('FROM y\nCOPY --from=other /go /\nCMD ["/go"]', {"script": None}),
    ],
)
def test_variables_and_start_commands_follow_dockers_rules(probe, text, expected):
    image = probe({"Dockerfile": text, "go": ""}).image

    assert {key: image[key] for key in expected} == expected


def test_a_script_is_sought_beside_the_dockerfile_and_then_at_the_root(probe):
    text = 'FROM x\nCOPY run.sh /\nCMD ["/run.sh"]'
    found = probe({"a/Dockerfile": text, "a/run.sh": "", "b/Dockerfile": text, "run.sh": ""})

    assert [one["script"] for one in found.views["entrypoint"]["images"]] == ["a/run.sh", "run.sh"]


def test_dockerfiles_go_by_many_names_and_the_shallowest_plain_one_is_primary(probe):
    names = [
        "a/dockerfile",
        "a/API.DOCKERFILE",
        "a/Containerfile",
        "a/Dockerfile.go",
        "a/b c\né/Dockerfile",
    ]
    others = ["Dockerfile.md", "Dockerfile.j2", "Dockerfile.dockerignore", "vendor/x/Dockerfile"]

    found = probe({**dict.fromkeys(names + others, "FROM a"), "dockerfile.py": "import os"})

    assert [image["dockerfile"] for image in found.views["entrypoint"]["images"]] == names
    assert found.outputs["dockerfiles"]["warnings"] == []
