"""Frameworks like JAX, which wait on one stream, work on another, and donate their arrays."""

import itertools

import pytest
from scene import KINDS, WRITTEN, Producer, Scheduler, queue_read, read_now, soon, stream_of_kind

import bridge
from bridge import _frameworks

NAMES = (f"scheduler{number}" for number in itertools.count())


@pytest.fixture(params=["tells its stream", "does not"])
def scheduler(request, driver, in_use, monkeypatch):
    scheduler = Scheduler(driver, request.param == "tells its stream")
    scheduler.name = next(NAMES)
    monkeypatch.setitem(_frameworks._registered, scheduler.name, scheduler.target)
    in_use += scheduler.streams_in_use
    return scheduler


def test_release_follows_the_stream_that_it_works_on(driver, scheduler):
    producer = Producer(driver, driver.new_stream())
    held = bridge.to(producer.tensor(pooled=True), scheduler.name)
    scheduler.wait_only.finish()
    seen = queue_read(driver, scheduler.compute, producer.address)
    del held
    if scheduler.told:
        assert producer.returns == 0
        driver.finish()
    assert soon(lambda: producer.returns == 1)
    assert (seen, driver.calls["CtxSynchronize"]) == (WRITTEN, 0 if scheduler.told else 1)


def test_minus_one_reaches_a_target_that_calls_dlpack(driver, scheduler):
    producer = Producer(driver, driver.new_stream())
    driver.calls.clear()
    bridge.to(producer.tensor(), scheduler.name, stream=-1)
    assert (driver.calls, producer.returns) == ({}, 1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_consumer_waits_for_the_arrays_own_work(driver, scheduler, target, kind):
    consumer = stream_of_kind(driver, kind)
    held = bridge.to(scheduler.tensor(), target(consumer))
    assert (driver.host_waits(), scheduler.written.done) == (0, False)
    assert read_now(driver, consumer, held.data_ptr) == WRITTEN


def test_a_consumer_waits_for_nothing_else(driver, scheduler, target):
    consumer, streams = driver.new_stream(), len(driver.streams)
    unrelated = [driver.contexts[0].legacy.queue(), scheduler.compute.queue()]
    held = bridge.to(bridge.view(scheduler.tensor()), target(consumer))
    assert read_now(driver, consumer, held.data_ptr) == WRITTEN
    assert ([work.done for work in unrelated], len(driver.streams)) == ([False, False], streams)


def test_a_finished_array_needs_no_wait_even_in_a_capture(driver, scheduler, target):
    consumer = driver.new_stream()
    driver.finish()
    consumer.capturing = True
    _held = bridge.to(scheduler.tensor(), target(consumer))
    consumer.capturing = False
    assert driver.calls["StreamCreate"] == driver.calls["StreamWaitEvent"] == 0


@pytest.mark.parametrize("route", ["target", "twice", "bare handle", "copy"])
def test_donation_straight_after_the_last_view(driver, scheduler, target, route):
    consumer = driver.new_stream()
    held = {
        "target": lambda x: bridge.to(x, target(consumer)),
        "twice": lambda x: bridge.to(bridge.view(x, stream=1), target(consumer)),
        "bare handle": lambda x: bridge.view(x, stream=consumer.handle),
        "copy": lambda x: bridge.to(x, target(consumer), copy=True),
    }[route](scheduler.tensor())
    seen = queue_read(driver, consumer, held.data_ptr)
    del held
    assert driver.host_waits() == 0 or not scheduler.told or route == "bare handle"
    scheduler.donate()
    driver.finish()
    assert seen == WRITTEN
