"""The threads of large copies. Each test that counts them has a process of its own."""

import os
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from support.layouts import random_bits
from support.process import output_of

import bridge
from bridge.core import threads
from bridge.core.threads import cpus_in_quota, thread_limit

pytestmark = pytest.mark.slow

PRELUDE = """
import os, pathlib, threading, warnings, numpy, bridge
source = numpy.arange(3_000_000, dtype="int32").reshape(1500, 2000).T
def copy():
    assert (bridge.to(source, "numpy", order="C") == source).all()
def workers():
    names = pathlib.Path("/proc/self/task").glob("*/comm")
    return [int(name.parent.name) for name in names if name.read_text() == "bridge-copy\\n"]
"""
CPUS = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 0
counts_threads = pytest.mark.skipif(CPUS < 2, reason="needs Linux and two processors")


def run(code, setting=""):
    environment = {"BRIDGE_NUM_THREADS": setting, "OMP_NUM_THREADS": "", "OPENBLAS_NUM_THREADS": "1"}
    return output_of(PRELUDE + textwrap.dedent(code), env=environment, timeout=120)


@counts_threads
@pytest.mark.parametrize(("setting", "most"), [("", min(8, cpus_in_quota() or 8)), ("1", 1)])
def test_threads_start_on_first_need_and_keep_to_the_setting(setting, most):
    code = (
        "bridge.view(source[:99, :99]).copy(); print(len(workers())); copy(); copy(); print(len(workers()))"
    )
    assert run(code, setting).split() == ["0", str(min(most, CPUS) - 1)]


@counts_threads
def test_threads_keep_to_the_affinity():
    code = """
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [min(allowed)])
        copy()
        print(len(workers()))
        os.sched_setaffinity(0, sorted(allowed)[:2])
        copy()
        print([os.sched_getaffinity(worker) == os.sched_getaffinity(0) for worker in workers()])
    """
    assert run(code, "8").split() == ["0", "[True]"]


@counts_threads
def test_parent_and_child_both_copy_on_threads_after_a_fork():
    code = """
        copy()
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            child = os.fork()
        copy()
        if child == 0:
            os._exit(len(workers()))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), len(workers()), warned)
    """
    assert run(code, "2") == "1 1 []"


@counts_threads
def test_a_fork_in_the_middle_of_another_threads_copy():
    code = """
        tensor, done = bridge.view(source), threading.Event()
        def keep_copying():
            while not done.is_set():
                tensor.copy()
        copy()
        threading.Thread(target=keep_copying).start()
        statuses = set()
        for _ in range(10):
            if (child := os.fork()) == 0:
                copy()
                os._exit(len(workers()))
            statuses.add(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        done.set()
        print(statuses)
    """
    assert run(code, "2") == "{1}"


@pytest.mark.parametrize(
    ("ours", "openmp", "quota", "limit"),
    [
        ("", "", None, 8),
        (" 2 ", "", None, 2),
        ("1000", "", None, 8),
        ("", "1", None, 1),
        ("", "4,2", None, 4),
        ("", "many", None, 8),
        ("", "0", 3, 3),
        ("", "6", 3, 3),
        ("", "64", 32, 8),
        ("5", "1", 2, 5),
    ],
)
def test_the_limit_follows_the_environment(monkeypatch, ours, openmp, quota, limit):
    monkeypatch.setenv("BRIDGE_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setattr(threads, "cpus_in_quota", lambda: quota)
    monkeypatch.setattr(threads, "_is_worker", lambda: False)
    assert thread_limit(8) == limit


@pytest.mark.parametrize(
    ("groups", "files", "cpus"),
    [
        (None, {}, None),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "20000 100000"}, 1),
        ("0::/a/b", {"a/b/cpu.max": "300000 100000", "cpu.max": "800000 100000"}, 3),
        ("4:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ("4:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        ("3:cpuset:/a", {"cpu/a/cpu.cfs_quota_us": "1000", "cpu/a/cpu.cfs_period_us": "1000"}, None),
    ],
)
def test_the_quota_of_a_control_group(tmp_path, groups, files, cpus):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**texts, **({"proc/self/cgroup": groups} if groups else {})}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpus_in_quota(str(tmp_path)) == cpus


@counts_threads
def test_a_worker_process_and_openmps_setting_start_no_thread():
    code = """
        import multiprocessing
        def count():
            copy()
            print(len(workers()), flush=True)
        worker = multiprocessing.get_context("fork").Process(target=count, daemon=True)
        worker.start()
        worker.join()
        os.environ["OMP_NUM_THREADS"] = "1"
        count()
    """
    assert run(code).split() == ["0", "0"]


@pytest.mark.parametrize("setting", ["0", "-1", "two", "1.5"])
def test_a_bad_setting_is_named(monkeypatch, setting):
    monkeypatch.setenv("BRIDGE_NUM_THREADS", setting)
    with pytest.raises(ValueError, match=f"BRIDGE_NUM_THREADS is '{setting}'"):
        bridge.zeros(2**20, "float32").copy()


def test_large_copies_on_many_threads_at_once(rng):
    sources = [random_bits(rng, (700 + extra, 900), "int32").T for extra in range(6)] * 8
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda x: (bridge.to(x, "numpy", order="C") == x).all(), sources))


def test_other_threads_run_during_a_copy():
    """With so long an interval, the waiting thread gets the GIL only if a copy gives it up."""
    tensor, may_run, ran = bridge.view(numpy.zeros((1000, 1000)).T), threading.Event(), []
    waiting = threading.Thread(target=lambda: ran.append(may_run.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        waiting.start()
        may_run.set()
        assert any(tensor.copy() is not None and ran for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        waiting.join()
