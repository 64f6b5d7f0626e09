"""The `contextgw` command, which is also `manage.py`."""

import gc
import os
import sys

import django
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line, get_commands, load_command_class

from gateway_project.supervisor import end_with_supervisor
from gateways import VERSION


def main() -> None:
    gc.set_threshold(50_000)  # imports make many objects and next to no garbage
    os.environ["DJANGO_SETTINGS_MODULE"] = "gateway_project.settings"
    arguments = sys.argv[1:]
    if arguments in (["--version"], ["version"]):
        print(VERSION)
        return
    end_with_supervisor()
    try:
        # Django would hide a bad setting behind "Unknown command".
        settings.INSTALLED_APPS  # noqa: B018
    except ImproperlyConfigured as error:
        sys.exit(f"contextgw: {error}")
    if arguments in ([], ["-h"], ["--help"]):
        print_overview()
    else:
        execute_from_command_line(["contextgw", *arguments])


def print_overview() -> None:
    django.setup()
    print("usage: contextgw COMMAND [options]\n")
    for name, app in sorted(get_commands().items()):
        if app in settings.PRODUCT_APPS:
            print(f"  {name:<20}{load_command_class(app, name).help}")
    print("\n`contextgw COMMAND --help` explains one; `contextgw help` adds Django's commands.")
