"""The job that builds a Surface's indexes and keeps them in step with Redis."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from itertools import chain, islice

from django.db import Error as DatabaseError
from django.db import connection
from django.db.models import DateTimeField, ExpressionWrapper, QuerySet
from django.db.models.functions import Now
from redis import RedisError

from gateways.core.claims import Claim, ClaimLost
from gateways.core.concurrency import release_connections
from upstreams.surfaces.datamodel.entities import DataModel
from upstreams.surfaces.datamodel.records import size_of
from upstreams.surfaces.index.dialects import dialect
from upstreams.surfaces.index.writer import IndexWriter, create_index, drop_index, with_all_tables
from upstreams.surfaces.models import EntityIndex, Follower
from upstreams.surfaces.redis.change_feed import ChangeFeed
from upstreams.surfaces.redis.client import BATCH_BYTES, SCAN_COUNT, Batch, RedisSource, failure_of
from upstreams.surfaces.redis.expiry import ExpirySchedule

logger = logging.getLogger(__name__)

STATUS_INTERVAL_SECONDS = 0.5
RETRY_SECONDS = 1
# Changes that come close together share a transaction.
DEBOUNCE_SECONDS = 0.05
# Tracking misses a few things, such as SWAPDB where INFO is refused.
RESCAN_SECONDS = 900
# Keys come in no order, so a transaction rewrites most pages of each index, however few it adds.
KEYS_PER_STEP = 10 * SCAN_COUNT


class IndexJob:
    """Works in short steps, so that changes are applied even during a long scan."""

    def __init__(self, follower_id: str, token: str, model: DataModel, source: RedisSource) -> None:
        self._id = follower_id
        self._claim = Claim(
            Follower.objects.filter(pk=follower_id, token=token), heartbeat_at=Now()
        )
        self._model = model
        self._source = source
        self._expiry = ExpirySchedule(source, horizon_seconds=2 * RESCAN_SECONDS)
        self._writers: list[IndexWriter] = []
        self._scans: deque[tuple[IndexWriter, Iterator[bool]]] = deque()
        # When each index was last known to be complete. One that is catching up has no entry.
        self._synced: dict[IndexWriter, float] = {}
        self._next_status = self._next_scan = self._scan_began = 0.0

    def run(self) -> None:
        """Follow until the claim is lost."""
        try:
            while True:
                self._follow_until_redis_fails()
                release_connections()
                time.sleep(RETRY_SECONDS)
        except ClaimLost:
            pass
        except DatabaseError as error:
            logger.warning("Indexing of %s stopped and will start again: %r", self._id, error)
        except Exception:
            logger.exception("Indexing of %s stopped and will start again", self._id)
        finally:
            self._source.pool.disconnect()
            connection.close()

    def _follow_until_redis_fails(self) -> None:
        try:
            self._reconcile()
            prefixes = [writer.layout.shape.template.prefix for writer in self._writers]
            with closing(ChangeFeed(self._source, prefixes)) as feed:
                self._restart_scans()
                while True:
                    self._step(feed)
                    release_connections()
        except RedisError as error:
            _, message = failure_of(error)
            with self._transaction():
                if self._claim.row.exclude(error=message).update(error=message):
                    logger.warning("Indexing of %s is waiting for Redis: %r", self._id, error)
                self._indexes().update(catching_up=True)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """A transaction that holds off any other job until it ends."""
        with dialect().lazy_transaction():
            self._claim.renew()
            yield

    def _indexes(self) -> QuerySet[EntityIndex]:
        return EntityIndex.objects.filter(follower=self._id)

    def _reconcile(self) -> None:
        """Give each entity an index of its shape. A finished older one serves meanwhile."""
        with self._transaction():
            indexes = list(self._indexes())
        modelled = [each for each in with_all_tables(indexes) if each.entity in self._model]
        kept = [each for each in modelled if self._is_current(each) or each.synced_at]
        for index in set(indexes) - set(kept):
            with self._transaction():
                drop_index(index)
        for name in self._model.keys() - {each.entity for each in kept if self._is_current(each)}:
            with self._transaction():
                kept.append(create_index(self._id, self._model[name]))
        self._writers = [IndexWriter(each) for each in kept]

    def _is_current(self, index: EntityIndex) -> bool:
        return index.entity in self._model and index.shape == self._model[index.entity].shape

    def _restart_scans(self) -> None:
        self._synced.clear()
        self._queue_scans()
        with self._transaction():
            self._indexes().update(catching_up=True)

    def _queue_scans(self) -> None:
        current = [writer for writer in self._writers if self._is_current(writer.index)]
        self._scans = deque((writer, self._scan(writer)) for writer in current)
        self._scan_began = time.monotonic()

    def _step(self, feed: ChangeFeed) -> None:
        began = time.monotonic()
        if not feed.collect():
            self._restart_scans()
        feed.backlog.update(dict.fromkeys(self._expiry.due()))
        changed = list(islice(feed.backlog, KEYS_PER_STEP))
        for key in changed:
            del feed.backlog[key]
        for writer in self._writers:
            self._sync(writer, changed)
        if feed.is_tracking and not feed.backlog:
            self._synced = dict.fromkeys(self._synced, began)
        if self._scans:
            self._advance_scan(feed, began)
        elif began > self._next_scan:
            self._queue_scans()
        if time.monotonic() > self._next_status:
            self._save_status(has_backlog=bool(feed.backlog))
        if not (self._scans or feed.backlog):
            self._wait_for_changes(feed)

    def _wait_for_changes(self, feed: ChangeFeed) -> None:
        release_connections()
        time.sleep(DEBOUNCE_SECONDS)
        feed.wait(max(0.001, self._next_status - time.monotonic()))

    def _advance_scan(self, feed: ChangeFeed, collected_at: float) -> None:
        """Entities take turns, so a small one is ready while a large one is still being read."""
        writer, steps = scan = self._scans.popleft()
        if next(steps, False):
            self._scans.append(scan)
            return
        self._finish(
            writer, collected_at if feed.is_tracking and not feed.backlog else self._scan_began
        )
        if not self._scans:
            took = time.monotonic() - self._scan_began
            pause = max(RESCAN_SECONDS if feed.is_tracking else STATUS_INTERVAL_SECONDS, 4 * took)
            self._next_scan = time.monotonic() + pause

    def _scan(self, writer: IndexWriter) -> Iterator[bool]:
        """Drop the keys that are gone, then read all that exist. Yields True after each step."""
        for keys in writer.known_keys():
            self._sync(writer, self._source.absent(keys))
            yield True
        scanned = self._source.scan(writer.layout.shape.template.prefix)
        while batches := list(islice(scanned, KEYS_PER_STEP // SCAN_COUNT)):
            self._sync(writer, list(chain(*batches)))
            yield True

    def _finish(self, writer: IndexWriter, synced: float) -> None:
        self._synced[writer] = max(synced, self._synced.get(writer, 0))
        self._next_status = 0
        for old in self._writers.copy():
            if old.index.entity == writer.index.entity and old is not writer:
                # Callers must see the new index before the old one goes.
                self._save_status(has_backlog=True)
                with self._transaction():
                    drop_index(old.index)
                self._writers.remove(old)

    def _sync(self, writer: IndexWriter, keys: list[bytes]) -> None:
        """Make the index agree with what Redis holds at these keys now."""
        for found in self._read(writer, keys):
            if changes := writer.compare(found):
                with self._transaction():
                    writer.apply(changes)

    def _read(self, writer: IndexWriter, keys: list[bytes]) -> Iterator[Batch]:
        """Read the keys in batches, each large enough to be worth a transaction."""
        shape = writer.layout.shape
        keys = [key for key in dict.fromkeys(keys) if shape.template.matches(key)]
        self._expiry.watch(keys)
        found: Batch = {}
        size = 0
        for batch in self._source.read(keys, expect_hash=shape.is_hash):
            found |= batch
            if (size := size + sum(map(size_of, batch.values()))) >= BATCH_BYTES:
                yield found
                found, size = {}, 0
        yield found

    def _save_status(self, *, has_backlog: bool) -> None:
        for writer in self._synced:
            if writer.needs_analysis and not has_backlog:
                with self._transaction():
                    writer.analyze()
        by_moment: dict[float, list[int]] = {}
        for writer, moment in self._synced.items():
            by_moment.setdefault(moment, []).append(writer.index.pk)
        with self._transaction():
            self._claim.row.exclude(error="").update(error="")
            for moment, ids in by_moment.items():
                # By the database's clock, the only one that all replicas share.
                since = Now() - timedelta(seconds=time.monotonic() - moment)
                synced_at = ExpressionWrapper(since, DateTimeField())
                indexes = self._indexes().filter(pk__in=ids)
                indexes.update(synced_at=synced_at, catching_up=has_backlog)
        self._next_status = 0 if has_backlog else time.monotonic() + STATUS_INTERVAL_SECONDS
