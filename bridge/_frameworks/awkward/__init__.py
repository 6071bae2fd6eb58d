"""Awkward Array, as a source. The core reads one whose lists are even through its `__array__`."""
