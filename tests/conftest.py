import gc

import pytest
from hypothesis import settings

import bridge

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def no_leaks():
    """Fails a test that leaves a storage alive."""
    before = bridge.live_count()
    yield
    if bridge.live_count() > before:
        gc.collect()
    assert bridge.live_count() <= before
