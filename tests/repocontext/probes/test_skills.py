import hashlib

import pytest

from repocontext.probes.skills_library import read_library
from tests.repocontext.samples import skill
from tests.support.servers.git import Symlink


@pytest.fixture
def library(tmp_path):
    def write(skills):
        for name, text in skills.items():
            (tmp_path / "skills" / name).mkdir(parents=True)
            (tmp_path / "skills" / name / "SKILL.md").write_text(text)
        return read_library(tmp_path / "skills", 1000)

    return write


def listed(found, *fields):
    skills = found.views["available_skills"]["skills"]
    return {one["name"]: tuple(one[field] for field in fields) for one in skills}


def test_a_skill_applies_when_each_of_its_conditions_has_a_match(probe, library):
    conditions = {
        "always": {},
        "star": {"languages": "*", "tasks": "upgrade, audit"},
        "all-three": {
            "languages": "Go, JavaScript",
            "files": "*.proto",
            "risk-flags": "os_packages",
        },
        "wrong-language": {"languages": "go", "files": "*.proto"},
        "wrong-file": {"languages": "javascript", "files": "docs/*.proto"},
        "wrong-flag": {"risk-flags": "custom_certs"},
    }
    found = probe(
        {"a.js": "", "api/a.proto": "", "Dockerfile": "FROM a\nRUN apk add b"},
        library=library({name: skill(name, **metadata) for name, metadata in conditions.items()}),
    )

    assert listed(found, "tasks", "matched") == {
        "all-three": (["*"], ["file:*.proto", "language:javascript", "risk_flag:os_packages"]),
        "always": (["*"], []),
        "star": (["audit", "upgrade"], []),
    }


def test_the_first_skill_of_a_name_wins(probe, library):
    found = probe(
        {
            ".agents/skills/shared/SKILL.md": skill("shared"),
            ".agents/skills/own/SKILL.md": skill("own", body="first"),
            ".claude/skills/own/SKILL.md": skill("own", body="second"),
        },
        library=library({"shared": skill("shared")}),
    )

    assert listed(found, "origin", "sha256") == {
        "own": ("repo", hashlib.sha256(skill("own", body="first").encode()).hexdigest()),
        "shared": ("org", hashlib.sha256(skill("shared").encode()).hexdigest()),
    }
    assert found.outputs["skills"]["warnings"] == [
        ".agents/skills/shared/SKILL.md is shadowed by the library's shared.",
        ".claude/skills/own/SKILL.md is shadowed by .agents/skills/own/SKILL.md.",
    ]


def test_skills_are_found_through_symlinked_folders(probe):
    found = probe(
        {
            "docs/a/SKILL.md": "\ufeff" + skill("a").replace("\n", "\r\n"),
            "docs/a/loop": Symlink("."),
            ".agents/skills/a": Symlink("../../docs/a"),
            ".claude/skills": Symlink("../.agents/skills"),
        }
    )

    assert listed(found, "origin") == {"a": ("repo",)}
    assert "shadowed" not in found.warnings("skills")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# No front matter", "does not open with YAML front matter"),
        (skill("b"), "is named b, which is not the name of its folder"),
        (skill("a--b"), "needs a name of 1 to 64"),
        (skill("a", description="x" * 1025), "needs a description of 1 to 1024"),
        ("---\nname: a\ndescription: @this\n---\n", "is not valid YAML (line 3)"),
    ],
    ids=range(5),
)
def test_an_invalid_skill_is_a_warning(probe, text, cause):
    found = probe({".agents/skills/a/SKILL.md": text})

    assert listed(found) == {}
    assert cause in found.warnings("skills")


def test_a_library_symlink_cannot_reach_other_files(library, tmp_path):
    library({"a": skill("a")})
    (tmp_path / "private").write_text("private")
    (tmp_path / "skills/a/notes").symlink_to(tmp_path / "private")

    assert list(library({}).files) == ["a/SKILL.md"]


def test_a_description_may_hold_a_colon_without_quotes(probe):
    description = 'Use when: the "base" image is old'
    text = f"---\nname: bump\ndescription: {description}\n---\nBody\n"
    found = probe({".claude/skills/bump/SKILL.md": text})
    assert listed(found, "description") == {"bump": (description,)}
