"""A made-up monorepo of any size: services in five languages, with files of about 4 KB."""

import json
import random
from pathlib import Path

from tests.support.servers.git import GitRepo

FILES_PER_SERVICE = 500
MANIFESTS = {
    "ts": ("package.json", json.dumps({"dependencies": {"express": "5", "sharp": "0.34"}})),
    "py": ("pyproject.toml", "[project]\ndependencies = ['flask', 'psycopg[binary]']\n"),
    "go": ("go.mod", "module example.test/service\n\ngo 1.23\n"),
    "java": ("pom.xml", "<project><artifactId>service</artifactId></project>\n"),
    "rs": ("Cargo.toml", "[package]\nname = 'service'\n\n[dependencies]\nserde = '1'\n"),
}
DOCKERFILE = """\
FROM debian:12 AS build
RUN apt-get update && apt-get install -y build-essential
FROM debian:12-slim
COPY start.sh /
EXPOSE 8080
ENTRYPOINT ["/start.sh"]
"""
NOUNS = "order user item price cart session token account total page query result event".split()  # noqa: SIM905


def build_monorepo(path: Path, file_count: int) -> GitRepo:
    chance = random.Random(1)
    lines = [
        "    {}_{} = {}({}, {})\n".format(*chance.choices(NOUNS, k=4), chance.randrange(10**6))
        for _ in range(50_000)
    ]
    files = {}
    for service in range(file_count // FILES_PER_SERVICE):
        ending = list(MANIFESTS)[service % len(MANIFESTS)]
        name, manifest = MANIFESTS[ending]
        own = {name: manifest, "Dockerfile": DOCKERFILE, "start.sh": "#!/bin/sh\nexec service\n"}
        for number in range(FILES_PER_SERVICE - len(own)):
            text = "".join(chance.choices(lines, k=chance.randrange(10, 190)))
            own[f"src/part{number // 20}/module{number}.{ending}"] = text
        files |= {f"services/s{service}/{name}": text for name, text in own.items()}
    return GitRepo(path, files)
