"""Exits with views alive in every framework named, and in daemon threads. First a forked child does."""

import os
import sys
import threading
import time
import warnings

import numpy
from support.dlpack import take_over

import bridge

targets = sys.argv[1:]


def owned():
    return bridge.wrap(
        numpy.asarray(bridge.zeros(64, "uint8")), "float32", (4, 4), deallocator=lambda *_: None
    )


def views():
    held = [bridge.to(owned(), target) for target in targets]
    return held + [bridge.view(tensor) for tensor in held] + [owned().__dlpack__()]


def hold(_views):
    time.sleep(1000)


def churn():
    # Not through PyTorch: with or without bridge, it aborts if a daemon thread is inside it at exit.
    while True:
        bridge.view(bridge.to(owned(), "numpy"))
        take_over(owned().__dlpack__())()


alive = views()
alive.append(alive)
for work, arguments in ((hold, [views()]), (churn, []), (churn, [])):
    threading.Thread(target=work, args=arguments, daemon=True).start()
time.sleep(0.02)

warnings.simplefilter("ignore")  # Python and JAX both warn of forking with threads.
if "onnxruntime" in targets:
    sys.exit()  # With or without bridge, it hangs at the exit of a forked child.
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
before = bridge.live_count()
bridge.to(owned(), "numpy")
sys.exit(bridge.live_count() != before)
