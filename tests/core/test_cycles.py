"""Cycles that lead through a Tensor are collected, and never too early."""

import gc
import random
import tracemalloc
import weakref

import numpy
import pytest
from support.memory import address
from support.process import run_python

import bridge


@pytest.fixture(autouse=True)
def only_explicit_collections():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


class Owner:
    """Its tensor leads back to it, through the deallocator."""

    def __init__(self, log, name="owner", data=None, shape=4):
        self.log, self.name = log, name
        data = bytearray(b"\1\2\3\4") if data is None else data
        self.tensor = bridge.wrap(data, "uint8", shape, deallocator=self.free)

    def free(self, _address, _nbytes, _arg):
        self.log.append(self.name)


def values(tensor):
    return numpy.asarray(tensor).tolist()


@pytest.mark.parametrize(
    "other_view", [lambda x: None, lambda x: x.reshape((2, 2)), memoryview, bridge.view], ids=range(4)
)
def test_a_deallocator_in_a_cycle_runs_once(other_view):
    log, before = [], bridge.live_count()
    owner = Owner(log)
    owner.view = other_view(owner.tensor)
    gc.collect()
    assert log == []
    del owner
    gc.collect()
    assert (log, bridge.live_count()) == (["owner"], before)


def test_a_cycle_through_arg():
    sizes, arg = [], []
    arg.append(bridge.wrap(bytearray(4), "uint8", 4, deallocator=lambda *got: sizes.append(got[1]), arg=arg))
    del arg
    gc.collect()
    assert sizes == [4]


class Bytes(bytearray):
    pass


class Array(numpy.ndarray):
    pass


class Interface:
    def __init__(self):
        self.array = numpy.zeros(4)
        self.__array_interface__ = self.array.__array_interface__


@pytest.mark.parametrize(
    ("make", "look"),
    [
        (lambda: Bytes(4), bridge.view),
        (lambda: Bytes(4), lambda source: bridge.view(memoryview(source))),
        (lambda: Bytes(4), lambda source: bridge.wrap(source, "uint8", 4)),
        (lambda: Bytes(4), lambda source: bridge.wrap(memoryview(source), "uint8", 4)),
        (lambda: Array(4), bridge.view),
        (Interface, bridge.view),
    ],
)
def test_a_source_that_keeps_a_view_of_itself(make, look):
    before, source = bridge.live_count(), make()
    source.own_view = look(source)
    alive = weakref.ref(source)
    gc.collect()
    assert source.own_view.size == 4
    del source
    gc.collect()
    assert (alive(), bridge.live_count()) == (None, before)


@pytest.mark.parametrize(
    "hold", [lambda x: x, lambda x: x.reshape(-1), memoryview, numpy.asarray, numpy.from_dlpack], ids=range(5)
)
def test_a_view_outside_the_cycle_keeps_the_memory(hold):
    log = []
    view = hold(Owner(log).tensor)
    gc.collect()
    assert (log, values(view)) == ([], [1, 2, 3, 4])
    del view
    gc.collect()
    assert log == ["owner"]


@pytest.mark.parametrize("is_older", [False, True])
def test_every_finalizer_runs_while_the_memory_is_valid(is_older):
    class Reader:
        def __del__(self):
            log.append(values(self.owner.tensor))

    log = []
    reader = Reader() if is_older else None
    owner = Owner(log)
    owner.reader = reader or Reader()
    owner.reader.owner = owner
    del owner, reader
    gc.collect()
    assert log == [[1, 2, 3, 4], "owner"]


@pytest.mark.parametrize("keep", [lambda x: x, memoryview, numpy.asarray, numpy.from_dlpack], ids=range(4))
def test_a_finalizer_may_save_the_tensor(keep):
    class Saver(Owner):
        def __del__(self):
            saved.append(keep(self.tensor))

    log, saved = [], []
    Saver(log)
    gc.collect()
    gc.collect()
    assert (log, values(saved.pop())) == ([], [1, 2, 3, 4])
    gc.collect()
    assert log == ["owner"]


@pytest.mark.parametrize("shape", [(), 4, (1, 1, 1, 2, 2)])
def test_a_deallocator_finds_its_own_tensor_empty(shape):
    class Saver(Owner):
        def free(self, *_):
            self.log.append(self.tensor)

    saved = []
    Saver(saved, shape=shape)
    gc.collect()
    assert (saved[0].size, numpy.asarray(saved[0]).size, saved[0].copy().nbytes) == (0, 0, 0)


def test_a_memoryview_in_the_cycle_is_released_with_the_memory():
    class Saver(Owner):
        def free(self, *_):
            self.log.append(self.view)

    saved = []
    owner = Saver(saved)
    owner.view = memoryview(owner.tensor)[1:]
    del owner
    gc.collect()
    with pytest.raises(ValueError, match="released"):
        saved[0][0]


@pytest.mark.parametrize("is_in_the_cycle", [False, True])
def test_a_collection_does_not_walk_all_that_a_deallocator_leads_to(is_in_the_cycle):
    program = Owner([], "program")
    program.data = [[[number] for number in range(300)] for _ in range(300)]
    if is_in_the_cycle:
        Owner(program.log).program = program
    else:
        garbage = [bridge.wrap(bytearray(4), "uint8", 4, deallocator=program.free)]
        garbage.append(garbage)
        del garbage
    tracemalloc.start()
    gc.collect()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(program.log) == 1
    assert peak < 1 << 20  # A walk takes about 100 bytes for each object.


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_long_and_wide_cycle(is_saved):
    class Saver(Owner):
        def __del__(self):
            saved.extend([self.chain] * is_saved)

    log, saved = [], []
    owner = Saver(log)
    owner.chain = [owner.tensor, *([] for _ in range(5000))]
    for _ in range(5000):
        owner.chain = [owner.chain]
    del owner.tensor, owner
    gc.collect()
    assert log == ([] if is_saved else ["owner"])
    saved.clear()
    gc.collect()
    assert log == ["owner"]


def test_a_tensor_is_freed_before_the_one_that_it_wraps():
    log = []
    inner = Owner(log, "inner")
    inner.outer = Owner(log, "outer", inner.tensor)
    del inner
    gc.collect()
    assert log == ["outer", "inner"]


def test_a_deallocator_may_save_an_older_tensor():
    class Saver(Owner):
        def free(self, *_):
            saved.append(numpy.asarray(self.older.tensor))

    log, saved = [], []
    older = Owner(log)
    older.newer = Saver(log)
    older.newer.older = older
    del older
    gc.collect()
    assert (log, values(saved.pop())) == ([], [1, 2, 3, 4])
    gc.collect()
    assert log == ["owner"]


@pytest.mark.parametrize("seed", range(20))
def test_exactly_the_unreachable_are_freed(seed):
    rng, log = random.Random(seed), []
    owners = [Owner(log, number) for number in range(12)]
    links = {number: rng.sample(range(12), rng.randint(0, 2)) for number in range(12)}
    looks = [lambda x: x, lambda x: x.tensor, lambda x: x.tensor.reshape(-1), lambda x: memoryview(x.tensor)]
    for number, targets in links.items():
        owners[number].links = [rng.choice(looks)(owners[target]) for target in targets]
    reachable = rng.sample(range(12), 2)
    roots = [numpy.asarray(owners[number].tensor) for number in reachable]
    for number in reachable:
        reachable += [target for target in links[number] if target not in reachable]
    del owners
    gc.collect()
    assert sorted(log) == sorted(set(range(12)) - set(reachable))
    del roots
    gc.collect()
    assert sorted(log) == list(range(12))


def test_the_hot_routes_are_not_tracked():
    array = numpy.zeros(4)
    tensors = [
        bridge.view(array),
        bridge.view(array[1:]),
        bridge.zeros(4, "int8"),
        bridge.wrap(bytearray(4), "uint8", 4),
        bridge.wrap(address(array), "uint8", 4, nbytes=4),
    ]
    assert not any(map(gc.is_tracked, tensors))


SCRIPT = """
import ctypes, functools, gc, numpy, bridge

file = open("written", "w")
file.write("buffered")
message = "freed"

def free(address, nbytes, arg):
    print(message, nbytes)

def wrapped(deallocator=free):
    return bridge.wrap(bytearray(8), "uint8", 8, deallocator=deallocator)

"""
C_CALLBACK = "ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)(free)"


@pytest.mark.parametrize(
    "ending",
    [
        "x = wrapped()",
        "x = wrapped(); y = [x.reshape((2, 4)), memoryview(x)]",
        "gc.collect(); x = wrapped(); gc.disable()",
        "x = wrapped(functools.partial(free))",
        f"x = wrapped({C_CALLBACK})",
    ],
)
def test_a_global_tensor_is_freed_at_exit_and_files_are_flushed(tmp_path, ending):
    finished = run_python("-c", SCRIPT + ending, cwd=tmp_path)
    assert (finished.stdout, finished.stderr) == ("freed 8\n", "")
    assert (tmp_path / "written").read_text() == "buffered"


@pytest.mark.parametrize("view", ["bridge.to(wrapped(), 'numpy')", "numpy.from_dlpack(wrapped())"])
def test_files_are_flushed_although_a_global_array_hides_its_cycle(tmp_path, view):
    others = "closed = open('other', 'wb'); closed.close(); read = open('other')"
    assert run_python("-c", f"{SCRIPT}{others}; x = {view}", cwd=tmp_path).stderr == ""
    assert (tmp_path / "written").read_text() == "buffered"


def test_the_same_in_an_imported_module(tmp_path):
    (tmp_path / "library.py").write_text(SCRIPT + "x = wrapped()")
    assert run_python("-c", "import library", cwd=tmp_path).stdout == "freed 8\n"
    assert (tmp_path / "written").read_text() == "buffered"
