"""Lists in pages: `{items, nextCursor?}`, where a cursor is the signed last position."""

from functools import cache
from typing import Any

from django.core import signing
from django.db.models import QuerySet
from drf_spectacular.utils import inline_serializer
from rest_framework import serializers
from rest_framework.response import Response

from gateways.api.base import AdminView
from gateways.core.errors import InvalidData
from gateways.validation import SerializerClass


class PageQuery(serializers.Serializer[Any]):
    limit = serializers.IntegerField(min_value=1, max_value=200, default=50)
    cursor = serializers.CharField(max_length=1024, required=False)


class Paging:
    def __init__(self, view: AdminView) -> None:
        query = view.query(PageQuery)
        self.limit: int = query["limit"]
        self._signer = signing.Signer(salt=f"cursor {view.tenant.pk} {view.request.path}")
        try:
            self.after = self._signer.unsign_object(query["cursor"]) if "cursor" in query else None
        except signing.BadSignature:
            raise InvalidData({"cursor": "Not a cursor of this list."}, "invalid-cursor") from None

    def response(self, rows: list[Any], position: str, item: SerializerClass) -> Response:
        """`rows` are those after the cursor: more than `limit` if there is another page."""
        page: dict[str, Any] = {"items": item(rows[: self.limit], many=True).data}
        if len(rows) > self.limit:
            page["nextCursor"] = self._signer.sign_object(getattr(rows[self.limit - 1], position))
        return Response(page)


def paged(
    view: AdminView, rows: QuerySet[Any], item: SerializerClass, *, newest_first: bool = False
) -> Response:
    paging = Paging(view)
    if paging.after is not None:
        rows = rows.filter(**{"pk__lt" if newest_first else "pk__gt": paging.after})
    rows = rows.order_by("-pk" if newest_first else "pk")
    return paging.response(list(rows[: paging.limit + 1]), "pk", item)


@cache
def page_of(item: type[serializers.Serializer[Any]]) -> serializers.Serializer[Any]:
    """A page's shape, for the OpenAPI document."""
    return inline_serializer(
        f"{item.__name__.removesuffix('Serializer')}Page",
        {"items": item(many=True), "nextCursor": serializers.CharField(required=False)},
    )
