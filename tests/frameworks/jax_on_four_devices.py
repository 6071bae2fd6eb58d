"""JAX fixes its devices when it starts, so test_jax.py runs these tests in a process of their own."""

import jax
import jax.numpy as jnp
import numpy
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from support.memory import address, aligned

from bridge import CopyRequiredError, LayoutError, explain, to, track_copies, view

DEVICES = jax.devices()
MESH = Mesh(numpy.array(DEVICES).reshape(2, 2), ("x", "y"))
VALUES = aligned(numpy.arange(24, dtype="f4").reshape(4, 6))


def spread(values, *axes):
    return jax.device_put(values, NamedSharding(MESH, PartitionSpec(*axes)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e5m2", "int4"])
@pytest.mark.parametrize("spell", [lambda device: device, jax.sharding.SingleDeviceSharding])
def test_a_named_device_is_honoured(spell, dtype):
    source = aligned(numpy.arange(6).astype(getattr(jnp, dtype)))
    array = to(source, "jax", device=spell(DEVICES[2]))
    assert (array.devices(), array._committed, array.tolist()) == ({DEVICES[2]}, True, list(range(6)))
    assert (array.unsafe_buffer_pointer() == address(source)) == explain(source, "jax").zero_copy


def test_a_copy_and_a_container_go_to_the_named_device():
    converted = to({"copied": VALUES.T, "own": jnp.ones(2), "shared": VALUES}, "jax", device=DEVICES[3])
    assert [array.devices() for array in converted.values()] == [{DEVICES[3]}] * 3


def test_an_array_that_is_there_already_comes_back_as_it_is():
    array = jax.device_put(VALUES, DEVICES[1])
    assert to(array, "jax", device=DEVICES[1]) is array
    assert to(array, "jax", device="cpu") is array


@pytest.mark.parametrize("options", [{"copy": True}, {"dtype": "bfloat16"}])
def test_a_copy_of_a_committed_array_stays_on_its_device(options):
    copied = to(jax.device_put(VALUES, DEVICES[2]), "jax", **options)
    assert (copied.devices(), copied._committed, copied.tolist()) == ({DEVICES[2]}, True, VALUES.tolist())
    assert not to(jnp.array(VALUES), "jax", **options)._committed


def test_an_array_as_the_target_gives_its_device():
    assert to(VALUES, jax.device_put(jnp.ones(1), DEVICES[1])).devices() == {DEVICES[1]}
    for other in (spread(VALUES, "x"), jnp.array(VALUES)):
        converted = to(VALUES, other)
        assert not converted._committed
        assert numpy.array_equal(converted + other, 2 * VALUES)


@pytest.mark.parametrize("source", [VALUES, VALUES.astype("f8"), jnp.array(VALUES), spread(VALUES, "y")])
@pytest.mark.parametrize("axes", [(), ("x",), (None, "y"), ("y", "x"), (("x", "y"),)])
def test_each_device_of_a_sharding_gets_its_own_part(axes, source):
    sharding = NamedSharding(MESH, PartitionSpec(*axes))
    with track_copies() as copies:
        alone = to(source, "jax", device=sharding, dtype="bfloat16")
    assert sum(copy.nbytes_copied for copy in copies) == 2 * VALUES.size
    assert explain(source, "jax", device=sharding, dtype="bfloat16").nbytes_copied == 2 * VALUES.size
    for array in (alone, to({"w": [source]}, "jax", device=sharding)["w"][0]):
        assert (array.sharding, jax.jit(jnp.sum)(array.astype("float32"))) == (sharding, VALUES.sum())
        for shard in array.addressable_shards:
            assert shard.data.tolist() == VALUES[shard.index].tolist()
        assert to(array, "jax", device=sharding) is array


def test_a_sharding_shares_the_parts_that_it_can():
    source = aligned(numpy.ones((4, 16), "f4"))
    array = to(source, "jax", device=NamedSharding(MESH, PartitionSpec(("x", "y"))), copy=False)
    assert [shard.data.unsafe_buffer_pointer() for shard in array.addressable_shards] == [
        *map(address, source)
    ]
    with pytest.raises(CopyRequiredError, match="C order"):
        to(source, "jax", device=NamedSharding(MESH, PartitionSpec(None, "x")), copy=False)


@pytest.mark.parametrize("shape", [(3, 2), (), (4,)])
def test_a_shape_that_does_not_suit_the_sharding_is_named(shape):
    with pytest.raises(LayoutError, match=r"At \['w'\]: Shape"):
        to({"w": numpy.ones(shape, "f4")}, "jax", device=NamedSharding(MESH, PartitionSpec("x", "y")))


@pytest.mark.parametrize("source", [VALUES, VALUES.T.copy().T, VALUES.astype(jnp.int4)])
def test_with_no_device_named_it_joins_sharded_weights(source):
    multiply = jax.jit(lambda x, w: x.astype("float32") * w)
    product = multiply(to(source, "jax"), spread(VALUES, "x", "y"))
    assert numpy.array_equal(product, source.astype("f4") * VALUES)


def test_the_default_device_is_honoured():
    with jax.default_device(DEVICES[2]):
        array = to(VALUES, "jax", copy=False)
    assert (array.devices(), array._committed) == ({DEVICES[2]}, False)
    assert array.unsafe_buffer_pointer() == address(VALUES)
    assert to(VALUES, "jax").devices() == {DEVICES[0]}


def test_it_shares_under_a_mesh_and_works_outside_it():
    source = aligned(numpy.ones((2, 7), "f4"))
    with getattr(jax, "set_mesh", lambda mesh: mesh)(MESH):
        array = to(source, "jax", copy=False)
        assert (array + spread(source, "x")).sum() == 28
    assert array.unsafe_buffer_pointer() == address(source)
    assert (to(source, "jax") + jax.device_put(source, DEVICES[1])).sum() == 28


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e5m2"])
def test_one_replica_is_shared(dtype):
    array = spread(jnp.ones((4, 6), dtype))
    kept = to(array, "numpy", copy=False)
    assert address(kept) in [shard.data.unsafe_buffer_pointer() for shard in array.addressable_shards]
    array.delete()
    assert kept.tolist() == [[1] * 6] * 4


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int4"])
@pytest.mark.parametrize("axes", [("x",), (None, "y"), ("y", "x"), (("x", "y"),)])
def test_shards_are_gathered(axes, dtype):
    values = (VALUES % 7).astype(getattr(jnp, dtype))
    array = spread(values, *axes)
    assert "sharded over 4 devices" in explain(array, "numpy").reason
    for copy in (None, True):
        numpy.testing.assert_array_equal(to(array, "numpy", copy=copy), values, strict=True)
    assert numpy.array_equal(to(array, "jax", copy=True), values)
    assert to(array, "jax") is array
    with pytest.raises(CopyRequiredError, match="sharded"):
        view(array)


def test_a_shard_is_shared():
    shard = spread(VALUES, "x").addressable_shards[3]
    converted = to(shard.data, "numpy", copy=False)
    assert address(converted) == shard.data.unsafe_buffer_pointer()
    assert numpy.array_equal(converted, VALUES[shard.index])
