"""One pass over decoded JSON that blanks what redaction paths select."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice, repeat
from typing import Any

import msgspec
from msgspec import Raw

from upstreams.redaction import tables
from upstreams.redaction.paths import MAX_LABEL_LENGTH, Paths, State, compile_paths
from upstreams.redaction.tables import Aliases, Table
from upstreams.redaction.text import MAX_DECODINGS, label_finder

REDACTED = "[redacted]"
DOCUMENT = ""  # in place of a member's name; an item of a list has None
STARTS_AS_JSON = re.compile(r'[\s\ufeff]*[\[{"]')
SPACE = re.compile(r"[\s\ufeff\x1e]*")

MAX_REPEATED_LABELS = 64

# By member name, the encoded values that were blanked.
Selections = dict[str, set[bytes]]


class JsonText:
    """Reads JSON as programs write it: with NaN, a byte order mark, or one document a line."""

    def __init__(self) -> None:
        self.repeats_member = False
        self._decoder = json.JSONDecoder(
            object_pairs_hook=self._object, parse_float=Raw, parse_constant=Raw, strict=False
        )

    def documents(self, text: str) -> list[Any]:
        """The documents, or none unless the whole text is JSON. Fractions keep their spelling."""
        self.repeats_member, documents, end = False, [], 0
        try:
            while (start := SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
                document, end = self._decoder.raw_decode(text, start)
                documents.append(document)
            msgspec.json.encode(documents)  # refuses half a surrogate pair
        except (ValueError, RecursionError):
            return []
        are_lines = all(isinstance(document, dict | list) for document in documents)
        return documents if are_lines or len(documents) == 1 else []

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        self.repeats_member |= len(members) < len(pairs)
        return members


def is_wrapper(value: Any) -> bool:
    """SDKs send a value that is not an object as {"result": value}."""
    return isinstance(value, dict) and value.keys() == {"result"}


def as_lines(documents: Iterable[Any]) -> str:
    return b"\n".join(map(msgspec.json.encode, documents)).decode()


class Redactor:
    """Changes containers in place. Raises RecursionError for a value that nests too deeply."""

    def __init__(self, paths: Paths, *, finds_tables: bool = True) -> None:
        self.paths = paths
        self.matched: State = 0
        self.selections: Selections | None = None  # set it to a dict to have it filled
        self._finds_tables = finds_tables
        self._json = JsonText()
        self._changes = self._string_depth = 0
        self._labels: dict[State, tuple[dict[str | None, State], frozenset[str]]] = {}

    def documents(
        self,
        documents: list[Any],
        states: Sequence[State],
        name: str | None = DOCUMENT,
        table: Table | None = None,
    ) -> None:
        """Several documents are like the items of a list: one may be a header for the rest."""
        if len(documents) > 1:
            name, table = None, tables.leading_table(documents, self.paths, table) or table
        for index, (document, state) in enumerate(zip(documents, states, strict=True)):
            if is_wrapper(document) and not state & self.paths.final:
                inner = state | self.paths.member(state, "result")
                document["result"] = self.value(document["result"], inner, "result", table)
            else:
                documents[index] = self.value(document, state, name, table)

    def value(self, value: Any, state: State, name: str | None, table: Table | None) -> Any:
        if state & self.paths.final and self._selects(value, name):
            return self._blank(value, state, name)
        if state or table:
            if table and id(value) in table.headers:
                name, table = name or DOCUMENT, None
            kind = type(value)
            if kind is str:
                return self._string(value, state, name, table)
            if kind is dict:
                self._object(value, state, name, table)
            elif kind is list:
                self._list(value, state, name, table)
        return value

    def _selects(self, value: Any, name: str | None) -> bool:
        return True

    def _blank(self, value: Any, state: State, name: str | None) -> str:
        self._changes += 1
        self.matched |= state & self.paths.final
        selections, self.selections = self.selections, None
        if selections is not None:
            record_selection(selections, name, value)
        if self.matched != self.paths.final and isinstance(value, dict | list):
            # Only to learn whether another path matches within it.
            self.value(value, state & ~self.paths.final, name, None)
        self.selections = selections
        return REDACTED

    def _object(
        self, members: dict[str, Any], state: State, name: str | None, table: Table | None
    ) -> None:
        paths, aliases, are_rows = self.paths, None, False
        if self._finds_tables or self._string_depth:
            if table and name is None and table.is_record(members):
                state, table = state | table.state, None
            declared = tables.declared_table(members, state, paths)
            if declared and (declared.names or not (table and table.names)):
                table = declared
            elif table and name and tables.ROWS.fullmatch(name):
                are_rows = True
            aliases = tables.member_aliases(members, paths, table)
        for key, value in members.items():
            inner = paths.member(state, key)
            if aliases and (names := aliases.get(key)):
                members[key] = self._cell(value, inner, state, names, table)
            elif table:
                is_row = are_rows and not tables.is_rows(value)
                members[key] = self.value(
                    value, inner, None if is_row else key, table.for_member(key)
                )
            else:
                members[key] = self.value(value, inner, key, None)

    def _list(self, items: list[Any], state: State, name: str | None, table: Table | None) -> None:
        paths = self.paths
        aliases: Aliases = {}
        inner_tables: Iterator[Table | None] = repeat(None)
        if self._finds_tables or self._string_depth:
            is_row = name is None or bool(table and table.is_flat_row(items, name))
            aliases = tables.item_aliases(items, paths, table)
            if is_row:
                cells = tables.cell_aliases(items, paths, table)
                aliases = {i: {*cells.get(i, ()), *aliases.get(i, ())} for i in {*cells, *aliases}}
            outer = table if not is_row or tables.is_rows(items) else None
            inner_table = tables.leading_table(items, paths, outer) or outer
            if tables.is_rows(items) and not (inner_table and inner_table.is_declared):
                inner_tables = tables.table_of_each(items, paths, inner_table)
            else:
                inner_tables = repeat(inner_table)
        inner = paths.item(state)
        for index, item in enumerate(items):
            inner_table = next(inner_tables)
            if aliases and (names := aliases.get(index)):
                items[index] = self._cell(item, inner, state, names, table)
            else:
                items[index] = self.value(item, inner, None, inner_table)

    def _cell(
        self, value: Any, state: State, outer: State, names: Collection[str], table: Table | None
    ) -> Any:
        """Redact a value as if it were also a member of its container under each of `names`."""
        for name in names:
            state |= self.paths.member(outer | (table.state if table else 0), name)
        return self.value(value, state, min(self.paths.names.intersection(names)), None)

    def _string(self, text: str, state: State, name: str | None, table: Table | None) -> str:
        """Redact JSON in a string, re-encoding only on a change. Other text is kept or blanked."""
        may_parse = STARTS_AS_JSON.match(text) and self._string_depth < MAX_DECODINGS
        if may_parse and (documents := self._json.documents(text)):
            # A repeated member hides its first value from paths, but not from a reader.
            unchanged = -1 if self._json.repeats_member else self._changes
            if len(documents) > 1:
                state |= self.paths.item(state)
            elif isinstance(documents[0], dict):
                state = self.paths.value_or_item(state)
            self._string_depth += 1
            self.documents(documents, [state] * len(documents), name, table)
            self._string_depth -= 1
            if self._changes == unchanged:
                return text
            self._changes += 1
            return as_lines(documents)
        if table and table.names and text.startswith("[") and tables.ROWS.fullmatch(name or ""):
            return self._blank(text, 0, name)  # rows that were cut short
        if matched := self._matches_in(text, state):
            self._changes += 1
            self.matched |= matched
            return REDACTED
        return text

    def _matches_in(self, text: str, state: State) -> State:
        """The final bits of the paths whose values may be in this text."""
        if state not in self._labels:
            finals = self._last_names(state)
            self._labels[state] = finals, frozenset(name for name in finals if name is not None)
        finals, names = self._labels[state]
        matched = finals.get(None, 0)
        for name in label_finder(names).find(text) if names and not matched else ():
            matched |= finals[name]
        return matched

    def _last_names(self, state: State) -> dict[str | None, State]:
        return self.paths.last_names(state)


def record_selection(selections: Selections, name: str | None, value: Any) -> None:
    """Record every scalar in a blanked value, since another part may repeat any of them."""
    pending = [(name, value)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict):
            pending += value.items()
        elif isinstance(value, list):
            pending += ((name, item) for item in value)
        else:
            selections.setdefault(name or DOCUMENT, set()).add(msgspec.json.encode(value))


class RepeatRedactor(Redactor):
    """Blanks values that were selected in one part of a result wherever another has them.

    Text may carry the structured data in another shape, and a path that fits one misses the other.
    """

    def __init__(self, selections: Selections) -> None:
        super().__init__(compile_paths(("$..*",)), finds_tables=False)
        self._by_name = selections
        self._unnamed = set().union(*selections.values()) - {b"null", b"true", b"false"}

    def _selects(self, value: Any, name: str | None) -> bool:
        values = self._by_name.get(name) if name else self._unnamed
        is_plain = not isinstance(value, dict | list)
        return bool(values and is_plain and msgspec.json.encode(value) in values)

    def _last_names(self, state: State) -> dict[str | None, State]:
        names = islice(filter(None, self._by_name), MAX_REPEATED_LABELS)
        return {name[:MAX_LABEL_LENGTH].lower(): self.paths.final for name in names}
