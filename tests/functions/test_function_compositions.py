"""Transformations composed at random give the native function's answer, on one device and on four."""

import os
from pathlib import Path

import jax
import pytest
import tensorflow as tf
from compositions import IN_JAX, IN_PYTORCH, check, draws, layer
from dialects import JAX, TF, TORCH
from support.process import run_python

import bridge

# BRIDGE_COMPOSITIONS=300 searches further.
COUNT = int(os.environ.get("BRIDGE_COMPOSITIONS", "10"))


def gradient(position):
    return lambda f: lambda *args: TF.gradients(lambda x, w: tf.reduce_sum(tf.sin(f(x, w))), *args)[position]


def forward_mode(function):
    def pushed(x, w):
        with tf.autodiff.ForwardAccumulator(x, tf.cos(w)) as accumulator:
            result = function(x, w) + x
        return accumulator.jvp(result)

    return pushed


IN_TENSORFLOW = {
    "function": lambda f: tf.function(f, autograph=False),
    "grad x": gradient(0),
    "grad w": gradient(1),
    "jvp": forward_mode,
    "map": lambda f: lambda x, w: tf.reduce_sum(tf.map_fn(lambda x: f(x, w), tf.stack([x, w])), 0),
    "twice": lambda f: lambda x, w: f(f(x, w) / 2, w),
}
CASES = [
    pytest.param(
        caller, transforms, names, callees[number % len(callees)], id=f"{caller}: {', '.join(names)}"
    )
    for caller, transforms, callees in [
        (JAX, IN_JAX, [TORCH, TORCH, TF]),
        (TORCH, IN_PYTORCH, [JAX, JAX, TF]),
        (TF, IN_TENSORFLOW, [TORCH, JAX]),
    ]
    for number, names in enumerate(
        draws(transforms, COUNT // len(callees) * 3 // (1 + 2 * (caller is TF)), seed=0)
    )
]


@pytest.mark.parametrize(("caller", "transforms", "names", "callee"), CASES)
def test_a_composition(caller, transforms, names, callee):
    written = jax.jit(layer(JAX)) if callee is JAX and len(names) == 2 else layer(callee)
    check(transforms, names, bridge.function(callee.name)(written), layer(caller), caller.name)


def test_four_devices():
    cases = Path(__file__).with_name("four_devices.py")
    environment = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", cases, env=environment)
