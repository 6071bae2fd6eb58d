"""JAX's adapter on the stand-in. Its device and arrays are replaced, since the CPU build has no others."""

from types import SimpleNamespace

import jax
import numpy
import pytest
from scene import STALE, WRITTEN, Producer, Scheduler, queue_read, read_now, soon
from support.process import output_of

import bridge
from bridge import _frameworks
from bridge._cuda import handover
from bridge._frameworks import jax as adapter
from bridge._frameworks.jax import allocators, reading, receiving, streams
from bridge.core.batch import Copy, run_copies


class Device(SimpleNamespace):
    __hash__, __eq__ = object.__hash__, object.__eq__


@pytest.fixture
def xla(driver, monkeypatch):
    xla = Scheduler(driver)
    xla.device = Device(
        local_hardware_id=0,
        client=SimpleNamespace(platform_version="cuda 13000"),
        get_stream_for_external_ready_events=lambda: xla.wait_only.handle,
    )
    monkeypatch.setattr(streams, "jax", SimpleNamespace(local_devices=lambda: [xla.device]))
    jax.devices()
    monkeypatch.setattr(streams, "_ask_a_computation", lambda device: xla.compute.handle)
    monkeypatch.setattr(streams, "_wait_only_streams", streams._wait_only_streams.__wrapped__)
    monkeypatch.setattr(reading, "dlpack_calls", lambda: None)
    return xla


def test_an_array_is_read_without_a_wait_and_can_be_donated(driver, xla, target):
    array = SimpleNamespace(
        dtype=numpy.dtype("uint8"),
        sharding=SimpleNamespace(device_set={xla.device}),
        is_deleted=lambda: False,
        is_ready=lambda: xla.written.done,
        addressable_data=lambda index: array,
        __dlpack__=lambda stream: xla.export(stream).__dlpack__(stream=-1),
    )
    consumer, unrelated = driver.new_stream(), driver.contexts[0].legacy.queue()
    held = bridge.to(reading.read(array), target(consumer))
    seen = queue_read(driver, consumer, held.data_ptr)
    del held
    xla.donate()
    assert (seen, unrelated.done, driver.host_waits()) == (WRITTEN, False, 0)


def test_its_allocator_gives_a_fresh_block_of_a_rounded_size_even_under_jit(monkeypatch):
    monkeypatch.setattr(allocators, "jax_device", lambda device: jax.devices()[0])
    read, blocks, found = reading.read, [], []
    monkeypatch.setattr(reading, "read", lambda array: blocks.append(array) or read(array))

    @jax.jit
    def allocate_twice():
        found.extend(allocators.allocate((1000, 1001), bridge.dtype("int64"), 0)[0] for _ in range(2))

    allocate_twice()
    assert [(x.shape, x.dtype.name, x.readonly) for x in found] == [((1000, 1001), "int64", False)] * 2
    assert [x.data_ptr for x in found] == [block.unsafe_buffer_pointer() for block in blocks]
    assert found[0].data_ptr != found[1].data_ptr
    assert found[0].nbytes < blocks[0].nbytes <= found[0].nbytes * 33 / 32
    assert allocators.allocate((1000,), bridge.dtype("int64"), 0) is None


def test_a_block_of_its_own_is_filled_after_its_work_and_before_its_next(driver, xla, in_use):
    in_use += streams.streams_in_use(0)
    destination = handover.as_destination(xla.tensor(), (4,), bridge.dtype("uint8"))
    run_copies([Copy(bridge.view(numpy.arange(4)), destination)])
    held = xla.from_dlpack(destination)
    assert read_now(driver, xla.compute, xla.address) == [0, 1, 2, 3]
    del held, destination
    assert xla.exports == 0


def test_its_streams_for_imports_lead_to_its_compute_stream(driver, xla, in_use):
    in_use += streams.streams_in_use(0)
    assert streams.streams_in_use(1) == []
    producer = Producer(driver, driver.new_stream())
    held = xla.from_dlpack(producer.tensor())
    assert read_now(driver, xla.compute, producer.address) == WRITTEN
    xla.compute.queue()
    del held
    assert producer.returns == 0
    driver.finish()
    assert soon(lambda: producer.returns == 1)
    assert driver.calls["MemFree"] == 0


@pytest.fixture
def jax_on_cuda(xla, in_use, monkeypatch, request):
    """The name of JAX's target as on a GPU, where its import gives back the capsule."""
    with monkeypatch.context() as patch:
        patch.setattr(adapter, "is_cuda", lambda device: True)
        monkeypatch.setitem(_frameworks._registered, request.node.name, adapter.target())
    jaxlib = SimpleNamespace(dlpack_managed_tensor_to_buffer=lambda capsule, *_: capsule)
    monkeypatch.setattr(receiving, "dlpack_calls", lambda: jaxlib)
    monkeypatch.setattr(receiving, "jax_device", lambda device: xla.device)
    in_use += streams.streams_in_use(0)
    return request.node.name


def test_read_only_memory_is_copied_only_where_donation_writes(driver, jax_on_cuda):
    def action(address, device):
        tensor = bridge.wrap(address, "uint8", 4, nbytes=4, device=device, readonly=True)
        return bridge.explain(tensor, jax_on_cuda).action

    host = bridge.zeros(4, "uint8")
    assert (action(driver.allocate(4), "cuda"), action(host.data_ptr, "cpu")) == ("copy", "share")


@pytest.mark.parametrize(("stream", "expected"), [(None, WRITTEN), (-1, STALE)], ids=["ordered", "unordered"])
def test_the_way_in_heeds_the_stream(driver, xla, jax_on_cuda, stream, expected):
    producer = Producer(driver, driver.new_stream())
    _held = bridge.to(producer.tensor(), jax_on_cuda, stream=stream)
    assert read_now(driver, xla.wait_only, producer.address) == expected


def test_a_callback_is_asked_even_while_tracing(monkeypatch):
    """On the CPU the context has no stream, so one that does takes its place."""
    module = pytest.importorskip("jax.experimental.buffer_callback")
    real, device = module.buffer_callback, jax.devices("cpu")[0]
    assert streams.compute_stream.__wrapped__(device) is None
    monkeypatch.setattr(
        module,
        "buffer_callback",
        lambda callback, spec: real(lambda _, out: callback(SimpleNamespace(stream=8192), out), spec),
    )
    assert jax.jit(lambda: streams.compute_stream.__wrapped__(device))() == 8192


def test_looking_for_its_streams_does_not_start_jax():
    code = """
    import jax
    from bridge._frameworks.jax import streams
    print(streams.streams_in_use(0), streams._has_started(), jax.devices() and streams._has_started())
    """
    assert output_of(code) == "[] False True"
