"""Where pre-rendered views are kept, with no expiry: Redis, or files when there is none.

Nothing here is trusted. A reader checks each entry against the repo's current stamp.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import cast

from django.conf import settings

KEY_PREFIX = "contextgw:hot-views:"
_EVICT_IF_UNCHANGED = (
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end"
)


class ViewStoreUnavailable(Exception):
    pass


class ViewStore:
    """Keeps nothing, as when hot views are off. Subclasses may raise ViewStoreUnavailable."""

    def get(self, repo_id: str) -> bytes | None:
        return None

    def put(self, repo_id: str, entry: bytes, *, only_if_absent: bool = False) -> None:
        pass

    def evict(self, repo_id: str, only: bytes | None = None) -> None:
        """With `only`, an entry that has been replaced meanwhile stays."""

    def repo_ids(self) -> list[str]:
        return []


class RedisViewStore(ViewStore):
    def __init__(self, alias: str) -> None:
        from django_redis import get_redis_connection
        from redis import Redis, RedisError

        self.redis: Redis = get_redis_connection(alias)
        self.errors = (RedisError, OSError)

    def get(self, repo_id: str) -> bytes | None:
        with _unavailable_on(self.errors):
            return cast(bytes | None, self.redis.get(KEY_PREFIX + repo_id))

    def put(self, repo_id: str, entry: bytes, *, only_if_absent: bool = False) -> None:
        with _unavailable_on(self.errors):
            self.redis.set(KEY_PREFIX + repo_id, entry, nx=only_if_absent)

    def evict(self, repo_id: str, only: bytes | None = None) -> None:
        with _unavailable_on(self.errors):
            if only is None:
                self.redis.delete(KEY_PREFIX + repo_id)
            else:
                self.redis.eval(_EVICT_IF_UNCHANGED, 1, KEY_PREFIX + repo_id, only)

    def repo_ids(self) -> list[str]:
        with _unavailable_on(self.errors):
            keys = self.redis.scan_iter(f"{KEY_PREFIX}*", count=1000)
            return [key.decode().removeprefix(KEY_PREFIX) for key in keys]


class FileViewStore(ViewStore):
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, repo_id: str) -> bytes | None:
        with _unavailable_on(OSError), suppress(FileNotFoundError):
            return (self.folder / repo_id).read_bytes()
        return None

    def put(self, repo_id: str, entry: bytes, *, only_if_absent: bool = False) -> None:
        with _unavailable_on(OSError):
            self.folder.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder) as drafts, suppress(FileExistsError):
                draft, file = Path(drafts, "entry"), self.folder / repo_id
                draft.write_bytes(entry)
                file.hardlink_to(draft) if only_if_absent else draft.replace(file)

    def evict(self, repo_id: str, only: bytes | None = None) -> None:
        with _unavailable_on(OSError):
            if only is None or self.get(repo_id) == only:
                (self.folder / repo_id).unlink(missing_ok=True)

    def repo_ids(self) -> list[str]:
        return [file.name for file in self.folder.glob("repo_*")]


def view_store(*, short_timeout: bool = False) -> ViewStore:
    """`short_timeout` gives Redis 50 ms to answer, for a reader that can do without it."""
    if not settings.HOT_VIEWS:
        return ViewStore()
    if not settings.REDIS_URL:
        return FileViewStore(settings.DATA_DIR / "hot-views")
    return _redis_store("hot_views" if short_timeout else "default")


_redis_store = cache(RedisViewStore)


@contextmanager
def _unavailable_on(errors: type[Exception] | tuple[type[Exception], ...]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise ViewStoreUnavailable(type(error).__name__) from None
