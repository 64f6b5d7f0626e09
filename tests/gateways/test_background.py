import threading

from gateways import background


def test_a_rare_chore_waits_at_a_start_and_a_frequent_one_does_not(monkeypatch):
    monkeypatch.setattr(background, "_chores", [])
    rare, frequent, stopping = threading.Event(), threading.Semaphore(0), threading.Event()
    background.every(3600)(rare.set)
    background.every(0.01)(frequent.release)

    background.start(stopping)
    ran_often = all(frequent.acquire(timeout=10) for _ in range(3))
    stopping.set()

    assert ran_often and not rare.is_set()
