"""import-linter sees an outside package as one module, so it cannot hold this rule."""

import ast
from pathlib import Path

from tracewake.evals._inspect import internals

ROOT = Path(__file__).parents[3]


def imports_private_names(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (prefix + alias.name for alias in node.names)
            if any(name.startswith("inspect_ai.") and "._" in name.replace(".__", "") for name in names):
                return True
    return False


def test_one_module_imports_inspects_private_names():
    folders = [*(marker.parent for marker in ROOT.glob("*/py.typed")), ROOT / "examples", ROOT / "benchmarks"]
    found = [path for folder in folders for path in folder.rglob("*.py") if imports_private_names(path)]
    assert [path.resolve() for path in found] == [Path(internals.__file__).resolve()]
