"""What every control-plane view shares: the admin token, its tenant, and checked input."""

import hmac
from typing import Any

from django.conf import settings
from rest_framework import serializers
from rest_framework.authentication import BaseAuthentication
from rest_framework.request import Request
from rest_framework.views import APIView

from gateways.api.fields import Revision
from gateways.core.errors import InvalidData, Problem
from gateways.models import AdminToken, Person, Tenant, token_digest
from gateways.people.permissions import is_administrator
from gateways.validation import FurtherCheck, SerializerClass, validated


class AdminTokenAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[None, AdminToken]:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            digest = token_digest(token.strip())
            configured = settings.ADMIN_TOKEN
            if configured and hmac.compare_digest(digest, token_digest(configured)):
                return None, AdminToken(tenant=Tenant.operators(), name="CONTEXTGW_ADMIN_TOKEN")
            if found := AdminToken.objects.select_related("tenant").filter(digest=digest).first():
                if found.owner:
                    require_administrator(found.owner, found.tenant)
                return None, found
        raise Problem(
            401, "authentication-failed", "Send an admin token as `Authorization: Bearer <token>`."
        )


def require_administrator(owner: Person, tenant: Tenant) -> None:
    # Only here, so that a deployment without sign-in does not load its libraries.
    from gateways.signin.idp.account_check import reconfirm

    reconfirm(owner)
    owner.refresh_from_db(fields=["refused"])
    if owner.refused:
        detail = "The identity provider refused this token's owner, who must sign in again."
        raise Problem(401, "authentication-failed", detail)
    if not is_administrator(owner, tenant):
        detail = "This token's owner is no longer an administrator."
        raise Problem(401, "authentication-failed", detail)


class RevisionQuery(serializers.Serializer[Any]):
    expectedRevision = Revision()


class AdminView(APIView):
    authentication_classes = [AdminTokenAuthentication]
    # A suspended tenant may still read, revoke and delete.
    refusal_while_suspended = (403, "insufficient-permissions")

    tenant: Tenant
    actor: str

    def initial(self, request: Request, *arguments: Any, **path: Any) -> None:
        super().initial(request, *arguments, **path)
        assert isinstance(request.auth, AdminToken)
        self.tenant = request.auth.tenant
        self.actor = f"token {request.auth.name}"
        if "projectId" in request.query_params:
            raise Problem(501, "not-implemented", "`projectId` is reserved and not supported.")
        if any("\0" in str(value) for value in path.values()):  # PostgreSQL cannot look it up
            raise Problem(404, "resource-not-found", "There is no such resource.")
        if self.tenant.suspended and request.method in ("POST", "PUT", "PATCH"):
            raise Problem(*self.refusal_while_suspended, "This tenant is suspended.")

    def body(
        self, serializer: SerializerClass, check: FurtherCheck | None = None
    ) -> dict[str, Any]:
        return validated(serializer, self.request.data, self.tenant, check)

    def query(self, serializer: SerializerClass) -> dict[str, Any]:
        parameters = serializer(data=self.request.query_params.dict())
        if not parameters.is_valid():
            faults = {name: str(errors[0]) for name, errors in parameters.errors.items()}
            raise InvalidData(faults, "invalid-cursor" if "cursor" in faults else "invalid-data")
        return dict(parameters.validated_data)
