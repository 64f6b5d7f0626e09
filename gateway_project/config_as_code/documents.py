"""The YAML form of each record, which is nearly the same as its REST request body."""

from collections.abc import Container
from typing import Any

from msgspec.structs import replace
from rest_framework.serializers import Serializer

from gateway_project.config_as_code.entries import serializer_of
from gateways.api.fields import DatabaseId, Text
from gateways.api.gateways import GatewayCreate
from gateways.api.people import Holder, SubjectGrants
from gateways.api.tool_rules import GrantTerms
from gateways.models import Gateway
from gateways.people.models import SubjectGrant
from repocontext.api.documents import CredentialSettings, RepoCreate, RepoSettings
from repocontext.models import Credential, Repo
from upstreams.api.documents import UpstreamCreate, UpstreamSettings
from upstreams.catalog import policy_fit
from upstreams.kinds import KINDS
from upstreams.models import Upstream
from upstreams.policies import Policies, without_empty

REPO_IDS = "repoIds"


class GatewayEntry(GatewayCreate):
    databaseId = DatabaseId(source="database_id", required=False, allow_null=True)

    def validate_databaseId(self, database_id: str) -> str:
        return super().validate_databaseId(database_id) if database_id else ""


class RepoEntry(RepoCreate):
    """Its credential may be one that the same file creates."""

    credentialId = Text(source="credential", required=False, allow_null=True)  # type: ignore[assignment]


class GrantEntry(Holder, GrantTerms):
    validate = SubjectGrants.validate  # type: ignore[assignment]


def serialize(document: type[Serializer[Any]], record: Any) -> dict[str, Any]:
    return dict(serializer_of(document).to_representation(record))


def gateway_entry(gateway: Gateway) -> dict[str, Any]:
    return serialize(GatewayEntry, gateway) | {"databaseId": gateway.database_id or None}


def upstream_entry(upstream: Upstream, repo_ids: Container[str]) -> dict[str, Any]:
    kind = KINDS[upstream.kind]
    serializer: Any = serializer_of(UpstreamCreate).fields[kind.member]
    config = serializer.to_representation(kind.as_request(upstream))
    if REPO_IDS in config:  # a deleted repo stays listed, but could not be named anew
        config[REPO_IDS] = [repo_id for repo_id in config[REPO_IDS] if repo_id in repo_ids]
    fixed = {"name": upstream.name, "namespace": upstream.namespace, "kind": kind.name}
    return fixed | {kind.member: config} | serialize(UpstreamSettings, upstream)


def policies_in_effect(upstream: Upstream) -> Policies:
    """Without those that do nothing, which a new Upstream would be refused for."""
    kept = upstream.tool_policies
    if kept and upstream.active_catalog:
        kept = policy_fit.prune(upstream, kept, upstream.active_catalog, previous={})[0]
        kept |= policy_fit.guards_of_absent_tools(upstream)
    if not upstream.gateway.cache:
        kept = {name: replace(policy, cache=None) for name, policy in kept.items()}
    return without_empty(dict(sorted(kept.items())))


def credential_entry(credential: Credential) -> dict[str, Any]:
    return serialize(CredentialSettings, credential)


def repo_entry(repo: Repo) -> dict[str, Any]:
    credential = {"credentialId": repo.credential_id} if repo.credential_id else {}
    return serialize(RepoSettings, repo) | credential


def grant_entry(grant: SubjectGrant) -> dict[str, Any]:
    holder = {"subject": grant.person.subject} if grant.person else {"group": grant.group}
    return {"issuer": grant.issuer} | holder | serialize(GrantTerms, grant)
