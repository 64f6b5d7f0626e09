"""Put this folder on a process's PYTHONPATH, and it overrides constants as their modules load.

TEST_OVERRIDES is a JSON object such as {"gateways.freshness:LEASE_SECONDS": 0.01}.
"""

import json
import os
import sys
from functools import reduce
from importlib.machinery import PathFinder, SourceFileLoader

overrides = {}
for target, value in json.loads(os.environ.get("TEST_OVERRIDES", "{}")).items():
    module_name, _, attribute = target.partition(":")
    overrides.setdefault(module_name, {})[attribute] = value


def override(module):
    for attribute, value in overrides[module.__name__].items():
        *path, name = attribute.split(".")
        owner = reduce(getattr, path, module)
        getattr(owner, name)  # so that a renamed constant is an error
        setattr(owner, name, value)


class OverridingLoader(SourceFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        override(module)


class OverridingFinder:
    def find_spec(self, name, path, target=None):
        if name in overrides and (spec := PathFinder.find_spec(name, path)):
            spec.loader = OverridingLoader(name, spec.origin)
            return spec
        return None


sys.meta_path.insert(0, OverridingFinder())
for module_name in overrides.keys() & sys.modules.keys():
    override(sys.modules[module_name])
