"""Import a client's MCP configuration as a Gateway, for both the command and the console."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from django.db import connections

from gateway_project.client_import.entries import EntryParser, HostAccess
from gateway_project.client_import.files import ClientFile, ServerEntry
from gateways.actions.gateways import create_gateway
from gateways.actions.keys import create_key
from gateways.core.errors import Problem, printable
from gateways.freshness import wait_out_lease
from gateways.models import Gateway, Tenant
from gateways.validation import flatten
from upstreams.actions import Outcome, create_upstream, update_upstream
from upstreams.auth.methods import FROM_ENDPOINT, PLACEHOLDER, QUERY, methods_of, url_secret_name
from upstreams.catalog.discovery import DiscoveryFailed
from upstreams.mcp.documents import McpSettings
from upstreams.mcp.transports.stdio.servers import OPERATORS_ONLY, BadEntry, Command, add_command
from upstreams.models import Upstream
from upstreams.naming import derive_namespace, digest

PARALLEL_DISCOVERIES = 4
OTHER_TRANSPORT = {"streamable-http": "sse", "sse": "streamable-http"}


@dataclass
class EntryResult:
    """The outcome of importing one entry: a problem, an Upstream, or both."""

    name: str
    config: dict[str, Any] | None = None
    namespace: str = ""
    upstream: Upstream | None = None
    problem: str = ""

    @property
    def summary(self) -> str:
        if self.upstream is None:
            return f"Not imported. {self.problem}"
        if catalog := self.upstream.active_catalog:
            count, transport = catalog.tool_count, self.upstream.settings["transport"]
            return f"{count} tool{'s' * (count != 1)} as {self.namespace}__*, over {transport}."
        return f"Added without tools; refresh it once it answers. {self.problem}"


@dataclass(frozen=True)
class ImportReport:
    results: list[EntryResult]
    gateway: Gateway | None = None  # None if nothing could be imported
    token: str = ""

    @property
    def has_stdio(self) -> bool:
        return any(one.upstream and "server" in one.upstream.settings for one in self.results)

    @property
    def to_keep(self) -> list[str]:
        """The entries that the Gateway does not replace, or not yet."""
        served = {result.name for result in self.results if result.upstream and not result.problem}
        return list(dict.fromkeys(one.name for one in self.results if one.name not in served))

    def replacement(self, *, vs_code: bool, stdio_only: bool = False) -> str:
        """The client's new configuration."""
        assert self.gateway
        url, credential = self.gateway.mcp_endpoint, f"Bearer {self.token}"
        entry: dict[str, Any] = {
            "type": "http",
            "url": url,
            "headers": {"Authorization": credential},
        }
        if stdio_only:
            plain = ["--allow-http"] if url.startswith("http:") else []
            args = ["-y", "mcp-remote", url, *plain, "--header", "Authorization:${CREDENTIAL}"]
            entry = {"command": "npx", "args": args, "env": {"CREDENTIAL": credential}}
        return json.dumps({"servers" if vs_code else "mcpServers": {"contextgw": entry}}, indent=2)


@wait_out_lease()
def import_servers(
    tenant: Tenant,
    file: ClientFile,
    *,
    actor: str,
    into: Gateway | str,
    host: HostAccess | None = None,
) -> ImportReport:
    """Add the file's servers to a Gateway, or to a new one of this name, and make a key for it."""
    if tenant.suspended or (isinstance(into, Gateway) and into.is_suspended):
        raise Problem(423, "resource-suspended", "The Gateway or its tenant is suspended.")
    results = [plan_entry(entry, file, tenant, host) for entry in file.entries]
    assign_namespaces(results, list(into.upstreams.all()) if isinstance(into, Gateway) else [])
    wanted = [result for result in results if not result.problem]
    if not wanted:
        return ImportReport(results)
    gateway = (
        into
        if isinstance(into, Gateway)
        else create_gateway(tenant, actor=actor, name=into, widen_output_schemas=True)
    )
    with ThreadPoolExecutor(PARALLEL_DISCOVERIES) as threads:
        list(threads.map(lambda result: create_from_entry(result, gateway, actor), wanted))
    grants = [{"gateway": gateway, "actions": ["use"]}]
    _, token = create_key(tenant, actor=actor, name="Imported configuration", grants=grants)
    return ImportReport(results, gateway, token)


def plan_entry(
    entry: ServerEntry, file: ClientFile, tenant: Tenant, host: HostAccess | None
) -> EntryResult:
    result = EntryResult(printable(entry.name, 128).strip() or "(unnamed)")
    try:
        server = EntryParser(entry, file.input_defaults, host).server()
        if not isinstance(server, Command):
            result.config = validated(server, tenant)
        elif tenant.is_operators:
            result.config = {"transport": "stdio", "server": add_command(result.name[:120], server)}
        else:
            raise BadEntry(OPERATORS_ONLY)
    except BadEntry as error:
        result.problem = printable(str(error), 500)
    return result


def validated(config: dict[str, Any], tenant: Tenant) -> dict[str, Any]:
    document = McpSettings(data=config, context={"tenant": tenant})
    if not document.is_valid():
        place, detail = next(flatten(document.errors, ""))
        is_url = {"endpoint", QUERY, PLACEHOLDER} & set(place.split("/"))
        raise BadEntry(f"{'Its url' if is_url else 'One of its headers'}: {detail}")
    for method in filter(url_secret_name, methods_of(document.validated_data)):
        method[FROM_ENDPOINT] = True
    return dict(document.validated_data)


def assign_namespaces(results: list[EntryResult], existing: list[Upstream]) -> None:
    present = {upstream.name for upstream in existing}
    taken = {upstream.namespace for upstream in existing}
    seen = []
    for result in results:
        if result.problem:
            continue
        if result.name in present:
            result.problem = "The Gateway has an Upstream of this name already."
        elif (result.name, result.config) in seen:
            result.problem = "The same server is listed earlier in the file."
        else:
            seen.append((result.name, result.config))
            stem = derive_namespace(result.name) or f"server-{digest(result.name)[:6]}"
            result.namespace, number = stem, 1
            while result.namespace in taken:
                number += 1
                result.namespace = derive_namespace(f"{stem}-{number}")
            taken.add(result.namespace)


def create_from_entry(result: EntryResult, gateway: Gateway, actor: str) -> None:
    try:
        values: dict[str, Any] = {"name": result.name, "namespace": result.namespace, "kind": "MCP"}
        outcome = create_upstream(gateway, actor=actor, config=result.config, **values)
        if outcome.failure:
            outcome = retry_with_other_transport(outcome, actor)
        result.upstream = outcome.upstream
        result.problem = outcome.failure.detail if outcome.failure else ""
    except Problem as problem:
        result.problem = problem.detail
    finally:
        connections.close_all()


def retry_with_other_transport(failed: Outcome, actor: str) -> Outcome:
    """Clients try both HTTP transports, so a file that works there need not name the right one."""
    upstream = failed.upstream
    other = OTHER_TRANSPORT.get(upstream.settings["transport"])
    if other and failed.failure and failed.failure.status == 424:
        with contextlib.suppress(DiscoveryFailed):
            config = {"transport": other}
            return update_upstream(upstream, upstream.revision, actor=actor, config=config)
    return failed
