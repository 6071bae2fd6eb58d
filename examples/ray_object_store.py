"""A bfloat16 PyTorch tensor goes into Ray's object store once, and workers read it there."""

import os
import secrets
from unittest import mock

import bridge


def start_ray(**options):
    """Starts a Ray that stays on this machine. On a cluster, call ray.init() as you always do."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Despite its name: loopback only, on any system.
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)  # Or Ray would save one in your home folder.
    import ray

    # Even with no dashboard and no usage reports, Ray's API server asks cloud metadata services where it is
    # running, and so does the search for TPUs. Tasks and the object store need neither.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init(address="local", include_dashboard=False, num_cpus=1, resources={"TPU": 0}, **options)
    return ray


def read_as(weights, framework, **options):
    array = bridge.to(weights, framework, **options)
    shared = bridge.view(array).data_ptr == weights.data_ptr
    return f"{array.dtype}, last value {float(array[-1, -1]):.0f}, {'shared' if shared else 'copied'}"


def main():
    import torch

    ray = start_ray(object_store_memory=100 << 20)
    weights = torch.arange(256, dtype=torch.bfloat16).repeat(1024, 1)
    stored = ray.put(bridge.view(weights))
    read = ray.remote(read_as).remote

    print("numpy:", ray.get(read(stored, "numpy")))
    print("jax:", ray.get(read(stored, "jax")))
    # The store is read-only, which PyTorch cannot mark. It gets a copy, unless you promise not to write.
    print("torch:", ray.get(read(stored, "torch")))
    print("torch, share_readonly:", ray.get(read(stored, "torch", share_readonly=True)))
    ray.shutdown()


if __name__ == "__main__":
    main()
