import collections
import concurrent.futures
import gc
import mmap
import os
import pickle
import socket
from multiprocessing.reduction import ForkingPickler

import ml_dtypes
import numpy as np
import pyarrow
import pytest
import torch
from segments import eventually, segments_held
from support.process import output_of

import bridge
from bridge._processes import courier
from bridge._processes.registry import mapped


@pytest.fixture(autouse=True)
def nothing_stays_mapped(no_leaks):
    before = segments_held()
    yield
    if segments_held() > before:
        gc.collect()
    eventually(lambda: segments_held() <= before)


def sent(tensor):
    return pickle.loads(ForkingPickler.dumps(tensor))


@pytest.mark.parametrize(
    "source",
    [
        np.arange(6.0).reshape(2, 3),
        np.arange(12, dtype="int8").reshape(3, 4).T[::-1, ::2],
        np.broadcast_to(np.float32(2), (2, 2)),
        np.array(7),
        np.arange(3, dtype=np.dtype("i4").newbyteorder()),
        np.arange(4).astype(ml_dtypes.int4)[::2],
        np.frombuffer(b"abc", "uint8"),
    ],
)
def test_the_values_are_copied_into_memory_that_suits_every_framework(source):
    shared = bridge.share(source)
    array = np.asarray(shared)
    assert (array.tolist(), array.dtype.name) == (source.tolist(), source.dtype.name)
    assert (array.flags.c_contiguous, shared.readonly, shared.data_ptr % 64) == (True, False, 0)
    assert not np.shares_memory(array, source)


def test_a_bfloat16_torch_tensor():
    source = torch.arange(4, dtype=torch.bfloat16)
    assert torch.equal(bridge.to(sent(bridge.share(source)), "torch", copy=False), source)


@pytest.mark.parametrize(("step", "expected"), [(1, [1, 2]), (2, [1, 3])])
def test_packed_values(step, expected):
    shared = bridge.share(bridge.wrap(b"\x21\x43", "uint4_packed", (2,), strides=(step,)))
    assert (shared.dtype.name, bridge.to(sent(shared), "numpy").tolist()) == ("uint4_packed", expected)


def test_an_empty_tensor_needs_no_memory():
    before = segments_held()
    shared = bridge.share(np.zeros((0, 3)))
    assert (sent(shared).shape, segments_held()) == ((0, 3), before)


def test_what_is_shared_already_is_not_copied_whichever_framework_holds_it():
    shared = bridge.share(np.arange(12).reshape(3, 4))
    corner = bridge.to(shared, "torch")[1:, ::2]
    assert bridge.share(shared).data_ptr == shared.data_ptr
    del shared
    arrived = sent(bridge.share(corner))
    assert (arrived.data_ptr, arrived.strides) == (corner.data_ptr(), (4, 2))


def test_a_container_lies_in_one_block_and_keeps_its_form():
    Pair = collections.namedtuple("Pair", "ids mask")
    tied, (maps, files) = np.arange(3, dtype="int8"), segments_held()
    batch = {"pair": Pair(tied, torch.tensor([True])), "again": [tied], "none": np.zeros(0), "step": 7}
    batch |= {"text": "words", "raw": b"ab", "names": np.array(["a"]), "swapped": np.arange(2, dtype=">f4")}
    shared = bridge.share(batch)
    assert segments_held() == (maps + 1, files + 1)
    assert all(shared[key] is batch[key] for key in ("step", "text", "raw", "names"))
    assert (type(shared["pair"]), shared["none"].shape) == (Pair, (0,))
    assert shared["again"][0] is shared["pair"].ids
    tensors = [*shared["pair"], shared["swapped"]]
    assert [np.asarray(each).tolist() for each in sent(tensors)] == [[0, 1, 2], [True], [0, 1]]
    assert [each.data_ptr - tensors[0].data_ptr for each in tensors] == [0, 64, 128]
    assert batch["pair"].ids is tied


def test_tied_weights_stay_tied():
    weight = torch.ones(2, 2)
    first, second, turned = bridge.share([weight.detach(), weight.detach(), weight.T])
    assert first.data_ptr == second.data_ptr != turned.data_ptr


def test_only_the_unshared_part_of_a_container_is_copied():
    old = bridge.share(np.arange(3))
    with bridge.track_copies() as copies:
        kept, new = bridge.share((np.asarray(old), np.ones(2)))
    assert (kept.data_ptr, [route.nbytes_copied for route in copies]) == (old.data_ptr, [new.nbytes])


def test_a_table_becomes_a_dict_of_its_columns():
    shared = sent(bridge.share(pyarrow.table({"a": [1, 2], "b": [0.5, 1.5]})))
    assert {name: np.asarray(each).tolist() for name, each in shared.items()} == {
        "a": [1, 2],
        "b": [0.5, 1.5],
    }


@pytest.mark.parametrize("source", [[1, 2], object()])
def test_what_is_neither_a_tensor_nor_a_container_is_refused(source):
    with pytest.raises(TypeError, match="tensor"):
        bridge.share(source)


def test_each_of_many_segments_is_found_while_others_come_and_go():
    generator = np.random.default_rng(0)
    alive = {}
    for _ in range(1000):
        alive[generator.integers(20)] = np.asarray(bridge.share(np.zeros(generator.integers(1, 40000), "u1")))
        assert all(np.shares_memory(np.asarray(bridge.share(each[-1:])), each) for each in alive.values())
    assert len(mapped._by_address) < 200


def test_the_memory_goes_with_its_last_view():
    maps, files = segments_held()
    view = bridge.to(bridge.share(np.ones(3)), "torch")
    assert segments_held() == (maps + 1, files + 1)
    del view
    assert segments_held() == (maps, files)


def test_a_message_keeps_the_memory_until_it_is_received():
    before = bridge.live_count()
    message = ForkingPickler.dumps(bridge.share(np.arange(3)))
    assert bridge.live_count() == before + 1
    assert np.asarray(pickle.loads(message)).tolist() == [0, 1, 2]


def test_a_message_is_good_once():
    before = segments_held()
    message = ForkingPickler.dumps(bridge.share(np.arange(3)))
    pickle.loads(message)
    eventually(lambda: segments_held() == before)
    missing = pickle.loads(message)
    with pytest.raises(bridge.BridgeError, match="received before"):
        np.asarray(missing)


def test_a_message_does_not_grow_with_the_tensor():
    message = ForkingPickler.dumps(bridge.share(np.zeros(1 << 20)))
    assert pickle.loads(message).size == 1 << 20
    assert len(message) < 400


@pytest.mark.parametrize("size", [(2 << 20) - 1, 2 << 20, (4 << 20) + 4097])
def test_blocks_around_the_size_of_a_huge_page_are_reserved_and_arrive_whole(size):
    source = np.random.default_rng(0).integers(256, size=size, dtype="uint8")
    before, shared = segments_held(), bridge.share(source)
    assert os.fstat(mapped.holding(shared.data_ptr).handle).st_blocks * 512 == size + -size % mmap.PAGESIZE
    message = ForkingPickler.dumps(shared)
    name = mapped.holding(shared.data_ptr).name
    del shared, mapped._by_name[name]  # So that it is mapped anew, as in another process.
    assert np.array_equal(pickle.loads(message), source)
    eventually(lambda: segments_held() == before)


def test_a_read_only_view_arrives_read_only():
    array = np.asarray(bridge.share(np.ones(3)))
    array.flags.writeable = False
    assert sent(bridge.share(array)).readonly


@pytest.mark.parametrize("protocol", [4, 5])
def test_plain_pickle_stores_the_values(protocol):
    shared = bridge.share(np.arange(3))
    stored = pickle.dumps(shared, protocol)
    np.asarray(shared)[:] = 9
    del shared
    assert np.asarray(pickle.loads(stored)).tolist() == [0, 1, 2]


def test_other_tensors_are_sent_by_value():
    bridge.share(np.ones(1))
    tensor = bridge.view(np.arange(3))
    arrived = sent(tensor)
    assert (np.asarray(arrived).tolist(), arrived.data_ptr == tensor.data_ptr) == ([0, 1, 2], False)


def test_threads_share_and_send_at_once():
    def round_trip(number):
        return np.asarray(sent(bridge.share(np.array(number)))).item()

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(round_trip, range(200))) == list(range(200))


def test_only_the_secret_redeems_a_claim():
    shared = bridge.share(np.ones(1))
    segment = mapped.holding(shared.data_ptr)
    claim = courier.issue(segment)
    with pytest.raises(ConnectionRefusedError):
        claim._replace(secret=bytes(16)).redeem(segment.name)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.sendto(b"noise" * 100, claim.address)
    descriptor = claim.redeem(segment.name)
    assert os.path.sameopenfile(descriptor, segment.handle)
    os.close(descriptor)


def test_a_reply_with_another_segment_is_refused():
    shared = bridge.share(np.ones(1))
    with pytest.raises(ConnectionRefusedError):
        courier.issue(mapped.holding(shared.data_ptr)).redeem("/bridge-other")


@pytest.mark.parametrize("action", [bridge.share, sent])
def test_a_device_tensor_must_be_moved_first(action):
    with pytest.raises(bridge.DeviceError, match="Move it to the CPU first"):
        action(bridge.wrap(4096, "float32", (2,), nbytes=8, device="rocm:0"))


def test_more_than_the_machine_has_is_an_error():
    with pytest.raises(MemoryError, match=f"{1 << 50} bytes of shared memory: the machine has"):
        bridge.share(np.broadcast_to(np.uint8(0), 1 << 50))


def test_pages_are_reserved_at_once_and_a_refusal_is_an_error():
    report = output_of("""
        import os, resource, numpy, bridge
        from bridge._processes.segment import Segment
        segment, share = Segment("/bridge-test", 1 << 20), bridge.share
        print(os.fstat(segment.handle).st_blocks * 512)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        files = os.listdir("/proc/self/fd")
        try:
            share(numpy.zeros(4097, "uint8"))
        except MemoryError as error:
            print(error, os.listdir("/proc/self/fd") == files)
    """)
    assert report == "1048576\nCannot allocate 4097 bytes of shared memory: File too large. True"


def test_running_out_of_file_descriptors_names_the_remedy():
    report = output_of("""
        import resource, numpy, bridge
        resource.setrlimit(resource.RLIMIT_NOFILE, (50, 50))
        held = []
        try:
            while True:
                held.append(bridge.share(numpy.ones(1)))
        except OSError as error:
            print(len(held) > 40, error)
    """)
    assert report.startswith("True") and "ulimit -n" in report


def test_the_copies_of_share_and_pickle_are_tracked():
    with bridge.track_copies() as copies:
        shared = bridge.share(bytes(24))
        bridge.share(shared)
        pickle.dumps(shared, 5, buffer_callback=lambda _: None)
        pickle.dumps(shared, 4)
    assert [route.nbytes_copied for route in copies] == [24, 24]
    assert "share" in copies[0].reason
    assert "pickle" in copies[1].reason
