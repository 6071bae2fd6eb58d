"""Producers x targets x dtypes x layouts. Run as a script, it prints the table in docs/sharing.md."""

import collections
import functools
import warnings

import numpy
from natives import FRAMEWORKS, LAYOUTS, bits_of, laid_out, numpy_dtype, sixty_four_bits

import bridge
from bridge._cli.doctor import DTYPES

# The releases with which docs/sharing.md was measured.
DOCUMENTED = {
    "numpy": (2, 4),
    "torch": (2, 13),
    "jax": (0, 10),
    "tensorflow": (2, 22),
    "arrow": (27, 0),
    "onnxruntime": (1, 32),
    "mlx": (0, 32),
}
CONSTANT = ("jax", "tensorflow")
WRITERS = ("torch", "onnxruntime")


def sample(name, layout):
    """Seeded random bits, so that 64-bit values fill their width. NaNs are left out."""
    dtype = numpy_dtype(name)
    raw = numpy.random.default_rng(1).integers(
        0, 2 if name == "bool" else 2 ** bits_of(dtype), 96 * dtype.itemsize
    )
    values = raw.astype("u1").view(dtype)
    with numpy.errstate(invalid="ignore"):
        values[values != values] = 1
    return laid_out(values, layout)


def cells_of(producer):
    """The (dtype, layout) of every tensor that it can make. Making one of these must not fail."""
    return [
        (name, layout)
        for name in DTYPES
        for layout in LAYOUTS
        if layout in producer.layouts(numpy_dtype(name)) and producer.holds(sample(name, layout))
    ]


def native_shares_safely(producer, target, source, values, layout):
    start = producer.address(source)
    read_only = producer.name in ("arrow", *CONSTANT) or (
        producer.name == "numpy" and not values.flags.writeable
    )
    if start % (64 if target.name == "tensorflow" else values.dtype.alignment):
        return False  # It imports, and a later kernel may abort.
    if target.name == "jax" and not values.flags.c_contiguous:
        return False  # It imports, and device_put scrambles the result.
    if target.name in WRITERS and read_only:
        return False
    if target.name == "torch" and layout == "reversed":
        return False  # It would abort.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            native = target.from_dlpack(source)
        return target.address(native) == start and target.computed(native).tobytes() == values.tobytes()
    except Exception:
        return False


def check_cell(producer, target, name, layout):
    """What happened: "share", "copy" or "refuse"."""
    values = sample(name, layout)
    source = producer.make(values)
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
    check_insisting(producer, target, source, layout, route)
    return route.action


def check_insisting(producer, target, source, layout, route):
    """copy=False shares what the default does, and two things more."""
    insisted = bridge.explain(source, target.name, copy=False)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = bridge.to(source, target.name, copy=False)
    except bridge.CopyRequiredError as error:
        assert (route.action, insisted.action, insisted.reason) == ("copy", "refuse", str(error))
        return
    assert insisted.zero_copy
    permuted = (target.name, layout) == ("jax", "transposed") and not route.zero_copy
    assert permuted == any("not in C order" in str(warning.message) for warning in caught)
    if not route.zero_copy:
        assert permuted or (producer.name in CONSTANT and target.name in WRITERS)
        assert target.address(result) == producer.address(source)


@functools.cache
def check_route(producer, target):
    outcomes = {}
    for name, layout in cells_of(FRAMEWORKS[producer]):
        try:
            with sixty_four_bits():
                outcomes[name, layout] = check_cell(FRAMEWORKS[producer], FRAMEWORKS[target], name, layout)
        except BaseException as error:
            raise AssertionError(f"{producer} to {target}, {name}, {layout}: {error!r}") from error
    return outcomes


def dtype_table():
    """Dtypes that fare alike have one row."""
    targets = [name for name in FRAMEWORKS if name != "numpy"]
    rows = collections.defaultdict(list)
    for name in DTYPES:
        rows[tuple(check_route("numpy", target)[name, "dense"] for target in targets)].append(name)
    lines = [["dtype", *targets], *([", ".join(names), *row] for row, names in rows.items())]
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"|{'|'.join(line)}|" for line in lines)


if __name__ == "__main__":
    print(dtype_table())
