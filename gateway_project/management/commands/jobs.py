import os
import signal
import threading
from typing import Any

from django.core.files.storage import storages
from django.db import connections

from gateway_project.startup import wire_job_worker
from gateways.core import periodic_tasks
from gateways.management.base import ProductCommand
from gateways.schema_upgrade import prepare_database
from repocontext.gather.processes import GatherLauncher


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
            periodic_tasks.start(wire_job_worker(launcher.start_pending_gathers), stopping)
            while launcher.is_alive() and not stopping.wait(1):
                pass
