"""RFC 9535 queries: parsed by jsonpath-rfc9535, then compiled to closures over plain values.

The library's own evaluator passes the compliance suite, but misses the speed target of 3x
`json.loads` for a filter on 8 MiB: it builds a located node for every value that it visits, and
takes 3x to 10x, the more the shorter the rows. This one takes 0.2x to 0.5x. The library also rounds
64-bit ids in a comparison, takes `[1]` to equal `[true]`, and backtracks on regular expressions.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import jsonpath_rfc9535
import re2
from jsonpath_rfc9535 import filter_expressions as expressions
from jsonpath_rfc9535 import selectors
from jsonpath_rfc9535.query import JSONPathQuery
from jsonpath_rfc9535.segments import JSONPathChildSegment, JSONPathSegment

from handles.errors import HandleError, invalid

# What a path gives where there is no such member; unlike null, it is not a JSON value.
NOTHING: Any = object()

Step = Callable[[list[Any]], list[Any]]
Getter = Callable[[Any], Any]
Test = Callable[[Any], bool]


def select(path: str, root: Any) -> list[Any]:
    """The values that `path` selects, in order."""
    return _Compiler(root).query(parse(path))([root])


def parse(path: str) -> JSONPathQuery:
    try:
        return jsonpath_rfc9535.compile(path)
    except (jsonpath_rfc9535.JSONPathError, ValueError, OverflowError) as error:
        raise invalid(
            f"jsonpath is not valid RFC 9535: {error}. "
            "Examples: $.items[*].id, $.items[?@.state=='open' && @.comments>3]"
        ) from error


def path_keys(query: JSONPathQuery) -> list[str | int]:
    """The names and indexes of a query that selects at most one value."""
    steps: list[Any] = [_selectors(segment)[0] for segment in query.segments]
    return [s.name if isinstance(s, selectors.NameSelector) else s.index for s in steps]


def getter(keys: Sequence[str | int]) -> Getter:
    """A function that follows `keys` down from a value, to another or to NOTHING."""
    if not keys:
        return lambda value: value
    key: Any = keys[0]

    def member(value: Any) -> Any:
        return value.get(key, NOTHING) if type(value) is dict else NOTHING

    def element(value: Any) -> Any:
        return value[key] if type(value) is list and -len(value) <= key < len(value) else NOTHING

    first = member if isinstance(key, str) else element
    if len(keys) == 1:
        return first
    rest = getter(keys[1:])
    return lambda value: rest(first(value))


def _selectors(segment: JSONPathSegment) -> Sequence[selectors.JSONPathSelector]:
    if not isinstance(segment, JSONPathChildSegment):
        raise invalid(
            "jsonpath may not use the descendant segment '..'. "
            "Spell the path out, as in $.items[*].user.login"
        )
    return segment.selectors


def _children(value: Any) -> Iterable[Any]:
    if type(value) is list:
        return value
    return value.values() if type(value) is dict else ()


class _Compiler:
    def __init__(self, root: Any) -> None:
        self.root = root

    def query(self, query: JSONPathQuery) -> Step:
        steps = [self.segment(segment) for segment in query.segments]

        def run(values: list[Any]) -> list[Any]:
            for step in steps:
                values = step(values)
            return values

        return run

    def segment(self, segment: JSONPathSegment) -> Step:
        steps = [self.selector(selector) for selector in _selectors(segment)]
        if len(steps) == 1:
            return steps[0]
        return lambda values: [
            found for value in values for step in steps for found in step([value])
        ]

    def selector(self, selector: selectors.JSONPathSelector) -> Step:
        match selector:
            case selectors.NameSelector(name=name):
                return lambda values: [v[name] for v in values if type(v) is dict and name in v]
            case selectors.IndexSelector(index=index):
                get = getter([index])
                return lambda values: [found for found in map(get, values) if found is not NOTHING]
            case selectors.SliceSelector(slice=part) if part.step == 0:
                return lambda values: []
            case selectors.SliceSelector(slice=part):
                return lambda values: [e for v in values if type(v) is list for e in v[part]]
            case selectors.FilterSelector(expression=expression):
                test = self.test(expression)
                return lambda values: [c for v in values for c in _children(v) if test(c)]
            case _:
                return lambda values: [c for v in values for c in _children(v)]

    def test(self, expression: expressions.Expression) -> Test:
        match expression:
            case expressions.FilterExpression(expression=inner):
                return self.test(inner)
            case expressions.PrefixExpression(right=inner):
                negated = self.test(inner)
                return lambda current: not negated(current)
            case expressions.LogicalExpression(operator=operator):
                first, second = self.test(expression.left), self.test(expression.right)
                if operator == "&&":
                    return lambda current: first(current) and second(current)
                return lambda current: first(current) or second(current)
            case expressions.ComparisonExpression():
                return self.comparison(expression)
            case expressions.FunctionExtension(name="match" | "search"):
                return self.regex_test(expression)
            case _:
                nodes = self.nodes(expression)
                return lambda current: bool(nodes(current))

    def comparison(self, expression: expressions.ComparisonExpression) -> Test:
        compare = COMPARISONS[expression.operator]
        left, right = self.value(expression.left), self.value(expression.right)
        if isinstance(expression.right, expressions.FilterExpressionLiteral):
            constant = right(None)
            return lambda current: compare(left(current), constant)
        return lambda current: compare(left(current), right(current))

    def regex_test(self, call: expressions.FunctionExtension) -> Test:
        subject, pattern = (self.value(argument) for argument in call.args)
        whole = call.name == "match"
        if isinstance(call.args[1], expressions.StringLiteral):
            _regex(call.args[1].value, whole)  # A typing mistake should not pass for "no match".

        def test(current: Any) -> bool:
            text, source = subject(current), pattern(current)
            if type(text) is not str or type(source) is not str:
                return False
            try:
                return _regex(source, whole)(text.encode()) is not None
            except HandleError:
                return False

        return test

    def value(self, expression: expressions.Expression) -> Getter:
        match expression:
            case expressions.FilterExpressionLiteral():
                constant = _literal(expression)
                return lambda current: constant
            case expressions.RelativeFilterQuery(query=query) if query.singular_query():
                return getter(path_keys(query))
            case expressions.RootFilterQuery(query=query) if query.singular_query():
                found = getter(path_keys(query))(self.root)
                return lambda current: found
            case expressions.FunctionExtension(name="length", args=[argument]):
                get = self.value(argument)
                return lambda c: len(v) if type(v := get(c)) in (str, list, dict) else NOTHING
            case expressions.FunctionExtension(name="count", args=[argument]):
                nodes = self.nodes(argument)
                return lambda current: len(nodes(current))
            case expressions.FunctionExtension(name="value", args=[argument]):
                nodes = self.nodes(argument)
                return lambda current: v[0] if len(v := nodes(current)) == 1 else NOTHING
        raise invalid(f"jsonpath is not valid RFC 9535: {expression} cannot be compared")

    def nodes(self, expression: expressions.Expression) -> Callable[[Any], list[Any]]:
        if not isinstance(expression, expressions.FilterQuery):
            raise invalid(f"jsonpath is not valid RFC 9535: {expression} must be compared")
        run = self.query(expression.query)
        if isinstance(expression, expressions.RootFilterQuery):
            return lambda current: run([self.root])
        return lambda current: run([current])


def _literal(literal: expressions.FilterExpressionLiteral[Any]) -> Any:
    # The parser reads integers through a float, which rounds 64-bit ids.
    if isinstance(literal, expressions.IntegerLiteral) and "e" not in literal.token.value.lower():
        return int(literal.token.value)
    return literal.value


def _equal(left: Any, right: Any) -> bool:
    """As Python's `==`, except that true is not 1 and false is not 0, at any depth."""
    if left != right:
        return False
    if type(left) is list:
        return all(map(_equal, left, right))
    if type(left) is dict:
        return all(_equal(value, right[name]) for name, value in left.items())
    return (type(left) is bool) == (type(right) is bool)


_ORDERED = {(str, str), (int, int), (int, float), (float, int), (float, float)}


def _less(left: Any, right: Any) -> bool:
    return (type(left), type(right)) in _ORDERED and left < right


COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": _equal,
    "!=": lambda left, right: not _equal(left, right),
    "<": _less,
    ">": lambda left, right: _less(right, left),
    "<=": lambda left, right: _less(left, right) or _equal(left, right),
    ">=": lambda left, right: _less(right, left) or _equal(left, right),
}

_ESCAPE_CLASS_OR_DOT = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\.", re.DOTALL)


@lru_cache(maxsize=64)
def _regex(pattern: str, whole: bool) -> Callable[[bytes], object]:
    # The RFC's dot excludes both line ends; RE2's excludes only \n.
    source = _ESCAPE_CLASS_OR_DOT.sub(lambda m: r"[^\n\r]" if m[0] == "." else m[0], pattern)
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        compiled = re2.compile(source.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise invalid(f"The regular expression in jsonpath cannot be used: {reason}") from error
    matcher: Callable[[bytes], object] = compiled.fullmatch if whole else compiled.search
    return matcher
