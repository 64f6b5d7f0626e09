"""Results that hide a value under a name, in random nestings, encodings and shapes."""

import base64
import csv
import io
import json
from urllib.parse import quote, quote_plus

import yaml

from tests.support.servers.upstream import data_result, text_result

NAMES = ["email", "ssn", "card number", "prénom"]
OTHER_NAMES = ["id", "city", "total", "owner", "notes", "payload", "body"]


def filler(random):
    return random.choice([7, 2.5, None, True, "Lyon", "a, b", 'said "hi"', "two\nlines"])


def delimited(header, rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([header, *rows])
    return text.getvalue()


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def records(header, rows):
    return [dict(zip(header, row, strict=True)) for row in rows]


def numbered(rows):
    return [[number, *row] for number, row in enumerate(rows)]


def described(header):
    return [{"name": name, "type": "text"} for name in header]


def columns(rows):
    return list(map(list, zip(*rows, strict=True)))


def pairs(header, rows):
    return [list(pair) for row in rows for pair in zip(header, row, strict=True)]


# Each takes a header and rows.
TABLES = {
    "records": records,
    "one record": lambda h, rows: records(h, rows)[0],
    "columns and rows": lambda h, rows: {"columns": h, "rows": rows},
    "rows before headers": lambda h, rows: {"values": rows, "headers": h},
    "unusual members": lambda h, rows: {"h": h, "r": rows},
    "upper case": lambda h, rows: {"columns": [f"t.{name.upper()}" for name in h], "rows": rows},
    "described fields": lambda h, rows: {"fields": described(h), "data": rows},
    "cursor description": lambda h, rows: {"description": [[n, 25] for n in h], "rows": rows},
    "typed names": lambda h, rows: {"schema": dict.fromkeys(h, "text"), "rows": rows},
    "header in a string": lambda h, rows: {"header": ",".join(h), "rows": rows},
    "schema apart": lambda h, rows: {
        "manifest": {"schema": {"columns": described(h)}},
        "result": {"data_array": rows},
    },
    "wrapped cells": lambda h, rows: {
        "schema": {"fields": described(h)},
        "rows": [{"f": [{"v": cell} for cell in row]} for row in rows],
    },
    "rows by column id": lambda h, rows: {
        "columns": [{"id": f"c{number}", "name": name} for number, name in enumerate(h)],
        "rows": [{f"c{number}": cell for number, cell in enumerate(row)} for row in rows],
    },
    "rows by key": lambda h, rows: {
        "columns": h,
        "rows": {f"r{number}": row for number, row in enumerate(rows)},
    },
    "rows with an index": lambda h, rows: {"columns": h, "rows": numbered(rows)},
    "rows in a string": lambda h, rows: {"columns": h, "rows": json.dumps(rows)},
    "one flat row": lambda h, rows: {"columns": h, "values": rows[0]},
    "parallel lists": lambda h, rows: {"fieldNames": h, "fieldValues": rows[0]},
    "rows named as a header": lambda h, rows: {"columns": h, "column_cells": rows},
    "beside another table": lambda h, rows: {
        "columns": [f"other {name}" for name in h],
        "rows": [[0] * len(h)],
        "sheet": [h, *rows],
    },
    "header row": lambda h, rows: [h, *rows],
    "title and header row": lambda h, rows: [["Report"], h, *rows],
    "wrapped header row": lambda h, rows: [
        {"Data": [{"VarCharValue": cell} for cell in row]} for row in [h, *rows]
    ],
    "header item": lambda h, rows: [{"columns": h}, *rows],
    "by column": lambda h, rows: dict(zip(h, columns(rows), strict=True)),
    "named columns": lambda h, rows: [
        {"name": name, "values": cells} for name, cells in zip(h, columns(rows), strict=True)
    ],
    "transposed": lambda h, rows: columns([h, *rows]),
    "pairs": pairs,
    "named pairs": lambda h, rows: [{"Key": k, "Value": v} for k, v in pairs(h, rows)],
    "table of pairs": lambda h, rows: {"columns": ["key", "value"], "rows": pairs(h, rows)},
    "table of attributes": lambda h, rows: {"cols": ["attribute", "is"], "rows": pairs(h, rows)},
    "capital letters": lambda h, rows: records([name.upper() for name in h], rows),
    "form fields": lambda h, rows: records([f"user[{name}]" for name in h], rows),
    "XML attributes": lambda h, rows: records([f"@{name}" for name in h], rows),
    "XML elements": lambda h, rows: [{"@name": k, "#text": v} for k, v in pairs(h, rows)],
    "column levels": lambda h, rows: records([str((name, "first")) for name in h], rows),
    "series": lambda h, rows: {"name": 0, "index": h, "data": rows[0]},
    "column of records": lambda h, rows: {
        "schema": {"fields": [{"name": "user", "type": "RECORD", "fields": described(h)}]},
        "rows": [{"f": [{"v": {"f": [{"v": cell} for cell in row]}}]} for row in rows],
    },
    "rows of cells": lambda h, rows: {
        "columns": [{"id": number, "title": name} for number, name in enumerate(h)],
        "rows": [{"id": 1, "cells": [{"value": cell} for cell in row]} for row in rows],
    },
    "header far down": lambda h, rows: [["Report"], *[[]] * 6, h, *rows],
    "second table in a sheet": lambda h, rows: [*[[1, 2]] * 6, [None, None], h, *rows],
    "numbered rows": lambda h, rows: [
        {"row": number, "values": row} for number, row in enumerate([h, *rows])
    ],
    "formatted cells": lambda h, rows: [
        {"values": [{"formattedValue": cell, "note": ""} for cell in row]} for row in [h, *rows]
    ],
    "lettered columns": lambda h, rows: records("ABCD"[: len(h)], [h, *rows]),
    "addressed cells": lambda h, rows: [
        {"row": number, "column": column, "value": cell}
        for number, row in enumerate([h, *rows])
        for column, cell in enumerate(row)
    ],
    "described pairs": lambda h, rows: [
        {"field": {"name": k}, "text": v} for k, v in pairs(h, rows)
    ],
    "changes": lambda h, rows: [{"field": k, "toString": v} for k, v in pairs(h, rows)],
    "validation errors": lambda h, rows: [
        {"loc": ["body", k], "input": v} for k, v in pairs(h, rows)
    ],
    "dump": lambda h, rows: f"COPY t ({', '.join(h)}) FROM stdin;\n{rows}",
    "boxed": lambda h, rows: markdown(h, rows).replace("|", "┃"),
    "dotted names": lambda h, rows: records([f"user.{name}" for name in h], rows),
    "CSV": lambda h, rows: delimited(h, rows, ","),
    "TSV": lambda h, rows: delimited(h, rows, "\t"),
    "CSV in lines": lambda h, rows: delimited(["n", *h], numbered(rows), ";").splitlines(),
    "Markdown": markdown,
    "aligned": lambda h, rows: "\n".join("".join(f"{c!s:24}" for c in row) for row in [h, *rows]),
    "labels": lambda h, rows: ", ".join(f"**{k}**: {v}" for k, v in pairs(h, rows)),
    "query": lambda h, rows: "&".join(f"{quote(k)}={quote(str(v))}" for k, v in pairs(h, rows)),
    "XML": lambda h, rows: "".join(f'<f name="{k}">{v}</f>' for k, v in pairs(h, rows)),
}


def escaped(value):
    text = json.dumps(value)
    return text.replace('"email"', r'"\u0065mail"').replace('"ssn"', r'"s\u0073n"')


ENCODINGS = {
    "JSON": json.dumps,
    "indented": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    "NaN": lambda value: json.dumps([value, float("nan"), float("-inf")]),
    "JSON Lines": lambda value: f'{{"id": 1}}\n{json.dumps(value)}\n',
    "cut short": lambda value: json.dumps([value, "more"])[:-4],
    "twice": lambda value: json.dumps(json.dumps(value)),
    "byte order mark": lambda value: f"\ufeff{json.dumps(value)}",
    "escaped names": escaped,
    "escaped and cut short": lambda value: f"[{escaped(value)}, ",
    "repeated member": lambda value: f'{{"a": {json.dumps(value)}, "a": 1}}',
    "half an emoji": lambda value: json.dumps([value, "\ud83d"]),
    "prose around": lambda value: f"Found this: {json.dumps(value)} (1 of 1)",
    "fenced": lambda value: f"```json\n{json.dumps(value, indent=1)}\n```",
    "repr": lambda value: repr([value]),
    "YAML": lambda value: yaml.safe_dump({"found": value}, allow_unicode=True, width=10**6),
    "percent": lambda value: quote(json.dumps(value)),
    "form": lambda value: f"payload={quote_plus(json.dumps(value))}",
    "base64": lambda value: base64.encodebytes(json.dumps(value).encode()).decode(),
}


def parts(*values):
    return [{"type": "text", "text": json.dumps(value)} for value in values]


def embedded(**members):
    return {"content": [{"type": "resource", "resource": {"uri": "file:///a", **members}}]}


RESULTS = {
    "structure and text": lambda value: data_result({"found": value}),
    "text": lambda value: text_result(value if isinstance(value, str) else json.dumps(value)),
    "wrapped": lambda value: {"content": parts(value), "structuredContent": {"result": value}},
    "a part for each item": lambda value: {"content": parts({"id": 1}, {"found": value})},
    "text that differs": lambda value: {"content": parts([value]), "structuredContent": {"n": 1}},
    "error": lambda value: {"content": parts({"found": value}), "isError": True},
    "resource": lambda value: embedded(text=json.dumps([value])),
    "blob": lambda value: embedded(blob=ENCODINGS["base64"](value)),
    "URI": lambda value: embedded(text="{}", uri=f"data:,{ENCODINGS['percent'](value)}"),
    "link": lambda value: {
        "content": [{"type": "resource_link", "uri": "file:///a", "name": json.dumps(value)}]
    },
    "annotations": lambda value: {"content": [parts({})[0] | {"annotations": {"found": value}}]},
    "metadata": lambda value: {"content": parts({}), "_meta": {"found": value}},
    "odd flag": lambda value: {"content": parts({}), "isError": {"found": value}},
}


def planted(random, secret):
    """A result with the secret under one of NAMES, and how it was made."""
    header = random.sample(OTHER_NAMES, random.randrange(4))
    column = random.randint(0, len(header))
    rows = [[filler(random) for _ in header] for _ in range(random.randint(1, 3))]
    for row in rows:
        row.insert(column, secret)
    header.insert(column, random.choice(NAMES))
    recipe = [random.choice(list(TABLES))]
    value = TABLES[recipe[0]](header, rows)
    for _ in range(random.randrange(5)):
        recipe.append(random.choice(["object", "list", random.choice(list(ENCODINGS))]))
        if recipe[-1] == "object":
            value = {"kept": filler(random), random.choice(OTHER_NAMES): value}
        elif recipe[-1] == "list":
            value = [filler(random), value]
        else:
            value = ENCODINGS[recipe[-1]](value)
    recipe.append(random.choice([*RESULTS, *["structure and text"] * len(RESULTS)]))
    return RESULTS[recipe[-1]](value), recipe


def spellings(secret):
    """The secret, and the middle of what up to four rounds of base64 make of it at any offset."""
    found = latest = {secret.encode()}
    for _ in range(4):
        latest = {base64.b64encode(b"." * n + one)[4:-4] for one in latest for n in range(3)}
        found = found | latest
    return {one[start : start + 12].decode() for one in found for start in (0, len(one) - 12)}
