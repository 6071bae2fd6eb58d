"""Real frameworks' states, saved by us and read by the libraries that users read them with."""

import runpy

import jax
import numpy
import optax
import pytest
import safetensors.torch
import tensorflow as tf
import torch
from files.parsers.builders import as_lists
from flax import nnx
from flax.training.train_state import TrainState
from support.process import ROOT

import bridge


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_tensors_that_safetensors_refuses_are_saved_by_their_values(path):
    weight, wave = torch.randn(3, 4, requires_grad=True), torch.randn(4, dtype=torch.complex64)
    tensors = {
        "weight": weight,
        "tied": weight,
        "transposed": weight.T.bfloat16(),
        "conjugate": wave.conj(),
        "negated": wave.conj().imag,
        "jax": jax.numpy.arange(3),
        "tensorflow": tf.Variable([1.5, 2]),
    }
    bridge.save(path, tensors)
    loaded = safetensors.torch.load_file(path)
    assert loaded["transposed"].dtype == torch.bfloat16
    assert (loaded.pop("jax").tolist(), loaded.pop("tensorflow").tolist()) == ([0, 1, 2], [1.5, 2])
    assert {name: x.tolist() for name, x in loaded.items()} == {
        name: tensors[name].tolist() for name in loaded
    }


def test_a_pair_of_4_bit_floats_counts_as_two(path):
    pairs = torch.arange(6, dtype=torch.uint8).reshape(2, 3)
    bridge.save(path, {"w": pairs.view(torch.float4_e2m1fn_x2)})
    assert bridge.load(path)["w"].shape == (2, 6)
    assert safetensors.torch.load_file(path)["w"].view(torch.uint8).tolist() == pairs.tolist()


def test_a_pytorch_optimiser(path):
    layer = torch.nn.Linear(2, 3)
    optimiser = torch.optim.Adam(layer.parameters(), lr=0.1)
    layer(torch.ones(2)).sum().backward()
    optimiser.step()
    bridge.save(path, {"model": layer.state_dict(), "optimiser": optimiser.state_dict()})
    loaded = as_lists(bridge.load(path))
    assert (loaded["model/bias"], loaded["optimiser/param_groups/0/lr"]) == (layer.bias.tolist(), 0.1)
    assert loaded["optimiser/state/1/exp_avg"] == optimiser.state[layer.bias]["exp_avg"].tolist()
    with pytest.raises(TypeError, match=r"Give its state_dict\(\)"):
        bridge.save(path, layer)
    with pytest.raises(bridge.BridgeError, match="Cannot save 'graph'"):
        bridge.save(path, {"graph": torch.eye(2).to_sparse()})


def test_a_flax_state_and_its_optimiser(path):
    model = nnx.Sequential(nnx.Linear(2, 3, rngs=nnx.Rngs(0)))
    state = nnx.state(model)
    bridge.save(path, {"params": state, "adam": optax.adam(0.1).init(state)})
    loaded = bridge.load(path)
    layers = [
        f"{tree}/layers/0/{name}"
        for tree in ("params", "adam/0/mu", "adam/0/nu")
        for name in ("bias", "kernel")
    ]
    assert set(loaded) == {*layers, "adam/0/count"}
    assert numpy.array_equal(loaded["params/layers/0/kernel"], model.layers[0].kernel[...])


def test_a_flax_training_state_is_saved_without_its_functions(path):
    bridge.save(path, TrainState.create(apply_fn=print, params={"w": jax.numpy.ones(1)}, tx=optax.adam(0.1)))
    moments = {"opt_state/0/count": 0, "opt_state/0/mu/w": [0], "opt_state/0/nu/w": [0]}
    assert as_lists(bridge.load(path)) == {"step": 0, "params/w": [1], **moments}


@pytest.mark.parametrize("target", ["torch", "jax", "tensorflow"])
def test_every_target_shares_what_load_gives(path, target):
    safetensors.torch.save_file({"odd": torch.ones(3), "w": torch.arange(5.0)}, path)
    for tensor in bridge.load(path).values():
        assert bridge.view(bridge.to(tensor, target, copy=False)).data_ptr == tensor.data_ptr


def test_the_example_ports_a_model(capsys):
    runpy.run_path(str(ROOT / "examples/port_a_model.py"))
    printed = capsys.readouterr().out
    assert "model.safetensors.index.json" in printed
    assert "transformers gives the trained outputs" in printed
