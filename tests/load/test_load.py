"""What could crash or deadlock runs in a process of its own."""

import numpy
import pytest
from support.memory import address
from support.process import output_of

import bridge


def test_a_million_hand_overs_leave_nothing():
    code = """
        import mmap, pathlib, numpy, torch, bridge
        from bridge import to, view, wrap

        def state():
            pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
            return bridge.live_count(), pages * mmap.PAGESIZE

        def hand_over(rounds):
            array, tensor, buffer = numpy.ones((4, 4)), torch.ones((1,) * 6), bytearray(8)
            for _ in range(rounds):
                to(array, "torch"), to(tensor, "numpy"), view(view(array).__dlpack__()), view(buffer)
                wrap(buffer, "int8", 8, deallocator=slice)

        hand_over(10_000)
        before = state()
        hand_over(200_000)
        print(*[new - old for new, old in zip(state(), before)])
    """
    storages, resident = map(int, output_of(code).split())
    assert storages == 0
    assert resident < 1 << 20  # The smallest leak, of 16 bytes in each round, would be three times that.


ROUND_TRIPS = [
    "bridge.view(bridge.to(x, 'numpy'))",
    "bridge.from_dlpack(numpy.from_dlpack(x))",
    "bridge.view(numpy.frombuffer(x)[:])",
    "bridge.view(bridge.to(x, 'torch'))",
    "bridge.to(bridge.to(x, 'torch'), 'numpy')",
    "bridge.view(torch.from_dlpack(x).__dlpack__())",
]


def test_a_long_chain_of_round_trips_is_freed_on_a_small_stack():
    """The stack has 10 bytes for each link, and a call takes at least 16."""
    code = f"""
        import threading, numpy, torch, bridge

        def chain(round_trip, calls):
            x = bridge.wrap(numpy.zeros(2), "float64", 2, deallocator=lambda *_: calls.append(1))
            for _ in range(100_000):
                x = round_trip(x)
            print(len(calls), end=" ", flush=True)

        threading.stack_size(1 << 20)
        for text in {ROUND_TRIPS}:
            calls = []
            print(text, end=" ", flush=True)
            thread = threading.Thread(target=chain, args=(eval("lambda x: " + text), calls))
            thread.start()
            thread.join()
            print(len(calls), bridge.live_count())
    """
    assert output_of(code).splitlines() == [f"{text} 0 1 0" for text in ROUND_TRIPS]


def test_eight_threads_convert_while_jax_and_tensorflow_release_on_theirs():
    code = """
        import gc, sys, time, jax, numpy, tensorflow as tf, bridge
        from concurrent.futures import ThreadPoolExecutor
        from support.memory import aligned

        gc.freeze()
        sys.setswitchinterval(1e-5)
        freed, square = [], jax.jit(lambda x: x @ x)

        def owned():
            memory = aligned(numpy.ones((64, 64), "f4"))
            return bridge.wrap(memory, "float32", (64, 64), deallocator=lambda *_: freed.append(1))

        def work(_):
            from tensorflow.python.eager.context import execution_mode, ASYNC
            for _ in range(150):
                # Each operand is dropped here while its operation is still queued.
                pending = square(bridge.to(owned(), "jax", copy=False))
                with execution_mode(ASYNC):
                    total = tf.reduce_sum(bridge.to(owned(), "tf", copy=False) + bridge.to(pending, "tf"))
                    assert bridge.to(total, "torch") == 65 * 64 * 64

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
        deadline = time.monotonic() + 20
        while bridge.live_count() and time.monotonic() < deadline:
            gc.collect()
        print(len(freed), bridge.live_count())
    """
    assert output_of(code).split() == [str(8 * 150 * 2), "0"]


@pytest.mark.parametrize("target", ["numpy", "torch", "jax", "tensorflow", "arrow", "onnxruntime"])
def test_a_tensor_past_4_gib(target):
    size = 2**32 + 64
    source = bridge.zeros((4, size // 4), "uint8")  # Pages that are never touched cost nothing.
    numpy.asarray(source)[-1, -1] = 7
    back = bridge.to(bridge.to(source, target, copy=False), "numpy", copy=False)
    assert (back.size, source.nbytes, address(back), back[-1, -1]) == (size, size, source.data_ptr, 7)


def test_offsets_strides_and_copies_past_4_gib():
    block = numpy.asarray(bridge.zeros(2**32 + 2, "uint8"))
    block[[1, -1]] = 3, 7
    ends = bridge.wrap(block, "uint8", 2, offset=2**32 + 1, strides=[-(2**32)])
    assert bridge.to(ends, "torch").tolist() == [7, 3]
    assert len(memoryview(bridge.view(block))) == block.size
    copied = bridge.to(block[: 2**31 + 2][::-1], "torch")
    assert (len(copied), copied[-2]) == (2**31 + 2, 3)
