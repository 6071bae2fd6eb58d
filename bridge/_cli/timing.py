"""Times bare statements. A wrapper function would cost as much as the calls being measured."""

import math
import timeit
from collections.abc import Iterable, Mapping

SECONDS_PER_LAP = 0.003


class Stopwatch:
    """Keeps the best time of one statement over laps of many calls."""

    def __init__(self, statement: str, names: Mapping[str, object]) -> None:
        self._timer = timeit.Timer(statement, globals=dict(names))
        self._timer.timeit(1)  # The first call fills caches and imports adapters.
        self.calls = 1
        while self._timer.timeit(self.calls) < SECONDS_PER_LAP:
            self.calls *= 2
        self.best = math.inf

    def lap(self) -> None:
        self.best = min(self.best, self._timer.timeit(self.calls) / self.calls)


def best_seconds(statements: Iterable[str], names: Mapping[str, object], rounds: int) -> list[float]:
    """The statements take turns, so that a busy moment slows them all alike."""
    watches = [Stopwatch(statement, names) for statement in statements]
    for _ in range(rounds):
        for watch in watches:
            watch.lap()
    return [watch.best for watch in watches]


def readable(seconds: float) -> str:
    for unit, size in (("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"
