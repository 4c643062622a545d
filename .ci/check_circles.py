"""Fails if modules import each other in a circle, even inside a function or for a type.

import-linter's own check compares only siblings, and so misses a package and its own modules.
"""

import sys
from graphlib import CycleError, TopologicalSorter

import grimp

graph = grimp.build_graph("ledgerd", cache_dir=None)
imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
try:
    TopologicalSorter(imports).prepare()
except CycleError as error:
    sys.exit(f"a circle of imports: {' -> '.join(reversed(error.args[1]))}")
