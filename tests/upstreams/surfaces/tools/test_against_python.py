"""Random records, edits, deletes and queries, with the answers worked out again in plain Python."""

import json
import random
import re
from collections import defaultdict

import pytest

from tests.support.clients.surfaces import entity, field
from tests.support.processes import eventually

# Each word with the word that it means to a search.
STEMS = {
    "running": "run", "Runs": "run", "café": "cafe", "CAFE": "cafe", "near": "near", "not": "not",
    "boxes": "box", "box": "box", "42": "42", "straße": "strass", "STRASSE": "strass",
}  # fmt: skip
GLUE = [" ", "\n", ", ", " -", '" "', "* ", "' & '", ":", " (", "|", "\u2028", "%", "\\", "_"]
COLOURS = ["red", "RED", "red,blue", "", "o'clock", '"; --', "100%", "Ünï", "a\0b", "x" * 5000]
WHOLE = [0, 1, -1, 7, 2**53 + 1, 2**63 - 1, -(2**63)]
REAL = [0, 0.5, -2.25, 7, 1e15]
# Of another type than the model's, in JSON and in a hash alike.
MISTYPED = {
    "whole": [19.99, "many", 2**63],
    "real": ["1,5", [1]],
    "open": ["yes", 2],
    "labels": [[1]],
}
OWNERS = [f"o{number}" for number in range(6)]

MODEL = [
    entity(
        "Thing",
        "thing:{id}",
        field("title", "str", {"type": "text", "weight": 3}),
        field("code", "str", {"type": "text", "no_stem": True}),
        field("colour", "str", "tag"),
        field("labels", "list[str]", "tag"),
        field("open", "bool", "tag"),
        field("whole", "int", "numeric"),
        field("real", "float", "numeric"),
        field("owner"),
        relationships=[{"name": "owned_by", "target": "Owner", "source_field": "owner"}],
    ),
    entity("Owner", "owner:{id}"),
]


def plain(word):
    return word.casefold().replace("é", "e")


def listed(value):
    return value if isinstance(value, list) else [] if value is None else [value]


def tag(value):
    return str(value).casefold()


def meets(thing, condition):
    value = thing.get(condition["field"])
    if "value" in condition:
        return (tag(condition["value"]) in map(tag, listed(value))) != condition["exclude"]
    low, high = condition.get("min_value", -1e99), condition.get("max_value", 1e99)
    return value is not None and low <= value <= high


def warned_of(answer):
    return set(re.findall(r"The field (\w+)", answer.get("warning", "")))


class World:
    def __init__(self, seed, redis):
        self.chance = random.Random(seed)
        self.redis = redis
        self.things, self.words, self.mistyped = {}, {}, {}
        self.misfits, self.sub_keys = set(), set()
        redis.mset({f"owner:{owner}": "{}" for owner in OWNERS[1:]})

    def some(self, pool, most):
        return self.chance.choices(list(pool), k=self.chance.randint(0, most))

    def sentence(self, words):
        return "".join(self.chance.choice(GLUE) + word for word in words) or "?"

    def edit(self):
        pick = self.chance.choice
        name = f"t{self.chance.randrange(80)}"
        key = f"thing:{name}"
        self.redis.delete(key)
        self.things.pop(key, None)
        self.mistyped.pop(key, None)
        self.misfits.discard(key)
        if self.chance.random() < 0.2:
            sub_key = f"{key}:{pick(['prefs', 'log:1'])}"
            self.redis.set(sub_key, json.dumps(pick([{"id": name, "whole": 1}, {"theme": 1}, 5])))
            self.sub_keys.add(sub_key)
        action = self.chance.random()
        if action < 0.1:
            self.redis.set(key, pick(["[1]", "7", "text"]))
            self.misfits.add(key)
        elif action < 0.8:
            words = {"title": self.some(STEMS, 4), "code": self.some(STEMS, 2)}
            thing = {
                **{name: self.sentence(each) for name, each in words.items()},
                "colour": pick(COLOURS),
                "labels": self.some(COLOURS[:6], 3),
                "open": pick([True, False]),
                "whole": pick(WHOLE),
                "real": pick(REAL),
                "owner": pick(OWNERS),
            }
            thing = {"id": name} | {k: v for k, v in thing.items() if self.chance.random() < 0.85}
            odd = {
                name: pick(MISTYPED[name]) for name in self.some(MISTYPED, int(action > 0.6) + 1)
            }
            odd = odd if self.chance.random() < 0.15 else {}
            self.things[key] = {name: value for name, value in thing.items() if name not in odd}
            self.mistyped[key], thing = odd, thing | odd
            self.words[key] = {name: words[name] if name in thing else [] for name in words}
            if action < 0.3:
                texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in thing.items()}
                self.redis.hset(key, mapping=texts)
            else:
                self.redis.set(key, json.dumps(thing))

    def conditions(self):
        """Arguments, and the keys that they select."""
        pick = self.chance.choice
        arguments = {"tag_conditions": [], "numeric_conditions": []}
        for name in self.some(["colour", "labels", "open"], 2):
            value = pick(["true", "False"] if name == "open" else COLOURS)
            exclude = self.chance.random() < 0.4
            arguments["tag_conditions"].append({"field": name, "value": value, "exclude": exclude})
        for name in self.some(["whole", "real"], 1):
            pool = [*REAL, 10**30, -(10**30), *(WHOLE if name == "whole" else ())]
            bounds = {end: pick(pool) for end in self.some(["min_value", "max_value"], 2)}
            arguments["numeric_conditions"].append({"field": name, **bounds})
        conditions = arguments["tag_conditions"] + arguments["numeric_conditions"]
        things = self.things.items()
        return arguments, {key for key, thing in things if all(meets(thing, c) for c in conditions)}

    def doubts(self, arguments, *measured):
        """The fields that are used, and mistyped in a record that no sound field rules out."""
        conditions = arguments.get("tag_conditions", []) + arguments.get("numeric_conditions", [])
        used = {*measured, *(each["field"] for each in conditions)}
        return {
            name
            for key, odd in self.mistyped.items()
            if all(each["field"] in odd or meets(self.things[key], each) for each in conditions)
            for name in used & odd.keys()
        }

    def text(self):
        """A query, its mode, and the keys that it selects."""
        words, mode = self.some(STEMS, 2), self.chance.choice(["any", "all", "phrase"])

        def holds(key, wanted):
            for name, form in (("title", STEMS.get), ("code", plain)):
                have, want = list(map(form, self.words[key][name])), list(map(form, wanted))
                if any(have[n : n + len(want)] == want for n in range(len(have))):
                    return True
            return False

        terms = [words] if mode == "phrase" else [[word] for word in words]
        combine = any if mode == "any" else all
        keys = {key for key in self.things if words and combine(holds(key, t) for t in terms)}
        return self.sentence(words), mode, keys

    def record_set(self, expand):
        arguments, keys = self.conditions()
        if self.chance.random() < 0.3:
            query, mode, worded = self.text()
            arguments, keys = (
                arguments | {"text_query": query, "text_match_mode": mode},
                keys & worded,
            )
        if not expand:
            return {"entity": "Thing", **arguments}, keys
        owners = {self.things[key].get("owner") for key in keys} & set(OWNERS[1:])
        return {"entity": "Thing", "expand_to": "owned_by", **arguments}, {
            f"owner:{o}" for o in owners
        }


def check_filter(world, surface):
    arguments, keys = world.conditions()
    tool = "filter_thing" if any(arguments.values()) else "list_thing"
    arguments = arguments if tool == "filter_thing" else {}
    expected = [world.things[key] for key in sorted(keys)]
    for name in world.some(["whole", "real"], 1):
        sign = world.chance.choice([1, -1])
        arguments |= {"sort_by": name, "sort_order": "asc" if sign == 1 else "desc"}
        expected.sort(key=lambda thing: (name not in thing, sign * thing.get(name, 0)))
    offset, limit = world.chance.randrange(4), world.chance.choice([1, 5, 100])

    page = surface.ask(tool, **arguments, offset=offset, limit=limit)

    found = [{k: v for k, v in each.items() if k != "_retrieval"} for each in page["results"]]
    stored = [thing | world.mistyped[f"thing:{thing['id']}"] for thing in expected]
    assert found == stored[offset : offset + limit], arguments
    assert warned_of(page) == world.doubts(arguments, arguments.get("sort_by")), arguments
    assert (page["total_count"], page["has_more"]) == (len(keys), offset + limit < len(keys))
    return keys


def check_search(world, surface):
    query, mode, keys = world.text()
    page = surface.ask("search_thing_by_text", query=query, match_mode=mode, limit=100)
    assert sorted(f"thing:{each['id']}" for each in page["results"]) == sorted(keys), (query, mode)
    assert page["total_count"] == len(keys)
    assert "left out" not in page.get("warning", "")  # the index alone had it right
    return keys


def check_figure(world, surface):
    arguments, keys = world.conditions()
    functions = {
        "count": lambda rows: sum(map(bool, rows)),
        "count_distinct": lambda rows: len({tag(v) for row in rows for v in row}),
        "sum": lambda rows: sum(v for row in rows for v in row),
        "min": lambda rows: min((v for row in rows for v in row), default=None),
        "max": lambda rows: max((v for row in rows for v in row), default=None),
        "avg": lambda rows: sum(v) / len(v) if (v := [v for row in rows for v in row]) else None,
    }
    function = world.chance.choice(list(functions))
    counting = function.startswith("count")
    name = world.chance.choice(["colour", "labels", "whole"] if counting else ["whole", "real"])
    name = "real" if function == "avg" else name
    arguments |= {"function": function, "field": name}
    tool = "count_thing" if counting else "summarize_thing"

    def figure(keys):
        value = functions[function]([listed(world.things[key].get(name)) for key in keys])
        return value if name == "whole" else pytest.approx(value)

    assert surface.ask(tool, **arguments)["value"] == figure(keys), arguments
    by, groups = world.chance.choice(["colour", "labels", "open"]), defaultdict(set)
    for key in keys:
        for value in listed(world.things[key].get(by)) or [None]:
            groups[tag(value).replace("\0", "\ufffd")].add(key)
    grouped = surface.ask(tool, **arguments, group_by=by, limit=100)
    assert warned_of(grouped) == world.doubts(arguments, name, by), (arguments, name, by)
    found = grouped["groups"]
    assert len(found) == len(groups)
    assert {tag(each["group_value"]): each["value"] for each in found} == {
        value: figure(members) for value, members in groups.items()
    }, (arguments, by)
    return keys


def check_sets(world, surface):
    expand = world.chance.random() < 0.3
    sets, selected = zip(*(world.record_set(expand) for _ in range(3)), strict=True)
    tool, operation = world.chance.choice(
        [("union", set.union), ("intersect", set.intersection), ("except", set.difference)]
    )
    keys = operation(*selected)
    found = surface.ask(f"{tool}_results", sets=sets, limit=100)
    assert (found["ids"], found["count"]) == (sorted(keys), len(keys)), (tool, sets)
    assert "left out" not in found.get("warning", "")
    return keys


def check_complement(world, surface):
    name = world.chance.choice(["colour", "labels", "open"])
    condition = {
        "field": name,
        "value": world.chance.choice(["true"] if name == "open" else COLOURS),
    }
    included, excluded = (
        surface.ask("count_thing", function="count", tag_conditions=[condition | {"exclude": flag}])
        for flag in (False, True)
    )
    assert included["value"] + excluded["value"] == len(world.things), condition


def check_lookup(world, surface):
    key = world.chance.choice(sorted({*world.things, *world.misfits, *world.sub_keys}))
    found = surface.ask(
        "get_thing_by_id", id=world.chance.choice([key, key.removeprefix("thing:")])
    )
    if key in world.things:
        assert ("warning" in found.pop("_retrieval")) == bool(world.mistyped[key])
        assert found == world.things[key] | world.mistyped[key]
    else:
        assert found is None


def test_every_answer_agrees_with_a_plain_calculation(on_both, surface_on, records):
    world = World(6, records)
    for _ in range(150):
        world.edit()
    surface = surface_on(on_both, *MODEL).wait()
    surface.gateway.change(compression="DISABLED")
    not_empty = 0
    for round_number in range(4):
        for check in [check_filter, check_search, check_figure, check_sets] * 25:
            not_empty += bool(check(world, surface))
        for check in [check_complement, check_lookup, check_lookup] * 5:
            check(world, surface)
        for _ in range(60):
            world.edit()
        # Changes are applied in order, so once this one shows, all the others have.
        records.set(f"owner:marker{round_number}", "{}")
        owners = len(OWNERS) + round_number
        eventually(lambda: surface.ask("count_owner", function="count")["value"] == owners)  # noqa: B023
        surface.wait(
            records=len(world.things) + owners,
            skipped=len(world.misfits),
            subKeys=len(world.sub_keys),
            mistyped=sum(map(bool, world.mistyped.values())),
        )
    assert not_empty > 200
