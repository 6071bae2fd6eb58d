"""What a hand-over across streams costs in driver calls, with its release."""

import itertools

import pytest
from scene import KINDS, WRITTEN, Producer, Scheduler, on_another_thread, queue_read, soon, stream_of_kind

import bridge
from bridge._cuda import backlog

MOST_CALLS = 12
# Whoever looks for finished work switches capture mode once, however much has finished.
CALLS_TO_COLLECT = 2


@pytest.fixture
def calls_for(driver):
    """calls_for(hand_over, times) counts from a warm start, on a thread that has used the device."""

    def count(hand_over, times):
        for _ in range(2):
            driver.calls.clear()
            with backlog.reaping:  # The reaper would poll for as long as the stand-in puts its work off.
                for _ in range(times):
                    hand_over()
                driver.finish()
                backlog.drain()
        return driver.calls.total()

    driver.thread.contexts.append(driver.contexts[0])
    yield count
    driver.thread.contexts.pop()


@pytest.mark.parametrize(
    ("producer_kind", "consumer_kind"),
    [pair for pair in itertools.permutations(KINDS, 2) if set(pair) != {"legacy", "per-thread"}],
)
def test_to_a_busy_stream(driver, target, calls_for, producer_kind, consumer_kind):
    producer = Producer(driver, stream_of_kind(driver, producer_kind))
    name = target(stream_of_kind(driver, consumer_kind))

    def hand_over():
        producer.stream.queue()
        bridge.to(producer.tensor(pooled=True), name)

    assert calls_for(hand_over, 10) <= 10 * MOST_CALLS + CALLS_TO_COLLECT
    assert driver.calls["StreamWaitEvent"] == 10


def test_one_alone_between_two_side_streams(driver, target, calls_for):
    producer, name = Producer(driver, driver.new_stream()), target(driver.new_stream())
    assert calls_for(lambda: producer.stream.queue() and bridge.to(producer.tensor(), name), 1) <= MOST_CALLS


def test_to_and_from_a_scheduler(driver, target, in_use, calls_for):
    producer, scheduler = Producer(driver, driver.contexts[0].legacy), Scheduler(driver)
    in_use += scheduler.streams_in_use
    assert (
        calls_for(lambda: scheduler.from_dlpack(producer.tensor()), 10) <= 10 * MOST_CALLS + CALLS_TO_COLLECT
    )
    name = target(driver.new_stream())
    assert calls_for(lambda: bridge.to(scheduler.tensor(), name), 1) <= MOST_CALLS


@pytest.mark.parametrize("driver", [{"needs_context": True}], indirect=True)
def test_a_driver_that_wants_a_context_for_every_call(driver, target):
    producer, consumer = Producer(driver, driver.new_stream()), driver.new_stream()
    held = [bridge.to(producer.tensor(), target(consumer))]
    seen = queue_read(driver, consumer, producer.address)
    on_another_thread(held.clear)
    assert producer.returns == 0
    driver.finish()
    assert soon(lambda: producer.returns == 1)
    assert (seen, driver.calls["CtxSynchronize"]) == (WRITTEN, 0)
