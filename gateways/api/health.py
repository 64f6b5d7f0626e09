import time

from asgiref.sync import async_to_sync
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gateways.api.fields import Choice, Document
from gateways.api.schema import problems
from gateways.freshness import lease


class Health(Document):
    status = Choice(["UP"])


class Liveness(APIView):
    @extend_schema(tags=["Health"], responses=Health)
    def get(self, request: Request) -> Response:
        """The process answers."""
        return Response({"status": "UP"})


class Readiness(APIView):
    @extend_schema(tags=["Health"], responses={200: Health} | problems(503))
    def get(self, request: Request) -> Response:
        """The process can read its records, so it can serve calls."""
        async_to_sync(lease.confirm)(time.monotonic())
        return Response({"status": "UP"})


VIEWS = {"live": Liveness, "liveness": Liveness, "ready": Readiness, "readiness": Readiness}
