"""Plans Gateways and the grants on them."""

from copy import copy
from functools import cached_property, partial
from typing import Any

from django.conf import settings

from gateway_project.config_as_code import documents
from gateway_project.config_as_code.entries import FileEntry
from gateway_project.config_as_code.export import TenantRecords
from gateway_project.config_as_code.plans import Matcher, Plan
from gateway_project.config_as_code.upstreams import UpstreamPlanner
from gateways.actions import gateways as actions
from gateways.actions.people import apply_grants
from gateways.core.errors import InvalidData
from gateways.databases import server_and_number
from gateways.models import Gateway, Person
from gateways.people.emails import resolve_subject
from gateways.people.models import SubjectGrant
from upstreams.kinds import KINDS

Holder = tuple[str, str, str]  # issuer, subject, group


class GatewayPlanner:
    def __init__(self, plan: Plan, stored: TenantRecords, upstreams: UpstreamPlanner) -> None:
        self.plan, self.stored, self.upstreams = plan, stored, upstreams
        self.matcher = Matcher(
            plan, Gateway, stored.gateways, id_member="gatewayId", key="name", unique=False
        )
        self.database_ids: set[str] = set()

    @cached_property
    def blank(self) -> Gateway:
        return actions.draft_gateway(self.plan.tenant)

    def plan_gateway(self, entry: FileEntry) -> None:
        stored, pk = self.matcher.match(entry, entry.text("name"))
        # If its own settings are refused, what it holds is still checked.
        draft = stored or Gateway(id=pk, tenant=self.plan.tenant)
        with entry.collect_faults():
            draft = self.plan_settings(entry, stored, pk)
        self.database_ids.add(draft.database_id)
        # The file that suspends a Gateway may still fill it.
        draft.suspended = draft.suspended and stored is not None and stored.suspended
        self.plan_contents(draft, entry.entries("upstreams"), entry.entries("grants"))

    def plan_settings(self, entry: FileEntry, stored: Gateway | None, pk: str) -> Gateway:
        plan, serializer = self.plan, documents.GatewayEntry
        document = entry.document(serializer, "gatewayId", "upstreams", "grants")
        values = plan.validated(serializer, document)
        if stored:
            values = plan.with_defaults(values, serializer, self.blank) if plan.prune else values
            actions.revise_gateway(draft := copy(stored), values)
            write = partial(actions.update_gateway, stored, stored.revision, **values)
        else:
            values["id"] = pk
            draft = actions.draft_gateway(plan.tenant, **values)
            write = partial(actions.create_gateway, plan.tenant, **values)
        plan.add(entry, draft.name, stored, draft, documents.gateway_entry, write)
        return draft

    def plan_contents(
        self, gateway: Gateway, upstreams: list[FileEntry], grants: list[FileEntry]
    ) -> None:
        self.upstreams.plan_upstreams(gateway, upstreams, self.stored.upstreams[gateway.pk])
        unmatched = {holder_of(grant): grant for grant in self.stored.grants[gateway.pk]}
        seen: dict[Holder, FileEntry] = {}
        for entry in grants:
            with entry.collect_faults():
                draft = self.draft_grant(entry)
                if draft.person and not is_unchanged(unmatched.get(holder_of(draft)), draft):
                    draft.person.subject = resolve_subject(draft.issuer, draft.person.subject)
                if (earlier := seen.setdefault(holder_of(draft), entry)) is not entry:
                    raise InvalidData({"": f"Line {earlier.node.line} is for the same holder."})
                stored = unmatched.pop(holder_of(draft), None)
                terms = {"actions": draft.actions, "tools": draft.tools}
                name, write = self.grant_step(gateway, draft, terms)
                self.plan.add(entry, name, stored, draft, documents.grant_entry, write)
        for grant in unmatched.values() if self.plan.prune else ():
            self.plan.delete(grant, *self.grant_step(gateway, grant, None))

    def draft_grant(self, entry: FileEntry) -> SubjectGrant:
        default = {"issuer": settings.OIDC_ISSUER} if settings.OIDC_ISSUER else {}
        document = default | entry.document(documents.GrantEntry)
        values = self.plan.validated(documents.GrantEntry, document)
        subject = values.pop("subject", None)
        return SubjectGrant(person=Person(subject=subject) if subject else None, **values)

    def grant_step(
        self, gateway: Gateway, grant: SubjectGrant, terms: dict[str, Any] | None
    ) -> tuple[str, partial[Any]]:
        """The name and the write of the step that gives a grant these terms, or removes it."""
        issuer, subject, group = holder_of(grant)
        holder = {"issuer": issuer, "subject": subject, "group": group}
        write = partial(apply_grants, self.plan.tenant, grants={gateway.pk: terms}, **holder)
        return f"{gateway} / {subject or f'group {group}'}", write

    def prune(self) -> None:
        for gateway in self.matcher.unmatched.values():
            self.plan_contents(gateway, [], [])
            write = partial(actions.delete_gateway, gateway, gateway.revision)
            self.plan.delete(gateway, gateway.name, write)

    def check_databases(self) -> None:
        """The actions' own check sees only the Gateways that are saved."""
        places = set(map(server_and_number, self.database_ids))
        for entry, draft, *_ in self.upstreams.to_discover:
            kind = KINDS[draft.kind]
            if (source := kind.source_database_id(draft)) and server_and_number(source) in places:
                entry.add_fault(f"/{kind.member}/databaseId", "A Gateway in this file uses it too.")


def is_unchanged(stored: SubjectGrant | None, draft: SubjectGrant) -> bool:
    return stored is not None and (stored.actions, stored.tools) == (draft.actions, draft.tools)


def holder_of(grant: SubjectGrant) -> Holder:
    return grant.issuer, grant.person.subject if grant.person else "", grant.group
