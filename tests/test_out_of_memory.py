"""Fails each allocation in turn, through the hook in CPython's own test module."""

import _testcapi
import gc
import pickle
from types import SimpleNamespace

import numpy
import pytest
from support.dlpack import Producer
from support.memory import Counted

import bridge
from bridge import to, view

DEEP = (1, 2, 1, 2, 1, 2)  # Past the rank that a Tensor holds inline.
INTERFACE = {"typestr": "f4", "shape": DEEP}
OPERATIONS = {
    "view an ndarray": lambda x: view(x[::-1]),
    "view a buffer": lambda x: view(memoryview(x)),
    "view an interface": lambda x: view(SimpleNamespace(__array_interface__={**INTERFACE, "data": x})),
    "wrap": lambda x: bridge.wrap(x, "float32", DEEP),
    "reshape": lambda x: view(x).reshape((1, 1, 1, 1, 1, -1)),
    "copy": lambda x: view(x.T).copy(),
    "zeros": lambda x: bridge.zeros_like(x),
    "capsule": lambda x: view(view(x).__dlpack__(max_version=(1, 0))),
    "legacy capsule": lambda x: view(view(x).__dlpack__(copy=True)),
    "foreign capsule": lambda x: view(x.__dlpack__()),
    "memoryview": lambda x: memoryview(view(x)),
    "container": lambda x: to({"a": [view(x), (view(x),)], "b": memoryview(x)}, "numpy"),
    "torch": lambda x: to(to(x, "torch"), "numpy"),
    "pickle": lambda x: pickle.loads(pickle.dumps(view(x), 5)),
}


def fails(position, operation, *arguments):
    """Whether the operation ran out of memory when allocation number `position` failed."""
    _testcapi.set_nomemory(position, position + 1)
    try:
        operation(*arguments)
    except (MemoryError, RuntimeError, pickle.PickleError):  # As PyTorch and pickle report it.
        return True
    finally:
        _testcapi.remove_mem_hooks()
    return False


@pytest.mark.parametrize("name", OPERATIONS)
def test_nothing_leaks(name, no_leaks):
    OPERATIONS[name](numpy.zeros(DEEP, "f4"))  # Fills the caches.
    failures = 0
    for position in range(150):
        counted = Counted()
        source = numpy.asarray(counted.tensor(DEEP))
        spares_used_up = [view(numpy.zeros(1)) for _ in range(40)]
        failures += fails(position, OPERATIONS[name], source)
        del source, spares_used_up
        if not counted.calls:
            gc.collect()
        assert len(counted.calls) == 1, position
    assert failures > 0


@pytest.mark.parametrize("versioned", [False, True])
def test_a_consumed_capsule_is_deleted_once(versioned, no_leaks):
    for position in range(2):  # Its shape, and its storage.
        producer = Producer(versioned=versioned, shape=DEEP)
        assert fails(position, view, producer.__dlpack__())
        assert producer.deleted == 1


def test_a_failed_wrap_leaves_the_memory_with_the_caller(no_leaks):
    def wrap_into(made, buffer, deallocator):
        made[0] = bridge.wrap(buffer, "int8", DEEP, deallocator=deallocator)

    outcomes = set()
    for position in range(10):
        counted, buffer, made = Counted(), bytearray(8), [None]
        failed = fails(position, wrap_into, made, buffer, counted)
        made.clear()
        buffer.clear()
        assert len(counted.calls) == (0 if failed else 1)
        outcomes.add(failed)
    assert outcomes == {False, True}
