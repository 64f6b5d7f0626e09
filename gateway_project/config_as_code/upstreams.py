"""Plans Upstreams, and discovers the new and the reconfigured ones before anything is written."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import partial
from typing import Any, NamedTuple

from django.db import connections

from gateway_project.config_as_code import documents
from gateway_project.config_as_code.documents import REPO_IDS
from gateway_project.config_as_code.entries import REFERENCE, FileEntry, serializer_of
from gateway_project.config_as_code.plans import Matcher, Plan, secrets_of
from gateways.api.fields import Document
from gateways.core.errors import InvalidData
from gateways.core.json_pointer import pointer
from gateways.models import Gateway
from repocontext.models import Repo
from upstreams import actions
from upstreams.api.documents import UpstreamCreate, UpstreamSettings, as_action_values
from upstreams.catalog import policy_fit
from upstreams.catalog.diff import catalog_changes
from upstreams.catalog.discovery import DiscoveryFailed, discover_catalog, refuse_if_suspended
from upstreams.catalog.publish_or_hold import (
    auto_publish_warning,
    needs_review,
    with_approved_tools,
)
from upstreams.kinds import KINDS
from upstreams.models import Catalog, CatalogUpdates, Upstream
from upstreams.naming import derive_namespace
from upstreams.policies import Policies
from upstreams.queries import read_pending

PARALLEL_DISCOVERIES = 8


class PlannedUpstream(NamedTuple):
    entry: FileEntry
    draft: Upstream
    stored: Upstream | None
    policies: Policies | None  # None if the file leaves them as they are


class UpstreamPlanner:
    def __init__(self, plan: Plan, repos: Mapping[str, Repo]) -> None:
        self.plan = plan
        self.repo_ids = {repo.slug: pk for pk, repo in repos.items()}
        self.present = partial(documents.upstream_entry, repo_ids=plan.names)
        self.to_discover: list[PlannedUpstream] = []
        self._found: dict[str, Catalog | DiscoveryFailed] = {}

    def plan_upstreams(
        self, gateway: Gateway, entries: list[FileEntry], stored: list[Upstream]
    ) -> None:
        matcher = Matcher(
            self.plan, Upstream, stored, id_member="upstreamId", key="namespace", unique=True
        )
        for upstream in stored:
            upstream.gateway = gateway
        for entry in entries:
            with entry.collect_faults():
                self.plan_upstream(gateway, entry, matcher)
        for upstream in matcher.unmatched.values() if self.plan.prune else ():
            write = partial(actions.delete_upstream, upstream, upstream.revision)
            self.plan.delete(upstream, f"{gateway} / {upstream.namespace}", write)

    def plan_upstream(self, gateway: Gateway, entry: FileEntry, matcher: Matcher[Upstream]) -> None:
        known = matcher.unmatched.get(entry.text("upstreamId"))
        namespace = entry.text("namespace") or (
            known.namespace if known else derive_namespace(entry.text("name"))
        )
        stored, pk = matcher.match(entry, namespace)
        document = entry.document(UpstreamCreate, "upstreamId")
        values = self.plan.validated(UpstreamCreate, document)
        kind = KINDS[values["kind"]]
        values = as_action_values(values, kind.name)
        if REFERENCE.search(values.get("config", {}).get(kind.url_member, "")):
            advice = "Give the secret as the value of a query method, or of a placeholder method."
            place = pointer(kind.member, kind.url_member)
            raise InvalidData({place: f"A reference is not read here. {advice}"})
        if listed := values.get("config", {}).get(REPO_IDS):
            values["config"][REPO_IDS] = [self.repo_ids.get(name, name) for name in listed]
        if stored:
            draft = self.draft_update(entry, stored, values)
            action = partial(actions.update_upstream, stored, stored.revision)
        else:
            values["id"] = pk
            settings = self.with_file_repos(values["kind"], {})
            draft = actions.draft_upstream(gateway, settings=settings, **values)
            self.to_discover.append(PlannedUpstream(entry, draft, None, draft.tool_policies))
            action = partial(actions.create_upstream, gateway)
        write = partial(action, discover=self.discovered, **values)
        name = f"{gateway} / {draft.namespace}"
        destination = partial(kind.secret_destination, draft)
        self.plan.add(entry, name, stored, draft, self.present, write, destination=destination)

    def draft_update(self, entry: FileEntry, stored: Upstream, values: dict[str, Any]) -> Upstream:
        """The Upstream as it will be. Leaves in `values` what `update_upstream` is to get."""
        for fixed in ("kind", "namespace"):
            if values.pop(fixed, getattr(stored, fixed)) != getattr(stored, fixed):
                raise InvalidData({f"/{fixed}": f"An Upstream's {fixed} cannot change."})
        values |= self.plan.with_defaults(values, UpstreamSettings, Upstream())
        policies = values.get("tool_policies")
        if policies is not None and not self.plan.prune:
            policies = policy_fit.guards_of_absent_tools(stored) | policies
            values["tool_policies"] = policies
        if policies is not None and has_policies(stored, policies):
            del values["tool_policies"]
        config = self.reset_request(stored) | values.pop("config", {})
        draft = copy(stored)
        draft.assign(values)
        if draft.catalog_updates == CatalogUpdates.AUTO and (held := read_pending(stored)):
            self.plan.notes.append(entry.fault_at("/catalogUpdates", auto_publish_warning(held)))
        policy_fit.check_cache_is_on(draft, draft.tool_policies, stored.tool_policies)
        kind = KINDS[stored.kind]
        if config or kind.member in entry.members:
            draft.settings = self.with_file_repos(stored.kind, stored.settings)
            actions.configure(draft, config)
        before, after = ((self.present(up)[kind.member], secrets_of(up)) for up in (stored, draft))
        if before != after:
            refuse_if_suspended(draft)
            values["config"] = config
        if before != after and kind.needs_discovery(stored, draft):
            self.to_discover.append(PlannedUpstream(entry, draft, stored, policies))
        elif "tool_policies" in values:
            catalog = stored.active_catalog
            policy_fit.check_fit(draft, draft.tool_policies, catalog, stored.tool_policies)
        return draft

    def reset_request(self, stored: Upstream) -> dict[str, Any]:
        """When pruning, the request that removes each optional part of the kind's settings."""
        kind = KINDS[stored.kind]
        serializer: Any = serializer_of(UpstreamCreate).fields[kind.member]
        held = kind.as_request(stored) if self.plan.prune else {}
        return {
            name: None if field.allow_null else {}
            for name, field in serializer.fields.items()
            if name in held and (field.allow_null or isinstance(field, Document))
        }

    def with_file_repos(self, kind: str, settings: dict[str, Any]) -> dict[str, Any]:
        """Add the file's unsaved repos to the settings, since a kind accepts those it lists."""
        request: Any = serializer_of(KINDS[kind].request_document)
        if REPO_IDS not in request.fields:
            return settings
        return {REPO_IDS: [*settings.get(REPO_IDS, ()), *self.repo_ids.values()]}

    def discover_all(self) -> None:
        with ThreadPoolExecutor(PARALLEL_DISCOVERIES) as threads:
            list(threads.map(self.discover, self.to_discover))

    def discover(self, planned: PlannedUpstream) -> None:
        entry, draft, stored, policies = planned
        with entry.collect_faults():
            try:
                catalog = self._found[draft.pk] = discover_catalog(draft)
            except DiscoveryFailed as failure:
                if stored and not failure.authorize_url:
                    raise
                self._found[draft.pk] = failure
                self.plan.notes.append(entry.fault_at("", f"Discovery failed. {failure.detail}"))
                return
            else:
                if stored and needs_review(draft, stored):
                    catalog = self.note_pending_review(entry, draft, catalog)
            finally:
                connections.close_all()
            if policies is not None:
                before = stored.tool_policies if stored else {}
                policy_fit.check_fit(draft, policies, catalog, before)
            elif dropped := policy_fit.prune_stored(draft, catalog)[1]:
                note = policy_fit.dropped_policies_warning(dropped)
                self.plan.notes.append(entry.fault_at("", note))

    def note_pending_review(self, entry: FileEntry, draft: Upstream, found: Catalog) -> Catalog:
        """Note the changes that will wait for review. Returns the tools that policies must fit."""
        if catalog_changes(draft.catalog, found):
            note = "Its definitions have changed. Agents keep the approved ones until a review."
            self.plan.notes.append(entry.fault_at("", note))
        return with_approved_tools(draft, found)

    def discovered(self, upstream: Upstream) -> Catalog:
        if isinstance(found := self._found[upstream.pk], DiscoveryFailed):
            raise found
        return found


def has_policies(stored: Upstream, policies: Policies) -> bool:
    return policies == stored.tool_policies or policies == documents.policies_in_effect(stored)
