"""What runs when a framework's private calls fail their trials."""

import types

import jax
import jax.numpy as jnp
import numpy
import pytest
import torch
from dialects import assert_close, each_pair, eager_and_traced, sample, values

import bridge
from bridge._frameworks.autodiff import probes
from bridge._frameworks.jax import custom_call
from bridge._frameworks.tensorflow import gradients as tensorflow_gradients
from bridge._frameworks.torch import shapes, state, transforms


@pytest.fixture
def public(monkeypatch):
    monkeypatch.setattr(probes, "_frameworks", types.SimpleNamespace(use_private_calls=False))


def test_the_private_calls_pass_their_trials():
    assert custom_call.lends_buffers()
    assert custom_call.spare_device()
    assert state._watcher_type()
    assert shapes.has_fake_tensors()
    assert transforms.innermost()
    assert transforms.below_functionalize()
    assert transforms.forward_mode_on()
    assert transforms.older_vmap()
    assert tensorflow_gradients._tape_check()


def test_a_trial_runs_once_and_may_fail():
    trials = []
    outcome = probes.probe(lambda: trials.append(1) or 1 / 0)
    assert (outcome(), outcome(), trials) == (None, None, [1])


@each_pair
@eager_and_traced
def test_gradients(public, caller, callee, mode):
    foreign, x = bridge.function(callee.name)(lambda x: callee.sin(x) * x), sample(4)
    (found,) = getattr(caller, mode)(lambda x: caller.sum(foreign(x)), caller.tensor(x))
    assert_close(found, numpy.cos(x) * x + numpy.sin(x))


def test_a_module_with_state_and_randomness_under_jit(public):
    module = torch.nn.Sequential(torch.nn.BatchNorm1d(64), torch.nn.Dropout())
    foreign, dropout, x = bridge.function("torch")(module), bridge.function("torch")(module[1]), sample(3, 64)
    assert jax.jit(jax.grad(lambda x: foreign(x).sum()))(jnp.asarray(x)).block_until_ready().shape == (3, 64)
    assert module[0].num_batches_tracked == 1
    ones = jnp.ones(64)
    assert_close(*jax.jit(jax.grad(lambda x, y: (dropout(x) * y).sum(), (0, 1)))(ones, ones))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_the_function_gets_copies_which_it_may_change_and_keep(public, transform):
    kept = []
    foreign = bridge.function("torch", out=lambda x: x)(lambda x: kept.append(x) or x.mul_(2))
    call = transform(lambda x: foreign(x) + x)
    assert [call(jnp.full(64, float(step)))[0] for step in range(3)] == [0, 3, 6]
    assert [set(values(x)) for x in kept] == [{0}, {2}, {4}]


def test_an_exception_under_jit_keeps_its_message(public):
    foreign = bridge.function("torch", out=lambda x: x)(lambda x: x.view(7))
    with pytest.raises(Exception, match="invalid for input of size 2"):
        jax.jit(foreign)(jnp.ones(2)).block_until_ready()


def test_the_transforms_of_pytorch(public):
    foreign, x = bridge.function("jax")(jnp.sin), torch.tensor([1.0, 2])
    assert_close(torch.vmap(torch.func.grad(foreign))(x), x.cos())
    assert_close(torch.func.grad(lambda x: torch.vmap(foreign)(x).sum())(x), x.cos())
