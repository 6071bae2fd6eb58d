"""The inert object that a pickle gets in place of every class, function, instance and dict."""
cimport cython


@cython.final
@cython.trashcan(True)  # A file can nest these deeply.
cdef class StandIn:
    """Records what the pickle does to it. Each step takes constant time, whatever its operands."""

    cdef readonly tuple origin  # The module and the name of the class or function.
    cdef readonly StandIn callee  # What was called to make this, unless that is a mere name.
    cdef readonly tuple args  # None for a mere name.
    cdef readonly object state
    cdef readonly list pairs  # The keys and values that were set.
    cdef readonly list appended

    def __init__(self, tuple origin not None, tuple args=None):
        self.origin, self.args = origin, args

    def __call__(self, *args):
        cdef StandIn made = StandIn.__new__(StandIn)
        made.origin, made.args = self.origin, args
        if self.args is not None:
            made.origin, made.callee = ("", ""), self
        return made

    def __setstate__(self, state):
        self.state = state

    def __setitem__(self, key, value):
        if self.pairs is None:
            self.pairs = []
        self.pairs.append((key, value))

    def extend(self, list items not None):
        if self.appended is None:
            self.appended = []
        self.appended += items
