"""A repo's immutable JSON in the object store, each piece named by its SHA-256."""

import hashlib
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage, default_storage

from gateways.core.errors import RecordsUnavailable

logger = logging.getLogger(__name__)

ROOT = "repocontext"


class MissingBlob(Exception):
    """The blob is absent, or its content does not match its hash."""


@contextmanager
def _storage_errors() -> Iterator[None]:
    """Raise RecordsUnavailable for any backend's error. They share no base class."""
    try:
        yield
    except MissingBlob:
        raise
    except Exception as error:
        logger.warning("Cannot use the object store: %r", error)
        raise RecordsUnavailable from None


class Blobs:
    def __init__(self, repo_id: str) -> None:
        self.folder = f"{ROOT}/{repo_id}"

    @_storage_errors()
    def read(self, blob: str) -> bytes:
        try:
            with default_storage.open(self._path(blob)) as file:
                content: bytes = file.read()
        except FileNotFoundError:
            raise MissingBlob from None
        if hashlib.sha256(content).hexdigest() != blob:
            raise MissingBlob
        return content

    @_storage_errors()
    def write(self, content: bytes) -> str:
        blob = hashlib.sha256(content).hexdigest()
        if default_storage.exists(path := self._path(blob)):
            with suppress(MissingBlob):
                self.read(blob)
                return blob
            default_storage.delete(path)  # a worker died while it was writing
        if (saved := default_storage.save(path, ContentFile(content))) != path:
            default_storage.delete(saved)  # another worker wrote the same bytes first
        return blob

    @_storage_errors()
    def unused(self, keep: set[str], older_than: datetime | None = None) -> list[str]:
        names = [
            name for name in _listing(self.folder)[1] if name.removesuffix(".json") not in keep
        ]
        if older_than is None:
            return names
        modified_at = default_storage.get_modified_time
        return [name for name in names if modified_at(f"{self.folder}/{name}") < older_than]

    @_storage_errors()
    def delete(self, name: str) -> None:
        """Delete a file by the name that `unused` returned."""
        default_storage.delete(f"{self.folder}/{name}")

    def _path(self, blob: str) -> str:
        return f"{self.folder}/{blob}.json"


def mirror_path(repo_id: str) -> Path:
    return settings.DATA_DIR / "mirrors" / repo_id


def repos_with_mirrors() -> set[str]:
    return {path.name for path in mirror_path("").glob("repo_*")}


def repos_with_blobs() -> list[str]:
    return _listing(ROOT)[0]


def remove_mirror(repo_id: str) -> None:
    shutil.rmtree(mirror_path(repo_id), ignore_errors=True)


def remove_files(repo_id: str, older_than: datetime | None = None) -> None:
    blobs = Blobs(repo_id)
    remove_mirror(repo_id)
    for name in blobs.unused(keep=set(), older_than=older_than):
        blobs.delete(name)
    if isinstance(default_storage, FileSystemStorage):
        with suppress(OSError):
            Path(default_storage.path(blobs.folder)).rmdir()


def _listing(folder: str) -> tuple[list[str], list[str]]:
    try:
        return default_storage.listdir(folder)
    except FileNotFoundError:
        return [], []
