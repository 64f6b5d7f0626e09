"""The call log's writer outlives any error, and writes each call once."""

import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from django.db import OperationalError, transaction
from django.db.models import Sum

from mcp_endpoint.calllog import writer
from mcp_endpoint.calllog.entry import CallLogEntry
from mcp_endpoint.calllog.totals import DAY
from mcp_endpoint.calllog.writer import CallLog
from mcp_endpoint.models import CallTotal, LoggedCall
from tests.support.processes import eventually

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def log(monkeypatch):
    """With no thread, so that the test decides when it is flushed."""
    monkeypatch.setattr(CallLog, "_flush_forever", lambda self: None)
    return CallLog()


def call(tool, **members):
    return CallLogEntry(time.time(), "0" * 32, "gw", "key", tool=tool, **members)


def logged():
    return list(LoggedCall.objects.order_by("pk").values_list("tool", flat=True))


def counted():
    return CallTotal.objects.filter(span=DAY).aggregate(calls=Sum("calls"))["calls"]


@pytest.mark.parametrize("step", ["count_calls", "insert", "update_totals"])
@pytest.mark.parametrize("error", [RuntimeError, ValueError, MemoryError])
def test_the_thread_outlives_an_error_and_loses_no_call(step, error, monkeypatch, caplog):
    working = getattr(writer, step)

    def fail_once(entries):
        monkeypatch.setattr(writer, step, working)
        raise error("unforeseen")

    monkeypatch.setattr(writer, step, fail_once)
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 0.01)
    log = CallLog()

    log.add(call("first"))
    eventually(lambda: "unforeseen" in caplog.text)
    log.add(call("second"))

    def both_are_counted():
        with log._flushing:  # an in-memory database refuses a read during a write
            return counted() == 2

    eventually(both_are_counted)
    assert logged() == ["first", "second"]


def test_a_call_that_cannot_be_stored_holds_up_no_other(log, caplog):
    for entry in (call("a"), call("b\ud800\0"), call("c", saved_bytes=2**70), call("d")):
        log.add(entry)

    log.flush()
    log.flush()

    assert logged() == ["a", "b??", "d"] and counted() == 3
    assert "cannot be logged" in caplog.text


def test_a_batch_whose_commit_is_not_acknowledged_stands_once(log, monkeypatch):
    @contextmanager
    def committed_unheard():
        with transaction.atomic():
            yield
        raise OperationalError("server closed the connection unexpectedly")

    log.add(call("first"))
    with monkeypatch.context() as patch:
        patch.setattr(writer, "transaction", SimpleNamespace(atomic=committed_unheard))
        log.flush()
    log.add(call("second"))
    log.flush()

    assert logged() == ["first", "second"] and counted() == 2
