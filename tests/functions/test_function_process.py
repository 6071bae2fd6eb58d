"""Exits and interrupts while a compiled program is calling a function."""

from support.process import output_of


def test_a_script_may_be_interrupted_and_may_end_with_calls_in_flight():
    code = """
        import os, signal, time
        import bridge, jax, jax.numpy as jnp

        @bridge.function("numpy", out=lambda x, seconds: x)
        def wait(x, seconds):
            if seconds > 1:
                os.kill(os.getpid(), signal.SIGINT)
            time.sleep(seconds)
            return x

        step = jax.jit(wait, static_argnums=1)
        for _ in range(3):  # Later calls take another path through JAX.
            try:
                step(jnp.ones(2), 60).block_until_ready()
            except KeyboardInterrupt:
                print("interrupted")

        slow, x = jax.jit(lambda x: x @ x @ x), jnp.eye(600)
        step(slow(x), 0.2).block_until_ready()
        for _ in range(5):
            x = step(slow(x), 0.2)  # Its argument is not ready, so it runs on one of XLA's threads.
        time.sleep(0.1)
    """
    assert output_of(code, timeout=50).split() == ["interrupted"] * 3
