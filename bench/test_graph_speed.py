"""Graph constants and TensorProtos, beside TensorFlow's own readers and writers."""

import numpy
import pytest
import tensorflow as tf
from support.process import output_of
from tensorflow.core.framework.tensor_pb2 import TensorProto

import bridge
from bridge._cli.timing import best_seconds

GraphDef = tf.compat.v1.GraphDef
MB = 10**6


def with_tensorflow(path):
    graph = GraphDef()
    graph.ParseFromString(path.read_bytes())
    return {
        node.name: tf.make_ndarray(node.attr["value"].tensor) for node in graph.node if node.op == "Const"
    }


def add_layer(graph, index, value):
    """A constant and an op that uses it."""
    node = graph.node.add(name=f"layer_{index}/weights", op="Const")
    node.attr["dtype"].type = value.dtype
    node.attr["value"].tensor.CopyFrom(value)
    user = graph.node.add(name=f"layer_{index}/mul", op="Mul", input=[node.name, f"layer_{index - 1}/mul"])
    user.attr["T"].type = value.dtype


def write_graph(path, layers, values):
    # Large writes leave large pages in the file cache, which is the worst case for resident memory.
    with path.open("wb", buffering=64 * MB) as file:
        # Graphs that follow one another parse as one, so it need never be in memory whole.
        for start in range(0, layers, 100):
            graph = GraphDef()
            for index in range(start, start + 100):
                add_layer(graph, index, values[index % len(values)])
            file.write(graph.SerializeToString())
    return path


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    weights = numpy.random.default_rng(0).random((500, 2500), "float32")
    large, larger = tf.make_tensor_proto(weights[:50]), tf.make_tensor_proto(weights)
    small = [tf.make_tensor_proto(value) for value in (0.5, [1, 2, 3], numpy.ones((2, 4), "float32"), 7)]
    paths = {
        "100 MB": write_graph(folder / "large.pb", 200, [large]),
        "1 GB in 200 constants": write_graph(folder / "larger.pb", 200, [larger]),
        "1 GB in 2,000 constants": write_graph(folder / "more.pb", 2000, [large]),
        "100,000 nodes": write_graph(folder / "many.pb", 50_000, small),
        "1,000,000 nodes": write_graph(folder / "very_many.pb", 500_000, small),
    }
    yield paths
    for path in paths.values():
        path.unlink()


@pytest.mark.parametrize(("graph", "aim"), [("100 MB", 5), ("100,000 nodes", 1)])
def test_load_constants(race, graphs, graph, aim):
    names = {
        "load_constants": bridge.load_constants,
        "with_tensorflow": with_tensorflow,
        "path": graphs[graph],
    }
    ours, theirs = bridge.load_constants(graphs[graph]), with_tensorflow(graphs[graph])
    assert list(ours) == list(theirs)
    assert all(numpy.array_equal(ours[name], theirs[name]) for name in theirs)
    del ours, theirs
    race(f"load_constants, {graph}", "load_constants(path)", {"with_tensorflow(path)": aim}, names, rounds=7)


def first_load_seconds(path):
    code = f"""
        from time import perf_counter
        from bridge import load_constants

        start = perf_counter()
        constants = load_constants({str(path)!r})
        print(perf_counter() - start)
    """
    return float(output_of(code))


@pytest.mark.parametrize(
    ("graph", "tenfold"),
    [
        ("100 MB", "1 GB in 200 constants"),
        ("100 MB", "1 GB in 2,000 constants"),
        ("100,000 nodes", "1,000,000 nodes"),
    ],
)
def test_growth(figure, graphs, graph, tenfold):
    names = {"load": bridge.load_constants, "small": graphs[graph], "large": graphs[tenfold]}
    small, large = best_seconds(["load(small)", "load(large)"], names, rounds=3)
    # A repeated small load has the advantage of memory that the last one left in the allocator and the cache.
    laps = [(first_load_seconds(graphs[graph]), first_load_seconds(graphs[tenfold])) for _ in range(3)]
    first_small, first_large = map(min, zip(*laps, strict=True))
    ratios = f"{first_large / first_small:.1f}x in a new process, {large / small:.1f}x repeated"
    figure(f"load_constants, time for {tenfold} over {graph}", ratios, "at most 10x")


@pytest.mark.parametrize(("mmap", "aim"), [(False, "under 150 MB"), (True, "under 20 MB")])
def test_resident_memory(figure, graphs, mmap, aim):
    code = f"""
        import re
        import bridge

        def kilobytes(field):
            return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

        before = kilobytes("VmRSS")
        constants = bridge.load_constants({str(graphs["100 MB"])!r}, mmap={mmap})
        print(kilobytes("VmRSS") - before, kilobytes("VmHWM") - before)
    """
    held, peak = (int(kilobytes) * 1024 / MB for kilobytes in output_of(code).split())
    figure(f"load_constants, 100 MB, mmap={mmap}: memory added", f"{held:.1f} MB, peak {peak:.1f} MB", aim)


@pytest.fixture(params=[("1 KB", 1000, 150), ("100 MB", 100 * MB, 7)], ids=lambda size: size[0])
def sized(request):
    label, nbytes, rounds = request.param
    array = numpy.random.default_rng(0).random((nbytes // 40, 10), "float32")
    message = tf.make_tensor_proto(array)
    names = {"bridge": bridge, "tf": tf, "TensorProto": TensorProto, "array": array, "message": message}
    return label, {**names, "data": message.SerializeToString()}, rounds


def test_from_bytes(race, sized):
    label, names, rounds = sized
    peers = {"tf.make_ndarray(TensorProto.FromString(data))": 1}
    race(f"from_tensor_proto, bytes, {label}", "bridge.from_tensor_proto(data)", peers, names, rounds)


def test_from_message(race, sized):
    label, names, rounds = sized
    peers = {"tf.make_ndarray(message)": 1}
    race(f"from_tensor_proto, message, {label}", "bridge.from_tensor_proto(message)", peers, names, rounds)


def test_to_tensor_proto(race, sized):
    label, names, rounds = sized
    peers = {"tf.make_tensor_proto(array).SerializeToString()": 1}
    race(f"to_tensor_proto, {label}", "bridge.to_tensor_proto(array)", peers, names, rounds)


def test_spec_check(figure):
    names = {
        "spec": bridge.TensorSpec((None, 224, 3), "float32"),
        "array": numpy.zeros((2, 224, 3), "float32"),
    }
    (seconds,) = best_seconds(["spec.check(array)"], names, rounds=50)
    figure("TensorSpec.check, ndarray", f"{seconds * 1e9:.0f} ns", "under 1,000 ns")
