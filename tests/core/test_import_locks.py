"""Threads that use parts of bridge for the first time never wait for each other's import locks.

Python locks a module before it imports that module's package. So a cycle among the modules that are imported
on first use can deadlock, and so can a package that imports a module which others import directly.
"""

import graphlib
import re
from pathlib import Path

import pytest
from support.process import output_of

import bridge

PACKAGE = Path(bridge.__file__).parent


@pytest.fixture(scope="module")
def sources():
    """By module: the text of its source and of its declarations."""
    texts = {}
    for path in sorted(PACKAGE.rglob("*")):
        if path.suffix in (".py", ".pyx", ".pxd") and path.parent.name != "_cli":  # It runs in one thread.
            name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
            texts[name] = texts.get(name, "") + path.read_text()
    return texts


@pytest.fixture(scope="module")
def at_import(sources):
    """By module that `import bridge` leaves for later: the others of those that importing it imports."""
    later = sources.keys() - set(output_of("import bridge, sys; print(*sys.modules)").split())
    graph = {}
    for name in later:
        named = set()
        for module, names in re.findall(r"^from ([\w.]+) c?import (\([^)]*\)|.*)", sources[name], re.M):
            named |= {module, *(f"{module}.{each}" for each in re.findall(r"\w+", names))}
        graph[name] = named & later - {name}
    return graph


def test_they_form_no_cycle(at_import):
    graphlib.TopologicalSorter(at_import).prepare()


def test_what_a_package_imports_is_reached_only_through_that_package(sources, at_import):
    found = []
    for package in at_import:
        imported = list(at_import[package])
        for name in imported:
            imported += at_import[name] - set(imported)
        for module in (name for name in imported if name.startswith(f"{package}.")):
            direct = re.compile(rf"""(from |import |["']){re.escape(module)}\b""")
            outsiders = (name for name in sources if not f"{name}.".startswith(f"{package}."))
            found += [(name, module) for name in outsiders if direct.search(sources[name])]
    assert not found, "\n".join(f"{name} imports {module}" for name, module in found)


def test_first_uses_in_several_threads_at_once():
    code = """
        import pickle, sys, threading, time, bridge
        from concurrent.futures import ThreadPoolExecutor
        from importlib.machinery import SourceFileLoader

        tensor = bridge.zeros(4, "int8")
        uses = [lambda: pickle.dumps(tensor), lambda: bridge.share(tensor)]
        uses += [lambda name=name: getattr(bridge, name) for name in bridge.__all__]
        # What unpickling imports.
        stored = ["_processes", "_processes.messages", "_processes.courier", "_convert.specs"]
        uses += [lambda name=name: __import__(f"bridge.{name}") for name in stored]
        barrier = threading.Barrier(len(uses))
        # Each module is locked for a while before it appears in sys.modules.
        SourceFileLoader.create_module = lambda _, spec: time.sleep(0.02 * spec.name.startswith("bridge"))
        with ThreadPoolExecutor(len(uses)) as pool:
            list(pool.map(lambda use: (barrier.wait(), use()), uses))
        print(pickle.loads(pickle.dumps(tensor)).size)
    """
    assert output_of(code, timeout=60) == "4"
