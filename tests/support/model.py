"""Mixes every way to make, pass on and drop a view, against a model of which deallocators have run."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import bridge
from support.memory import aligned

VALUES = numpy.arange(16, dtype="f4").reshape(4, 4)


def out_of_band(tensor):
    buffers = []
    return pickle.loads(pickle.dumps(tensor, 5, buffer_callback=buffers.append), buffers=buffers)


def into_numpy(tensor):
    is_refused = tensor.readonly and numpy.__version__.startswith("2.0.")  # It has no versioned DLPack.
    return numpy.asarray(tensor) if is_refused else numpy.from_dlpack(tensor)


# Each takes any holder, and says whether the result still holds the same memory.
STEPS = {
    "view": (bridge.view, True),
    "reshape": (lambda x: bridge.view(x).reshape(-1).reshape((4, 4)), True),
    "capsule": (lambda x: bridge.view(bridge.view(x).__dlpack__(max_version=(1, 0))), True),
    "memoryview": (lambda x: memoryview(bridge.view(x)), True),
    "numpy.from_dlpack": (lambda x: into_numpy(bridge.view(x)), True),
    "pickle out of band": (lambda x: out_of_band(bridge.view(x)), True),
    "pickle": (lambda x: pickle.loads(pickle.dumps(bridge.view(x))), False),
    "copy": (lambda x: bridge.view(x).copy(), False),
}
which = st.integers(0, 1000)


def lifetime_machine(targets):
    class Lifetimes(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.holders = []  # (object, the number of the block that it holds, or None)
            self.deallocations = []
            self.other_thread = ThreadPoolExecutor(1)

        def run(self, elsewhere, action):
            self.other_thread.submit(action).result() if elsewhere else action()

        def derive(self, position, elsewhere, step, shares):
            def action():
                source, block = self.holders[position % len(self.holders)]
                self.holders.append((step(source), block if shares else None))

            self.run(elsewhere, action)

        @rule()
        def wrap(self):
            def deallocate(_address, _nbytes, arg):
                block, memory = arg
                memory[...] = -1  # A view that outlived this would show it.
                self.deallocations[block] += 1

            block, memory = len(self.deallocations), aligned(VALUES)
            self.deallocations.append(0)
            tensor = bridge.wrap(memory, "float32", (4, 4), deallocator=deallocate, arg=(block, memory))
            self.holders.append((tensor, block))

        @precondition(lambda self: self.holders)
        @rule(position=which, elsewhere=st.booleans(), name=st.sampled_from(list(STEPS)))
        def pass_on(self, position, elsewhere, name):
            self.derive(position, elsewhere, *STEPS[name])

        @precondition(lambda self: self.holders)
        @rule(
            position=which, elsewhere=st.booleans(), target_name=st.sampled_from(targets), copy=st.booleans()
        )
        def convert(self, position, elsewhere, target_name, copy):
            def step(source):
                return bridge.to(source, target_name, copy=copy or None, share_readonly=True)

            source = self.holders[position % len(self.holders)][0]
            shares = bridge.explain(source, target_name, copy=copy or None, share_readonly=True).zero_copy
            del source
            self.derive(position, elsewhere, step, shares)

        @precondition(lambda self: self.holders)
        @rule(position=which, elsewhere=st.booleans())
        def drop(self, position, elsewhere):
            self.run(elsewhere, lambda: self.holders.__delitem__(position % len(self.holders)))

        @invariant()
        def exactly_the_unheld_blocks_were_freed_once(self):
            held = {block for _, block in self.holders}
            expected = [int(block not in held) for block in range(len(self.deallocations))]
            for _ in range(50):
                if self.deallocations != expected:
                    gc.collect(0)  # JAX lets go at a collection, one link of a chain at a time.
            assert self.deallocations == expected

        @invariant()
        def every_holder_reads_its_values(self):
            assert all(numpy.array_equal(bridge.view(holder), VALUES) for holder, _ in self.holders)

        def teardown(self):
            self.other_thread.shutdown()
            self.holders.clear()
            self.exactly_the_unheld_blocks_were_freed_once()

    return Lifetimes
