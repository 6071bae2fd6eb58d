"""The producer gets its memory back only after the consumer's queued work, and then soon."""

import threading

import pytest
from scene import (
    KINDS,
    REUSED,
    WRITTEN,
    Producer,
    Scheduler,
    in_host_function,
    on_another_thread,
    queue_read,
    soon,
    stream_of_kind,
)

import bridge
from bridge._cuda import backlog, device_waits

GIB = 1 << 30


def assert_held_until_read(driver, producer, consumer, seen):
    with driver.lock:
        assert producer.returns == 0 or seen  # A wait for the device runs the stand-in's work.
        consumer.finish()
    assert seen == WRITTEN
    assert soon(lambda: producer.returns == 1)


def test_the_stand_in_shows_an_early_release(driver):
    producer, consumer = Producer(driver, driver.new_stream()), driver.new_stream()
    capsule = producer.tensor().__dlpack__(stream=-1)
    driver.finish()
    seen = queue_read(driver, consumer, producer.address)
    del capsule
    consumer.finish()
    assert seen == REUSED


@pytest.mark.parametrize("elsewhere", [False, True], ids=["here", "on another thread"])
@pytest.mark.parametrize("route", ["target", "borrowing target", "view", "dlpack"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("index", [0, 1])
def test_release_follows_the_consumers_work(driver, target, index, kind, route, elsewhere):
    producer = Producer(driver, driver.new_stream(index=index), index=index)
    consumer = stream_of_kind(driver, kind, index)
    convert = {
        "target": lambda x: bridge.to(x, target(consumer)),
        "borrowing target": lambda x: bridge.to(x, target(consumer, owned=False)),
        "view": lambda x: bridge.view(x, stream=consumer),
        "dlpack": lambda x: x.__dlpack__(stream=consumer.handle),
    }[route]
    held = [convert(producer.tensor(pooled=True))]
    seen = queue_read(driver, consumer, producer.address)
    on_another_thread(held.clear) if elsewhere else held.clear()
    assert driver.host_waits() == driver.calls["CtxSynchronize"]  # That one is in the background.
    assert_held_until_read(driver, producer, consumer, seen)


def test_memory_from_no_pool_is_held_even_on_its_own_stream(driver, target):
    producer = Producer(driver, driver.new_stream())
    held = bridge.to(producer.tensor(), target(producer.stream))
    assert driver.calls["EventCreate"] == 0
    seen = queue_read(driver, producer.stream, producer.address)
    del held
    assert_held_until_read(driver, producer, producer.stream, seen)


def test_an_idle_stream_gives_memory_back_at_once(driver, target):
    producer, busy = Producer(driver, driver.new_stream()), driver.new_stream()
    held = bridge.to(producer.tensor(), target(driver.new_stream()))
    driver.finish()
    busy.queue()
    del held
    assert producer.returns == 1


@pytest.mark.parametrize("known", [True, False])
def test_every_stream_is_covered_where_the_consumers_is_not_known(driver, target, known):
    producer, named, used = Producer(driver, driver.new_stream()), driver.new_stream(), driver.new_stream()
    held = bridge.to(producer.tensor(), target(named if known else None, owned=False))
    driver.finish()
    seen = queue_read(driver, used, producer.address)
    driver.destroy(named)
    del held
    assert soon(lambda: producer.returns == 1)
    assert seen == WRITTEN


def test_a_bare_handle_on_another_device(driver):
    producer, consumer = Producer(driver, driver.new_stream(), "cuda_managed"), driver.new_stream(index=1)
    held = producer.tensor().__dlpack__(stream=consumer.handle)
    producer.stream.finish()
    seen = queue_read(driver, consumer, producer.address)
    del held
    assert_held_until_read(driver, producer, consumer, seen)


@pytest.mark.parametrize("route", ["stream", "bare handle", "scheduler", "allocation"])
def test_a_release_in_a_host_function_calls_no_driver_function(driver, route):
    producer, consumer, scheduler = (
        Producer(driver, driver.new_stream()),
        driver.new_stream(),
        Scheduler(driver),
    )
    driver.finish()
    before, blocks = bridge.live_count(), len(driver.blocks)
    held = [
        {
            "stream": lambda: bridge.view(producer.tensor(), stream=consumer),
            "bare handle": lambda: bridge.view(producer.tensor(), stream=consumer.handle),
            "scheduler": lambda: bridge.view(scheduler.tensor(), stream=consumer),
            "allocation": lambda: [bridge.empty(4, "uint8", device=kind) for kind in ("cuda", "cuda_host")],
        }[route]()
    ]
    in_host_function(driver, held.clear)
    assert soon(lambda: driver.finish() or (bridge.live_count(), len(driver.blocks)) == (before, blocks))
    assert driver.faults == []


def test_one_wait_for_the_device_serves_many_releases(driver, monkeypatch):
    monkeypatch.setattr(device_waits, "SECONDS_TO_GATHER", 0.5)
    producer, consumer = Producer(driver, driver.new_stream()), driver.new_stream()
    held = [producer.tensor().__dlpack__(stream=consumer.handle) for _ in range(20)]
    held.clear()
    assert soon(lambda: producer.returns == 20)
    assert driver.calls["CtxSynchronize"] == 1


def test_memory_stays_held_until_a_wait_for_the_device_succeeds(driver):
    producer, consumer = Producer(driver, driver.new_stream()), driver.new_stream()
    driver.failing["CtxSynchronize"] = "STREAM_CAPTURE_UNSUPPORTED"
    producer.tensor().__dlpack__(stream=consumer.handle)
    assert soon(lambda: driver.calls["CtxSynchronize"] > 1)
    assert producer.returns == 0
    driver.failing.clear()
    assert soon(lambda: producer.returns == 1)


@pytest.mark.parametrize(("borrowed", "device_wide"), [(False, 0), (True, 1)])
def test_a_frameworks_current_stream_is_recognised_by_its_handle(driver, in_use, borrowed, device_wide):
    producer, consumer = Producer(driver, driver.new_stream()), driver.new_stream()
    in_use.append((consumer.handle, None if borrowed else consumer))
    held = producer.tensor().__dlpack__(stream=consumer.handle)
    seen = queue_read(driver, consumer, producer.address)
    del held
    assert_held_until_read(driver, producer, consumer, seen)
    assert driver.calls["CtxSynchronize"] == device_wide


def test_the_slower_of_two_consumers_decides(driver):
    producer, quick, slow = Producer(driver, driver.new_stream()), driver.new_stream(), driver.new_stream()
    first = bridge.view(producer.tensor(), stream=slow)
    second = bridge.view(first, stream=quick)
    seen = queue_read(driver, slow, producer.address)
    quick.finish()
    del first, second
    assert_held_until_read(driver, producer, slow, seen)


def test_a_stalled_stream_holds_up_no_other(driver):
    producers = [Producer(driver, driver.new_stream()) for _ in range(2)]
    for producer in producers:
        bridge.view(producer.tensor(), stream=producer.stream)
    with driver.lock:
        producers[1].stream.finish()
    assert soon(lambda: producers[1].returns == 1)
    assert producers[0].returns == 0


def test_passing_a_tensor_back_and_forth_builds_no_chain(driver):
    streams = driver.new_stream(), driver.new_stream().handle, driver.new_stream()
    tensor = Producer(driver, streams[0]).tensor()
    before = bridge.live_count()
    for turn in range(300):
        tensor = bridge.view(tensor, stream=streams[turn % 3])
    driver.finish()
    assert soon(lambda: bridge.live_count() == before + 1)


@pytest.mark.parametrize(("limit", "value", "most"), [("MOST_ENTRIES", 50, 50), ("MOST_BYTES", 40, 11)])
def test_a_host_that_runs_ahead_is_held_back(driver, target, monkeypatch, limit, value, most):
    monkeypatch.setattr(backlog, limit, value)
    stream, name = driver.new_stream(), target(driver.new_stream())
    producers, given = [Producer(driver, stream) for _ in range(3 * most)], []

    def returns():
        return sum(producer.returns for producer in producers)

    def run_ahead():
        for producer in producers:
            stream.queue()
            bridge.to(producer.tensor(), name)
            given.append(producer)

    host = threading.Thread(target=run_ahead)
    host.start()
    try:
        assert soon(lambda: len(given) >= most)
        host.join(0.05)
        assert (len(given), returns()) == (most, 0)
    finally:
        while host.is_alive():
            driver.finish()
            host.join(0.001)
    driver.finish()
    assert soon(lambda: returns() == 3 * most)


def test_two_blocks_may_wait_whatever_their_size(driver, monkeypatch):
    monkeypatch.setattr(backlog, "MOST_BYTES", 0)
    for _ in range(3):
        producer = Producer(driver, driver.new_stream())
        bridge.view(producer.tensor(), stream=producer.stream)
        assert producer.returns == 0


@pytest.mark.parametrize("blocks", [1, 3])
def test_a_block_counts_once_however_often_it_is_handed_over(driver, target, blocks):
    busy = driver.new_stream()
    busy.queue()
    name = target(busy)

    def hand_over():
        for turn in range(30):
            bridge.to(bridge.wrap((1 + turn % blocks) << 32, "uint8", GIB, nbytes=GIB, device="cuda"), name)

    host = threading.Thread(target=hand_over)
    host.start()
    host.join(10)
    blocked = host.is_alive()
    driver.finish()
    assert not blocked


def test_a_long_loop_does_not_grow(driver, target):
    producer, consumer = Producer(driver, driver.new_stream()), driver.new_stream()
    tensor, name = producer.tensor(), target(consumer)
    before, peak = bridge.live_count(), 0
    for turn in range(backlog.MOST_ENTRIES + 500):
        bridge.to(tensor, name)
        peak = max(peak, len(driver.events), bridge.live_count() - before)
        if turn % 100 == 0:
            driver.finish()
    assert 50 < peak < backlog.MOST_ENTRIES


def test_threads_hand_over_at_once(driver):
    producer = Producer(driver, driver.new_stream())

    def hand_over(stream):
        for _ in range(100):
            bridge.view(producer.tensor(), stream=stream)
            driver.finish()

    threads = [threading.Thread(target=hand_over, args=[driver.new_stream()]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert soon(lambda: producer.returns == 400)


def test_a_deallocator_may_hand_over_too(driver):
    inner, stream = Producer(driver, driver.new_stream()), driver.new_stream()
    stream.queue()

    def deallocator(*_):
        bridge.view(inner.tensor(), stream=inner.stream)

    bridge.view(
        bridge.wrap(8192, "uint8", 4, nbytes=4, device="cuda", deallocator=deallocator), stream=stream
    )
    assert soon(lambda: driver.finish() or inner.returns == 1)
