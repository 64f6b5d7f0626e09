import sys
from typing import Any

from django.core.management.base import CommandParser

from gateway_project.config_as_code.export import export
from gateways.management.base import ProductCommand, find_tenant
from gateways.models import DEFAULT_TENANT


class Command(ProductCommand):
    help = "Print the configuration as YAML, without secrets."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--tenant", default=DEFAULT_TENANT, help="default: %(default)s")

    def handle(self, **options: Any) -> None:
        sys.stdout.buffer.write(export(find_tenant(options["tenant"])).encode())
