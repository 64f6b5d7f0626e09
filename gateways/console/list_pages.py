"""Pages that show a searchable, paginated table."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_
from typing import Any, ClassVar

from django.core.paginator import Paginator
from django.db.models import Q, QuerySet

from gateways.console import ui
from gateways.console.pages import Page

ROWS_PER_PAGE = 50


class ListPage(Page):
    columns: ClassVar[Sequence[str]]  # a leading ">" aligns one to the right
    search_fields: ClassVar[Sequence[str]] = ()

    def rows(self) -> QuerySet[Any] | Sequence[Any]:
        """Start from `self.tenant` or `self.object`, and fetch here all that `cells` reads."""
        raise NotImplementedError

    def cells(self, row: Any) -> Sequence[Any]:
        raise NotImplementedError

    def table(self, shown: list[Any]) -> str:
        return ui.table(self.columns, map(self.cells, shown))

    def empty_state(self) -> str:
        return ui.empty("inbox", "Nothing here yet")

    def search(self, rows: Any, words: str) -> Any:
        conditions = (Q(**{f"{name}__icontains": words}) for name in self.search_fields)
        return rows.filter(reduce(or_, conditions))

    def prefetch(self, shown: list[Any]) -> None:
        """Fetch, for the rows of one page together, what would be too slow for all."""

    @property
    def search_text(self) -> str:
        return self.request.GET.get("q", "").strip()[:200] if self.search_fields else ""

    def matching_rows(self) -> Any:
        return self.search(self.rows(), self.search_text) if self.search_text else self.rows()

    def content(self) -> Iterable[str]:
        page = Paginator(self.matching_rows(), ROWS_PER_PAGE).get_page(self.request.GET.get("page"))
        shown = list(page)
        if not shown and not self.search_text:
            return [ui.card("", self.empty_state())]
        self.prefetch(shown)
        listing = {
            "page": page,
            "words": self.search_text,
            "searchable": bool(self.search_fields),
            "table": self.table(shown) or ui.empty("search_off", "Nothing matches this search"),
        }
        return [ui.partial("console/list.html", listing, self.request)]
