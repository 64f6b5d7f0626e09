"""The `contextSurface` member of an Upstream: as REST takes and shows it, and as it is kept."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import msgspec
from django.conf import settings
from rest_framework import serializers

from gateways.api.databases import DatabaseBinding
from gateways.api.fields import Choice, DatabaseId, Document, Integer, Text
from gateways.core.errors import InvalidData
from gateways.databases import UNREGISTERED, database_ids, holds_gateway_data
from gateways.models import Tenant
from upstreams.models import Upstream
from upstreams.surfaces.datamodel.entities import DataModel
from upstreams.surfaces.datamodel.validation import InvalidModel, parse_model

KIND = "CONTEXT_SURFACE"
DATABASE_POINTER = "/contextSurface/databaseId"
MODEL_POINTER = "/contextSurface/dataModel"


class SurfaceRequest(Document):
    databaseId = DatabaseId(required=False)
    dataModel = serializers.JSONField(required=False, help_text="See docs/context-surfaces.md.")


class IndexStatus(Document):
    state = Choice(["BUILDING", "READY", "FAILED"])
    records = Integer()
    skipped = Integer()
    mistyped = Integer()
    subKeys = Integer()
    warning = Text(required=False)
    syncedAt = serializers.DateTimeField(required=False)
    error = Text(required=False)


class Surface(Document):
    databaseBinding = DatabaseBinding()
    dataModel = serializers.JSONField(required=False)
    index = IndexStatus()


def merged_settings(upstream: Upstream, sent: dict[str, Any] | None) -> dict[str, Any]:
    """The model is kept as text, since a JSON column would reorder its members."""
    stored, sent = upstream.settings, sent or {}
    if stored and "dataModel" not in sent:
        raise InvalidData({MODEL_POINTER: "Send the whole new data model."})
    database_id = sent.get("databaseId") or stored.get("databaseId") or settings.SURFACE_DATABASE
    faults = {}
    if stored and database_id != stored["databaseId"]:
        faults[DATABASE_POINTER] = "A Surface's database cannot change."
    elif not stored and (fault := database_fault(upstream.tenant, database_id)):
        faults[DATABASE_POINTER] = fault
    if "dataModel" in sent:
        try:
            parse_model(sent["dataModel"])
        except InvalidModel as invalid:
            faults |= {MODEL_POINTER + place: detail for place, detail in invalid.faults}
    if faults:
        raise InvalidData(faults)
    if stored and sent["dataModel"] == document_of(upstream):
        return dict(stored)  # at most the order of members differs
    text = msgspec.json.encode(sent["dataModel"]).decode() if "dataModel" in sent else ""
    return {"databaseId": database_id, "dataModelJson": text}


def database_fault(tenant: Tenant, database_id: str | None) -> str | None:
    if not database_id:
        return "Name a database: this deployment has no default for Surfaces."
    if database_id not in database_ids(tenant):
        return UNREGISTERED
    if holds_gateway_data(database_id):
        return "This is where a Gateway keeps its cache and handles; records need their own."
    return None


def bound_database_ids() -> Iterable[str]:
    surfaces = Upstream.objects.filter(kind=KIND).values_list("settings", flat=True)
    return {str(each.get("databaseId")) for each in surfaces if isinstance(each, dict)}


def redis_url_of(upstream: Upstream) -> str | None:
    """None once the operator has taken the database out of the registry."""
    return settings.GATEWAY_DATABASES.get(upstream.settings["databaseId"])


def document_of(upstream: Upstream) -> Any:
    return msgspec.json.decode(upstream.settings["dataModelJson"] or "null")


def model_of(upstream: Upstream) -> DataModel:
    return parse_stored_model(upstream.settings["dataModelJson"])


@lru_cache(maxsize=256)
def parse_stored_model(text: str) -> DataModel:
    return parse_model(msgspec.json.decode(text)) if text else {}
