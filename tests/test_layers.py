"""Imports point down the list of layers, lazy ones and cimports too."""

import re

import pytest
from support.process import ROOT

LAYERS = "_cli _functions _files _processes _capi _frameworks _convert _ingest _cuda core".split()  # noqa: SIM905
HOOKS = "core/hooks.py"
PACKAGE = ROOT / "bridge"
SOURCES = sorted(
    path.relative_to(PACKAGE).as_posix()
    for path in PACKAGE.glob("*/**/*")
    if path.suffix in (".py", ".pyx", ".pxd", ".pyi")
)
FRAMEWORKS = {"torch", "jax", "jaxlib", "tensorflow", "cupy", "pyarrow", "onnxruntime", "mlx", "pandas"}
FRAMEWORKS |= {"awkward", "cupyx", "polars", "scipy", "sparse"}


def imports_in(text):
    """The dotted name of all that is imported, by a statement or through a string."""
    for module, names in re.findall(r"^\s*from ([\w.]+) c?import (\([^)]*\)|.*)", text, re.MULTILINE):
        yield from (f"{module}.{name}" for name in re.findall(r"(?:^|[(,])\s*(\w+)", names))
    for modules in re.findall(r"^\s*c?import ([\w., ]+)$", text, re.MULTILINE):
        yield from (module.split()[0] for module in modules.split(","))
    yield from re.findall(r"""import_module\(f?["']([\w.]+)""", text)


def upward_imports(layer, text):
    below = [f"bridge.{lower}." for lower in LAYERS[LAYERS.index(layer) :]]
    below.append("bridge.c_api.")  # It only declares the public header.
    ours = (name for name in imports_in(text) if name.partition(".")[0] in ("bridge", ""))
    return [name for name in ours if not f"{name}.".startswith(tuple(below))]


@pytest.mark.parametrize(
    "line",
    [
        "def f():\n    from bridge._convert.convert import to",
        "from bridge._cuda.driver cimport (\n    a,\n    b,\n)",
        "from bridge import core, _files",
        "cimport bridge._ingest.dispatch as dispatch",
        "import bridge",
        "from .. import _files",
        "import_module('bridge._processes')",
    ],
)
def test_each_way_of_pointing_up_is_noticed(line):
    assert upward_imports("core", line)


def test_every_folder_is_a_layer():
    assert {source.partition("/")[0] for source in SOURCES} == set(LAYERS)


def test_only_the_hooks_lead_upward():
    found = {}
    for source in SOURCES:
        layer = source.partition("/")[0]
        # The commands use the public names, as any program would.
        if layer != "_cli" and (names := upward_imports(layer, (PACKAGE / source).read_text())):
            found[source] = names
    assert found == {HOOKS: ["bridge._frameworks", "bridge._processes.pickling"]}


def test_only_adapters_and_commands_import_frameworks():
    found = [
        (source, name)
        for source in SOURCES
        if not source.startswith(("_frameworks/", "_cli/")) and not source.endswith(".pyi")
        for name in imports_in((PACKAGE / source).read_text())
        if name.partition(".")[0] in FRAMEWORKS
    ]
    assert found == []
