"""Producers and consumers on the stand-in driver."""

import math
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
from stand_in import LEGACY, UNSET

import bridge
from bridge._convert.target import Target, through_dlpack
from bridge._cuda import handover
from bridge._cuda.framework_streams import WaitOnlyStream

WRITTEN, REUSED = [7] * 4, [9] * 4
STALE = [UNSET] * 4
KINDS = ("legacy", "per-thread", "blocking", "non-blocking")


def stream_of_kind(driver, kind, index=0):
    if kind == "legacy":
        return driver.contexts[index].legacy
    if kind == "per-thread":
        return driver.per_thread_stream(index)
    return driver.new_stream(kind == "blocking", index)


def queue_write(driver, stream, address, values=WRITTEN):
    stream.queue(lambda: numpy.copyto(driver.memory(address, len(values)), values, casting="unsafe"))


def queue_read(driver, stream, address):
    """A list that the kernel fills when it runs."""
    seen = []
    stream.queue(lambda: seen.extend(driver.memory(address, 4).tolist()))
    return seen


def read_now(driver, stream, address):
    seen = queue_read(driver, stream, address)
    stream.finish()
    return seen


class Producer:
    """Four bytes with a write queued on them, from a pool that reuses them at once."""

    def __init__(self, driver, stream, kind="cuda", index=0):
        self.driver, self.stream = driver, stream
        self.device = kind if kind == "cuda_host" else f"{kind}:{index}"
        self.address = driver.allocate(4, kind, index)
        self.returns = 0
        queue_write(driver, stream, self.address)

    def take_back(self, address, _nbytes, _arg):
        self.returns += 1
        self.driver.memory(address, 4)[:] = REUSED

    def tensor(self, pooled=False, owned=True):
        """As an adapter reads it."""
        tensor = bridge.wrap(
            self.address, "uint8", (4,), nbytes=4, device=self.device, deallocator=self.take_back
        )
        note = handover.from_pool_of if pooled else handover.written_on
        note(tensor, self.stream.handle, self.stream if owned else None)
        return tensor


class Scheduler:
    """A framework like JAX. It computes on one stream, waits for its inputs on another, tracks the work
    behind each array, and does not donate an array that is exported."""

    def __init__(self, driver, tells_its_stream=True):
        self.driver, self.compute, self.wait_only = driver, driver.new_stream(), driver.new_stream()
        self.told = self.compute.handle if tells_its_stream else None
        self.streams_in_use = [(self.wait_only.handle, WaitOnlyStream(lambda: self.told))]
        self.target = Target("scheduler", through_dlpack(self.from_dlpack), dtypes=None, devices=["cuda"])
        self.address, self.exports = driver.allocate(4), 0
        queue_write(driver, self.compute, self.address)
        (self.written,) = self.compute.tail

    def from_dlpack(self, tensor):
        capsule = tensor.__dlpack__(stream=self.wait_only.handle)
        self.compute.queue(after=[self.wait_only.queue()])
        return capsule

    def export(self, handle):
        with self.driver.lock:
            self.written.finish() if handle is None else self.driver.streams[handle].queue(
                after=[self.written]
            )
        self.exports += 1
        return bridge.wrap(self.address, "uint8", 4, nbytes=4, device="cuda", deallocator=self.end_export)

    def end_export(self, *_):
        self.exports -= 1

    def tensor(self):
        """Its array, as an adapter reads it."""
        return handover.from_scheduler(self.export, 0, self.written.done, self.told)

    def donate(self):
        assert self.exports == 0, "Donation requested for buffer with external reference"
        queue_write(self.driver, self.compute, self.address, REUSED)
        with self.driver.lock:
            self.compute.finish()


class Framework:
    """A target with a current stream, or with None where that cannot be known. Its tensors are Tensors."""

    def __init__(self, stream, owned=True, **options):
        self.stream, self.owned = stream, owned
        self.target = Target(
            "mock",
            lambda tensor: tensor,
            dtypes=None,
            devices=["cuda"],
            layout="c",
            stream=self.current_stream,
            **options,
        )

    def current_stream(self, _index):
        if self.stream is None:
            return None
        # Frameworks call the legacy stream 0.
        return 0 if self.stream.handle == LEGACY else self.stream.handle, self.stream if self.owned else None


def values(tensor):
    return bridge.to(tensor, "numpy")


def numbered(shape, dtype):
    """Random bits."""
    raw = random.Random(0).randbytes(math.prod(shape) * numpy.dtype(dtype).itemsize)
    return numpy.frombuffer(raw, dtype).reshape(shape).copy()


def on_device(driver, array, index=0):
    """A Tensor with the values and strides of `array`, which may be a view."""
    base = array if array.base is None else array.base
    address = driver.allocate(base.nbytes, index=index)
    driver.memory(address, base.nbytes)[:] = numpy.frombuffer(base.tobytes(), "u1")
    return bridge.wrap(
        address,
        array.dtype,
        array.shape,
        strides=[stride // array.itemsize for stride in array.strides],
        offset=array.ctypes.data - base.ctypes.data,
        nbytes=base.nbytes,
        device=f"cuda:{index}",
    )


def on_another_thread(action):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(action).result()


def in_host_function(driver, action):
    """On a thread of the driver's own, where no call to the driver is allowed."""

    def run():
        driver.thread.in_host_function = True
        action()

    on_another_thread(run)


def soon(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)
    return condition()
