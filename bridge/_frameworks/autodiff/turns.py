"""Calls take turns, since XLA's threads would otherwise enter a function together.

A call from inside another must not wait for it, and may arrive on any of XLA's threads. It never belongs to
the same compiled program, so it is let in if the running function is known to use JAX, or after a wait.
"""

import threading
from time import monotonic

from bridge._frameworks.autodiff.callee import Callee

PATIENCE_SECONDS = 5.0

_lock = threading.Lock()
_ended = threading.Condition(_lock)
_running: list["Turn"] = []


class Turn:
    """A context. `program` stands for the compiled program that makes the call, if there is one."""

    __slots__ = ("callee", "deadline", "is_awaited", "program", "thread")

    def __init__(self, callee: Callee, program: object = None) -> None:
        self.callee, self.program, self.thread = callee, program, threading.get_ident()
        self.is_awaited, self.deadline = False, 0.0

    def _in_the_way(self) -> "Turn | None":
        if any(other.thread == self.thread for other in _running):
            return None
        for other in _running:
            is_sibling = self.program is not None and other.program is self.program
            if is_sibling or (not other.callee.uses_jax and monotonic() < other.deadline):
                return other
        return None

    def __enter__(self) -> None:
        with _lock:
            while _running and (other := self._in_the_way()):
                other.is_awaited = True
                _ended.wait(PATIENCE_SECONDS / 10)
            self.deadline = monotonic() + PATIENCE_SECONDS
            _running.append(self)

    def __exit__(self, *_error: object) -> None:
        with _lock:
            _running.remove(self)
            if self.is_awaited:
                _ended.notify_all()


def note_use_of_jax() -> None:
    for turn in tuple(_running):
        if turn.thread == threading.get_ident():
            turn.callee.uses_jax = True
