"""Programs of several processes. test_share_between_processes.py runs each in a process of its own."""

import concurrent.futures
import gc
import json
import multiprocessing
import os
import pickle
import resource
import signal
import sys
import time
from multiprocessing import Pipe, Pool, Process, Queue, SimpleQueue

import numpy as np
from segments import eventually, late_deliverers, segments_held

import bridge
from bridge._processes import messages, standard_claims


def start(target, *arguments):
    process = Process(target=target, args=arguments, daemon=True)
    process.start()
    return process


def finish(process):
    process.join(20)
    assert process.exitcode == 0


def values(tensor):
    return np.asarray(tensor).tolist()


def increment(tensor):
    np.asarray(tensor)[...] += 1
    return tensor


def increment_from(inbox, outbox):
    outbox.put(increment(inbox.get()))


def counted(count):
    return bridge.share(np.arange(count))


def put_and_exit(queue, count):
    for index in range(count):
        queue.put(counted(index + 1))


def through_a_queue_and_back():
    inbox, outbox = Queue(), Queue()
    child = start(increment_from, inbox, outbox)
    shared = counted(3)
    inbox.put(shared)
    assert outbox.get(timeout=20).data_ptr == shared.data_ptr
    assert values(shared) == [1, 2, 3]
    finish(child)
    del shared
    eventually(lambda: segments_held() == (0, 0))


def as_the_argument_of_a_process():
    shared = counted(3)
    finish(start(increment, shared))
    assert values(shared) == [1, 2, 3]


def as_slices_to_a_pool():
    grid = np.asarray(bridge.share(np.zeros((2, 4), "int16")))
    with Pool(2) as pool:
        pool.map(increment, [bridge.share(grid[::-1, column]) for column in (0, 2)], chunksize=1)
    assert grid.tolist() == [[1, 0, 1, 0]] * 2


def from_workers_that_retire():
    with Pool(1, maxtasksperchild=1) as pool:
        results = pool.map_async(counted, [1, 2, 3], chunksize=1).get(20)
    assert [values(result) for result in results] == [[0], [0, 1], [0, 1, 2]]
    assert segments_held() == (3, 3)


def through_an_executor():
    shared = counted(2)
    with concurrent.futures.ProcessPoolExecutor(1) as executor:
        assert executor.submit(increment, shared).result(20).data_ptr == shared.data_ptr
    assert values(shared) == [1, 2]


def from_a_producer_that_has_exited():
    queue = Queue()
    finish(start(put_and_exit, queue, 2))
    assert values(queue.get(timeout=20)) == [0]
    (deliverer,) = late_deliverers()
    eventually(lambda: segments_held(deliverer) == (0, 1))
    assert values(queue.get(timeout=20)) == [0, 1]
    eventually(lambda: not late_deliverers())


def put_a_batch_twice(queue):
    batch = bridge.share({"x": np.arange(2), "y": np.arange(3)})
    queue.put(batch)
    queue.put(batch)


def run_a_producer(queue):
    finish(start(put_a_batch_twice, queue))


def from_a_grandchild_that_has_exited():
    queue = Queue()
    child = Process(target=run_a_producer, args=(queue,))
    child.start()
    finish(child)
    time.sleep(0.5)  # Long enough to be dropped, if that went by the child's exit.
    first, second = queue.get(timeout=20), queue.get(timeout=20)
    increment(first["y"])
    assert (values(second["x"]), values(second["y"])) == ([0, 1], [1, 2, 3])
    eventually(lambda: not late_deliverers())


def from_a_parent_and_its_child_at_once():
    """The child must serve its own claims, and must not hold those that it was forked with."""
    ours, theirs = Pipe()
    ours.send(counted(5))
    queue = Queue()
    child = start(put_and_exit, queue, 1)
    assert values(queue.get(timeout=20)) == [0]
    finish(child)
    assert theirs.recv().size == 5


def put_with_no_interpreter(queue):
    sys.executable = "/missing/python"
    put_and_exit(queue, 1)


def from_a_producer_that_cannot_keep_its_message():
    queue = Queue()
    producer = start(put_with_no_interpreter, queue)
    producer.join(20)
    assert producer.exitcode == 1
    assert "Cannot receive" in str(error_of(values, queue.get(timeout=20)))


def from_a_main_process_that_exits():
    SimpleQueue().put(counted(3))


def send_and_sleep(connection):
    connection.send(counted(3))
    # Without the GIL, an object that another thread drops is freed when its own thread next runs.
    for _ in range(6000):
        time.sleep(0.01)


def after_the_sender_is_killed():
    ours, theirs = Pipe()
    sender = start(send_and_sleep, theirs)
    shared = ours.recv()
    eventually(lambda: segments_held(sender.pid) == (0, 0))
    sender.kill()
    sender.join()
    with Pool(1) as pool:
        pool.apply(increment, (shared,))
    assert values(shared) == [1, 2, 3]


def while_the_sender_is_killed():
    ours, theirs = Pipe()
    sender = start(send_and_sleep, theirs)
    ours.poll(20)
    os.kill(sender.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, sender.pid, os.WSTOPPED)
    with concurrent.futures.ThreadPoolExecutor() as threads:
        receiving = threads.submit(ours.recv)
        time.sleep(0.1)
        sender.kill()
        assert "its sender was killed" in str(error_of(values, receiving.result(20)))


def by_the_route_of_other_systems():
    messages.issue = standard_claims.issue
    through_a_queue_and_back()
    with Pool(1) as pool:
        assert values(pool.apply(counted, (2,))) == [0, 1]
    eventually(lambda: segments_held() == (0, 0))


def limit_descriptors(count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))


def error_of(action, *arguments):
    try:
        action(*arguments)
    except Exception as error:
        return error
    raise AssertionError("Nothing was raised.")


def more_results_than_descriptors():
    limit_descriptors(1024)
    with Pool(2) as pool:
        results = pool.map_async(counted, range(1, 1501)).get(60)
        assert [values(result)[-1] for result in results] == list(range(1500))
        assert pool.apply(increment, (results[0],)).data_ptr == results[0].data_ptr
        assert "ulimit -n" in str(error_of(pool.apply, increment, (results[-1],)))
        pool.apply(increment, (bridge.share(results[-1].copy()),))
    del results
    gc.collect()  # The Pool's exception and its traceback hold each other.
    eventually(lambda: segments_held() == (0, 0))


def a_chunk_larger_than_the_limit():
    limit_descriptors(64)
    with Pool(1) as pool:
        error = error_of(pool.map_async(counted, range(1, 101), chunksize=100).get, 60)
    assert isinstance(error, OSError) and "ulimit -n" in str(error)


def put_under_a_limit(queue, count):
    limit_descriptors(32)
    put_and_exit(queue, count)


def a_producer_that_runs_ahead():
    queue = SimpleQueue()
    producer = start(put_under_a_limit, queue, 100)
    eventually(lambda: segments_held(producer.pid)[1] > 10)
    for index in range(100):
        time.sleep(0.001)
        assert queue.get().size == index + 1
    finish(producer)


def use_up_descriptors():
    limit_descriptors(64)
    error_of(lambda: [os.dup(0) for _ in range(64)])


def send_with_no_descriptor_left(connection):
    connection.send(counted(3))
    use_up_descriptors()
    connection.send_bytes(b"none left")


def from_a_sender_with_no_descriptor_left():
    ours, theirs = Pipe()
    sender = start(send_with_no_descriptor_left, theirs)
    message, _ = ours.recv_bytes(), ours.recv_bytes()
    assert values(pickle.loads(message)) == [0, 1, 2]
    finish(sender)


def to_a_worker_with_no_descriptor_left():
    with Pool(1, use_up_descriptors) as pool:
        error = error_of(pool.apply_async(increment, (counted(3),)).get, 20)
    assert isinstance(error, bridge.BridgeError) and "ulimit -n" in str(error)


def to_a_parent_with_no_descriptor_left():
    with Pool(1) as pool:
        use_up_descriptors()
        result = pool.apply_async(counted, (3,)).get(20)
    os.closerange(32, 64)
    assert "ulimit -n" in repr(result)
    for use in (np.asarray, bridge.view, lambda tensor: tensor.shape, lambda x: bridge.to([x], "numpy")):
        assert "ulimit -n" in str(error_of(use, result))


def nothing_is_held():
    eventually(lambda: (segments_held(), bridge.live_count()) == ((0, 0), 0))


def slowly_sum(tensor):
    time.sleep(0.01)
    return sum(values(tensor))


def leaving_a_pool_with_tasks_on_their_way():
    for _ in range(5):
        with Pool(2) as pool:
            assert next(pool.imap(slowly_sum, [counted(3) for _ in range(30)])) == 3
        del pool
        gc.collect()  # The Pool and its unfinished results hold each other.
        nothing_is_held()


def leaving_a_pool_with_results_on_their_way():
    for _ in range(5):
        with Pool(2) as pool:
            assert next(pool.imap(counted, range(1, 1000))).size == 1
    del pool
    gc.collect()  # The Pool keeps the results that it did receive in a cycle.
    nothing_is_held()


def closing_a_pool_with_tasks_on_their_way():
    with Pool(1) as pool:
        sums = pool.map_async(slowly_sum, [counted(3) for _ in range(10)], chunksize=1)
        pool.close()
        pool.join()
    assert sums.get(20) == [3] * 10
    nothing_is_held()


def closing_our_end():
    for duplex in (False, True):
        theirs, ours = Pipe(duplex)
        ours.send(counted(3))
        ours.close()
        assert values(theirs.recv()) == [0, 1, 2]
        assert isinstance(error_of(theirs.recv), EOFError)


class Batches:
    def __init__(self):
        self.reads = bridge.share(np.zeros(6, "int32"))

    def __len__(self):
        return 6

    def __getitem__(self, index):
        np.asarray(self.reads)[index] += 1
        return np.full(2, index)


def stack_and_share(samples):
    return bridge.share({"x": np.stack(samples), "count": np.array(len(samples))})


def through_a_data_loader():
    from torch.utils.data import DataLoader

    dataset = Batches()
    loader = DataLoader(dataset, batch_size=2, num_workers=1, collate_fn=stack_and_share, timeout=60)
    batches = [bridge.to(batch, "torch", copy=False)["x"] for batch in loader]
    assert [batch[:, 0].tolist() for batch in batches] == [[0, 1], [2, 3], [4, 5]]
    assert values(dataset.reads) == [1] * 6
    eventually(lambda: segments_held() == (4, 4))

    if multiprocessing.get_start_method() != "fork":
        return  # The rest does not depend on the method, and each new worker would import PyTorch again.
    abandoned = iter(loader)
    next(abandoned)
    time.sleep(0.1)
    (worker,) = multiprocessing.active_children()
    del abandoned
    finish(worker)
    assert not late_deliverers()  # Nobody wants the batches that it sent ahead.


def hold_until_killed():
    queue = Queue()
    finish(start(put_and_exit, queue, 1))
    ours, theirs = Pipe()
    start(send_and_sleep, theirs)
    shared = ours.recv()
    print(shared.size, *late_deliverers(), flush=True)
    time.sleep(60)


def run(scenario, method):
    multiprocessing.set_start_method(method)
    multiprocessing.set_forkserver_preload(["bridge", "bridge._processes.messages"])
    globals()[scenario]()


def launch_each_request():
    """Forking saves each scenario the imports. It still exits as a program does."""
    gc.freeze()
    while request := sys.stdin.readline():
        scenario, method, log = json.loads(request)
        if os.fork() == 0:
            os.setsid()
            signal.alarm(120)
            output = os.open(log, os.O_WRONLY | os.O_CREAT)
            os.dup2(output, 1)
            os.dup2(output, 2)
            return run(scenario, method)
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)


if __name__ == "__main__":
    run(*sys.argv[1:]) if sys.argv[1:] else launch_each_request()
