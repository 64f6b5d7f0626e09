"""The `authentication` and `tls` members of an Upstream, as the REST API takes and shows them."""

import re
from typing import Any

from rest_framework.exceptions import ValidationError
from rest_framework.serializers import ListField, ListSerializer
from yarl import URL

from gateways.api.fields import Choice, Document, Name, Text
from gateways.core.outbound.guard import AddressRefused, check_host
from upstreams.auth.url_secrets import MAX_NAME_LENGTH, PLACEHOLDER_NAME

METHOD_KINDS = {
    "bearer": "BEARER",
    "header": "HEADER",
    "query": "QUERY",
    "placeholder": "PLACEHOLDER",
    "oauth2ClientCredentials": "OAUTH2_CLIENT_CREDENTIALS",
    "oauth2User": "OAUTH2_USER",
}
RESERVED_HEADER = re.compile(
    "host|accept|accept-encoding|content-.*|mcp-.*|last-event-id|connection|keep-alive|expect"
    "|proxy-.*|te|trailer|transfer-encoding|upgrade"
)


class OutboundUrl(Text):
    """A URL that the gateway will call for the tenant."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"max_length": 2048, "trim_whitespace": True, **options})

    def to_internal_value(self, data: Any) -> str:
        text = super().to_internal_value(data)
        try:
            url = URL(text)
            is_http = url.scheme in ("http", "https") and bool(url.host and url.port)
        except ValueError:
            is_http = False
        if not is_http or not text.isprintable() or " " in text:
            raise ValidationError("Must be an absolute http or https URL.")
        if "@" in text.split("/")[2].partition("?")[0]:
            raise ValidationError("Must not hold a user or password; use authentication.")
        try:
            check_host(url.raw_host or "", self.context["tenant"])
        except AddressRefused as refusal:
            raise ValidationError(f"Not allowed by the outbound policy: {refusal}.") from None
        return text


class Secret(Text):
    """Write-only. Left out, it keeps the stored value."""

    def __init__(self, **options: Any) -> None:
        defaults = {"required": False, "write_only": True, "trim_whitespace": True}
        super().__init__(**{**defaults, "max_length": 16_384, **options})


class Bearer(Document):
    value = Secret(pattern="[ -~]+", rule="Use printable ASCII on one line.")


class Header(Bearer):
    name = Text(pattern=r"[!#$%&'*+.^_`|~0-9A-Za-z-]{1,128}", rule="Must be an HTTP header name.")

    def validate_name(self, name: str) -> str:
        if RESERVED_HEADER.fullmatch(name.lower()):
            raise ValidationError("The gateway sets this header itself.")
        return name.lower()


class Query(Document):
    name = Name(max_length=MAX_NAME_LENGTH)
    value = Secret(pattern=r"[^\r\n]+", rule="Use one line.", help_text="The gateway encodes it.")


class UrlSecret(Secret):
    """Goes into a URL as it is."""

    def __init__(self, **options: Any) -> None:
        super().__init__(pattern=r"[^\s#]+", rule="Percent-encode any space or #.", **options)


class Placeholder(Document):
    name = Text(pattern=PLACEHOLDER_NAME, rule="Use up to 64 letters, digits and underscores.")
    value = UrlSecret()


class OAuthUser(Document):
    clientId = Name(max_length=1024, required=False, trim_whitespace=True)
    clientSecret = Secret(pattern="[ -~]+", rule="Use printable ASCII on one line.")
    scopes = ListField(
        child=Text(pattern=r"[!#-\[\]-~]{1,512}", rule="Give one scope, without spaces or quotes."),
        required=False,
        max_length=200,
    )

    def validate(self, values: dict[str, Any]) -> dict[str, Any]:
        if "clientSecret" in values and "clientId" not in values:
            raise ValidationError({"clientId": "Required with clientSecret."})
        return {name: value for name, value in values.items() if value}


class OAuthClientCredentials(OAuthUser):
    tokenUrl = OutboundUrl()
    tokenUrlQuery = UrlSecret(help_text="Stands for `{query}` at the end of `tokenUrl`.")
    clientId = Name(max_length=1024, trim_whitespace=True)


class AuthenticationMethod(Document):
    kind = Choice(list(METHOD_KINDS.values()), required=False)
    bearer = Bearer(required=False)
    header = Header(required=False)
    query = Query(required=False, help_text="A parameter of the endpoint's query.")
    placeholder = Placeholder(required=False, help_text="Stands for `{name}` in the endpoint.")
    oauth2ClientCredentials = OAuthClientCredentials(required=False)
    oauth2User = OAuthUser(required=False, help_text="Each caller connects their own account.")

    def validate(self, values: dict[str, Any]) -> dict[str, Any]:
        kinds = [kind for member, kind in METHOD_KINDS.items() if member in values]
        if len(kinds) != 1:
            raise ValidationError(f"Give exactly one of: {', '.join(METHOD_KINDS)}.")
        if values.setdefault("kind", kinds[0]) != kinds[0]:
            raise ValidationError({"kind": "Does not match the method."})
        return values


class Authentication(Document):
    methods = ListSerializer[Any](child=AuthenticationMethod(), required=False, max_length=32)


class Tls(Document):
    caCertificate = Text(required=False, max_length=524_288)
    clientCertificate = Text(required=False, max_length=65_536)
    clientKey = Secret()
