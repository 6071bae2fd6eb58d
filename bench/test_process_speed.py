"""Handing 256 MB to another process, beside a plain queue, torch.multiprocessing and Ray's own arrays."""

import contextlib
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.multiprocessing

import bridge

ROOT = Path(__file__).parents[1]
SIZE = 256 << 20


def report_shapes(inbox, outbox):
    # Each tensor has gone by the time of the reply, so that every hand-over maps it anew.
    while (shape := getattr(inbox.get(), "shape", None)) is not None:
        outbox.put(tuple(shape))


@contextlib.contextmanager
def another_process():
    """Puts a tensor in a queue, and waits until the other process says that it has it."""
    context = torch.multiprocessing.get_context("spawn")
    inbox, outbox = context.Queue(), context.SimpleQueue()
    receiver = context.Process(target=report_shapes, args=(inbox, outbox), daemon=True)
    receiver.start()

    def send(tensor):
        inbox.put(tensor)
        assert outbox.get() == tensor.shape

    yield send
    inbox.put(None)
    receiver.join()


@pytest.fixture(scope="module")
def ndarray():
    return np.ones(SIZE // 4, "float32")


@pytest.fixture(scope="module")
def hand_over():
    with another_process() as send:
        yield send


def test_beside_an_ndarray_in_a_queue(race, hand_over, ndarray):
    # A queue frees each message while it sends the next, so the large ones get a queue of their own.
    with another_process() as send_apart:
        names = {"send": hand_over, "put": send_apart, "shared": bridge.share(ndarray), "ndarray": ndarray}
        race("256 MB through a queue", "send(shared)", {"put(ndarray)": 100}, names, rounds=5)


def test_beside_torch_multiprocessing(race, hand_over, ndarray):
    names = {
        "send": hand_over,
        "shared": bridge.share(ndarray),
        "shared_4_bytes": bridge.share(ndarray[:1]),
        "torch_shared": torch.tensor(ndarray).share_memory_(),
    }
    peers = {"send(torch_shared)": 1, "send(shared_4_bytes)": None}
    race("256 MB to another process", "send(shared)", peers, names)


def test_copying_into_shared_memory(race, ndarray):
    names = {"share": bridge.share, "torch": torch, "x": ndarray}
    race("share 256 MB", "share(x)", {"torch.from_numpy(x).share_memory_()": None}, names, rounds=5)


def test_ray_get(race, ndarray):
    ray = runpy.run_path(str(ROOT / "examples/ray_object_store.py"))["start_ray"](
        object_store_memory=3 * SIZE
    )
    try:
        names = {"ray": ray, "tensor": ray.put(bridge.view(ndarray)), "ndarray": ray.put(ndarray)}
        assert ray.get(names["tensor"]).nbytes == SIZE
        race("ray.get of 256 MB", "ray.get(tensor)", {"ray.get(ndarray)": 1 / 1.5}, names)
    finally:
        ray.shutdown()
