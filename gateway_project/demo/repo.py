"""A small git repository for the demo to watch. It is an ordinary one: commit to it and refresh."""

import shutil
import subprocess
from pathlib import Path

from django.conf import settings

from gateways.models import Tenant
from repocontext.actions import create_repo
from repocontext.git.access import isolated_environment

SLUG = "storefront"
FILES = {
    "Dockerfile": """\
FROM node:22-slim AS build
WORKDIR /app
COPY package.json .
RUN npm install --omit=dev

FROM node:22-slim AS run
RUN apt-get update && apt-get install -y libvips
WORKDIR /app
COPY --from=build /app/node_modules node_modules
COPY app.js .
COPY docker/start.sh /
USER node
EXPOSE 3000
ENTRYPOINT ["/start.sh"]
CMD ["node", "app.js"]
""",
    "docker/start.sh": '#!/bin/sh\nset -e\nmkdir -p /tmp/thumbnails\nexec "$@"\n',
    "package.json": """\
{
  "name": "storefront",
  "engines": {"node": ">=22"},
  "dependencies": {
    "express": "^5.1.0",
    "sharp": "^0.34.0"
  }
}
""",
    "app.js": """\
const { execSync } = require("node:child_process");
const express = require("express");

express()
  .get("/disk", (request, response) => response.send(execSync("df -h /tmp")))
  .listen(3000);
""",
    ".agents/skills/drop-the-shell/SKILL.md": """\
---
name: drop-the-shell
description: Move this service to a base image that has no shell.
metadata:
  languages: javascript
  risk-flags: blocking_shell
---
1. Move what `docker/start.sh` does to the top of `app.js`.
2. Replace `execSync` with `fs.statfs`.
3. Start with `CMD ["app.js"]` on a distroless Node image, and check that `sharp` still loads.
""",
}


def watch_sample_repo(tenant: Tenant, actor: str) -> None:
    """Gathered here and now, so that the very first call has an answer."""
    from repocontext.gather.worker import run_next

    if shutil.which("git") and not tenant.repos.filter(slug=SLUG).exists():
        folder = settings.DATA_DIR / "demo" / SLUG
        if not (folder / ".git").exists():
            commit_sample(folder)
        source = str(folder)
        repo = create_repo(tenant, actor=actor, slug=SLUG, source=source, any_folder=True)
        run_next(repo.pk)


def commit_sample(folder: Path) -> None:
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    environment = isolated_environment({"user.name": "Demo", "user.email": "demo@example.com"})
    for step in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Add the storefront"]):
        subprocess.run(["git", *step], cwd=folder, env=environment, check=True)
