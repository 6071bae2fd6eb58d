"""What the kernel says about shared memory."""

import contextlib
import os
import time
from pathlib import Path


def descriptors_naming(text, pid):
    found = []
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # It has just been closed.
            if text in os.readlink(path):
                found.append(path)
    return found


def segments_held(pid="self"):
    """How many segments a process has mapped, and how many it has open."""
    mapped = Path(f"/proc/{pid}/maps").read_text().count("memfd:/bridge-")
    return mapped, len(descriptors_naming("memfd:/bridge-", pid))


def late_deliverers():
    """The processes of this session that keep the messages of senders that have exited."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # It has just ended.
            pid = int(folder.name)
            if os.getsid(pid) == os.getsid(0) and b"late_delivery" in (folder / "cmdline").read_bytes():
                found.append(pid)
    return found


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
