import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import grimp


def test_no_module_imports_itself_through_others():
    """import-linter compares siblings, so it misses a cycle through a package's `__init__`."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    graph = grimp.build_graph(*project["tool"]["importlinter"]["root_packages"], cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}

    ordered = list(TopologicalSorter(imports).static_order())  # a CycleError names the modules

    assert ordered.index("gateways.core.errors") < ordered.index("gateway_project.urls")
