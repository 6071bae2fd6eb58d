"""Races each call against its peers, and prints the ratios when the run ends."""

import pytest

from bridge._cli.table import columns
from bridge._cli.timing import Stopwatch, readable

RATIOS = [("", "bridge", "peer", "", "ratio", "aim", "")]
FIGURES = []


class BareBenchmark:
    """For GPU machines, which may not have pytest-benchmark."""

    def __init__(self):
        self.extra_info = {}

    def pedantic(self, target, setup, rounds):
        for _ in range(rounds):
            setup()
            target()


@pytest.fixture
def race(request):
    """race(title, statement, {peer's statement: the ratio aimed for, or None}, names) gives the ratios.

    pytest-benchmark times our laps, and the peers take theirs in between.
    """
    has_plugin = request.config.pluginmanager.hasplugin("benchmark")
    benchmark = request.getfixturevalue("benchmark") if has_plugin else BareBenchmark()

    def run(title, statement, peers, names, rounds=150):
        ours = Stopwatch(statement, names)
        theirs = {peer: Stopwatch(peer, names) for peer in peers}

        def peers_take_a_lap():
            for watch in theirs.values():
                watch.lap()

        benchmark.pedantic(ours.lap, setup=peers_take_a_lap, rounds=rounds)
        ratios = {peer: watch.best / ours.best for peer, watch in theirs.items()}
        benchmark.extra_info.update(title=title, calls_per_lap=ours.calls, seconds=ours.best, ratios=ratios)
        for peer, aim in peers.items():
            times = (readable(ours.best), peer, readable(theirs[peer].best))
            verdict = ("", "") if aim is None else (f"{aim:.3g}x", "" if ratios[peer] >= aim else "MISSED")
            RATIOS.append((title, *times, f"{ratios[peer]:.2f}x", *verdict))
        return ratios

    return run


@pytest.fixture(scope="session")
def figure():
    """figure(title, value, aim) prints a measurement that is not a race."""
    return lambda title, value, aim="": FIGURES.append((title, value, aim and f"aim: {aim}"))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("bridge beside its peers: best lap of each, and peer's time over ours")
    terminalreporter.line(columns(RATIOS))
    if FIGURES:
        terminalreporter.line("\n" + columns(FIGURES))
