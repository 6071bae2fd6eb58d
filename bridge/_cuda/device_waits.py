"""Waits for a whole device, in the background, where the stream that matters is out of reach."""

import threading
import time

from bridge._cuda.driver import NotNowError, wait_for_device
from bridge.core.errors import DeviceError

# A wait may hold up other threads' driver calls, so each serves all the releases of this long.
SECONDS_TO_GATHER = 0.02


class DeviceWait:
    """Like an event that follows every stream of a device. It begins when it is first asked about."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._running = self._done = False

    def has_happened(self) -> bool:
        if not self._running:
            self._running = True
            try:
                # Not the reaper, which has other streams to watch, and which exit waits for.
                threading.Thread(target=self._run, name="bridge-cuda-device-wait", daemon=True).start()
            except RuntimeError:
                self._run()  # Python is shutting down, or is out of threads.
        return self._done

    def _run(self) -> None:
        time.sleep(SECONDS_TO_GATHER)
        _gathering.pop(self._index, None)
        try:
            wait_for_device(self._index)
        except (NotNowError, MemoryError):
            self._running = False
            return
        except DeviceError:
            pass  # A context that has failed runs nothing more.
        self._done = True


_gathering: dict[int, DeviceWait] = {}


def next_device_wait(index: int) -> DeviceWait:
    """One that has not yet begun to wait, and so covers all the work queued by now."""
    return _gathering.setdefault(index, DeviceWait(index))
