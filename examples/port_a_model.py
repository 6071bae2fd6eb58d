"""Takes a PyTorch checkpoint to JAX, trains it for a step there, and saves it for `transformers` to load."""

import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy
import torch
from transformers import GPT2Config, GPT2LMHeadModel

import bridge

CONFIG = GPT2Config(
    vocab_size=64, n_positions=16, n_embd=32, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0
)
Params = dict[str, jax.Array]


def logits(params: Params, tokens: jax.Array) -> jax.Array:
    """GPT-2 in JAX, on PyTorch's own names for the weights."""

    def dense(name: str, x: jax.Array) -> jax.Array:
        return x @ params[f"transformer.{name}.weight"] + params[f"transformer.{name}.bias"]

    def norm(name: str, x: jax.Array) -> jax.Array:
        x = jax.nn.standardize(x, epsilon=CONFIG.layer_norm_epsilon)
        return x * params[f"transformer.{name}.weight"] + params[f"transformer.{name}.bias"]

    embedding = params["transformer.wte.weight"]
    x = embedding[tokens] + params["transformer.wpe.weight"][: tokens.shape[1]]
    for layer in (f"h.{number}" for number in range(CONFIG.n_layer)):
        heads = dense(f"{layer}.attn.c_attn", norm(f"{layer}.ln_1", x)).reshape(
            *tokens.shape, 3, CONFIG.n_head, -1
        )
        attended = jax.nn.dot_product_attention(
            heads[:, :, 0], heads[:, :, 1], heads[:, :, 2], is_causal=True
        )
        x += dense(f"{layer}.attn.c_proj", attended.reshape(x.shape))
        x += dense(f"{layer}.mlp.c_proj", jax.nn.gelu(dense(f"{layer}.mlp.c_fc", norm(f"{layer}.ln_2", x))))
    return norm("ln_f", x) @ embedding.T


def loss(params: Params, tokens: jax.Array) -> jax.Array:
    scores = jax.nn.log_softmax(logits(params, tokens[:, :-1]))
    return -jnp.take_along_axis(scores, tokens[:, 1:, None], axis=-1).mean()


@jax.jit
def step(params: Params, tokens: jax.Array) -> Params:
    return jax.tree.map(
        lambda weight, gradient: weight - 0.1 * gradient, params, jax.grad(loss)(params, tokens)
    )


torch.manual_seed(0)
tokens = torch.randint(CONFIG.vocab_size, (4, 16))
with tempfile.TemporaryDirectory() as temporary:
    checkpoint, trained = Path(temporary, "pytorch_model.bin"), Path(temporary, "trained")
    original = GPT2LMHeadModel(CONFIG).eval()
    torch.save(original.state_dict(), checkpoint)

    with bridge.open(checkpoint) as weights:
        # The output layer is tied to the embedding, so there is only one of them to train.
        params = bridge.to({name: weights[name] for name in weights if name != "lm_head.weight"}, "jax")
    params = step(params, bridge.to(tokens, "jax"))
    bridge.save(trained / "model.safetensors", params, max_shard_bytes=50_000)

    CONFIG.save_pretrained(trained)
    print("Saved", ", ".join(sorted(file.name for file in trained.iterdir())))
    with torch.no_grad():
        before = original(tokens, labels=tokens)
        after = GPT2LMHeadModel.from_pretrained(trained)(tokens, labels=tokens)

numpy.testing.assert_allclose(after.logits, jax.jit(logits)(params, bridge.to(tokens, "jax")), atol=1e-5)
assert after.loss < before.loss
print(f"transformers gives the trained outputs. The loss fell from {before.loss:.3f} to {after.loss:.3f}.")
