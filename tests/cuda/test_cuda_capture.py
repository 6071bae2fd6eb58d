"""During graph capture a hand-over works or is refused. The stand-in notes any call that would spoil it."""

import numpy
import pytest
from scene import WRITTEN, Producer, Scheduler, on_another_thread, queue_read, read_now, soon
from stand_in import RELAXED

import bridge

REFUSED = {"expected_exception": bridge.DeviceError, "match": "during CUDA graph capture"}


def release_something(driver):
    idle = driver.new_stream(index=1)
    bridge.view(bridge.wrap(8192, "uint8", 4, nbytes=4, device="cuda:1"), stream=idle)


@pytest.mark.parametrize("pooled", [True, False])
@pytest.mark.parametrize("owned", [True, False])
def test_the_capturing_stream_on_both_sides(driver, target, pooled, owned):
    producer = Producer(driver, driver.new_stream())
    producer.stream.capturing = True
    held = bridge.to(bridge.view(producer.tensor(pooled, owned)), target(producer.stream, owned))
    assert (held.data_ptr, driver.calls["StreamWaitEvent"]) == (producer.address, 0)
    producer.stream.capturing = False


@pytest.mark.parametrize("capturing", ["producer", "consumer"])
def test_another_stream_is_refused(driver, target, capturing):
    streams = {"producer": driver.new_stream(), "consumer": driver.new_stream()}
    producer = Producer(driver, streams["producer"])
    streams[capturing].capturing = True
    with pytest.raises(**REFUSED):
        bridge.to(producer.tensor(), target(streams["consumer"]))


def test_another_threads_default_stream_is_refused(driver):
    tensor = on_another_thread(lambda: bridge.view(Producer(driver, driver.per_thread_stream()).tensor()))
    driver.per_thread_stream().capturing = True
    with pytest.raises(**REFUSED):
        tensor.__dlpack__(stream=2)


def test_the_legacy_stream_is_refused_while_a_blocking_one_captures(driver):
    driver.new_stream(blocking=True).capturing = True
    with pytest.raises(**REFUSED):
        Producer(driver, driver.new_stream()).tensor().__dlpack__()
    with pytest.raises(**REFUSED):
        bridge.zeros(4, "uint8", device="cuda")


@pytest.mark.parametrize(
    "convert",
    [
        lambda tensor, name: bridge.to(tensor, "numpy"),
        lambda tensor, name: bridge.to(tensor, name, copy=True),
        lambda tensor, name: bridge.to(numpy.ones(4), name),
        lambda tensor, name: numpy.asarray(tensor),
    ],
)
def test_copies_and_host_waits_are_refused(driver, target, convert):
    producer = Producer(driver, driver.new_stream(), "cuda_managed")
    producer.stream.capturing = True
    with pytest.raises(**REFUSED):
        convert(producer.tensor(), target(producer.stream))


def test_a_view_made_ready_beforehand_can_be_captured(driver, target):
    stream = driver.new_stream()
    tensor = bridge.view(bridge.zeros(4, "uint8", device="cuda"), stream=stream)
    stream.capturing = True
    assert bridge.to(tensor, target(stream)).data_ptr == tensor.data_ptr


def test_a_view_made_during_capture_serves_after_it(driver):
    producer, consumer = Producer(driver, driver.new_stream()), driver.new_stream()
    producer.stream.capturing = True
    tensor = bridge.view(producer.tensor(owned=False))
    producer.stream.capturing = False
    _capsule = tensor.__dlpack__(stream=consumer.handle)
    assert read_now(driver, consumer, producer.address) == WRITTEN


def test_a_release_on_a_capturing_stream_is_postponed(driver):
    producer, consumer = Producer(driver, driver.new_stream()), driver.new_stream()
    held = bridge.view(producer.tensor(), stream=consumer)
    seen = queue_read(driver, consumer, producer.address)
    consumer.capturing = True
    del held
    release_something(driver)
    consumer.capturing = False
    release_something(driver)
    assert producer.returns == 0
    driver.finish()
    assert seen == WRITTEN
    assert soon(lambda: producer.returns == 1)


def test_a_capture_that_begins_in_the_middle_of_a_release(driver, monkeypatch):
    producer, consumer = Producer(driver, driver.new_stream()), driver.new_stream()
    held, record = bridge.view(producer.tensor(), stream=consumer), driver.EventRecord

    def begin_and_record(*arguments):
        consumer.capturing = True
        return record(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(driver, "EventRecord", begin_and_record)
        del held
    assert (producer.returns, driver.faults) == (0, [])


@pytest.mark.parametrize("consumer", ["per-thread", "scheduler"])
def test_no_release_disturbs_a_capture_that_it_cannot_see(driver, in_use, consumer):
    producer, scheduler = Producer(driver, driver.new_stream()), Scheduler(driver)
    in_use += scheduler.streams_in_use
    stream = driver.per_thread_stream() if consumer == "per-thread" else scheduler.compute
    convert = scheduler.from_dlpack if consumer == "scheduler" else lambda x: x.__dlpack__(stream=2)
    held = [convert(producer.tensor())]
    seen = queue_read(driver, stream, producer.address)
    driver.new_stream().capturing = True
    on_another_thread(held.clear)
    with driver.lock:
        stream.finish()
    assert soon(lambda: producer.returns == 1)
    assert (seen, driver.faults) == (WRITTEN, [])


def test_a_deferred_deallocator_may_free_beside_a_capture(driver):
    stream, modes = driver.new_stream(), []
    stream.queue()

    def deallocator(*_):
        modes.append(driver.thread.capture_mode)

    bridge.view(
        bridge.wrap(8192, "uint8", 4, nbytes=4, device="cuda", deallocator=deallocator), stream=stream
    )
    driver.finish()
    assert soon(lambda: modes) == [RELAXED]


def test_work_beside_a_capture_leaves_it_alone(driver):
    driver.new_stream().capturing = True
    producer = Producer(driver, driver.new_stream())
    bridge.view(producer.tensor(), stream=driver.new_stream())
    bridge.empty(4, "uint8", device="cuda")
    driver.finish()
    assert soon(lambda: producer.returns == 1)
