"""Pages that change something, through the REST API's own request documents and actions."""

from collections.abc import Iterable
from typing import Any, ClassVar

from django.contrib import messages
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.shortcuts import redirect

from gateways.console import ui
from gateways.console.forms import DocumentForm
from gateways.console.pages import Page
from gateways.console.site import url, url_of
from gateways.core.errors import InvalidData, Problem
from gateways.freshness import invalidating_transaction
from gateways.models import token_digest
from gateways.validation import SerializerClass, validated

CONFLICT = 412


class FormPage(Page):
    """Viewers see the form and cannot send it."""

    form_class: ClassVar[type[DocumentForm]] = DocumentForm
    request_document: ClassVar[SerializerClass | None] = None
    submit = "Save"
    danger = False

    seen_revision: str  # the record's revision when the form was opened

    def stored(self) -> dict[str, Any]:
        """The record as the REST API shows it, or nothing when creating one.

        If it has no `revision`, `save` runs in a transaction that first checks it for changes.
        """
        return {}

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        """Call an action, then return `self.done(...)`. A Problem is shown in the form."""
        raise NotImplementedError

    def make_form(self, data: Any, stored: dict[str, Any]) -> DocumentForm:
        return self.form_class(data, page=self, stored=stored)

    def validate(self, document: dict[str, Any]) -> dict[str, Any]:
        serializer = type(self).request_document
        if serializer is None:
            return document
        if "expectedRevision" in serializer().fields:
            document = document | {"expectedRevision": self.seen_revision}
        return validated(serializer, document, self.tenant)

    def get(self, request: HttpRequest, **path: Any) -> HttpResponseBase:
        stored = self.stored()
        self.seen_revision = revision_of(stored)
        return self.show_form(self.make_form(None, stored))

    def post(self, request: HttpRequest, **path: Any) -> HttpResponseBase:
        stored = self.stored()
        self.seen_revision = request.POST.get("_seen", "")
        form = self.make_form(request.POST, stored)
        try:
            self.require_unchanged(stored)
            if not form.is_valid():
                return self.show_form(form, 400)
            values = self.validate(form.document())
            if not stored or "revision" in stored:
                return self.save(values)
            with invalidating_transaction():
                if self.model:
                    self.find_object(self.model)
                self.require_unchanged(self.stored())
                return self.save(values)
        except InvalidData as invalid:
            form.add_faults(invalid.faults)
            return self.show_form(form, 400)
        except Problem as problem:
            if problem.status != CONFLICT:
                form.add_problem(problem)
            return self.show_form(form, problem.status)

    def require_unchanged(self, stored: dict[str, Any]) -> None:
        if stored and self.seen_revision != revision_of(stored):
            raise Problem(CONFLICT, "revision-conflict", "It was changed meanwhile.")

    def done(self, message: str, address: str = "") -> HttpResponseBase:
        messages.success(self.request, message)
        return redirect(address or self.own_url)

    def footer_buttons(self) -> str:
        """A button at the far end of the form's footer."""
        return ""

    def cancel_url(self) -> str:
        """Where Cancel leads."""
        return url_of(self.object) if self.has_tabs() else url(self.section or "index")

    def show_form(self, form: DocumentForm, status: int = 200) -> HttpResponseBase:
        context = {"form": form, "view": self, "conflict": status == CONFLICT}
        return self.show(
            self.wrap_form(ui.partial("console/form.html", context, self.request)), status
        )

    def wrap_form(self, form: str) -> Iterable[str]:
        return [*self.content(), form]

    def show_secret(self, title: str, secret: str, address: str, *more: str) -> HttpResponseBase:
        """Show a new secret. It is in this one response, and not in the session."""
        onward = ui.group(ui.button("Done", address, style="primary"))
        return self.show([ui.secret(secret), *more, onward], title=title, intro="")


class ConfirmPage(FormPage):
    """Asks before doing one thing. An `instant` one's button does it without asking."""

    instant = False

    def question(self) -> str:
        return ""

    def stored(self) -> dict[str, Any]:
        asked_of = None if self.instant else getattr(self.object, "revision", None)
        return {"revision": asked_of} if asked_of else {}

    def show_form(self, form: DocumentForm, status: int = 200) -> HttpResponseBase:
        if self.instant and form.is_bound:
            messages.error(self.request, " ".join(map(str, form.non_field_errors())))
            return redirect(self.cancel_url())
        return super().show_form(form, status)


class RemovalPage(ConfirmPage):
    danger = True
    submit = "Delete"
    works_while_suspended = True

    def heading(self) -> str:
        return f"{self.submit} {self.object}?"


def revision_of(stored: dict[str, Any]) -> str:
    return str(stored.get("revision") or token_digest(repr(stored)))
