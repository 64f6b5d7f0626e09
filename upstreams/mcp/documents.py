"""The `mcp` member of an Upstream, as the REST API takes and shows it."""

from typing import Any

from rest_framework.exceptions import ValidationError

from gateways.api.fields import Choice, Document, Name
from upstreams.auth.documents import Authentication, OutboundUrl, Tls

TRANSPORTS = {"streamable-http": "Streamable HTTP", "sse": "SSE (old)", "stdio": "stdio"}
SESSIONS = {"PER_CALLER": "One for each caller", "SHARED": "One that all callers share"}


class McpSettings(Document):
    endpoint = OutboundUrl(required=False)
    transport = Choice(list(TRANSPORTS), required=False)
    server = Name(required=False, help_text="For stdio: an entry of the operator's file.")
    sessions = Choice(
        list(SESSIONS),
        required=False,
        allow_null=True,
        help_text="Whether each caller has their own session, stream or process. "
        "The default is PER_CALLER.",
    )
    authentication = Authentication(required=False)
    tls = Tls(required=False, allow_null=True)

    def validate(self, values: dict[str, Any]) -> dict[str, Any]:
        if not values:
            raise ValidationError("Give at least one member.")
        return values
