"""How many threads a large copy may use. The engine also keeps to the calling thread's CPU affinity."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path


def _quota_files(root: Path) -> Iterator[list[Path]]:
    """For this process's control group and each above it, the files that hold a quota and its period.

    A container may see its own group at the top, whatever the path that it is told.
    """
    for line in (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines():
        _, controllers, path = line.split(":", 2)
        group = type(root)(path.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:
                yield [root / "sys/fs/cgroup" / level / "cpu.max"]
            elif "cpu" in controllers.split(","):
                folder = root / "sys/fs/cgroup/cpu" / level
                yield [folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"]


@cache
def cpus_in_quota(root: str = "/") -> int | None:
    """The processors' worth of time that Linux's control groups allow, rounded up."""
    from pathlib import Path  # It would add a third to the time of `import bridge`.

    try:
        candidates = list(_quota_files(Path(root)))
    except (OSError, ValueError):
        return None
    quotas = []
    for files in candidates:
        try:
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
        except (OSError, ValueError):  # There is no such group here, or its quota is "max".
            continue
        if quota > 0 and period > 0:
            quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


def _is_worker() -> bool:
    """The workers of data loaders and pools are daemonic processes, and there is one for each processor."""
    module = sys.modules.get("multiprocessing.process")
    return module is not None and module.current_process().daemon


def thread_limit(most: int) -> int:
    if setting := os.environ.get("BRIDGE_NUM_THREADS", "").strip():
        if not setting.isdecimal() or int(setting) == 0:
            raise ValueError(f"BRIDGE_NUM_THREADS is {setting!r}, and must be a whole number from 1 up.")
        return min(int(setting), most)
    if _is_worker():
        return 1
    # It may list a number for each level of nesting. A bad value is for OpenMP to complain of.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost) > 0:
        most = min(int(outermost), most)
    return min(cpus_in_quota() or most, most)
