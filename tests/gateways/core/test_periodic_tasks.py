import threading

from gateways.core import periodic_tasks


def test_a_rare_task_waits_at_a_start_and_a_frequent_one_does_not():
    rare, frequent, stopping = threading.Event(), threading.Semaphore(0), threading.Event()

    periodic_tasks.start([(3600, rare.set), (0.01, frequent.release)], stopping)
    ran_often = all(frequent.acquire(timeout=10) for _ in range(3))
    stopping.set()

    assert ran_often and not rare.is_set()
