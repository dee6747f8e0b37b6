"""Imports point one way, as docs/architecture.md draws them."""

import ast
import sys

import pytest
from support.places import ROOT

# A module may import from its own layer and from those before it.
ENGINE_LAYERS = [
    {"errors", "reporting"},
    {"staging", "options", "geometry"},
    {"imagery", "models"},
    {"network"},
    {"search", "results"},
    {"job", "errands"},
    {"api", "cli", "__init__", "__main__"},
]


def imports(package):
    """Return (file, imported module) for every import in a package, those inside functions too."""
    found = []
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                found += [(path.relative_to(ROOT / package), alias.name) for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and not node.level:
                found.append((path.relative_to(ROOT / package), node.module))
    assert found
    return found


def test_the_plugin_imports_only_the_standard_library_and_qgis():
    allowed = {*sys.stdlib_module_names, "qgis", "aqe_plugin"}
    assert [(path, name) for path, name in imports("aqe_plugin") if name.split(".")[0] not in allowed] == []


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [("engine/aqe_engine", {"aqe_training", "aqe_plugin", "qgis"}), ("training/aqe_training", {"aqe_plugin", "qgis"})],
)
def test_packages_do_not_import_what_depends_on_them(package, forbidden):
    assert [(path, name) for path, name in imports(package) if name.split(".")[0] in forbidden] == []


def test_the_engine_is_layered():
    layer = {name: index for index, names in enumerate(ENGINE_LAYERS) for name in names}
    upward = [
        (path, name)
        for path, name in imports("engine/aqe_engine")
        if name.startswith("aqe_engine.") and layer[name.split(".")[1]] > layer[path.parts[0].removesuffix(".py")]
    ]
    assert upward == []
