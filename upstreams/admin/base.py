"""What the pages of an Upstream share, and the form that each kind brings."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from django.db.models import Model, QuerySet

from gateways.console import fields, ui
from gateways.console.forms import DocumentForm
from gateways.console.pages import Page
from gateways.console.site import url
from upstreams.api.documents import UpstreamSettings
from upstreams.models import CatalogUpdates, Upstream
from upstreams.stored_validation import is_readable, require_readable

ADVANCED = "Advanced"


@dataclass(frozen=True)
class Notice:
    """What a kind shows in place of "Ready", and the page that explains it."""

    label: str
    tone: ui.Tone
    address: str

    def badge(self) -> str:
        return ui.link(ui.badge(self.label, self.tone), self.address)


class UpstreamForm(DocumentForm):
    """A kind's form adds fields whose pointers start with the kind's member."""

    kind: ClassVar[str]
    label: ClassVar[str]
    icon: ClassVar[str]
    summary: ClassVar[str]

    do_not_call_in_templates = True
    problem_places = {"namespace-conflict": "/namespace"}

    name = fields.Line("/name", "Name", placeholder="GitHub", required=True)
    namespace = fields.Line(
        "/namespace",
        "Namespace",
        "Agents see its tools as namespace__tool. Left blank, it follows the name. It cannot be "
        "changed later.",
        section=ADVANCED,
    )
    timeout = fields.Number(
        "/timeoutSeconds", "Seconds to wait for a call", section=ADVANCED, required=True
    )
    limit = fields.Number(
        "/rateLimit/callsPerMinute",
        "Calls a minute",
        "For all callers together. Blank is no limit.",
        clears="/rateLimit",
        section=ADVANCED,
    )
    updates = fields.Toggle(
        "/catalogUpdates",
        "Review changed definitions",
        "Agents keep the approved ones until someone accepts. When off, they get changes at once.",
        on=CatalogUpdates.REVIEW.value,
        off=CatalogUpdates.AUTO.value,
        section=ADVANCED,
    )
    enabled = fields.Toggle("/enabled", "Enabled", "Agents see its tools.", section=ADVANCED)

    def defaults(self) -> dict[str, Any]:
        return dict(UpstreamSettings(Upstream()).data)

    def adjust(self) -> None:
        if self.stored:
            del self.fields["namespace"]
        self.order_fields([name for name, field in self.members() if field.section != ADVANCED])

    @classmethod
    def location(cls, upstream: Upstream) -> str:
        """Where its tools come from, in a few words for lists. It must run no query."""
        return ""

    @classmethod
    def facts(cls, upstream: Upstream) -> dict[str, Any]:
        """The kind's own lines on the Upstream's page."""
        return {}

    @classmethod
    def notices(cls, upstreams: QuerySet[Upstream]) -> dict[str, Notice]:
        """By id, those of its kind that are not simply ready, in a fixed number of queries."""
        return {}


KIND_FORMS: dict[str, type[UpstreamForm]] = {}  # filled at start-up


def form_of(upstream: Upstream) -> type[UpstreamForm]:
    return KIND_FORMS[upstream.kind] if is_readable(upstream) else UpstreamForm


def notices_of(upstreams: QuerySet[Upstream]) -> dict[str, Notice]:
    return {
        pk: each for form in KIND_FORMS.values() for pk, each in form.notices(upstreams).items()
    }


def upstream_state(upstream: Upstream, notice: Notice | None) -> str:
    if not is_readable(upstream):
        return ui.link(ui.badge("Unreadable", "bad"), url("upstream-delete", upstream))
    if not upstream.enabled:
        return ui.badge("Disabled")
    if upstream.pending_catalog:
        return ui.link(ui.badge("Changes to review", "warning"), url("upstream-changes", upstream))
    if not upstream.active_catalog:
        return ui.badge("No tools", "bad")
    return notice.badge() if notice else ui.badge("Ready", "good")


class UpstreamPage(Page):
    model = Upstream
    tenant_path = "gateway__tenant"
    section = "upstreams"
    object: Upstream
    needs_settings = True

    def find_object(self, model: type[Model]) -> None:
        super().find_object(model)
        if self.needs_settings:
            require_readable(self.object)

    def parents(self) -> Iterable[Model]:
        return [self.object.gateway]

    def badges(self) -> Iterable[str]:
        if not self.nav_item.tab:
            return []
        notices = form_of(self.object).notices(Upstream.objects.filter(pk=self.object.pk))
        return [upstream_state(self.object, notices.get(self.object.pk))]
