"""Producers x targets x dtypes x layouts. Run as a script, it checks every cell and prints docs' tables."""

import collections
import functools
import warnings

import numpy
from natives import FRAMEWORKS, bits_of, numpy_dtype, sixty_four_bits
from support.memory import aligned

import bridge
from bridge._cli.doctor import DTYPES

LAYOUTS = {
    # shape, strides in elements, first element
    "dense": ((4, 6), (6, 1), 0),
    "transposed": ((6, 4), (1, 6), 0),
    "stepped": ((4, 4), (12, 2), 0),
    "reversed": ((4, 6), (-6, 1), 18),
    "broadcast": ((4, 6), (0, 1), 0),
    "offset": ((4, 6), (6, 1), 1),
    "unaligned": ((4, 6), (6, 1), 0),
    "read-only": ((4, 6), (6, 1), 0),
    "scalar": ((), (), 0),
    "empty": ((0, 6), (6, 1), 0),
}


def sample(name, layout):
    """Seeded random bits, so that 64-bit values fill their width. NaNs are left out."""
    dtype = numpy_dtype(name)
    raw = numpy.random.default_rng(1).integers(
        0, 2 if name == "bool" else 2 ** bits_of(dtype), 96 * dtype.itemsize
    )
    values = raw.astype("u1").view(dtype)
    with numpy.errstate(invalid="ignore"):
        values[values != values] = 1
    block = aligned(values, offset=int(layout == "unaligned"))
    shape, strides, first = LAYOUTS[layout]
    start = block.ctypes.data - block.base.ctypes.data + first * dtype.itemsize
    array = numpy.ndarray(shape, dtype, block.base, start, [stride * dtype.itemsize for stride in strides])
    array.flags.writeable = layout not in ("read-only", "broadcast")
    return array


def native_shares_safely(producer, target, source, values, layout):
    start = producer.address(source)
    read_only = producer.name == "arrow" or (producer.name == "numpy" and not values.flags.writeable)
    if start % (64 if target.name == "tensorflow" else values.dtype.alignment):
        return False  # It imports, and a later kernel may abort.
    if target.name == "torch":
        cached_scalar = (producer.name, layout) == ("tensorflow", "scalar")
        if read_only or cached_scalar or layout == "reversed":  # The last would abort.
            return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            native = target.from_dlpack(source)
        return target.address(native) == start and target.computed(native).tobytes() == values.tobytes()
    except Exception:
        return False


def check_cell(producer, target, name, layout):
    """What happened: "share", "copy" or "refuse". None if the producer has no such tensor."""
    values = sample(name, layout)
    source = producer.make(values) if producer.holds(values) else None
    if source is None:
        return None
    route = bridge.explain(source, target.name)
    assert (route.action != "refuse") == target.holds(values), route
    try:
        result = bridge.to(source, target.name)
    except bridge.BridgeError as error:
        assert (route.action, route.reason) == ("refuse", str(error))
        return "refuse"

    computed = target.computed(result)
    assert (target.shape(result), computed.dtype) == (values.shape, values.dtype)
    assert computed.tobytes() == values.tobytes()
    if values.size:
        assert route.action == ("share" if target.address(result) == producer.address(source) else "copy")
        assert route.zero_copy or not native_shares_safely(producer, target, source, values, layout), route
    try:
        bridge.to(source, target.name, copy=False)
    except bridge.CopyRequiredError:
        assert route.action == "copy"
    else:
        # A TensorFlow scalar is shared with a target that writes only when the caller insists.
        assert route.zero_copy or (producer.name, layout) == ("tensorflow", "scalar")
    return route.action


@functools.cache
def check_route(producer, target):
    outcomes = {}
    for name in DTYPES:
        for layout in LAYOUTS:
            try:
                with sixty_four_bits():
                    outcomes[name, layout] = check_cell(
                        FRAMEWORKS[producer], FRAMEWORKS[target], name, layout
                    )
            except BaseException as error:
                raise AssertionError(f"{producer} to {target}, {name}, {layout}: {error!r}") from error
    return {cell: outcome for cell, outcome in outcomes.items() if outcome}


def markdown(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def tables():
    targets = [name for name in FRAMEWORKS if name != "numpy"]

    def from_numpy(*cell):
        return [check_route("numpy", target)[cell] for target in targets]

    def counts(producer, target):
        tally = collections.Counter(check_route(producer, target).values())
        return (
            "" if producer == target else " / ".join(str(tally[key]) for key in ("share", "copy", "refuse"))
        )

    return {
        "dtypes": markdown(["dtype", *targets], [[name, *from_numpy(name, "dense")] for name in DTYPES]),
        "layouts": markdown(["layout", *targets], [[name, *from_numpy("float32", name)] for name in LAYOUTS]),
        "routes": markdown(
            ["from \\ to", *FRAMEWORKS],
            [[producer, *(counts(producer, target) for target in FRAMEWORKS)] for producer in FRAMEWORKS],
        ),
    }


if __name__ == "__main__":
    print(*tables().values(), sep="\n\n")
