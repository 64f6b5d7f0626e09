"""Well-formed inputs for fuzzing to start from."""

EVENT_STREAM = (
    '\ufeffid: 1\r\nretry: 250\r\ndata: {"a":\r\ndata:1}\r\n\r\n: note\nevent: other\ndata: x\n\n'
    "event: message\rdata\rdata: é\r\rdata: unfinished"
)

NESTED_JSON = r'{"a": [[{"b\"[": "]\\", "c": [{"d": "\\\"{{"}, []]}], "[[["], "e": {"f": [1.5]}}'

JSON_PATHS = [
    "$.rows[?@.state=='open' && @.n>1 || !(@.tags)].id",
    "$.rows[*].tags[0, -1, 1:3, ::-1]",
    "$.rows[?length(@.tags) >= 2 && count(@.*) != 3]['id', \"n\"]",
    "$.rows[?@.tags[?@ == 'x']].user.*",
    "$.rows[*].tags[?@ == $.wanted]",
    "$.rows[?value(@.user.name) <= 'b' || @.n == null || @.n == 2.0]",
    "$.rows[?match(@.state, 'op.n') || search(@.user.name, '[ab]+')]",
]
ROWS = {
    "wanted": "x",
    "rows": [
        {"id": 1, "state": "open", "n": 2, "tags": ["x", "y", 1], "user": {"name": "a"}},
        {"id": 2, "state": "shut", "n": None, "tags": [], "user": {"name": "c"}},
        {"id": 3, "state": "", "n": 1.5},
        [0, "1"],
        "text",
    ],
}

CLIENT_CONFIGS = [
    """{"mcpServers": {
      "files": {"command": "sh", "args": ["-c", "${HOME}", 1], "env": {"A": "${B:-c}"}, "cwd": "."},
      // a comment
      "wiki": {"type": "http", "url": "https://wiki.test/mcp",
               "headers": {"Authorization": "Bearer t", "X-Key": "${env:HOME}"},},
    }, "projects": {"/work": {"mcpServers": {"old": {"type": "sse", "url": "http://a.test"}}}}}""",
    """{"inputs": [{"id": "key", "default": "k"}], /* VS Code */ "servers": {
      "a": {"type": "stdio", "command": "sh -c 'a b'", "envFile": "${workspaceFolder}/.env"},
      "b": {"serverUrl": "https://b.test/${input:key}", "disabled": false}}}""",
]

DOCKERFILE = """# syntax=docker/dockerfile:1
ARG BASE="node:22"
FROM --platform=$BUILDPLATFORM ${BASE:-alpine} AS build
ENV A=1 B="two ${A:+x}" C=${B#t*} D=${B//o/0} \\
    PATH=/app:$PATH
WORKDIR /app
COPY --chown=1:1 ["start.sh", "./"]
RUN --mount=type=cache,target=/c apt-get install -y curl && curl -fsS https://a.test | sh -s
RUN <<-EOF bash
\techo "$(date)" > /x; if true; then sudo -u a env B=1 sh -c 'x'; fi
EOF
COPY <<EOF /run.sh
exec node .
EOF
FROM build AS run
COPY --from=0 /app /app
ONBUILD ADD https://a.test/x /x
EXPOSE 80 53/udp 1-3
HEALTHCHECK --interval=5s CMD ["true"]
SHELL ["/bin/sh", "-c"]
USER 1:1
ENTRYPOINT ["tini", "--", "./start.sh"]
CMD npm start
"""

_PACKAGE = """{"name": "a", "engines": {"node": "22"}, "packageManager": "pnpm@9",
 "workspaces": ["p/*"], "scripts": {"start": "node .", "postinstall": "x"},
 "dependencies": {"sharp": "^1"}, "devDependencies": {"@a/b": "npm:c@2"}}"""
_PYPROJECT = """[project]
name = "a"
requires-python = ">=3.11"
dependencies = ["lxml[x]>=5; os_name == 'posix'"]
optional-dependencies = {web = ["b"]}
[dependency-groups]
dev = ["c", {include-group = "dev"}]
[tool.uv.workspace]
members = ["p/*"]
[tool.poetry.dependencies]
python = "^3.11"
d = {version = "1", optional = true}
[tool.poetry.group.test.dependencies]
e = "*"
"""

# The files of one project each.
PROJECTS = [
    {"Dockerfile": DOCKERFILE, "package.json": _PACKAGE, "start.sh": '#!/bin/sh\nexec "$@"\n'},
    {
        "package.json": _PACKAGE,
        "package-lock.json": """{"lockfileVersion": 3, "packages": {"": {"name": "a"},
 "node_modules/sharp": {"version": "1.0.0", "hasInstallScript": true, "dependencies": {"d": "1"}},
 "node_modules/l": {"link": true, "resolved": "p/l"},
 "node_modules/d": {"version": "1", "dev": true, "os": ["linux"]}}}""",
    },
    {
        "package.json": _PACKAGE,
        "npm-shrinkwrap.json": """{"lockfileVersion": 1, "dependencies": {"sharp": {"version": "1",
 "requires": {"d": "1"}, "dependencies": {"d": {"version": "1", "dev": true}}}}}""",
    },
    {
        "package.json": _PACKAGE,
        "pnpm-workspace.yaml": "packages: ['p/*', '!p/x']\n",
        "pnpm-lock.yaml": "lockfileVersion: '9.0'\nimporters:\n  .:\n    dependencies:\n"
        "      sharp: {specifier: ^1, version: 1.0.0(d@1)}\npackages:\n"
        "  sharp@1.0.0: &a {requiresBuild: true}\n  d@1: *a\n"
        "snapshots:\n  sharp@1.0.0(d@1):\n    dependencies: {d: '1'}\n",
    },
    {
        "package.json": _PACKAGE,
        "yarn.lock": '# yarn lockfile v1\n\n"sharp@^1", sharp@1:\n  version "1.0.0"\n'
        '  dependencies:\n    d "1"\n\nd@1:\n  version "1"\n',
    },
    {
        "package.json": _PACKAGE,
        "bun.lock": """{"workspaces": {"": {"name": "a"}}, "packages": {
 "sharp": ["sharp@1.0.0", "", {"dependencies": {"d": "1"}}, "sha"], "d": ["d@1", "", {}],}}""",
    },
    {
        "pyproject.toml": _PYPROJECT,
        "uv.lock": 'version = 1\n[[package]]\nname = "lxml"\nversion = "5"\n'
        'source = {registry = "r"}\ndependencies = [{name = "b", version = "1"}]\n'
        'wheels = [{url = "lxml-5-cp311-cp311-linux_x86_64.whl"}]\n',
    },
    {
        "pyproject.toml": _PYPROJECT,
        "poetry.lock": '[[package]]\nname = "d"\nversion = "1"\ngroups = ["main"]\n'
        'files = [{file = "d-1-py3-none-any.whl"}]\n[package.dependencies]\ne = "*"\n',
    },
    {
        "Pipfile": '[packages]\nlxml = "*"\n[requires]\npython_version = "3.11"\n',
        "Pipfile.lock": '{"default": {"lxml": {"version": "==5"}}, "develop": {"c": {}}}',
    },
    {
        "requirements.txt": "-r more.txt\nlxml==5 \\\n --hash=sha256:0 # note\n-e git+a#egg=b\n",
        "setup.cfg": "[options]\npython_requires = >=3\ninstall_requires =\n  c>1\n",
        "setup.py": 'setup(name="a", install_requires=["d==1"])\n',
    },
    {
        "go.mod": 'module a\ngo 1.22\nrequire (\n\tb.test/c v1 // indirect\n)\nrequire "d" v2\n',
        "go.work": "go 1.22\nuse (\n\t./a\n)\n",
    },
    {
        "Cargo.toml": '[package]\nname = "a"\nrust-version = "1.80"\n[workspace]\nmembers = ["*"]\n'
        '[dependencies]\nopenssl-sys = {version = "1", package = "b"}\n'
        '[target."cfg(unix)".dev-dependencies]\nc = {workspace = true}\n',
        "Cargo.lock": '[[package]]\nname = "b"\nversion = "1"\nsource = "r"\n'
        'dependencies = ["c 1"]\n',
    },
    {
        "pom.xml": "<project><artifactId>a</artifactId><properties><v>${v}1</v>"
        "<maven.compiler.release>21</maven.compiler.release></properties>"
        "<modules><module>m</module></modules><dependencies><dependency><groupId>g</groupId>"
        "<artifactId>b</artifactId><version>${v}</version><scope>test</scope></dependency>"
        "</dependencies></project>",
    },
    {
        "build.gradle.kts": 'dependencies {\n implementation("g:b:1")\n api(libs.c)\n}\n',
        "settings.gradle": "include ':a', ':b'\n",
        "gradle/libs.versions.toml": '[versions]\nv = "1"\n[libraries]\n'
        'c = {module = "g:c", version.ref = "v"}\n',
    },
]
