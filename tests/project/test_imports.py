"""Imports point one way, as docs/architecture.md draws them."""

import ast
import subprocess
import sys

import pytest

from support.places import ROOT

# A module may import from its own layer and from those before it.
ENGINE_LAYERS = [
    {"errors", "reporting"},
    {"staging", "vector_files", "options", "export_choices", "devices", "process", "geometry"},
    {"imagery", "models"},
    {"network"},
    {"backends", "store"},
    {"inference"},
    {"outputs"},
    {"jobs", "analysis"},
    {"api", "cli", "__init__", "__main__"},
]
TRAINING_LAYERS = [
    {"__init__", "config", "sample"},
    {"labels"},
    {"export", "evaluation"},
    {"crops", "fitting", "quantisation"},
    {"losses", "output"},
    {"training", "paper", "second_look"},  # training takes their objectives, and the ablation trains
    {"retraining", "bundled"},
    {"cli"},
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


def test_the_plugin_imports_only_the_standard_library_and_what_qgis_brings():
    allowed = {*sys.stdlib_module_names, "qgis", "numpy", "osgeo", "aqe_plugin"}
    assert [(path, name) for path, name in imports("aqe_plugin") if name.split(".")[0] not in allowed] == []


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [("engine/aqe_engine", {"aqe_training", "aqe_plugin", "qgis"}), ("training/aqe_training", {"aqe_plugin", "qgis"})],
)
def test_packages_do_not_import_what_depends_on_them(package, forbidden):
    assert [(path, name) for path, name in imports(package) if name.split(".")[0] in forbidden] == []


@pytest.mark.parametrize(
    ("package", "layers"), [("engine/aqe_engine", ENGINE_LAYERS), ("training/aqe_training", TRAINING_LAYERS)]
)
def test_packages_are_layered(package, layers):
    layer = {name: index for index, names in enumerate(layers) for name in names}
    prefix = f"{package.split('/')[1]}."
    upward = [
        (path, name)
        for path, name in imports(package)
        if name.startswith(prefix) and layer[name.split(".")[1]] > layer[path.parts[0].removesuffix(".py")]
    ]
    assert upward == []


def test_labels_export_and_evaluation_need_no_torch():
    modules = [
        "cli.evaluate",
        "cli.export",
        "export.chip_set",
        "labels.layer",
        "evaluation.report",
        "evaluation.calibration",
    ]
    program = f"import sys, {', '.join(f'aqe_training.{name}' for name in modules)}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60).strip() == "False"
