from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from gateways.api.base import AdminView
from gateways.api.fields import Document, Since, Text
from gateways.api.pagination import PageQuery, page_of, paged


class AuditFilter(serializers.Serializer[Any]):
    actor = Text(required=False)
    targetId = Text(source="target_id", required=False)
    since = Since()


class AuditEntrySerializer(Document):
    at = serializers.DateTimeField()
    actor = Text(help_text="Such as `user NAME`, `token NAME` or `command line`.")
    action = Text()
    targetType = Text(source="target_type")
    targetId = Text(source="target_id")
    targetName = Text(source="target_name", required=False)
    changed = serializers.ListField(child=Text(), help_text="Names only, never values.")


class AuditTrail(AdminView):
    @extend_schema(
        "listAuditEntries",
        [PageQuery, AuditFilter],
        responses=page_of(AuditEntrySerializer),
        tags=["Logs"],
    )
    def get(self, request: Request) -> Response:
        """Administrative changes, newest first."""
        entries = self.tenant.audit_entries.filter(**self.query(AuditFilter))
        return paged(self, entries, AuditEntrySerializer, newest_first=True)
