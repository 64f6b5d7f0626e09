"""A Gateway as an agent sees it. Calls go through the endpoint's own pipeline."""

import json
import time
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from asgiref.sync import async_to_sync
from django.http import Http404, HttpRequest
from django.http.response import HttpResponseBase

from gateways.admin.gateways import GatewayPage
from gateways.console import ui
from gateways.console.form_pages import FormPage
from gateways.console.forms import DocumentForm
from gateways.console.site import page, url
from gateways.tool_rules import merge_grants
from mcp_endpoint.admin.console_caller import ConsoleCaller
from mcp_endpoint.admin.results import result_card
from mcp_endpoint.admin.schema_form import ArgumentsForm
from mcp_endpoint.catalog.toolset import Toolset
from upstreams.admin.tools import hint_badges

TOOLS_SHOWN = 60


@page("gateways/<str:pk>/playground/", "playground", tab="Playground", order=20)
class Playground(GatewayPage, FormPage):
    submit = "Call"
    result = ""

    @cached_property
    def key(self) -> Any:
        """The key whose tool rules apply. Calls are still the user's own."""
        if key_id := self.request.GET.get("key"):
            if key := self.tenant.keys.filter(pk=key_id, grants__gateway=self.object).first():
                return key
            raise Http404
        return None

    @cached_property
    def caller(self) -> ConsoleCaller:
        grants = (
            merge_grants(self.key.grants.values_list("gateway_id", "tools")) if self.key else {}
        )
        return ConsoleCaller(self.request.user, self.object, grants.get(self.object.pk))

    @cached_property
    def toolset(self) -> Toolset:
        return async_to_sync(self.caller.tools)()

    @cached_property
    def tool(self) -> dict[str, Any] | None:
        """The chosen tool's definition, as agents get it."""
        name = self.request.GET.get("tool", "")
        tool = self.toolset.listed.get(name) or self.toolset.by_name.get(name)
        if name and not tool:
            raise Http404
        return json.loads(bytes(tool.listing(modern=True))) if tool else None

    def address(self, **query: Any) -> str:
        kept = {name: self.request.GET.get(name) for name in ("q", "key")}
        return url("playground", self.object, **{k: v for k, v in (kept | query).items() if v})

    def make_form(self, data: Any, stored: dict[str, Any]) -> DocumentForm:
        schema = self.tool["inputSchema"] if self.tool else {}
        as_json = "json" in self.request.GET
        return ArgumentsForm(data, page=self, stored=stored, schema=None if as_json else schema)

    def post(self, request: HttpRequest, **path: Any) -> HttpResponseBase:
        if self.tool is None:
            raise Http404
        return super().post(request, **path)

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        assert self.tool is not None
        name, arguments = self.tool["name"], values
        if name not in self.toolset.listed:  # as an agent must, when tools are searched for
            found = self.toolset.by_name[name]
            identity = {"upstreamId": found.upstream.pk, "originalName": found.definition.name}
            name, arguments = "run_tool", {"tool": identity, "toolArgs": values}
        started = time.monotonic()
        response = async_to_sync(self.caller.call)(name, arguments)
        microseconds = (time.monotonic() - started) * 1e6
        self.result = result_card(name, arguments, response, microseconds, self.next_step_button)
        return self.show_form(self.make_form(self.request.POST, {}))

    def next_step_button(
        self, label: str, tool: str, arguments: dict[str, Any], at_once: bool
    ) -> str:
        if at_once:
            address, typed = self.address(tool=tool, json=1), {"json": json.dumps(arguments)}
            return ui.post_button(self.request, label, address, style="small", values=typed)
        given = {f"arg.{name}": value for name, value in arguments.items()}
        return ui.button(label, self.address(tool=tool, **given), style="small")

    def wrap_form(self, form: str) -> Iterable[str]:
        if self.key:
            everything = ui.button("Show all tools", self.address(key=""), style="small")
            yield ui.notice("info", "", f"These are the tools of the key {self.key}.", everything)
        work = (
            ui.join([self.tool_card(self.tool, form), self.result]) if self.tool else self.welcome()
        )
        yield ui.tag("div", "playground", self.tool_list(), ui.tag("div", "work", work))

    def welcome(self) -> str:
        detail = "Calls made here are real: they reach the Upstream, the cache and the call log."
        return ui.card("", ui.empty("science", "Choose a tool to call it", detail))

    def tool_card(self, tool: dict[str, Any], form: str) -> str:
        as_json = "json" in self.request.GET
        other = self.address(tool=tool["name"], json=not as_json and 1)
        upstreams_tool = self.toolset.by_name.get(tool["name"])
        return ui.card(
            ui.code(tool["name"]),
            form if self.may_post else ui.text(ui.muted("Only an administrator can call it.")),
            ui.folded("Its definition", ui.code_block(ui.as_json(tool))),
            note=tool.get("description", "")[:2000],
            actions=ui.join(
                [
                    upstreams_tool and hint_badges(upstreams_tool.definition),
                    ui.button("Use the form" if as_json else "Use JSON", other, style="small"),
                ]
            ),
        )

    def tool_list(self) -> str:
        toolset, words = self.toolset, self.request.GET.get("q", "").strip()[:200]
        if words:
            index = async_to_sync(toolset.search_index)()
            groups = {"Best matches": index.search(words, toolset.by_name).names}
        else:
            groups = {
                "Listed to agents": list(toolset.listed),
                "Found by search": [name for name in toolset.by_name if name not in toolset.listed],
            }
        context = {
            "words": words,
            "key": self.key,
            "chosen": self.tool and self.tool["name"],
            "listed": ui.count(len(toolset.listed), "tool"),
            "size": ui.size(len(toolset.listing(modern=True))),
            "groups": [
                {
                    "title": title,
                    "tools": [(name, self.address(tool=name)) for name in names[:TOOLS_SHOWN]],
                    "more": max(0, len(names) - TOOLS_SHOWN),
                }
                for title, names in groups.items()
                if names
            ],
        }
        return ui.partial("console/tools.html", context)
