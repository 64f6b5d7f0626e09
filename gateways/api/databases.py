from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from gateways.api.base import AdminView
from gateways.api.fields import Choice, Document, Flag, Text
from gateways.core.errors import Problem
from gateways.databases import database_ids, evicts_keys, holds_gateway_data, holds_records


class DatabaseBinding(Document):
    """Shows a database's id, or nothing for an empty one."""

    databaseId = Text()
    name = Text(required=False)

    def to_representation(self, instance: str) -> Any:
        return {"databaseId": instance, "name": instance} if instance else None


class DatabaseQuery(serializers.Serializer[Any]):
    purpose = Choice(["GATEWAY", "CONTEXT_SURFACE"], default="GATEWAY")


class Database(Document):
    databaseId = Text()
    name = Text()
    eligible = Flag(help_text="Whether it suits the purpose.")
    ready = Flag()
    controlPlaneAccessible = Flag()


class Databases(Document):
    items = Database(many=True)


class DatabaseList(AdminView):
    @extend_schema("listDatabases", [DatabaseQuery], responses=Databases, tags=["Gateways"])
    def get(self, request: Request) -> Response:
        purpose = self.query(DatabaseQuery)["purpose"]
        return Response({"items": [describe(name, purpose) for name in database_ids(self.tenant)]})


def describe(database_id: str, purpose: str) -> dict[str, Any]:
    try:
        evicts, reachable = evicts_keys(database_id), True
    except Problem:
        evicts, reachable = False, False
    if purpose == "GATEWAY":
        eligible = not (evicts or holds_records(database_id))
    else:
        eligible = not holds_gateway_data(database_id)
    return {
        "databaseId": database_id,
        "name": database_id,
        "eligible": eligible,
        "ready": reachable,
        "controlPlaneAccessible": reachable,
    }
