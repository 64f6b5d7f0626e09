"""Finds the names of values that JSON does not hold as members: cells of tables, and pairs.

Where a shape can be read in two ways, its values get the names of both readings.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from upstreams.redaction.paths import Paths, State

# By a member's name or an item's index, the other names that its value goes by.
Aliases = Mapping[Any, Collection[str]]

MAX_HEADER_DEPTH = 3  # as in manifest.schema.columns
MAX_HEADER_POSITION = 5  # among the items of a list
MAX_LABELS_IN_COLUMN = 8

# What members are commonly called.
HEADER = re.compile(
    r"col(umn|s)|field|head|schema|meta|manifest|rowtype|^(keys|names|vars|index)$", re.I
)
HEADER_IN_TEXT = re.compile(r"columns|cols|fields|headers?", re.I)
ROWS = re.compile(r"\w*(rows?|values?|data)|cells|records?|results?|items|tuples?|f|c", re.I)
LABEL = re.compile(
    r"name$|^(key|field|col|column|label|title|header|text|id|formattedvalue)$", re.I
)
VALUE = re.compile(r"value|^(v|val|data|cells|answers?|old|new|before|after)$", re.I)
# These hold a value only beside a member that is sure to hold a name.
WEAK_VALUE = re.compile(r"#?text|content|input|(from|to)(string)?", re.I)
KEY = re.compile(r"@?(name|key)|field|column|attribute|property|label|loc", re.I)
CELLS = re.compile(r"(values|cells|data)$", re.I)
# A spreadsheet's own names for columns, above the row that has the real ones.
PLACEHOLDER = re.compile(r"[A-Z]{1,2}|\D*\d+|")
# The same as the members of a row, which libraries make up when they are told of no header.
COLUMN_KEY = re.compile(r"[A-Z]{1,2}|__EMPTY|(Unnamed: |__EMPTY_|column_?|field|_c)?\d+")
DELIMITER = re.compile(r"[,;|\t\n]")


@dataclass
class Table:
    """The columns that apply to the rows in some part of a document."""

    paths: Paths
    state: State = 0  # of what holds the table, since a path may treat that as the list of rows
    is_declared: bool = False  # by a header that lies apart from the rows
    width: int = 0
    names: set[str] = field(default_factory=set)  # of the paths, in any column
    columns: dict[Any, set[str]] = field(default_factory=lambda: defaultdict(set))
    value_columns: set[int] = field(default_factory=set)
    headers: dict[int, Any] = field(default_factory=dict)  # by identity

    def add_header(self, header: Any, cells: list[Any]) -> None:
        self.width = max(self.width, len(cells))
        for index, cell in enumerate(cells):
            labels = labels_of(cell)
            if any(map(VALUE.search, labels)):
                self.value_columns.add(index)
            if any(map(KEY.fullmatch, labels)):
                self.value_columns.add(index + 1)
            for label in labels:
                if names := self.paths.names_for(label):
                    self.names.update(names)
                    self.headers[id(header)] = header
                    for key in (index, str(index), *(one for one in labels if one != label)):
                        column = self.columns[key]
                        column.update(names, [label] if len(column) < MAX_LABELS_IN_COLUMN else [])
            for label in nested_labels(cell):
                if names := self.paths.names_for(label):
                    self.names.update(names)
                    self.headers[id(header)] = header
                    self.columns[index].update(names, [label])

    def for_member(self, name: str) -> "Table":
        """The table within a member. Unless its name says rows, it may have its own header."""
        return (
            replace(self, is_declared=False)
            if self.is_declared and not ROWS.fullmatch(name)
            else self
        )

    def is_flat_row(self, items: list[Any], name: str) -> bool:
        """Whether a member that is named like rows holds the cells of a single row."""
        return bool(ROWS.fullmatch(name)) and all(
            any(map(VALUE.search, item)) and not (self.is_record(item) or cells_of(item))
            if isinstance(item, dict)
            else not isinstance(item, list)
            for item in items
        )

    def is_record(self, members: dict[str, Any]) -> bool:
        return not self.names.isdisjoint(members)


def labels_of(cell: Any) -> list[str]:
    """A header's cell is a name, an object that describes a column, or a list led by a name."""
    if isinstance(cell, dict):
        labels = [value for key, value in cell.items() if len(cell) == 1 or LABEL.search(key)]
    else:
        labels = cell[:1] if isinstance(cell, list) else [cell]
    return [label for label in labels[:MAX_LABELS_IN_COLUMN] if isinstance(label, str)]


def nested_labels(cell: Any) -> Iterator[str]:
    """The labels of the fields in a column of records, such as `owner.email`."""
    if isinstance(cell, dict) and isinstance(fields := cell.get("fields"), list):
        for inner in fields:
            for label in (*labels_of(inner), *nested_labels(inner)):
                yield f"{cell.get('name')}.{label}"


def names_among(cells: list[Any], paths: Paths) -> set[str]:
    return {name for cell in cells for label in labels_of(cell) for name in paths.names_for(label)}


def cells_of(row: dict[str, Any]) -> list[Any] | None:
    """The cells of a row that is an object, such as {"row": 1, "values": [...]}."""
    lists = (value for name, value in row.items() if isinstance(value, list) and CELLS.search(name))
    return next(lists, None)


def is_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], list)


def declared_table(members: dict[str, Any], state: State, paths: Paths) -> Table | None:
    """The table that an object's header members describe."""
    widths = {len(value[0]) for value in members.values() if is_rows(value)}
    table = None
    for header, cells, is_named in headers_in(members, bool(widths)):
        fits = len(cells) in widths
        nested = [label for cell in cells for label in nested_labels(cell)] if is_named else []
        if (is_named or fits) if names_among(cells + nested, paths) else (is_named and fits):
            table = table or Table(paths, paths.value_or_item(state))
            table.add_header(header, cells)
            labels = (label for cell in cells for label in labels_of(cell))
            table.is_declared |= not all(map(PLACEHOLDER.fullmatch, labels))
    return table


def headers_in(
    members: dict[str, Any], has_rows: bool, depth: int = 1
) -> Iterator[tuple[Any, list[Any], bool]]:
    """Each member that may be a header, its cells, and whether its name says that it is one."""
    for name, value in members.items():
        if isinstance(value, list):
            is_named = bool(HEADER.search(name)) or (name == "description" and is_rows(value))
            if is_named or (has_rows and not is_rows(value) and not ROWS.fullmatch(name)):
                yield value, value, is_named
        elif isinstance(value, str) and HEADER_IN_TEXT.fullmatch(name):
            yield value, [cell.strip(" \"'[]") for cell in DELIMITER.split(value)], True
        elif isinstance(value, dict) and HEADER.search(name):
            yield value, list(value), False
            if depth < MAX_HEADER_DEPTH:
                yield from headers_in(value, False, depth + 1)


def leading_table(items: list[Any], paths: Paths, outer: Table | None) -> Table | None:
    """The table that one of a list's first items is the header of."""
    for item in items[:MAX_HEADER_POSITION]:
        if isinstance(item, dict):
            has_rows = any(ROWS.fullmatch(name) or is_rows(item[name]) for name in item)
            if not has_rows and (table := declared_table(item, 0, paths)):
                return table
            if not (outer and outer.names) and (table := lettered_table(item, paths)):
                return table
            item = next(iter(item.values())) if len(item) == 1 else cells_of(item)
        if not isinstance(item, list) or (outer and outer.is_declared):
            continue
        if names_among([cell for cell in item if not isinstance(cell, list)], paths):
            table = Table(paths)
            if outer:
                table.state, table.width, table.names = outer.state, outer.width, set(outer.names)
                table.columns.update({i: set(outer.columns.get(i, ())) for i in range(len(item))})
            table.add_header(item, item)
            first_column = (row[0] for row in items if isinstance(row, list) and row)
            if paths.names_for(item[0]) and all(map(could_be_name, first_column)):
                table.headers.clear()  # it may as well be the first of some pairs
            return table
    return None


def lettered_table(row: dict[str, Any], paths: Paths) -> Table | None:
    """The table whose header is a row such as {"A": "id", "B": "email"}."""
    table = None
    for key, label in row.items():
        if (names := paths.names_for(label)) and COLUMN_KEY.fullmatch(key):
            table = table or Table(paths, headers={id(row): row})
            table.names.update(names)
            table.columns[key].update(names)
    return table


def table_of_each(rows: list[Any], paths: Paths, table: Table | None) -> Iterator[Table | None]:
    """Yield each row's table. A sheet may have more headers, each below a title or a gap.

    Earlier columns stay hidden, since such a row may only look like a header.
    """
    above = None
    for row in rows:
        filled = [cell for cell in row if cell not in (None, "")] if isinstance(row, list) else []
        is_header = above is not None and above < len(filled) and all(map(could_be_name, filled))
        if is_header and names_among(filled, paths) and not (table and id(row) in table.headers):
            table = table or Table(paths)
            may_hold_values = bool(table.names or paths.names_for(filled[0]))
            table.add_header(row, row)
            if may_hold_values:
                del table.headers[id(row)]
        above = len(filled)
        yield table


def could_be_name(value: Any) -> bool:
    return isinstance(value, str) and "@" not in value[1:] and not value[:1].isdigit()


def member_aliases(members: dict[str, Any], paths: Paths, table: Table | None) -> Aliases:
    aliases: dict[Any, set[str]] = defaultdict(set)
    found = {key: names for key in members if (names := names_in(key, members[key], paths))}
    if found:
        every_name = {name for names in found.values() for name in names}
        sure_names = {name for key in found if KEY.fullmatch(key) for name in found[key]}
        for key in members:
            if VALUE.search(key) and found.keys() != {key}:
                aliases[key] |= every_name
            elif WEAK_VALUE.fullmatch(key):
                aliases[key] |= sure_names
    for key, value in members.items() if table and table.names else ():
        assert table
        aliases[key] |= table.columns.get(key, set())
        if isinstance(value, str) and ROWS.fullmatch(key) and is_delimited(value):
            aliases[key] |= table.names
    return aliases


def names_in(key: str, value: Any, paths: Paths) -> Collection[str]:
    """The names that a member gives: "email", {"name": "email"} or ["body", "email"]."""
    if isinstance(value, str):
        return paths.names_for(value)
    if isinstance(value, dict | list) and KEY.fullmatch(key):
        return names_among(value[-1:] if isinstance(value, list) else [value], paths)
    return ()


def is_delimited(value: Any) -> bool:
    return isinstance(value, str) and not value.startswith("[") and bool(DELIMITER.search(value))


def cell_aliases(row: list[Any], paths: Paths, table: Table | None) -> Aliases:
    """Name the cells of a row: a list within a list, or a table's only row."""
    aliases: dict[Any, set[str]] = defaultdict(set)
    if table and table.names:
        # Nothing says which cell is which in a longer row, or in lines of text.
        if len(row) > table.width or all(map(is_delimited, row)):
            return dict.fromkeys(range(len(row)), table.names)
        for index in range(len(row)):
            aliases[index] |= table.columns.get(index, set())
    if table and table.is_declared and len(row) == table.width:
        names = names_among(row, paths) if table.value_columns else set()
        for index in table.value_columns:
            aliases[index] |= names
    else:
        for index in range(1, len(row)):
            aliases[index].update(paths.names_for(row[0]), paths.names_for(row[index - 1]))
    return aliases


def addressed_cell_aliases(cells: list[Any], paths: Paths) -> Aliases:
    """Name the cells of a sheet sent as objects like {"row": 1, "column": 2, "value": "email"}."""
    columns: dict[str, set[str]] = defaultdict(set)
    aliases = {}
    for index, cell in enumerate(cells):
        if isinstance(cell, dict):
            column = columns[str(cell.get("column", cell.get("col")))]
            aliases[index] = set(column)
            column.update(paths.names_for(cell.get("value")))
    return aliases


def item_aliases(items: list[Any], paths: Paths, table: Table | None) -> Aliases:
    """Name the items of a list of columns, of text lines, or of alternating names and values."""
    if table and len(items) == table.width and all(isinstance(item, list) for item in items):
        lengths = set(map(len, items))
        return table.columns if len(lengths) == 1 and table.width not in lengths else {}
    if items and isinstance(items[0], dict) and items[0].keys() >= {"row", "value"}:
        return addressed_cell_aliases(items, paths)
    for index, line in enumerate(items[:MAX_HEADER_POSITION]):
        cells = DELIMITER.split(line) if is_delimited(line) and ", " not in line else []
        if names := names_among([cell.strip('" ') for cell in cells], paths):
            return dict.fromkeys(range(index + 1, len(items)), names)
    return {
        index: named
        for index in range(1, 0 if table else len(items), 2)
        if (named := paths.names_for(items[index - 1])) and not could_be_name(items[index])
    }
