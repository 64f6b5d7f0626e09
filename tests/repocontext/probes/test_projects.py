import json
import re

import pytest

from tests.repocontext.probes.test_dockerfiles import MULTI_STAGE

PACKAGE = json.dumps({"dependencies": {"web": "^1"}, "devDependencies": {"tool": "^1"}}, indent=2)
PYPROJECT = "[project]\ndependencies = ['web[tls]']\n[dependency-groups]\ndev = ['tool']\n"

# In each, `web` leads to one native package and the development-only `tool` to another.
LOCKED = {
    "npm 3": {
        "package.json": PACKAGE,
        "package-lock.json": json.dumps(
            {
                "packages": {
                    "": {},
                    "node_modules/web": {"version": "1.2.0", "dependencies": {"mid": "2"}},
                    "node_modules/web/node_modules/mid": {"dependencies": {"nan": "2"}},
                    "node_modules/mid": {"dependencies": {"sharp": "1"}},
                    "node_modules/tool": {"dependencies": {"mid": "1"}},
                    "node_modules/nan": {},
                    "node_modules/sharp": {},
                }
            },
            indent=2,
        ),
    },
    "npm 1": {
        "package.json": PACKAGE,
        "package-lock.json": json.dumps(
            {
                "dependencies": {
                    "web": {"version": "1.2.0", "requires": {"nan": "2"}},
                    "nan": {},
                    "sharp": {"dev": True},
                }
            },
            indent=2,
        ),
    },
    "yarn 1": {
        "package.json": PACKAGE,
        "yarn.lock": '# yarn lockfile v1\n\nweb@^1, web@^1.1:\n  version "1.2.0"\n  dependencies:\n'
        '    "@s/mid" "^2"\n\n"@s/mid@^2":\n  optionalDependencies:\n    nan "2"\n\n'
        'nan@2:\n  version "2"\n\ntool@^1:\n  dependencies:\n    sharp "1"\n\nsharp@1:\n',
    },
    "yarn 4": {
        "package.json": PACKAGE,
        "yarn.lock": '__metadata:\n  version: 8\n\n"web@npm:^1":\n  version: 1.2.0\n'
        '  dependencies:\n    nan: "npm:2"\n\n"nan@npm:2":\n  version: 2\n\n"tool@npm:^1":\n'
        '  dependencies:\n    sharp: "npm:1"\n\n"sharp@npm:1":\n\n"app@workspace:.":\n',
    },
    "pnpm 9": {
        "package.json": PACKAGE,
        "pnpm-lock.yaml": "importers:\n  .:\n    dependencies:\n      web: {version: 1.2.0(p@1)}\n"
        "snapshots:\n  web@1.2.0(p@1):\n    dependencies: {nan: 2.0.0}\n  nan@2.0.0: {}\n"
        "  tool@1.0.0:\n    dependencies: {sharp: 1.0.0}\n  sharp@1.0.0: {}\n",
    },
    "pnpm 5": {
        "package.json": PACKAGE,
        "pnpm-lock.yaml": "dependencies: {web: 1.2.0}\npackages:\n  /web/1.2.0:\n"
        "    dependencies: {nan: 2.0.0}\n  /nan/2.0.0: {}\n  /sharp/1.0.0: {dev: true}\n",
    },
    "bun": {
        "package.json": PACKAGE,
        "bun.lock": '{\n"packages": {\n"web": ["web@1.2.0", "", {"dependencies": {"nan": "2"}}],\n'
        '"web/nan": ["nan@2", "", {}],\n"tool": ["tool@1", "", {"dependencies": {"sharp": "1"}}],\n'
        '"sharp": ["sharp@1", "", {}],\n},\n}',
    },
    "uv": {
        "pyproject.toml": PYPROJECT,
        "uv.lock": '[[package]]\nname = "web"\nversion = "1.2.0"\n[package.optional-dependencies]\n'
        'tls = [{name = "cffi"}]\n[[package]]\nname = "cffi"\n[[package]]\nname = "tool"\n'
        'dependencies = [{name = "numpy"}]\n[[package]]\nname = "numpy"\n',
    },
    "poetry": {
        "pyproject.toml": PYPROJECT,
        "poetry.lock": '[[package]]\nname = "Web"\nversion = "1.2.0"\n[package.dependencies]\n'
        "cffi = {optional = true}\nnumpy = {optional = true}\n"
        '[package.extras]\ntls = ["cffi (>=1)"]\n'
        '[[package]]\nname = "cffi"\n[[package]]\nname = "numpy"\ngroups = ["dev"]\n',
    },
    "cargo": {
        "Cargo.toml": "[dependencies]\nweb = '1'\n[dev-dependencies]\ntool = '1'\n",
        "Cargo.lock": '[[package]]\nname = "app"\ndependencies = ["web", "tool"]\n'
        '[[package]]\nname = "web"\nversion = "1.2.0"\nsource = "r"\ndependencies = ["pq-sys 1"]\n'
        '[[package]]\nname = "pq-sys"\nversion = "1"\nsource = "r"\n'
        '[[package]]\nname = "tool"\nsource = "r"\ndependencies = ["openssl"]\n'
        '[[package]]\nname = "openssl"\nsource = "r"\n',
    },
}


@pytest.mark.parametrize("kind", LOCKED)
def test_indirect_native_modules_count_unless_only_development_needs_them(probe, kind):
    found = probe(LOCKED[kind])

    (flag,) = found.flags("native_modules")
    (native,) = re.fullmatch(r"Depends on (nan|cffi|pq-sys) through web\.", flag["detail"]).groups()
    path, line = flag["evidence"][0].split(":")
    assert native in LOCKED[kind][path].splitlines()[int(line) - 1]
    package = found.package()
    assert package["package_manager"] == kind.split()[0]
    assert package["dependencies"][-1]["locked_version"] == "1.2.0"


def test_each_workspace_member_answers_for_its_own_dependencies(probe):
    lock = {"node_modules/web": {"dependencies": {"nan": "2"}}, "node_modules/nan": {}}
    found = probe(
        {
            "package.json": '{"workspaces": {"packages": ["apps/*"]}}',
            "package-lock.json": json.dumps({"packages": lock}),
            "apps/core/package.json": '{"name": "core", "dependencies": {"web": "1"}}',
            "apps/api/package.json": '{"dependencies": {"core": "*"}}',
            "apps/docs/package.json": '{"devDependencies": {"core": "*"}}',
        }
    )

    assert [flag["project"] for flag in found.flags("native_modules")] == ["apps/api", "apps/core"]
    assert found.package("apps/api")["workspace"] == "."
    assert found.package("apps/api")["lockfile"] == "package-lock.json"


MANIFESTS = {
    "node/package.json": '{\n"name": "a",\n"packageManager": "pnpm@9",\n'
    '"dependencies": {\n"b": "1"}}',
    "node/.nvmrc": "v22.1\n",
    "py/pyproject.toml": "[project]\nrequires-python = '>=3.12'\n"
    "dependencies = [\n# b\n'B>=1',\n]\n",
    "pip/requirements.txt": "--no-index\nb==1 \\\n  --hash=sha256:00\n",
    "go/go.mod": "module a\n\ngo 1.23\n\nrequire (\n\tx.test/b v1.0.0\n)\n",
    "mvn/pom.xml": '<?xml version="1.0" encoding="ISO-8859-1"?>\n<project>\n<properties>'
    "<java.version>21</java.version><v>1</v></properties>\n<dependencies><dependency>\n"
    "<groupId>g</groupId><artifactId>b</artifactId><version>${v}</version>\n"
    "</dependency></dependencies></project>",
    "gradle/build.gradle": "sourceCompatibility = JavaVersion.VERSION_1_8\n/*\n*/\n"
    "dependencies {\n  implementation group: 'g', name: 'b', version: '1'\n}\n",
    "rs/Cargo.toml": "[package]\nname = 'a'\nrust-version = '1.80'\n\n"
    "[dependencies.b]\nversion = '1'",
}


def test_each_ecosystem_gives_its_manager_runtime_and_dependencies(probe):
    found = probe(MANIFESTS)

    def facts(path):
        package = found.package(path)
        (one,) = package["dependencies"]
        line = int(one["evidence"][0].split(":")[1])
        return (
            package["package_manager"],
            package["runtime_version"],
            one["name"],
            one["constraint"],
            line,
        )

    assert facts("node") == ("pnpm", "v22.1", "b", "1", 5)
    assert facts("py") == ("pip", ">=3.12", "b", ">=1", 5)
    assert facts("pip") == ("pip", None, "b", "==1", 2)
    assert facts("go") == ("go", "1.23", "x.test/b", "v1.0.0", 6)
    assert facts("mvn") == ("maven", "21", "g:b", "1", 5)
    assert facts("gradle") == ("gradle", "1.8", "g:b", "1", 5)
    assert facts("rs") == ("cargo", "1.80", "b", "1", 5)


def test_files_saved_on_windows_read_the_same_as_clean_ones(probe):
    clean = {**MANIFESTS, "Dockerfile": MULTI_STAGE}
    clean |= {f"{kind}/{path}": text for kind in LOCKED for path, text in LOCKED[kind].items()}
    saved = {path: "\ufeff" + text.replace("\n", "\r\n") for path, text in clean.items()}

    expected, found = probe(clean).outputs, probe(saved).outputs

    del expected["languages"], found["languages"]  # it counts bytes
    assert found == expected


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("path", "text", "cause"),
    [
        ("package.json", '{\n"a": }', "is not valid JSON (line 2)"),
        ("package.json", "[" * 100_000, "nested too deeply"),
        ("package.json", "[]", "does not hold an object"),
        ("pyproject.toml", "\n[project", "is not valid TOML"),
        ("setup.cfg", "no section", "is not a valid INI file"),
        ("requirements.txt", "lxml".encode("utf-16"), "an encoding other than UTF-8"),
        ("go.mod", "nonsense", "has no module line"),
        (
            "pom.xml",
            '<!DOCTYPE p [<!ENTITY a "b">]><project>&a;</project>',
            "declares XML entities",
        ),
        ("pom.xml", "<project>\n<a></project>", "is not valid XML (line 2)"),
        ("pnpm-workspace.yaml", LAUGHS, "aliases that expand past 100,000 values"),
        ("pnpm-workspace.yaml", "[" * 200 + "]" * 200, "nested more than 100 levels"),
    ],
    ids=range(11),
)
def test_a_broken_manifest_is_a_warning_that_names_the_cause(probe, path, text, cause):
    found = probe({f"bad/{path}": text, "requirements.txt": "lxml"})

    assert found.outputs["projects"]["status"] == "partial"
    assert found.warnings("projects").startswith(f"bad/{path} ")
    assert cause in found.warnings("projects")
    assert found.flags("native_modules")


@pytest.mark.parametrize(
    "odd", [None, 5, "text", ["a", 5, {}], {"a": None, "b": [5], "c": {"d": 5}}]
)
def test_values_of_the_wrong_type_are_passed_over(probe, odd):
    keys = [
        "name",
        "workspaces",
        "scripts",
        "engines",
        "dependencies",
        "packages",
        "packageManager",
    ]
    content = json.dumps(dict.fromkeys(keys, odd))
    locks = ["package-lock.json", "bun.lock", "pnpm-lock.yaml"]

    found = probe(
        {f"{lock}.d/{name}": content for lock in locks for name in ("package.json", lock)}
    )

    assert found.outputs["projects"]["status"] == "ok"


def test_members_take_what_they_leave_unsaid_from_their_workspace(probe):
    dependency = "<dependency><groupId>g</groupId><artifactId>${lib}</artifactId></dependency>"
    found = probe(
        {
            "rs/Cargo.toml": "[workspace.dependencies]\ntls = {package = 'openssl'}",
            "rs/a/Cargo.toml": "[dependencies]\ntls.workspace = true",
            "mvn/pom.xml": "<project><properties><lib>jna</lib></properties></project>",
            "mvn/a/pom.xml": f"<project><dependencies>{dependency}</dependencies></project>",
            "py/requirements.txt": "six\rlxml\r",
        }
    )

    assert [flag["project"] for flag in found.flags("native_modules")] == ["mvn/a", "py", "rs/a"]


def test_ci_jobs_are_listed_with_their_commands(probe):
    found = probe(
        {
            ".github/workflows/ci.yml": "name: CI\non: push\njobs:\n  test:\n    runs-on: linux\n"
            "    steps:\n      - uses: a/checkout@v4\n      - run: make test\n",
            ".gitlab-ci.yml": "image: node:22\nstages: [build]\n.base: &base\n  stage: build\n"
            "pack:\n  <<: *base\n  script: [npm pack, !reference [.base, x]]\n"
            "ship:\n  extends: pack\n  image: {name: alpine}\n",
        }
    )

    jobs = found.outputs["ci"]["data"]["jobs"]

    assert [(j["name"], j["stage"], j["image"], j["commands"], j["evidence"]) for j in jobs] == [
        ("test", "CI", None, ["make test"], [".github/workflows/ci.yml:4"]),
        ("pack", "build", "node:22", ["npm pack"], [".gitlab-ci.yml:5"]),
        ("ship", "build", "alpine", ["npm pack"], [".gitlab-ci.yml:8"]),
    ]


def test_languages_count_files_and_bytes_outside_vendored_folders(probe):
    found = probe({"a.py": "12", "b/c.py": "345", "d.RS": "", "node_modules/e.js": "", "go": ""})

    languages = found.outputs["languages"]["data"]["languages"]

    assert [(one["name"], one["files"], one["bytes"]) for one in languages] == [
        ("python", 2, 5),
        ("rust", 1, 0),
    ]
