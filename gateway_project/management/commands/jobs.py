import os
import signal
import threading
from typing import Any

from django.core.files.storage import storages
from django.db import connections
from django.utils.module_loading import autodiscover_modules

from gateways.core import periodic_tasks
from gateways.management.base import ProductCommand
from gateways.schema_upgrade import prepare_database
from repocontext.gather.processes import GatherLauncher

GATHER_POLL_SECONDS = 0.25


class Command(ProductCommand):
    help = "Run the job worker by itself, for servers started with --no-jobs."
    prepares_database = False  # not until the launcher is forked

    def handle(self, **options: Any) -> None:
        os.nice(5)  # agents' calls come first on a shared host
        storages["default"]  # imported once here, not in each gather's process
        with GatherLauncher() as launcher:
            prepare_database()
            connections.close_all()
            stopping = threading.Event()
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: stopping.set())
            autodiscover_modules("tasks")
            periodic_tasks.every(GATHER_POLL_SECONDS)(launcher.start_pending_gathers)
            periodic_tasks.start(stopping)
            while launcher.is_alive() and not stopping.wait(1):
                pass
