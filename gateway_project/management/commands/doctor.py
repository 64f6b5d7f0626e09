from collections.abc import Callable
from functools import partial
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError, CommandParser

from gateway_project import doctor
from gateways.databases import holds_gateway_data
from gateways.management.base import ProductCommand
from gateways.models import DEFAULT_DATABASE
from upstreams.models import Upstream


class Command(ProductCommand):
    help = "Check the settings, and everything that the gateway depends on."
    prepares_database = False

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--upstreams", action="store_true", help="ask each Upstream too")

    def handle(self, *, upstreams: bool, **options: Any) -> None:
        self.failures = 0
        has_database = self.report("Database", doctor.database)
        for database_id in settings.GATEWAY_DATABASES:
            if database_id == DEFAULT_DATABASE or (
                has_database and holds_gateway_data(database_id)
            ):
                self.report(f"Store {database_id}", partial(doctor.store, database_id))
            else:
                self.report(f"Redis {database_id}", partial(doctor.other_redis, database_id))
        self.report("File storage", doctor.file_storage)
        self.report("Secret key", doctor.secret_key)
        self.report("Public URL", doctor.public_url)
        self.report("git", doctor.git)
        self.report("stdio sandbox", doctor.stdio_sandbox)
        if has_database:
            self.report("Stored secrets", doctor.stored_secrets)
            self.report("Gateways", doctor.gateways)
        if has_database and upstreams:
            in_use = Upstream.objects.filter(
                enabled=True, gateway__suspended=False, gateway__tenant__suspended=False
            )
            for one in in_use.select_related("gateway__tenant").order_by("gateway__name", "name"):
                self.report(f"{one.gateway} / {one}", partial(doctor.upstream_answers, one))
        if self.failures:
            raise CommandError(f"{self.failures} failed")

    def report(self, subject: str, check: Callable[[], doctor.Findings]) -> bool:
        findings = doctor.findings_of(check)
        for finding in findings:
            self.stdout.write(f"{finding.level:<9}{subject}: {finding.text}")
        failed = any(finding.level == "FAILED" for finding in findings)
        self.failures += failed
        return not failed
