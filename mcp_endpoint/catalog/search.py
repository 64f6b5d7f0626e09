"""Ranking tools against a query by their words."""

import math
import re
import threading
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import msgspec
import Stemmer  # type: ignore[import-not-found]

from upstreams.protocol.tool_definitions import Definition

MAX_RESULTS = 100

# BM25's saturation and length normalisation.
K1 = 1.2
B = 0.5
# What a word scores in each field, before its IDF: a floor for being there, plus a share of
# its BM25 weight (0 to 1). Text and parameters together stay below the floor of a name.
NAME = (1.0, 0.2)
TEXT = (0.3, 0.4)
PARAMETERS = (0.15, 0.15)
# "on" and "off" tell `turn_on` from `turn_off`, though neither makes a match.
STOP_WORD_IN_NAME = 0.01
EXACT_NAME = 1e6
# Only so much of a text is indexed.
MAX_TEXT = 4000

STOP_WORDS = frozenset(
    """a about an and any are as at be been but by can could did do does for from had has have
    he her his how i if in into is it its m me my of on or our please s she should so some t than
    that the their them then there these they this those to us want was we were what when where
    which who whose why will with would you your""".split()  # noqa: SIM905
)

_CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\U00020000-\U0002ffff"
# Combining marks belong to their word, though `\w` leaves them out.
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff\u0e31-\u0e4e"
_RUN = re.compile(rf"[{_CJK}]+|(?:[^\W_{_CJK}]|[{_MARKS}])+")
_IS_CJK = re.compile(f"[{_CJK}]").match
_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")

# Tool numbers, and a score for each.
Postings = tuple[Sequence[int], Sequence[float]]
NO_POSTINGS: Postings = ((), ())

_stemmer = Stemmer.Stemmer("english", 0)
_stemmer_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class Document:
    name: str
    original_name: str
    # The title and the description.
    text: str
    # The names and descriptions of the parameters.
    parameters: str

    @classmethod
    def of(cls, name: str, tool: Definition) -> "Document":
        titles = {tool.title, (tool.annotations or {}).get("title")}
        texts = [*sorted(title for title in titles if isinstance(title, str)), tool.description]
        properties = msgspec.json.decode(tool.input_schema).get("properties", {})
        parameters = (
            f"{key} {schema.get('description', '') if isinstance(schema, dict) else ''}"
            for key, schema in properties.items()
        )
        return cls(name, tool.name, " ".join(filter(None, texts)), " ".join(parameters))


@dataclass(frozen=True, slots=True)
class Ranking:
    names: list[str]
    matched: int


class SearchIndex:
    """Immutable once built. Building takes a while for thousands of tools: use a thread."""

    def __init__(self, documents: Iterable[Document]) -> None:
        # Numbered in name order, which then settles ties.
        documents = sorted(documents, key=lambda document: document.name)
        self._names = [document.name for document in documents]
        self._numbers = {name: number for number, name in enumerate(self._names)}
        self._exact_matches: dict[str, list[tuple[int, float]]] = defaultdict(list)
        for number, document in enumerate(documents):
            self._exact_matches[document.original_name.casefold()].append((number, EXACT_NAME))
            self._exact_matches[document.name.casefold()].append((number, 2 * EXACT_NAME))

        names = _weigh([[*{*_words(d.name), *_words(d.original_name)}] for d in documents], *NAME)
        texts = _weigh([_words(document.text) for document in documents], *TEXT)
        parameters = _weigh([_words(document.parameters) for document in documents], *PARAMETERS)
        # Per word: the tools that it matches, and those that it only boosts if they match anyway.
        self._matches: dict[str, Postings] = {}
        self._boosts: dict[str, Postings] = {}
        self._stop_word_boosts = {
            word: _postings(names[word], STOP_WORD_IN_NAME) for word in STOP_WORDS
        }
        for word in {*names, *texts, *parameters}:
            weights = texts.pop(word, {})
            for number, weight in names.pop(word, {}).items():
                weights[number] = weights.get(number, 0) + weight
            boosts = parameters.pop(word, {})
            frequency = len(weights.keys() | boosts.keys())
            idf = math.log(1 + (len(documents) - frequency + 0.5) / (frequency + 0.5))
            self._matches[word] = _postings(weights, idf)
            self._boosts[word] = _postings(boosts, idf)

    def search(self, query: str, visible: Container[str] | None = None) -> Ranking:
        """The best matches among the tools named in `visible`, or among all."""
        names = self._names
        if query == "*":
            found = names if visible is None else [name for name in names if name in visible]
            return Ranking(found[:MAX_RESULTS], len(found))
        scores = self._scores(query)
        if visible is not None:
            scores = {number: score for number, score in scores.items() if names[number] in visible}
        best = sorted(sorted(scores), key=scores.__getitem__, reverse=True)[:MAX_RESULTS]
        return Ranking([names[number] for number in best], len(scores))

    def cost(self, query: str) -> int:
        """How many postings a search reads."""
        tables = (self._matches, self._boosts, self._stop_word_boosts)
        words = set(_words(query))
        return sum(len(table.get(word, NO_POSTINGS)[0]) for table in tables for word in words)

    def _scores(self, query: str) -> dict[int, float]:
        counts = Counter(_words(query))
        words = [word for word in counts if word not in STOP_WORDS] or list(counts)
        scores: dict[int, float] = {}
        get = scores.get
        for word in words:
            emphasis = math.sqrt(counts[word])
            for number, score in zip(*self._matches.get(word, NO_POSTINGS), strict=True):
                scores[number] = get(number, 0.0) + score * emphasis
        for word in counts:
            boosts = self._stop_word_boosts.get(word) or self._boosts.get(word, NO_POSTINGS)
            for number, score in zip(*boosts, strict=True):
                if number in scores:
                    scores[number] += score
        scores.update(self._exact_matches.get(query.casefold(), ()))
        if query in self._numbers:
            scores[self._numbers[query]] = 3 * EXACT_NAME
        return scores


def _postings(weights: dict[int, float], factor: float) -> Postings:
    return array("I", weights), array("f", [factor * weight for weight in weights.values()])


def _weigh(texts: list[list[str]], floor: float, share: float) -> dict[str, dict[int, float]]:
    """For each word, what it scores in each text that has it."""
    average = sum(map(len, texts)) / max(len(texts), 1) or 1
    weights: dict[str, dict[int, float]] = defaultdict(dict)
    for number, words in enumerate(texts):
        damping = K1 * (1 - B + B * len(words) / average)
        for word, count in Counter(words).items():
            weights[word][number] = floor + share * count / (count + damping)
    return weights


def _words(text: str) -> list[str]:
    runs = _RUN.findall(unicodedata.normalize("NFKC", text[:MAX_TEXT]))
    return [word for run in runs for word in _run_words(run)]


@lru_cache(maxsize=8192)
def _run_words(run: str) -> tuple[str, ...]:
    if _IS_CJK(run):
        return tuple(run[start : start + 2] for start in range(max(len(run) - 1, 1)))
    humps = _CAMEL_HUMP.split(run)
    # "GitHub" is to be found as "github" too.
    words = [word.casefold() for word in ([*humps, run] if len(humps) > 1 else humps)]
    with _stemmer_lock:
        return tuple(word if word in STOP_WORDS else _stemmer.stemWord(word) for word in words)
