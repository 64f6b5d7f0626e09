"""Only `gateway_project.startup` connects long-lived objects, and only those of its process."""

import ast
import json
import sys
from pathlib import Path

import pytest

from gateway_project.startup import STANDALONE_COMMANDS
from tests.support.outside import run
from tests.support.processes import clean_env

ROOT = Path(__file__).parents[2]
PACKAGES = ["gateway_project", "gateways", "handles", "mcp_endpoint", "repocontext", "upstreams"]
# Django imports these for their effect, and the demo's MCP server is a program of its own.
ENTRY_POINTS = {
    f"gateway_project.{name}" for name in ("__main__", "asgi", "settings", "urls", "demo.server")
}
BLOCKS = (ast.If, ast.For, ast.With, ast.Try)
MODULES = {
    name: path
    for package in PACKAGES
    for path in sorted((ROOT / package).rglob("*.py"))
    if (name := ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"))
    not in ENTRY_POINTS
}

# Django starts as it does for a standalone command, which wires nothing.
IMPORT_EVERYTHING = """
import importlib, json, sys, threading, django
from django.db.models import signals

django.setup()
model_signals = [signals.pre_save, signals.post_save, signals.pre_delete, signals.post_delete]
before = sum(len(signal.receivers) for signal in model_signals)
for name in sys.argv[2:]:
    importlib.import_module(name)

from gateways.actions import hooks
from gateways.console.site import console
from gateways.core.lifecycle import lifecycle
from gateways.databases import record_sources
from gateways.freshness import lease
from gateways.signin.browser import portal
from mcp_endpoint.relay.bus import bus
from repocontext.signals import gather_finished
from upstreams.admin.base import KIND_FORMS
from upstreams.kinds import KINDS

found = {
    "threads": threading.active_count() - 1,
    "model signals": sum(len(signal.receivers) for signal in model_signals) - before,
    "hot views' signal": gather_finished.receivers,
    "lifecycle": [*lifecycle.on_start, *lifecycle.on_draining, *lifecycle.on_shutdown],
    "lease": lease._listeners,
    "bus": bus._receivers,
    "kinds": KINDS | KIND_FORMS,
    "hooks": [*hooks.on_key_revoked, *hooks.on_key_disowned, *hooks.on_person_blocked],
    "record sources": record_sources,
    "notices": console.notices,
    "portal": portal.sections,
}
print(json.dumps({name: repr(value) for name, value in found.items() if value}))
"""

LIST_IMPORTS = """
import sys
from django.core.management import get_commands, load_command_class
from gateway_project import cli

commands, sys.argv[1:] = sys.argv[1:], ["token", "list"]
cli.main()
for name in commands:
    load_command_class(get_commands()[name], name)
print(*sys.modules)
"""


@pytest.fixture
def python(tmp_path):
    def run_program(program, *arguments, **variables):
        env = clean_env(
            CONTEXTGW_DATA_DIR=tmp_path,
            DJANGO_SETTINGS_MODULE="gateway_project.settings",
            **variables,
        )
        return run(sys.executable, "-c", program, *arguments, env=env)

    return run_program


def test_importing_every_module_registers_and_starts_nothing(python):
    printed = python(
        IMPORT_EVERYTHING, "token", *MODULES, OTEL_EXPORTER_OTLP_ENDPOINT="http://[::1]"
    )

    assert json.loads(printed) == {}


def test_no_module_calls_a_function_for_its_effect_when_it_is_imported():
    """This also covers the registries that the test above does not know of."""

    def calls_in(statements):
        for node in statements:
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                yield node
            elif isinstance(node, BLOCKS) and not ast.unparse(node).startswith("if __name__"):
                yield from calls_in(ast.iter_child_nodes(node))

    found = [
        f"{name}: {ast.unparse(call)}"
        for name, path in MODULES.items()
        if path.name != "urls.py"  # a URL configuration may extend its own list
        for call in calls_in(ast.parse(path.read_text()).body)
    ]

    assert found == []


def test_the_standalone_commands_load_no_kind_and_no_web_library(python):
    imported = set(python(LIST_IMPORTS, *STANDALONE_COMMANDS).split())

    assert "gateways.management.commands.token" in imported
    unneeded = {"upstreams.kinds", "gateways.console.site", "aiohttp", "rest_framework.fields"}
    assert imported & unneeded == set()
