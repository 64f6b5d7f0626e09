import os
import signal
import threading
from typing import Any

from django.core.files.storage import storages
from django.db import connections
from django.utils.module_loading import autodiscover_modules

from gateways.core import periodic_tasks
from gateways.management.base import ProductCommand


class Command(ProductCommand):
    help = "Run the job worker by itself, for servers started with --no-jobs."

    def handle(self, **options: Any) -> None:
        from django_q.cluster import Cluster

        from gateway_project.broker import Broker

        os.nice(5)  # agents' calls come first on a shared host
        # Before the fork, or each process of the cluster would load these during its first job.
        autodiscover_modules("chores")
        storages["default"]
        # The cluster forks, and neither connections nor threads survive a fork.
        connections.close_all()
        if close_pool := getattr(connections["default"], "close_pool", None):
            close_pool()
            # It forks again after its first query, and its processes would share that pool.
            connections["default"].settings_dict["OPTIONS"].pop("pool", None)
        cluster = Cluster(Broker())
        cluster.start()
        stopping = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stopping.set())
        periodic_tasks.start(stopping)
        while cluster.sentinel.is_alive() and not stopping.wait(1):
            pass
        # Jobs can be repeated, so a long one is left to the next worker rather than waited for.
        cluster.stop_event.set()
        cluster.sentinel.join(3)
        if cluster.sentinel.is_alive() and os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)
