"""For each flag, what raises it and the near misses that must not.

Every case is a folder of one repository, so that one gather serves them all.
"""

import json

import pytest

from repocontext.probes.facts import FLAGS
from tests.repocontext.probing import Probed
from tests.support.servers.git import GitRepo, Symlink

BASE = "FROM alpine:3.20\n"
KEY = "-----BEGIN RSA " + "PRIVATE KEY-----"
GITHUB_TOKEN = "ghp" + "_" + "a1B2" * 9


def image(text, **files):
    return {"Dockerfile": text if "FROM " in text else BASE + text, **files}


def node(manifest=None, **files):
    return {"package.json": json.dumps(manifest or {}, indent=2), **files}


def js(code, path="index.js"):
    return node(**{path: code})


def python(code, path="app.py"):
    return {"pyproject.toml": "", path: code}


def go(code, path="main.go"):
    return {"go.mod": "module m\n", path: code}


def java(code, path="src/main/java/App.java"):
    return {"pom.xml": "<project/>", path: code}


def rust(code, path="src/main.rs"):
    return {"Cargo.toml": "[package]\nname = 'a'\n", path: code}


def pom(artifact, scope="compile", around="{}"):
    dependency = f"<groupId>g</groupId><artifactId>{artifact}</artifactId><scope>{scope}</scope>"
    listed = around.format(f"<dependencies><dependency>{dependency}</dependency></dependencies>")
    return {"pom.xml": f'<project xmlns="http://maven.apache.org/POM/4.0.0">{listed}</project>'}


CASES = {
    "blocking_shell": (
        [
            image("CMD node app.js"),
            image('CMD ["/bin/bash", "-c", "node app.js"]'),
            image('ENTRYPOINT ["tini", "-g", "--", "gosu", "app", "env", "A=1", "ash"]'),
            image('ENTRYPOINT ["dumb-init"]\nCMD ["/start.sh"]'),
            image('COPY run /usr/local/bin/\nCMD ["run"]', run="#!/usr/bin/env bash\r\n"),
            image("CMD ['node', 'app.js']"),
            image('ENTRYPOINT [""]\nCMD ["bash"]'),
            image("FROM alpine:3 AS a\nCMD node .\nFROM A\nUSER app"),
            image('COPY <<EOF /run\n#!/bin/sh\nEOF\nCMD ["/run"]'),
        ],
        [
            image('CMD ["node", "start.sh"]'),
            image('ENTRYPOINT ["tini", "--"]\nCMD ["/app/shell"]'),
            image('COPY run /usr/local/bin/\nCMD ["run"]', run="#!/usr/bin/env python3\n"),
            image('FROM alpine:3 AS a\nCMD sh\nFROM alpine:3\nCMD ["/app"]'),
            image('FROM alpine:3 AS a\nCMD node .\nFROM a\nENTRYPOINT ["/app"]'),
            image('CMD ["/run"]', run="#!/bin/sh\n"),
            image('COPY run /\nRUN /run --check\nCMD ["/run"]', run=b"\x7fELF\0"),
            image('ENTRYPOINT ["su-exec", "sh", "/app"]'),
        ],
    ),
    "shell_form_start": (
        [image("ENTRYPOINT exec /app"), image('ENTRYPOINT ["/app"]\ncmd --serve now')],
        [image('CMD ["sh", "-c", "app"]'), image('CMD app\nCMD ["app"]')],
    ),
    "entrypoint_script": (
        [
            image('ENTRYPOINT ["docker-entrypoint.sh"]'),
            image('CMD ["bash", "-eo", "pipefail", "/start.sh"]'),
            image('WORKDIR /app\nCOPY . .\nCMD ["./bin/go"]', **{"bin/go": "#!/bin/sh\n"}),
            image('COPY go /\nCMD ["/go"]', go=Symlink("real"), real="#!/bin/dash\n"),
        ],
        [image('CMD ["sh", "-ec", "/start.sh"]'), image("CMD /start.sh"), image('CMD ["bash"]')],
    ),
    "shell_healthcheck": (
        [image("HEALTHCHECK --interval=5s CMD wget -q localhost || exit 1")],
        [image('HEALTHCHECK CMD ["/check"]'), image("HEALTHCHECK CMD x\nHEALTHCHECK NONE")],
    ),
    "custom_certs": (
        [
            image("COPY corp.crt /tmp/"),
            image("ADD certs/*.PEM /app/"),
            image("COPY certs/ /usr/local/share/ca-certificates/"),
            image('RUN ["keytool", "-importcert", "-file", "a"]'),
            image("RUN cd /x && $JAVA_HOME/bin/keytool -noprompt \\\n -import -file a"),
            image(
                "COPY *.sh /opt/\nRUN cd /opt && sh a.sh",
                **{"a.sh": ". ./b.sh\n", "b.sh": "keytool -importkeystore\n"},
            ),
            image("ENV NODE_EXTRA_CA_CERTS=/app/corp"),
        ],
        [
            image("RUN apk add ca-certificates && update-ca-certificates"),
            image("COPY --from=x /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/"),
            image("COPY --from=x /etc/ssl/certs/ /etc/ssl/certs/"),
            image("ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt"),
            image("RUN keytool -list && echo keytool -import"),
            image("FROM alpine:3\nCOPY corp.crt /\nFROM alpine:3"),
            image("COPY a.sh /", **{"a.sh": "keytool -import\n"}),
        ],
    ),
    "runs_as_root": (
        [
            image(""),
            image("USER app\nUSER 0:1000"),
            image("FROM d/nonroot:1\n"),
            image("USER root"),
        ],
        [
            image("USER root\nUSER 1000:0"),
            image("FROM gcr.io/distroless/static:debug-nonroot"),
            image("FROM alpine:3 AS a\nUSER app\nFROM a"),
        ],
    ),
    "os_packages": (
        [
            image("RUN apt-get update && DEBIAN_FRONTEND=x apt-get -y --quiet install curl"),
            image('RUN ["apk", "--no-cache", "add", "curl"]'),
            image('RUN ["/bin/sh", "-c", "true; microdnf install a"]'),
            image("RUN <<EOF\nset -e\nif true; then sudo zypper -n in a; fi\nEOF"),
            image("RUN timeout -s KILL 300 eatmydata apt-get install a"),
            image("RUN <<EOF\ncat <<X >/a\nit's\nX\napk add 'a'\nEOF"),
            image("RUN <<EOF\nbash <<X\napk add a\nX\nEOF"),
        ],
        [
            image("RUN apt-get update && npm install && apk del gcc # apk add"),
            image('RUN echo "apt-get install a; yum install b"'),
            image("RUN cat <<EOF >/notes\napt install a\nEOF"),
            image("RUN <<EOF\ncat <<-'X' >/notes\napt install a\n\tX\nEOF"),
            image("FROM debian:12\nRUN apt install gcc\nFROM scratch"),
        ],
    ),
    "unpinned_base": (
        [image("FROM node"), image("FROM node:latest AS a\nFROM a"), image("FROM host:5000/node")],
        [
            image("FROM scratch"),
            image("FROM node:latest@sha256:0123"),
            image("FROM golang AS a\nFROM alpine:3"),
            image("ARG V=22\nFROM node:$V"),
        ],
    ),
    "unverified_download": (
        [
            image("FROM a:1\nADD https://example.test/a.tgz /\nFROM b:1"),
            image("RUN curl -fsSL https://example.test/i | \\\n sudo -E bash -"),
            image("RUN wget -qO- https://example.test/i 2>&1|sh"),
            image('RUN sh -c "$(curl https://example.test/i)"'),
            image("RUN bash <(curl https://example.test/i)"),
            image("RUN (curl https://example.test/i || cat i) | sh"),
            image("RUN su app -c 'curl https://example.test/i | bash'"),
            image('RUN eval "$(curl https://example.test/i)"'),
        ],
        [
            image("ADD --checksum=sha256:00 https://example.test/a.tgz /"),
            image("RUN curl https://example.test/a | sha256sum"),
            image("RUN curl -f https://example.test/a || sh fallback"),
            image("RUN echo 'curl x | sh'"),
            image("RUN curl -O https://example.test/a && (cat b; cat c) | sh"),
        ],
    ),
    "secret_in_build": (
        [
            image("ENV A=1 DB_PASSWORD=x"),
            image("ARG npm_token='a$b'\nFROM a:1"),
            image("FROM a:1\nENV API_KEY two words\nFROM b:1"),
        ],
        [
            image("ARG TOKEN\nENV TOKEN=$TOKEN"),
            image('ENV PASSWORD="" SECRET=${OTHER}'),
            image("ENV PASSWORD_FILE=/run/secrets/db TOKEN_TTL=60"),
        ],
    ),
    "no_start_command": (
        [image(""), image('CMD ["a"]\nCMD []')],
        [image('CMD ["a"]'), image('FROM a:1 AS x\nENTRYPOINT ["a"]\nFROM x')],
    ),
    "native_modules": (
        [
            node({"dependencies": {"sharp": "1"}}),
            node({"optionalDependencies": {"image": "npm:canvas@2"}}),
            node(**{"native/binding.gyp": "{}"}),
            {"requirements.txt": "Pillow >= 9 # images\n"},
            {"requirements.txt": "-r deps/base.in\n", "deps/base.in": "lxml\n"},
            {"pyproject.toml": "[project]\ndependencies = ['psycopg[pool, binary]>=3']"},
            {"pyproject.toml": "[tool.poetry.dependencies]\npsycopg = {extras = ['c']}"},
            {"Pipfile": "[packages]\nuWSGI = '*'"},
            {"setup.cfg": "[options]\ninstall_requires =\n  numpy>=1\n"},
            {"setup.py": "NEEDS = ['six', 'cffi>=1']\nsetup(install_requires=NEEDS)"},
            {"setup.py": "setup(ext_modules=[Extension('a', ['a.c'])])"},
            {"go.mod": "module m\nrequire (\n\tx.test/confluent-kafka-go/v2 v2.0.0 // indirect\n)"},
            go('package a\n// #include <a.h>\nimport "C"\n'),
            go('package a\nimport (\n\t"fmt" // (a)\n\n\t/* f(); */\n\t"C"\n)'),
            pom("jna"),
            {"build.gradle": "dependencies { implementation 'a:b:1',\n  'n:jna:5' }"},
            {"build.gradle.kts": 'dependencies { runtimeOnly("org.xerial:sqlite-jdbc:3") }'},
            {
                "build.gradle": "dependencies { api libs.rocks.db }",
                "gradle/libs.versions.toml": "[libraries]\nrocks-db = {module = 'o:rocksdbjni'}",
            },
            java('class A { static { System.loadLibrary("a"); } }'),
            {"Cargo.toml": "[target.'cfg(unix)'.dependencies]\ntls = {package = 'openssl'}"},
            {"Cargo.toml": "[package]\nname = 'a'\nlinks = 'z'"},
        ],
        [
            node({"dependencies": {"bcryptjs": "1", "nanoid": "1", "@types/sharp": "1"}}),
            node({"devDependencies": {"sharp": "1"}, "peerDependencies": {"sharp": "1"}}),
            {"requirements.txt": "psycopg[pool]\n# lxml\nnumpy-stubs\n"},
            {"requirements-dev.txt": "lxml\n"},
            {"pyproject.toml": "[project.optional-dependencies]\ntest = ['numpy']"},
            {"setup.py": "# ext_modules=[a]\nsetup(ext_modules=[], tests_require=['lxml'])"},
            {"go.mod": "module m\nrequire x.test/go-sqlite3-pure v1.0.0\n"},
            go('package a\n// import "C"\nvar grade = "C"\n'),
            go('package a\nimport (\n\t"fmt" // "C"\n)\nvar grade = "C"\n'),
            pom("jna", scope="test"),
            pom("jna", around="<dependencyManagement>{}</dependencyManagement>"),
            {"build.gradle": "testImplementation 'n:jna:5'\n// implementation 'n:jna:5'"},
            java('// System.loadLibrary("a");'),
            {"Cargo.toml": "[dependencies]\nopenssl-probe = '1'\n[dev-dependencies]\npq-sys = '1'"},
        ],
    ),
    "spawns_shell": (
        [
            js("const { execSync: run } = require('child_process');\nrun('ls');"),
            js("import * as cp from 'node:child_process';\ncp.exec('ls');", "a.ts"),
            js("import { exec } from 'child_process';\nconst run = promisify(exec);"),
            js("require('child_process').spawn('/bin/sh', ['-c', x]);"),
            js("const cp = require('child_process');\nx = /[`/]/; y = /\\/*/;\ncp?.exec('ls');"),
            js("import { execSync } from 'child_process';\nx = `v${execSync('ls')}`;"),
            js("const cp = __importStar(require('child_process'));\ncp.exec('ls');"),
            python("subprocess.run('sh a.sh'.split())"),
            python("subprocess.run(\n  x,\n  shell = True)"),
            python("os.system('ls')"),
            python("subprocess.Popen(['bash', '-c', x])"),
            go('exec.CommandContext(ctx, "sh", "-c", x)'),
            java('new ProcessBuilder("/bin/bash", "-c", x);'),
            rust('fn f<\'a>() { Command::new("sh").arg("-c"); }'),
        ],
        [
            js("const { execFile } = require('child_process');\n/a/.exec(x); execFile('ls');"),
            js("import { exec } from 'child_process';\nx = `exec(${'exec(1)'})`;"),
            js("const { exec } = require('./db');\nexec('select 1');"),
            js("require('child_process').exec('ls');", "index.test.js"),
            python("# os.system('ls')\n'''shell=True'''\nrun(x, shell=False)\nplatform.system()"),
            python("os.system('ls')", "tests/helper.py"),
            go('exec.Command("shasum")'),
            go('exec.Command("sh")', "main_test.go"),
            java('new ProcessBuilder("sh");', "src/test/java/A.java"),
            rust('#[cfg(test)]\nmod tests {\n fn f() { Command::new("sh"); }\n}'),
        ],
    ),
    "install_scripts": (
        [node({"scripts": {name: "x"}}) for name in ("preinstall", "install", "postinstall")],
        [node({"scripts": {"prepare": "npm install", "install:all": "x"}})],
    ),
    "missing_lockfile": (
        [
            node({"devDependencies": {"a": "1"}}),
            {"go.mod": "module m\nrequire x.test/a v1.0.0\n"},
            {"Cargo.toml": "[dependencies]\na = '1'"},
            {
                **node({"workspaces": ["apps/*"]}, **{"yarn.lock": ""}),
                "apps/a/example/package.json": '{"dependencies": {"a": "1"}}',
            },
        ],
        [
            node(),
            node({"dependencies": {"a": "1"}}, **{"bun.lockb": b"\0"}),
            {"requirements.txt": "flask\n"},
            {"go.mod": "module m\nrequire x.test/a v1.0.0\n", "go.sum": ""},
            {
                "pnpm-workspace.yaml": "packages:\n  - './apps/**'\n",
                "pnpm-lock.yaml": "lockfileVersion: '9.0'\n",
                "apps/a/package.json": '{"dependencies": {"a": "1"}}',
            },
            {
                "Cargo.toml": "[workspace]\nmembers = ['a']",
                "Cargo.lock": "",
                "a/Cargo.toml": "[dependencies]\nb = '1'",
            },
        ],
    ),
    "committed_secret": (
        [
            node(id_rsa=f"{KEY}\nMIIEowIBAAKCAQEA\n"),
            node(**{"notes.md": f"Use {GITHUB_TOKEN} here"}),
            node(**{"a.yml": "url: postgres://app:Tr0ub4dor@db/app"}),
            node(**{".env": "A=1\r\nDB_PASSWORD=correct-horse\r\n"}),
            js("const apiKey = 'f3a9c1d27be04';"),
        ],
        [
            js(f"if (text.startsWith('{KEY}')) {{}}"),
            js("const password = request.password; const ACCESS_TOKEN = 'access_token';"),
            node(**{"a.yml": "url: postgres://app:${PASSWORD}@db\nid-token: write\n"}),
            node(**{"b.yml": "token: ${{ secrets.TOKEN }}\npassword: changeme\n"}),
            node(**{"a.graphql": "type Login {\n  password: String!\n}\n"}),
            node(**{"testdata/id_rsa": f"{KEY}\nMIIEowIBAAKCAQEA\n"}),
            node({"dependencies": {"jsonwebtoken": "9.0.2", "csrf-token": "^1.0.0"}}),
        ],
    ),
}
FOLDERS = {
    f"{flag}-{'raised' if raised else 'near-miss'}-{number}": (flag, raised, files)
    for flag, sides in CASES.items()
    for raised, cases in zip((True, False), sides, strict=True)
    for number, files in enumerate(cases)
}


@pytest.fixture(scope="module")
def gathered(tmp_path_factory):
    files = {f"{f}/{path}": text for f, case in FOLDERS.items() for path, text in case[2].items()}
    return Probed(GitRepo(tmp_path_factory.mktemp("flags") / "repo", files))


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_flag_is_raised_by_its_rule_and_not_by_a_near_miss(gathered, folder):
    flag, raised, _ = FOLDERS[folder]
    output = gathered.outputs[FLAGS[flag][1]]
    found = [
        finding
        for finding in output["data"]["findings"]
        if finding["flag"] == flag
        and f"{finding['dockerfile'] or finding['project']}/".startswith(f"{folder}/")
    ]
    assert output["warnings"] == []
    assert bool(found) is raised, found


def test_every_flag_has_cases():
    assert CASES.keys() == FLAGS.keys()


def test_a_flag_is_one_entry_with_at_most_five_lines_of_evidence_and_the_worst_come_first(probe):
    flags = probe({"Dockerfile": "FROM node\n" + "RUN apk add a\n" * 12 + "CMD x"}).views
    flags = flags["risk_flags"]["flags"]

    assert [(flag["id"], flag["severity"]) for flag in flags] == [
        ("blocking_shell", "high"),
        ("runs_as_root", "medium"),
        ("shell_form_start", "medium"),
        ("unpinned_base", "medium"),
        ("os_packages", "low"),
    ]
    assert flags[1]["confidence"] == "medium"
    assert flags[-1]["evidence"] == [f"Dockerfile:{line}" for line in range(2, 7)]
