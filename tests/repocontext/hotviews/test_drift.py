"""Entries never expire, so a view that changes without a new version would be served outdated."""

import json
from pathlib import Path
from typing import get_args

import jsonschema
import msgspec
import pytest

from repocontext.hotviews import VERSIONS
from repocontext.hotviews.views import Views
from repocontext.probes.manifest import SCHEMA_VERSION
from repocontext.tools import ViewName
from tests.repocontext.probing import Probed
from tests.repocontext.samples import skill
from tests.support.servers.git import GitRepo

PINNED = Path(__file__).with_name("pinned_views")
SHAPES = {field.name: field.type for field in msgspec.structs.fields(Views)}
FILES = {
    "Dockerfile": 'FROM node AS run\nCOPY go.sh /\nEXPOSE 80\nENTRYPOINT ["/go.sh"]\nCMD serve',
    "go.sh": "",
    "package.json": '{"dependencies": {"sharp": "1"}}',
    ".agents/skills/a/SKILL.md": skill("a", files="*.sh", tasks="audit"),
}


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    return Probed(GitRepo(tmp_path_factory.mktemp("drift") / "repo", FILES)).views


def test_there_are_exactly_four_hot_views():
    """Another one takes a record in docs/hot-views.md."""
    names = {"available_skills", "entrypoint", "risk_flags", "confidence_summary"}

    assert set(VERSIONS) == set(SHAPES) == set(get_args(ViewName)) == names


@pytest.mark.parametrize("name", VERSIONS)
def test_a_views_schema_and_sample_are_pinned_to_its_version(views, name, tmp_path):
    pin = PINNED / f"{name}.v{VERSIONS[name]}.artifact{SCHEMA_VERSION}.json"
    now = {"schema": msgspec.json.schema(SHAPES[name]), "sample": views[name]}
    (draft := tmp_path / pin.name).write_text(json.dumps(now, indent=1) + "\n")

    jsonschema.validate(now["sample"], now["schema"])
    assert pin.exists(), f"For a new version, replace the old file in {PINNED} with {draft}"
    assert json.loads(pin.read_text()) == now, f"Raise VERSIONS[{name!r}]"
