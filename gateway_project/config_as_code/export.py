"""Writes a tenant's configuration. No secret is in it, only a reference in the place of each."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable
from typing import Any

from gateway_project.config_as_code import documents, yaml_io
from gateways.core.json_pointer import pointer_steps
from gateways.models import Gateway, Tenant, token_digest
from gateways.people.models import SubjectGrant
from repocontext.models import Credential, Repo
from upstreams.auth.methods import PLACEHOLDER, QUERY
from upstreams.kinds import KINDS
from upstreams.models import Upstream
from upstreams.stored_validation import require_readable

HEADING = (
    "# Context Gateway configuration. `contextgw apply` reads each ${...} from its environment.\n"
)


class TenantRecords:
    """A tenant's records, in a few queries and a stable order."""

    def __init__(self, tenant: Tenant) -> None:
        self.gateways = list(tenant.gateways.order_by("name", "pk"))
        self.upstreams: dict[str, list[Upstream]] = defaultdict(list)
        self.grants: dict[str, list[SubjectGrant]] = defaultdict(list)
        by_id = {gateway.pk: gateway for gateway in self.gateways}
        upstreams = Upstream.objects.filter(gateway__tenant=tenant).select_related("catalog")
        for upstream in upstreams.defer("catalog__tools", "catalog__offerings"):
            require_readable(upstream)  # left out, it would look deleted
            if upstream.gateway_id in by_id:  # unless both were created a moment ago
                upstream.gateway = by_id[upstream.gateway_id]
                self.upstreams[upstream.gateway_id].append(upstream)
        for grant in SubjectGrant.objects.filter(gateway__tenant=tenant).select_related("person"):
            self.grants[grant.gateway_id].append(grant)
        self.repos = list(tenant.repos.order_by("slug").select_related("credential"))
        self.credentials = list(tenant.repo_credentials.order_by("name", "pk"))


def export(tenant: Tenant) -> str:
    stored = TenantRecords(tenant)
    repo_ids = {repo.pk for repo in stored.repos}
    return HEADING + yaml_io.write(
        {
            "gateways": [gateway(each, stored, repo_ids) for each in stored.gateways],
            "repoCredentials": list(map(credential, stored.credentials)),
            "repos": list(map(repo, stored.repos)),
        }
    )


def gateway(record: Gateway, stored: TenantRecords, repo_ids: Container[str]) -> dict[str, Any]:
    upstreams = sorted(stored.upstreams[record.pk], key=lambda each: each.namespace)
    return {
        "gatewayId": record.pk,
        **documents.gateway_entry(record),
        "upstreams": [upstream(each, repo_ids) for each in upstreams],
        "grants": sorted(map(documents.grant_entry, stored.grants[record.pk]), key=str),
    }


def upstream(record: Upstream, repo_ids: Container[str]) -> dict[str, Any]:
    record.tool_policies = documents.policies_in_effect(record)
    entry = {"upstreamId": record.pk} | documents.upstream_entry(record, repo_ids)
    places = KINDS[record.kind].secret_places(record)
    return with_references(entry, places, record.pk, record.namespace)


def credential(record: Credential) -> dict[str, Any]:
    entry = {"credentialId": record.pk} | documents.credential_entry(record)
    place = "/token" if record.kind == Credential.Kind.TOKEN else "/sshKey"
    return with_references(entry, [place], record.pk, record.name)


def repo(record: Repo) -> dict[str, Any]:
    entry = {"repoId": record.pk} | documents.repo_entry(record)
    return with_references(entry, ["/webhookSecret"], record.pk, record.slug)


def with_references(
    entry: dict[str, Any], places: Iterable[str], record_id: str, name: str
) -> dict[str, Any]:
    for place in places:
        *parents, member = pointer_steps(place)
        holder: Any = entry
        for step in parents:
            holder = holder[int(step) if isinstance(holder, list) else step]
        purpose = holder.get("name", parents[-1]) if member == "value" else member
        if parents and parents[-1] in (QUERY, PLACEHOLDER):  # a header may have the same name
            purpose = f"{parents[-1]} {purpose}"
        holder[member] = f"${{{variable(record_id, name, purpose)}}}"
    return entry


def variable(record_id: str, name: str, purpose: str) -> str:
    """The digest keeps whoever names a record from choosing which variable is sent to it."""
    words = re.findall("[A-Z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", f"{name} {purpose}").upper())
    return "_".join(["SECRET", *words, token_digest(f"{record_id} {purpose}")[:12].upper()])
