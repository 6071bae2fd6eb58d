"""Exits with views alive in several frameworks and in daemon threads, after a forked child has done so.

Each argument is one such run, and names its frameworks, joined by commas. All but the last are forks, which
saves their imports.
"""

import gc
import importlib
import os
import sys
import threading
import time
import warnings

import numpy
from support.dlpack import take_over

import bridge

warnings.simplefilter("ignore")  # Python and JAX both warn of forking with threads.
for name in sys.argv[1].split(","):
    importlib.import_module({"arrow": "pyarrow"}.get(name, name))
gc.freeze()  # Or each exit would spend seconds on collecting the modules.
for number, run in enumerate(sys.argv[1:], 2):
    targets = run.split(",")
    if number == len(sys.argv) or os.fork() == 0:
        break
    assert os.wait()[1] == 0, run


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

if "onnxruntime" in targets:
    sys.exit()  # With or without bridge, it hangs at the exit of a forked child.
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
before = bridge.live_count()
bridge.to(owned(), "numpy")
sys.exit(bridge.live_count() != before)
