"""Runs the probes on a real repository, with the cache in memory and no database."""

import json
from datetime import UTC, datetime

import msgspec

from repocontext.git.access import GitAccess
from repocontext.git.mirror import Mirror
from repocontext.git.source import parse_source
from repocontext.git.tree import open_tree
from repocontext.hotviews.render import RenderInput, render
from repocontext.probes.base import ProbeContext, digest
from repocontext.probes.registry import PROBES
from repocontext.probes.runner import ProbeRunner


class MemoryCache:
    def __init__(self):
        self.records = {}
        self.blobs = {}

    def find(self, key):
        return self.records.get(key)

    def remember(self, key, record):
        self.records[key] = record

    def read(self, blob):
        return self.blobs[blob]

    def write(self, content):
        self.blobs[digest(content)] = content
        return digest(content)


class Probed:
    def __init__(
        self, repo, *, cache=None, mode="incremental", exclude=(), probes=PROBES, **settings
    ):
        self.cache = cache or MemoryCache()
        self.steps = []
        context = ProbeContext(**settings)
        mirror = Mirror(repo.path.with_suffix(".mirror"), context.limits)
        self.commit = mirror.fetch(parse_source(str(repo)), "", GitAccess()).commit
        with open_tree(mirror, self.commit, exclude) as tree:
            runner = ProbeRunner(tree, context, self.cache, mode)
            self.manifest = runner.run(self.commit, lambda: context, self.steps.append, probes)
        self.blobs = {name: self.cache.read(r.blob) for name, r in self.manifest.probes.items()}
        self.outputs = {name: json.loads(blob) for name, blob in self.blobs.items()}

    @property
    def views(self):
        when = datetime(2026, 5, 11, 9, tzinfo=UTC)
        return msgspec.to_builtins(render(RenderInput(self.commit, self.blobs, when, self.commit)))

    @property
    def ran(self):
        """The probes that were not served from the cache."""
        return {step.partition(":")[0] for step in self.steps if "cached" not in step}

    @property
    def image(self):
        return self.views["entrypoint"]["images"][0]

    @property
    def stored(self):
        return b"\n".join(self.cache.blobs.values()).decode()

    def flags(self, flag_id):
        return [flag for flag in self.views["risk_flags"]["flags"] if flag["id"] == flag_id]

    def warnings(self, probe):
        return " ".join(self.outputs[probe]["warnings"])

    def package(self, path="."):
        projects = self.outputs["projects"]["data"]["projects"]
        return next(project for project in projects if project["path"] == path)["packages"][0]
