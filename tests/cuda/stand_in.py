"""A stand-in for the CUDA driver, written from the documentation in cuda.h.

Work runs as late as the rules allow: only when something that depends on it is forced to finish. So
a missing wait always shows. What is undefined in the real driver is noted in `faults`. Device
addresses are not mapped, so the host cannot read them.
"""

import ctypes
import itertools
import re
import threading
import traceback
from collections import Counter
from pathlib import Path

import kernels_on_host
import numpy

HEADER = Path(__file__).parents[2] / "csrc" / "cuda_abi.h"
LEGACY, PER_THREAD = 1, 2
RELAXED = 2
ERRORS = {
    "INVALID_VALUE": 1,
    "OUT_OF_MEMORY": 2,
    "NO_DEVICE": 100,
    "INVALID_CONTEXT": 201,
    "INVALID_PTX": 218,
    "INVALID_HANDLE": 400,
    "NOT_READY": 600,
    "ILLEGAL_ADDRESS": 700,
    "NOT_PERMITTED": 800,
    "STREAM_CAPTURE_UNSUPPORTED": 900,
    "STREAM_CAPTURE_IMPLICIT": 906,
    "CAPTURED_EVENT": 907,
}
ERROR_NAMES = {
    code: ctypes.create_string_buffer(f"CUDA_ERROR_{name}".encode()) for name, code in ERRORS.items()
}
NARROW = {"unsigned": ctypes.c_uint, "cu_result": ctypes.c_uint, "int": ctypes.c_int}
NARROW["unsigned char"] = ctypes.c_ubyte
UNSET = 0xEE


def declared_functions():
    """(name, symbol, parameter types) for each row of the table."""
    rows = re.findall(r'X\((\w+), "(\w*)", \((.*?)\)\)', HEADER.read_text().replace("\\\n", ""))
    return [
        (name, f"cu{name}{suffix}", [part.strip() for part in parameters.split(",") if part != "void"])
        for name, suffix, parameters in rows
    ]


class Refusal(Exception):
    """Makes the call return the error with this name."""


class Work:
    def __init__(self, action, after):
        self.action, self.after, self.done = action, after, False

    def finish(self):
        stack = [self]
        while stack:
            if waiting := [work for work in stack[-1].after if not work.done]:
                stack += waiting
                continue
            work = stack.pop()
            if not work.done:
                work.action()
                work.action, work.after, work.done = None, (), True


class Stream:
    def __init__(self, context, handle, blocking):
        self.context, self.handle, self.blocking = context, handle, blocking
        self.tail = []
        self.capturing = False

    def __cuda_stream__(self):
        return 0, self.handle

    def queue(self, action=lambda: None, after=()):
        """The legacy stream and the blocking ones wait for each other."""
        if self.handle == LEGACY:
            peers = [stream for stream in self.context.streams if stream.blocking]
        else:
            peers = [self, self.context.legacy] if self.blocking else [self]
        self.tail = [Work(action, [*after, *(work for peer in peers for work in peer.tail)])]
        return self.tail[0]

    def finish(self):
        self.queue().finish()


class Context:
    def __init__(self, handle, device):
        self.handle, self.device, self.active = handle, device, False
        self.legacy = Stream(self, LEGACY, blocking=True)
        self.streams = [self.legacy]

    def queued(self):
        return [work for stream in self.streams for work in stream.tail if not work.done]


class Block:
    def __init__(self, address, nbytes, kind, index):
        padded = numpy.full(nbytes + 256, UNSET, "u1")
        self.bytes = padded[-padded.ctypes.data % 256 :][:nbytes]
        self.address = address if kind == "cuda" else self.bytes.ctypes.data
        self.kind, self.index = kind, index
        self.allocated = self.freed = None  # For a pool's block, the work that does so.


class ThreadState(threading.local):
    def __init__(self):
        self.contexts, self.streams, self.capture_mode = [], {}, 0
        self.in_host_function = False


def put(pointer, value, kind=ctypes.c_uint64):
    kind.from_address(pointer).value = value


class Driver:
    def __init__(self, without=(), needs_context=False, has_pools=True, concurrent_managed_access=True):
        """The documentation leaves open whether a call on a handle needs a context."""
        self.needs_context = needs_context
        self.attributes = {89: concurrent_managed_access, 115: has_pools}
        self.numbers = itertools.count(0x0A00_0000_0000, 1 << 32)
        # A device's handle need not be its index.
        self.contexts = [Context(next(self.numbers), device) for device in (70, 71)]
        self.streams, self.events, self.blocks, self.pools = {}, {}, {}, {}
        self.modules, self.kernels, self.launches = {}, {}, Counter()
        self.thread = ThreadState()
        self.lock = threading.RLock()
        self.calls, self.failing, self.faults = Counter(), {}, []
        self.capacity = {"cuda": 1 << 30, "cuda_managed": 1 << 30, "cuda_host": 1 << 30}
        self.allocating_streams = set()
        for name, symbol, parameters in declared_functions():
            if name not in without:
                types = [NARROW.get(parameter, ctypes.c_uint64) for parameter in parameters]
                setattr(self, symbol, ctypes.CFUNCTYPE(ctypes.c_uint, *types)(self.entry_point(name)))

    def entry_point(self, name):
        def call(*arguments):
            with self.lock:
                self.calls[name] += 1
                try:
                    assert not self.thread.in_host_function, f"{name} was called in a host function"
                    failure = self.failing.get(name) or self.lacks_context(name)
                    return ERRORS.get(failure or getattr(self, name)(*arguments), 0)
                except Refusal as refusal:
                    self.faults.append(f"{name}: {refusal.args[0]}")
                    return ERRORS[refusal.args[0]]
                except Exception:
                    self.faults.append(traceback.format_exc())
                    return ERRORS["INVALID_VALUE"]

        return call

    # What tests do, in the place of frameworks and of the hardware.

    def new_stream(self, blocking=False, index=0, handle=None):
        context = self.contexts[index]
        stream = Stream(context, handle or next(self.numbers), blocking)
        context.active = True
        context.streams.append(stream)
        if stream.handle != PER_THREAD:
            self.streams[stream.handle] = stream
        return stream

    def per_thread_stream(self, index=0):
        if index not in self.thread.streams:
            self.thread.streams[index] = self.new_stream(True, index, PER_THREAD)
        return self.thread.streams[index]

    def destroy(self, stream):
        """Its queued work still runs."""
        del self.streams[stream.handle]

    def allocate(self, nbytes, kind="cuda", index=0):
        block = Block(next(self.numbers), nbytes, kind, index)
        self.contexts[index].active = True
        self.blocks[block.address] = block
        return block.address

    def block_at(self, address):
        blocks = list(self.blocks.values())
        return next((block for block in blocks if 0 <= address - block.address < len(block.bytes)), None)

    def memory(self, address, nbytes):
        block = self.block_at(address)
        if block is None:
            assert not 0x0A00_0000_0000 <= address < 0x4000_0000_0000, "device memory was used after its free"
            return numpy.frombuffer((ctypes.c_ubyte * nbytes).from_address(address), "u1")
        assert block.allocated is None or block.allocated.done, "memory was used before its allocation"
        assert address + nbytes <= block.address + len(block.bytes), "access past the end of a block"
        return block.bytes[address - block.address :][:nbytes]

    def finish(self):
        with self.lock:
            for context in self.contexts:
                Work(lambda: None, context.queued()).finish()

    def host_waits(self):
        """Not counting those on a stream that has nothing but allocations."""
        waits = sum(self.calls[f"{kind}Synchronize"] for kind in ("Ctx", "Stream", "Event"))
        return waits - self.calls["waits for allocations"]

    def bytes_of(self, kind):
        return sum(len(block.bytes) for block in list(self.blocks.values()) if block.kind == kind)

    # The rules that several calls share.

    def current(self):
        if not self.thread.contexts:
            raise Refusal("INVALID_CONTEXT")
        return self.thread.contexts[-1]

    def context_at(self, handle):
        (context,) = [context for context in self.contexts if context.handle == handle]
        return context

    def lacks_context(self, name):
        takes_handle = name in ("StreamIsCapturing", "StreamWaitEvent", "EventRecord", "EventQuery")
        return "INVALID_CONTEXT" if takes_handle and self.needs_context and not self.thread.contexts else None

    def stream_at(self, handle):
        if handle <= LEGACY:
            return self.current().legacy
        if handle == PER_THREAD:
            return self.per_thread_stream(self.contexts.index(self.current()))
        assert handle in self.streams, "a stream was used after it was destroyed"
        return self.streams[handle]

    def joins_capture(self, stream):
        others = stream.context.streams if stream.handle == LEGACY else ()
        return any(other.capturing and other.blocking for other in others)

    def uncaptured(self, handle):
        """bridge must add nothing to a graph, and do nothing that invalidates one."""
        stream = self.stream_at(handle)
        if stream.capturing or self.joins_capture(stream):
            raise Refusal("STREAM_CAPTURE_UNSUPPORTED")
        return stream

    def forbid_capture(self, contexts):
        if any(stream.capturing for context in contexts for stream in context.streams):
            raise Refusal("STREAM_CAPTURE_UNSUPPORTED")

    def potentially_unsafe(self):
        if self.thread.capture_mode != RELAXED:
            self.forbid_capture(self.contexts)

    def event_in(self, handle, context):
        if self.events[handle][0] is not context:
            raise Refusal("INVALID_HANDLE")
        return handle

    def work_before(self, event):
        if self.events[event][1] is None:
            raise Refusal("CAPTURED_EVENT")
        return self.events[event][1]

    def allocate_into(self, out, nbytes, kind):
        self.potentially_unsafe()
        if nbytes == 0:
            raise Refusal("INVALID_VALUE")
        if nbytes + self.bytes_of(kind) > self.capacity[kind]:
            return "OUT_OF_MEMORY"
        return put(out, self.allocate(nbytes, kind, self.contexts.index(self.current())))

    def free(self, address, kinds):
        self.potentially_unsafe()
        self.current()
        block = self.blocks.pop(address)  # It may wait for the device, but need not.
        assert block.kind in kinds and block.allocated is None

    def reaches(self, context, block):
        return block.kind != "cuda" or self.contexts[block.index] is context

    # The driver's functions.

    def Init(self, flags):
        assert flags == 0

    def GetErrorName(self, code, out):
        return put(out, ctypes.addressof(ERROR_NAMES[code]))

    GetErrorString = GetErrorName

    def DeviceGetCount(self, out):
        put(out, len(self.contexts), ctypes.c_int)

    def DeviceGet(self, out, index):
        put(out, self.contexts[index].device, ctypes.c_int)

    def DeviceGetAttribute(self, out, attribute, device):
        self.primary(device)
        put(out, self.attributes[attribute], ctypes.c_int)

    def primary(self, device):
        return {context.device: context for context in self.contexts}[device]

    def DevicePrimaryCtxRetain(self, out, device):
        self.primary(device).active = True
        put(out, self.primary(device).handle)

    def DevicePrimaryCtxGetState(self, device, flags, active):
        put(flags, 0, ctypes.c_uint)
        put(active, self.primary(device).active, ctypes.c_int)

    def CtxGetCurrent(self, out):
        put(out, self.current().handle if self.thread.contexts else 0)

    def CtxGetDevice(self, out):
        put(out, self.current().device, ctypes.c_int)

    def CtxPushCurrent(self, handle):
        self.thread.contexts.append(self.context_at(handle))

    def CtxPopCurrent(self, out):
        put(out, self.thread.contexts.pop().handle)

    def CtxSynchronize(self):
        self.forbid_capture([self.current()])
        Work(lambda: None, self.current().queued()).finish()

    def ThreadExchangeStreamCaptureMode(self, pointer):
        mode = ctypes.c_uint.from_address(pointer)
        mode.value, self.thread.capture_mode = self.thread.capture_mode, mode.value

    def StreamCreate(self, out, flags):
        put(out, self.new_stream(flags != 1, self.contexts.index(self.current())).handle)

    def StreamDestroy(self, handle):
        self.destroy(self.stream_at(handle))

    def StreamGetCtx(self, handle, out):
        put(out, self.stream_at(handle).context.handle)

    def StreamIsCapturing(self, handle, out):
        stream = self.stream_at(handle)
        put(out, stream.capturing, ctypes.c_uint)
        return "STREAM_CAPTURE_IMPLICIT" if self.joins_capture(stream) else None

    def StreamSynchronize(self, handle):
        self.potentially_unsafe()
        self.calls["waits for allocations"] += handle in self.allocating_streams
        self.uncaptured(handle).finish()

    def StreamWaitEvent(self, handle, event, flags):
        assert flags == 0
        self.uncaptured(handle).queue(after=self.work_before(event))

    def EventCreate(self, out, flags):
        assert flags == 2
        handle = next(self.numbers)
        self.events[handle] = self.current(), []
        put(out, handle)

    def EventRecord(self, event, handle):
        if self.stream_at(handle).capturing:
            self.events[event] = self.events[event][0], None
            return
        stream = self.uncaptured(handle)
        # An event needs no turn of its own: it has happened once the work before it has.
        before = stream.tail
        self.events[self.event_in(event, stream.context)] = stream.context, stream.queue().after
        stream.tail = before

    def EventQuery(self, event):
        self.potentially_unsafe()
        return None if all(work.done for work in self.work_before(event)) else "NOT_READY"

    def EventSynchronize(self, event):
        self.potentially_unsafe()
        Work(lambda: None, self.work_before(event)).finish()

    def EventDestroy(self, event):
        del self.events[event]

    def PointerGetAttributes(self, count, attributes, answers, address):
        block = self.block_at(address)
        known = block and {
            2: 1 if block.kind == "cuda_host" else 2,
            8: block.kind == "cuda_managed",
            9: block.index,
        }
        asked = (ctypes.c_uint * count).from_address(attributes)
        for attribute, out in zip(asked, (ctypes.c_uint64 * count).from_address(answers), strict=True):
            put(out, known[attribute] if known else 0, ctypes.c_int)

    def MemAlloc(self, out, nbytes):
        return self.allocate_into(out, nbytes, "cuda")

    def MemAllocManaged(self, out, nbytes, flags):
        assert flags == 1
        return self.allocate_into(out, nbytes, "cuda_managed")

    def MemHostAlloc(self, out, nbytes, flags):
        assert flags == 1
        return self.allocate_into(out, nbytes, "cuda_host")

    def MemFree(self, address):
        self.free(address, ("cuda", "cuda_managed"))

    def MemFreeHost(self, address):
        self.free(address, ("cuda_host",))

    def MemPoolCreate(self, out, properties):
        kind, handle_types, location_kind, index, *rest = (ctypes.c_int * 22).from_address(properties)
        assert self.attributes[115] and (kind, handle_types, location_kind) == (1, 0, 1) and not any(rest)
        handle = next(self.numbers)
        self.pools[handle] = index
        put(out, handle)

    def MemPoolSetAttribute(self, pool, attribute, value):
        assert pool in self.pools and attribute == 4 and value

    def MemPoolTrimTo(self, pool, nbytes):
        assert pool in self.pools

    def MemAllocFromPoolAsync(self, out, nbytes, pool, handle):
        """When it is short of memory, it makes the stream wait for the frees that are queued."""
        stream = self.uncaptured(handle)
        assert stream.context is self.contexts[self.pools[pool]] is self.current()
        self.allocating_streams.add(handle)
        if nbytes + self.bytes_of("cuda") > self.capacity["cuda"]:
            Work(lambda: None, [block.freed for block in self.blocks.values() if block.freed]).finish()
        if failure := self.allocate_into(out, nbytes, "cuda"):
            return failure
        self.blocks[ctypes.c_uint64.from_address(out).value].allocated = stream.queue()

    def MemFreeAsync(self, address, handle):
        block = self.blocks[address]
        assert block.allocated and not block.freed
        block.freed = self.uncaptured(handle).queue(lambda: self.blocks.pop(address))
        if all(work.done for work in block.freed.after):
            block.freed.finish()

    def MemsetD8Async(self, address, value, nbytes, handle):
        self.uncaptured(handle).queue(lambda: self.memory(address, nbytes).fill(value))

    def queue_copy(self, to, source, nbytes, handle):
        self.uncaptured(handle).queue(
            lambda: numpy.copyto(self.memory(to, nbytes), self.memory(source, nbytes))
        )

    def MemcpyAsync(self, to, source, nbytes, handle):
        """Pageable memory could make it wait. A pool's memory is out of another device's reach."""
        context = self.stream_at(handle).context
        ends = [self.block_at(to), self.block_at(source)]
        assert all(ends), "a copy to or from pageable memory"
        assert "cuda_managed" in [end.kind for end in ends] or all(self.reaches(context, end) for end in ends)
        self.queue_copy(to, source, nbytes, handle)

    def MemcpyPeerAsync(self, to, to_context, source, source_context, nbytes, handle):
        for address, context in [(to, to_context), (source, source_context)]:
            assert self.contexts[self.block_at(address).index] is self.context_at(context)
        self.queue_copy(to, source, nbytes, handle)

    def ModuleLoadData(self, out, text):
        self.potentially_unsafe()
        handle = next(self.numbers)
        entries = re.findall(r"\.entry (\w+)\(\s*\.param .*\[(\d+)\]\s*\)", ctypes.string_at(text).decode())
        self.modules[handle] = self.current(), dict(entries)
        put(out, handle)

    def ModuleGetFunction(self, out, module, name):
        (context, parameter_bytes), name = self.modules[module], ctypes.string_at(name).decode()
        assert int(parameter_bytes[name]) == kernels_on_host.job_bytes() <= 4096
        handle = next(self.numbers)
        self.kernels[handle] = context, name
        put(out, handle)

    def LaunchKernel(self, function, bx, by, bz, threads, ty, tz, shared, handle, parameters, extra):
        (context, name), stream = self.kernels[function], self.uncaptured(handle)
        assert context is stream.context is self.current()
        assert (
            (bz, threads, ty, tz, shared, extra) == (1, 256, 1, 1, 0, 0) and 0 < bx < 2**31 and 0 < by < 2**16
        )
        job = ctypes.string_at(ctypes.c_uint64.from_address(parameters).value, kernels_on_host.job_bytes())
        self.launches[name] += 1

        def run():
            blocks = [block for block in self.blocks.values() if self.reaches(context, block)]
            allocated = [block for block in blocks if block.allocated is None or block.allocated.done]
            kernels_on_host.launch(name, job, (bx, by), threads, allocated)

        stream.queue(run)
