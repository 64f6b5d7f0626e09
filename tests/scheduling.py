"""A pytest plugin that divides the tests among the workers of `--dist loadgroup`.

Files that need the same costly deployment run on one worker, so that it starts once and only one
copy runs idle afterwards. Any other file is a group by itself. Long groups are handed out first.
"""

import gc
from collections import defaultdict

import pytest

# A file belongs to the first group whose fixtures it uses.
SHARED_FIXTURES = {
    "surfaces": {"on_both", "on_sqlite", "on_postgresql"},
    "signin": {"signin_replicas"},
    "replicas": {"replicas"},
    "repos": {"watcher"},
    "database": {"db", "transactional_db"},
}
# Short files come last, so that all workers finish together.
SLOW_PATHS = (
    "tests/upgrades/",
    "tests/e2e/",
    "tests/gateway_project/",
    "tests/repocontext/hotviews/",
    "tests/gateways/console/",
    "tests/upstreams/mcp/",
)


def fixtures_of(item):
    """Including any that a parameter names, for `request.getfixturevalue`."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return {*item.fixturenames, *(value for value in parameters if isinstance(value, str))}


def group_of(path, items):
    used = set().union(*map(fixtures_of, items))
    return next((group for group, names in SHARED_FIXTURES.items() if names & used), path)


def rank(group):
    first = [*SHARED_FIXTURES, *SLOW_PATHS]
    return next((n for n, start in enumerate(first) if group.startswith(start)), len(first))


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    files = defaultdict(list)
    for item in items:
        files[item.nodeid.partition("::")[0]].append(item)
    places = {}
    for path, its_items in files.items():
        group = group_of(path, its_items)
        for item in its_items:
            item.add_marker(pytest.mark.xdist_group(group))
            places[item] = rank(group), path
    yield
    items.sort(key=places.get)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk every imported module
