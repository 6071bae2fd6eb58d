"""Keeps `torch.compile` away from the adapter's Python functions, and from code that uses shared memory."""
from bridge._ingest.dispatch cimport OnSharing

cdef extern from *:
    """
    #define has_frame_hook() \\
        (_PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()) != _PyEval_EvalFrameDefault)
    """
    bint has_frame_hook()  # As PEP 523 gives it. PyTorch sets one only during a compiled call.


cdef class StopCompiling(OnSharing):
    """Lets the rest of a compiled call run eagerly. That call puts the frame hook back when it returns.

    A graph would not know that two of its inputs are the same memory, and would miss a write to one of them.
    """
    cdef object set_hook

    def __init__(self, set_hook):
        self.set_hook = set_hook

    cdef int run(self) except -1:
        if has_frame_hook():
            self.set_hook(None)
        return 0


cdef class Untraced:
    """Calls `function` with TorchDynamo's frame hook off. It has no Python frame of its own to be traced.

    set_hook: sets that hook, and returns the previous one.
    """
    cdef object function
    cdef object set_hook

    def __init__(self, function, set_hook):
        self.function, self.set_hook = function, set_hook

    def __call__(self, *arguments):
        previous = self.set_hook(None)
        try:
            return self.function(*arguments)
        finally:
            self.set_hook(previous)
