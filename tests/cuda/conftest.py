import gc
import itertools
from types import SimpleNamespace

import pytest
from scene import Framework, soon
from stand_in import Driver

import bridge
from bridge import _frameworks
from bridge._cli.doctor_cuda import prepare_environment
from bridge._cuda import backlog, leases, ring
from bridge._cuda.driver import spare_events, use_library

prepare_environment()
NAMES = (f"mock{number}" for number in itertools.count())


@pytest.fixture
def in_use(monkeypatch):
    """A list of (handle, owner): the streams that frameworks have in use, whatever has been imported."""
    streams, parts_in_use = [], _frameworks.parts_in_use
    adapter = SimpleNamespace(streams_in_use=lambda index: streams, borrows_handle=lambda stream: False)
    parts = {"streams": [adapter], "allocators": []}
    monkeypatch.setattr(
        _frameworks, "parts_in_use", lambda part: parts[part] if part in parts else parts_in_use(part)
    )
    return streams


@pytest.fixture
def driver(request, in_use):
    """The stand-in. Afterwards nothing may have leaked, been left changed, or broken a rule."""
    backlog.drain()
    before = bridge.live_count()
    driver = Driver(**getattr(request, "param", {}))
    use_library(driver)
    yield driver
    try:
        driver.failing.clear()
        for context in driver.contexts:
            for stream in context.streams:
                stream.capturing = False
        driver.finish()
        leases.retry_postponed()
        ring.empty_rings()
        backlog.drain()
        assert soon(lambda: settle(driver, before)), (bridge.live_count() - before, driver.events)
        assert driver.faults == []
        assert (driver.thread.contexts, driver.thread.capture_mode) == ([], 0)
    finally:
        use_library(None)


def settle(driver, before):
    def is_clear():
        return bridge.live_count() <= before and set(driver.events) == spare_events()

    if not is_clear():
        gc.collect()
    return is_clear()


@pytest.fixture
def target(monkeypatch):
    """target(stream) is the name of a framework whose current stream that is."""

    def register(stream, owned=True):
        name = next(NAMES)
        monkeypatch.setitem(_frameworks._registered, name, Framework(stream, owned).target)
        return name

    return register
