"""The forms that a secret takes in a Dockerfile, a script or a CI file, and their near misses."""

import json
import random
import time
from itertools import repeat

import pytest

from repocontext.secrets.redaction import find_secrets, redact, redact_data
from tests.repocontext.probing import Probed
from tests.support.servers.git import GitRepo

NAMES = """
    SECRET_KEY_BASE secretKeyBase secret-key-base SECRETKEYBASE PASSWORD_ADMIN db.password.prod
    TOKEN_GITHUB GitHubTokenValue API_KEY_2 apikey1 RAILS_MASTER_KEY STRIPE_KEY DB_PASS_PROD
    AWS_SECRET_ACCESS_KEY_PROD DB_CREDENTIALS REDISCLI_AUTH HASH_SALT API_TOKENS VAULT_SECRET_ID
    SSHPASS DB_PW GH_PAT DBPWD ROOTPW SMTPPASS DB_PSW WIFI_PSK
""".split()  # noqa: SIM905

# Each @ is a secret, and all the rest is kept.
COMMANDS = [
    'curl -H "Authorization: Bearer @" -u a:@ https://h.test',
    "curl -u a:@ -H 'Authorization: Basic @' -U b:@ --proxy-user c:@ h",
    "curl -fsSLu a:@ h && curl -ua:@ h; curl --user=a:@ h | $CURL --user 'a:@' h",
    "curl -H 'X-Api-Key: @' -H X-Auth-Token:@ --header 'PRIVATE-TOKEN: @' -H 'Accept: a/b' h",
    'wget --header="Authorization: @" --http-password=@ --password @ h',
    "curl -H 'Cookie: @' --oauth2-bearer @ -b 'sid=@' h",
    'curl "https://h.test/a?v=1&access_token=@&sig=@&page=2"',
    "curl 'https://h.test/?token_url=https://i.test/?apiKey=@'",
    """curl -d '{"client_secret":"@","user":"a"}' -d "{\\"password\\": \\"@\\"}" h""",
    "mysql -u a -p@ --password=@ && mysqldump -p'@' db",
    "docker login -u a -p @ h && docker run -p 80:80 -u app:app -e DB_PASSWORD_1=@ i",
    "sshpass -p @ ssh -p 22 h",
    "redis-cli -h h -a @ ping; mongosh -u a -p @; sqlcmd -U sa -P @; unzip -P @ a.zip",
    "echo @ | docker login --password-stdin h",
    'echo "root:@" | chpasswd',
    "htpasswd -bc /etc/users a @",
    "openssl pkcs12 -passin pass:@ -in a.p12",
    "npm config set //h.test/:_authToken @ && aws configure set aws_secret_access_key @",
    "sh -c \"curl -u a:@ -H 'Authorization: token @' h\"",
    "SECRET_KEY_BASE=@ TOKEN_B='@' rake --secret-key-base @ -Ddb.password.main=@",
    "psql -c \"CREATE USER a PASSWORD '@'\"; mysql -e \"CREATE USER a IDENTIFIED BY '@'\"",
    'echo "machine h login a password @" > .netrc',
    "echo '<password>@</password>' > settings.xml",
    'app "${DB_PASSWORD:-@}"',
    'curl -u a:"@" h; lftp -u a,@ h; smbclient -U a%@ //h; http -a a:@ h',
    'docker login --password-stdin h <<< @; chpasswd <<<"root:@"; app.exe /password:@',
    "mysqladmin -u root password '@'; rabbitmqctl add_user a @; vault login @; cargo login @",
    "mc alias set s3 https://h.test a @; net user a @ /add; openssl passwd -6 @",
    "openssl enc -aes-256-cbc -k @ -in a; ssh-keygen -N @ -f k; curl -OJLu a:@ h",
    "echo a:@ | /usr/sbin/chpasswd; echo @ | sudo -S id; echo @ | gpg --passphrase-fd 0",
    'echo "db:5432:app:a:@" > ~/.pgpass; echo @ >/run/db_password; echo "@" >> config/master.key',
    'echo "aws_secret_access_key = @" >> a; printf "[a]\\npassword = @\\n" > b',
    'printf "machine h\\nlogin a\\npassword @\\n" > a; echo "password @" >> ~/.netrc',
    'echo "mysql-server mysql-server/root_password password @" | debconf-set-selections',
    """mysql -e 'CREATE USER a IDENTIFIED BY "@"' -e "SET PASSWORD = PASSWORD('@')" db""",
    "composer config -g http-basic.h.test a @; bundle config gems.h.test a:@",
    'curl -H "X-JFrog-Art-Api: @" h; mvn -Dsonar.login=@; echo -n a:@ | base64',
]

HARMLESS = [
    "TOKENIZERS_PARALLELISM=false MAX_TOKENS=4096 TOKEN_TTL=15m SECRET_KEY_BASE_DUMMY=1 app",
    "PASSWORD_FILE=/run/secrets/db2 TOKEN_URL=https://id.test/oauth2/token AUTH_MODE=oidc app",
    "MYSQL_ALLOW_EMPTY_PASSWORD=yes PASSENGER_ENV=prod KEYCLOAK_HOME=kc AUTHOR=Ann1 app",
    "SECRET_NAME=prod/db JWT_ALGORITHM=HS256 PASSWORD_MIN_LENGTH=12 SECRETS_DIR=secrets app",
    "GPG_KEY=A035C8C19219BA821ECEA86B64E628F8D684696D CACHE_KEY=deps-1a2b3c PWD=/srv app",
    'curl -H "Authorization: Bearer $TOKEN" -u "$USER:${PASSWORD}" "h?token=$T&a=1"',
    'curl -H "Authorization: Bearer ${{ secrets.T }}" -u a:${{ secrets.P }} h',
    'TOKEN=$(cat /run/secrets/t) PASSWORD="$(cat a)" SECRET=${S:-} API_KEY=`cat k` app',
    'app --token "${TOKEN:?is required}" --password %PASSWORD% --secret {{ vault_secret }}',
    "adduser --disabled-password app && docker run -u 1000:1000 --user app:staff -p 80:80 i",
    'echo "$TOKEN" | docker login --password-stdin ghcr.io && mysql -u a -p db',
    "docker build --secret id=npm,src=.npmrc . && app --key server.key --auth trust",
    "apt-key adv --keyserver h.test --recv-keys 3B4FE6ACC0B21F32 && pip install tokenizers==0.2",
    "git clone https://github.com/a/token-service.git && git clone ssh://git@h.test/a",
    "npm config set always-auth true && useradd -u 1000 app && mkdir -p /run/secrets",
    "key='B97B0AFCAA1A47F044F244A07FCC7D46ACCC4CF8'; gpg --list-keys 3B4FE6ACC0B21F32",
    f"KEY_SHA512={'e09fa32f' * 16} GIT_SECRET_SHA256={'07a4356e' * 8} TOKEN_EXPIRE=3600 app",
    "find /etc/mysql -name '*.cnf' -print0; install -d -o mysql -pv /a; mkdir /a/login -p /b",
    "docker run --link mongo -p 8081:8081 i; docker run --network mysql -p3306:3306 i",
    "pip install -U git+https://h.test/a; rpm -U https://h/a; date -u +%H:%M; usermod -p '*' a",
    "apk add sshpass=1.10-r0 libsecret=0.20.5-r0; skopeo inspect docker://a:3@sha256:ab12",
    "curl https://h.test:8443/@a/b http://h:$PORT/a@1 http://[::1]:80/@a ssh://git@h:a/b@v1",
    'echo "[default]" > .aws/credentials; echo "h:1:d:a:$P" > .pgpass; echo a:x:1 >> /etc/passwd',
    "vault login -method=oidc role=a; cargo login ${{ secrets.T }}; net user a /add; wandb login",
]


def filled(template, secrets):
    return "".join(next(secrets) if part == "@" else part for part in template)


def numbered(prefix):
    return (f"Zq7hunter{prefix}x{n}W" for n in range(100))


@pytest.mark.parametrize("template", COMMANDS)
def test_exactly_the_secrets_of_a_command_are_hidden(template):
    hidden = template.replace("@", "[redacted]")

    assert redact(filled(template, numbered(0))) == hidden
    assert redact(hidden) == hidden


@pytest.mark.parametrize("text", HARMLESS)
def test_references_and_harmless_values_are_kept(text):
    assert redact(text) == text
    assert find_secrets(text.encode(), bare_values=True) == []


def test_commands_in_any_order_on_one_line_keep_no_secret():
    rng = random.Random(13)
    for _ in range(200):
        parts = [filled(command, numbered(0)) for command in rng.sample(COMMANDS, 3)]
        parts += rng.sample(HARMLESS, 2)
        rng.shuffle(parts)
        line = rng.choice([" && ", "; ", " \\\n  && ", "\n"]).join(parts)

        assert "hunter" not in redact(line), line


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ('curl -H "Authorization: Bearer X" -u a:b', 'curl -H "Authorization: Bearer @" -u a:@'),
        ("curl \\\n  -u 'a:two words' \\\n  h", "curl \\\n  -u 'a:@' \\\n  h"),
        ("git clone https://0a1b2c3d4e5f@h.test/a", "git clone https://[redacted]\0h.test/a"),
        ("REDISCLI_AUTH=sesame PASSWORD='$ecret1' app", "REDISCLI_AUTH=@ PASSWORD='@' app"),
        (
            f"vault login hvs.{'Zq7' * 8}; app eyJ{'a' * 10}.eyJ{'b' * 10}.{'c' * 10}",
            "vault login @; app @",
        ),
        (
            "postgres://a:b/c+d@h/db https://a@b.test:c@h",
            "postgres://a:@\0h/db https://a\0b.test:@\0h",
        ),
        (
            "a:b@tcp(h:3306)/db jdbc:oracle:thin:a/b@h",
            "a:@\0tcp(h:3306)/db jdbc:oracle:thin:a/@\0h",
        ),
        ("PASSWORD_USER=sesame SECRET_KEY=/aB3/" + "cD4e/" * 7, "PASSWORD_USER=@ SECRET_KEY=@"),
        (f"curl h/bot123456789:AA{'Zq7' * 11}/getMe", "curl h/@/getMe"),
        ("PASSWORD_ADMIN=123456 TOKEN=ab'cd'ef é", "PASSWORD_ADMIN=@ TOKEN=@ é"),
        (
            "[db]\npassword = abc\n  secret_key_base: abc\n",
            "[db]\npassword = @\n  secret_key_base: @\n",
        ),
    ],
)
def test_short_and_oddly_written_secrets_are_hidden(text, hidden):
    assert redact(text) == hidden.replace("@", "[redacted]").replace("\0", "@")


@pytest.mark.parametrize(
    "code",
    [
        "fetch(url, {credentials: 'same-origin', headers: {Authorization: 'Bearer ' + token}})",
        'def log_in(user, password=None, token_type=kind): passwordLabel = "Password"',
        'run(["app", "--password", self.password]); PASSWORD_RESET = "password_reset"',
    ],
)
def test_code_that_handles_secrets_is_not_flagged(code):
    assert find_secrets(code.encode(), bare_values=False) == []


def test_a_list_of_arguments_is_read_as_a_command():
    argv = ["curl", "-u", "a:b", "-H", "Authorization: Bearer X", "--api-key-prod", "c d", "h"]

    assert redact_data(argv) == [
        *("curl", "-u", "a:[redacted]", "-H", "Authorization: Bearer [redacted]"),
        *("--api-key-prod", "[redacted]", "h"),
    ]


def places():
    """Every place of a Dockerfile, one instruction each."""
    secrets = repeat("Z~q")  # too short to be hidden merely because another file gives it away
    for name in NAMES:
        for form in ("ENV {}=@", "ENV {} @", 'ENV A=1 {}="@"', "ARG {}=@", 'LABEL "{}"="@"'):
            yield filled(form.format(name), secrets)
    for command in COMMANDS:
        text = filled(command, secrets)
        yield from (f"RUN {text}", f"CMD {text}", f"ONBUILD RUN {text}", f"RUN <<EOF\n{text}\nEOF")
        yield f"ENTRYPOINT {json.dumps(['sh', '-c', text])}"
    yield 'HEALTHCHECK CMD ["curl", "-u", "a:hunter2", "h"]'
    yield 'ENTRYPOINT ["app", "--password"]\nCMD ["hunter2"]'
    yield 'ARG GH=hunter2Gh\nRUN curl -H "Authorization: Bearer $GH" h'
    yield "ADD https://h.test/a?private_token=hunter2 /"
    yield "ENV OPTS='-Xmx1g --password hunter2'"


def test_a_secret_anywhere_in_a_dockerfile_is_hidden_and_flagged(tmp_path):
    files = {f"{n}/Dockerfile": f"FROM a:1\n{line}\n" for n, line in enumerate(places())}
    harmless = "".join(f"RUN {text}\n" for text in HARMLESS)
    harmless += "".join(f"ENV {text.removesuffix(' app')}\n" for text in HARMLESS[:5])

    found = Probed(GitRepo(tmp_path / "repo", files | {"Dockerfile": f"FROM a:1\n{harmless}"}))

    findings = found.outputs["dockerfiles"]["data"]["findings"]
    flagged = {one["dockerfile"] for one in findings if one["flag"] == "secret_in_build"}
    assert found.outputs["dockerfiles"]["status"] == "ok"
    assert [files[path] for path in files.keys() - flagged] == []
    assert "Z~q" not in found.stored and "hunter2" not in found.stored
    assert "Dockerfile" not in flagged
    assert "[redacted]" not in str(
        [
            one
            for one in found.outputs["dockerfiles"]["data"]["dockerfiles"]
            if one["path"] == "Dockerfile"
        ]
    )


def test_a_secret_in_a_ci_file_a_script_or_a_skill_is_hidden_and_flagged(probe):
    files = {".claude/skills/a/SKILL.md": "---\nname: a\ndescription: b\n---\n"}
    holders = {}
    for n, template in enumerate(COMMANDS):
        one, two, three = (filled(template, numbered(f"{n}{kind}")) for kind in "abc")
        holders |= {
            f".github/workflows/{n}.yml": f"jobs:\n a:\n  steps:\n  - run: |\n     {one}\n",
            f".claude/skills/a/{n}.sh": two,
            f"{n}/package.json": json.dumps({"scripts": {"deploy": three}}),
        }
    holders |= {f"{n}.env": f"{name}=Zq7hunter{n}W" for n, name in enumerate(NAMES)}

    found = probe(files | holders)

    evidence = [one["evidence"][0] for one in found.outputs["secrets"]["data"]["findings"]]
    flagged = {place.partition(":")[0] for place in evidence}
    assert [holders[path] for path in holders.keys() - flagged] == []
    assert "hunter" not in found.stored


@pytest.mark.parametrize("secret", ["correct-horse", "supersecret", "pw1234"])
def test_a_secret_that_looks_like_a_word_is_hidden_in_other_files_commands(probe, secret):
    dockerfile = f'FROM a\nRUN db {secret} {secret}s\nCMD ["db", "{secret}"]'

    found = probe({".env": f"DB_PASSWORD={secret}", "Dockerfile": dockerfile})

    assert found.image["cmd"]["argv"] == ["db", "[redacted]"]
    assert f"db [redacted] {secret}s" in found.stored


@pytest.mark.parametrize(
    "piece",
    [
        *(
            "token=",
            "token_url=",
            "token=$(",
            "token=${{",
            'token="',
            "token: ",
            "'token: ",
            "token",
        ),
        *(
            "curl -u ",
            "--token ",
            "mysql '",
            'curl \\"',
            "://a:",
            "://",
            "<token>",
            "curl $(",
            "aB",
        ),
        *("echo a | chpasswd ", "Authorization: ", "token=$a", "password '", "token_file=/a/"),
        *("keyboard=", "authorization:", "htpasswd -b ", "token=`", "\ncurl -u ", "${token:-"),
        *("vault login ", "echo a > token ", "openssl ", "://a:/", "a:a", "'token = "),
    ],
)
def test_the_time_taken_grows_no_faster_than_the_text(piece):
    def seconds(repeats):
        began = time.process_time()
        redact(f"curl --token {piece * repeats}!\n.")
        return time.process_time() - began

    assert any(seconds(5000) < 30 * seconds(500) + 0.05 for _ in range(3))
