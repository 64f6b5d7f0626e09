from typing import Any

import msgspec
from django.db.models.functions import Now
from msgspec import Raw

from gateways.core.json_text import raw
from upstreams.kinds import Call, Configuration, Discovery, Kind
from upstreams.models import Upstream
from upstreams.protocol.results import ToolResult
from upstreams.protocol.tool_definitions import Definition
from upstreams.surfaces import configuration
from upstreams.surfaces.index.progress import index_status
from upstreams.surfaces.models import EntityIndex, Follower


class StoredSettings(msgspec.Struct, rename="camel"):
    database_id: str
    data_model_json: str


class SurfaceKind(Kind):
    """`calls` is imported on first use: a worker that serves no Surface need not load it."""

    name = configuration.KIND
    member = "contextSurface"
    request_document = configuration.SurfaceRequest
    response_document = configuration.Surface
    generates_definitions = True
    accepts_idle_cache_policies = True
    shares_redaction_paths = True

    def configure(self, upstream: Upstream, sent: dict[str, Any] | None) -> Configuration:
        return Configuration(configuration.merged_settings(upstream, sent))

    def check_stored(self, upstream: Upstream) -> None:
        msgspec.convert(upstream.settings, StoredSettings)
        configuration.model_of(upstream)

    def source_database_id(self, upstream: Upstream) -> str:
        return str(upstream.settings["databaseId"])

    def present(self, upstream: Upstream) -> dict[str, Any]:
        return {
            "databaseBinding": upstream.settings["databaseId"],
            "dataModel": configuration.document_of(upstream),
            "index": index_status(upstream.pk, configuration.model_of(upstream)),
        }

    def as_request(self, upstream: Upstream) -> dict[str, Any]:
        model = configuration.document_of(upstream)
        return {"databaseId": upstream.settings["databaseId"], "dataModel": model}

    def discover(self, upstream: Upstream) -> Discovery:
        from upstreams.surfaces.tools import calls

        return calls.discover(upstream)

    def published(self, upstream: Upstream) -> None:
        # Ending the claim stops the running job, and the next one starts from the new model.
        unclaimed = {"token": "", "heartbeat_at": Now(), "error": ""}
        Follower.objects.update_or_create(upstream=upstream, defaults=unclaimed)
        EntityIndex.objects.filter(follower=upstream.pk).update(catching_up=True)

    def as_listed(self, upstream: Upstream, definitions: list[Raw]) -> list[Raw]:
        """A redacted field is marked as such, and its allowed values are left out."""
        if not upstream.redacted_tools:
            return definitions
        from upstreams.surfaces.tools.redacted_fields import tools_of

        tools = tools_of(upstream)
        names = (msgspec.json.decode(each, type=Definition).name for each in definitions)
        return [raw(tools[name].definition()) for name in names if name in tools]

    def allows_caching(self, tool_name: str) -> bool:
        """Only Redis can tell whether a record is still as it was."""
        return False

    async def call(self, call: Call) -> ToolResult:
        from upstreams.surfaces.tools import calls

        return await calls.call_tool(call)
