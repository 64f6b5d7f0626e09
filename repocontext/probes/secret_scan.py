"""Scan every file for secrets before any probe runs, so that all outputs can redact them.

Only their locations are cached. The values are read again from the few files that hold one.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from repocontext.dockerfile.reader import read_dockerfile
from repocontext.dockerfile.stages import evaluate
from repocontext.errors import UnreadableFile
from repocontext.git.tree import Tree, TreeFile
from repocontext.probes.base import (
    LOCKFILES,
    Hits,
    Inputs,
    Probe,
    SecretScan,
    canonical,
    decode,
    digest,
)
from repocontext.probes.facts import FLAGS
from repocontext.probes.images.dockerfiles import DOCKERFILES
from repocontext.secrets.known_values import KnownSecrets, is_distinctive
from repocontext.secrets.redaction import distinctive_secrets, find_secrets, takes_bare_values

# Left unread, so that a large picture is not reported as a file that was too big to check.
_BINARY_ENDINGS = tuple(
    f".{ending}"
    for ending in re.findall(
        r"\w+",
        "png jpg jpeg gif webp avif ico icns bmp tif tiff psd pdf mp3 mp4 mov webm ogg wav flac "
        "ttf otf woff woff2 eot zip gz tgz bz2 xz zst 7z tar jar war whl exe dll so dylib a wasm "
        "class pyc node lockb parquet onnx npy npz sqlite docx xlsx pptx",
    )
)
_MAX_HITS_PER_FILE = 100
_IN_BUILD = "build"  # a kind of scan and its rule; the dockerfiles probe reports these

# The name is part of stored cache keys.
SECRET_SCAN: Probe[Any] = Probe("survey", 1, object, lambda inputs: None, globs=("*",))


def scan_for_secrets(tree: Tree, inputs: Inputs) -> SecretScan:
    kinds = [
        (entry, "settings" if takes_bare_values(entry.path) else "code")
        for entry in inputs.entries
        if not entry.path.lower().endswith(_BINARY_ENDINGS)
    ]
    kinds += [(entry, _IN_BUILD) for entry in DOCKERFILES.matching(tree)]
    failure = None
    try:
        found = inputs.scan(kinds, _scan)
    except Exception as error:  # what was scanned before it is still hidden
        failure = error
        found = inputs.scan((one for one in kinds if one[0].blob + one[1] in inputs.scanned), _scan)
    hits = [
        (path, rule, line)
        for path, rule, line in found
        # In a lockfile, `some-token: ...` is a package.
        if rule != "secret_name" or path.rpartition("/")[2] not in LOCKFILES
    ]
    paths = {path for path, _, _ in hits}
    builds = {path for path, rule, _ in hits if rule == _IN_BUILD}
    sources = [entry for entry in inputs.entries if entry.path in paths] if paths else []
    return SecretScan(
        KnownSecrets(_without_paths_and_flags(set(_values(tree, sources, builds)), tree)),
        digest(canonical(sources)),
        [hit for hit in hits if hit[1] != _IN_BUILD],
        inputs.warnings,
        failure,
    )


def _scan(content: bytes, kind: str) -> Hits:
    if kind == _IN_BUILD:
        return [(_IN_BUILD, 1)] if _dockerfile_secrets(content) else []
    rules: dict[int, str] = {}  # the surest rule on each line
    for secret in find_secrets(content, bare_values=kind == "settings")[:_MAX_HITS_PER_FILE]:
        rules.setdefault(content.count(b"\n", 0, secret.start) + 1, secret.rule)
    return [(rule, line) for line, rule in sorted(rules.items())]


def _dockerfile_secrets(content: bytes) -> set[str]:
    """The values that a Dockerfile assigns to secret names, with quotes and variables expanded."""
    values: set[str] = set()
    with suppress(UnreadableFile):
        evaluate("", read_dockerfile(decode(content)), on_secret=values.add)
    return set(filter(is_distinctive, values))


def _values(tree: Tree, sources: list[TreeFile], builds: set[str]) -> Iterator[str]:
    for entry, content in zip(sources, tree.read_many(sources), strict=True):
        yield from distinctive_secrets(entry.path, content)
        if entry.path in builds:
            yield from _dockerfile_secrets(content)


def _without_paths_and_flags(values: set[str], tree: Tree) -> Iterable[str]:
    """`key_secret = "Dockerfile"` must not blank the paths and flags that facts are tied to."""
    if not values:
        return values
    names = "\n".join([*FLAGS, *(entry.path for entry in tree.files)])
    return values - KnownSecrets(values).found_in(names.encode())
