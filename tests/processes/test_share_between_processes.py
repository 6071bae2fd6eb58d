import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from segments import descriptors_naming, eventually, segments_held
from support.process import SEARCH_PATH

SCENARIOS = Path(__file__).with_name("scenarios.py")
ENVIRONMENT = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, SEARCH_PATH))}


@pytest.fixture(scope="module")
def launcher():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, SCENARIOS], env=ENVIRONMENT, text=True, **pipes) as process:
        yield process


@pytest.fixture
def printed_by(launcher, tmp_path):
    def run(scenario, method="fork"):
        log = tmp_path / "log"
        print(json.dumps([scenario, method, str(log)]), file=launcher.stdin, flush=True)
        assert launcher.stdout.readline() == "0\n", log.read_text()
        return log.read_text()

    return run


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize(
    "scenario",
    [
        "through_a_queue_and_back",
        "as_the_argument_of_a_process",
        "as_slices_to_a_pool",
        "from_workers_that_retire",
        "through_an_executor",
        "from_a_producer_that_has_exited",
        "after_the_sender_is_killed",
        "more_results_than_descriptors",
        "through_a_data_loader",
    ],
)
def test_a_shared_tensor_arrives(printed_by, scenario, method):
    assert printed_by(scenario, method) == ""


@pytest.mark.parametrize(
    "scenario",
    [
        "from_a_parent_and_its_child_at_once",
        "from_a_grandchild_that_has_exited",
        "while_the_sender_is_killed",
        "by_the_route_of_other_systems",
    ],
)
def test_a_hand_over(printed_by, scenario):
    assert printed_by(scenario) == ""


@pytest.mark.parametrize(
    "scenario",
    [
        "a_chunk_larger_than_the_limit",
        "a_producer_that_runs_ahead",
        "from_a_sender_with_no_descriptor_left",
        "to_a_worker_with_no_descriptor_left",
        "to_a_parent_with_no_descriptor_left",
    ],
)
def test_a_shortage_of_descriptors_never_hangs(printed_by, scenario):
    assert printed_by(scenario) == ""


@pytest.mark.parametrize(
    "scenario",
    [
        "leaving_a_pool_with_tasks_on_their_way",
        "leaving_a_pool_with_results_on_their_way",
        "closing_a_pool_with_tasks_on_their_way",
        "closing_our_end",
    ],
)
def test_a_message_goes_with_its_pool_and_no_sooner(printed_by, scenario):
    assert printed_by(scenario) == ""


@pytest.mark.parametrize(
    ("scenario", "complaint"),
    [
        ("from_a_producer_that_cannot_keep_its_message", "are lost, since no process could be started"),
        ("from_a_main_process_that_exits", "1 shared tensor(s) that it sent have not been received"),
    ],
)
def test_a_sender_whose_message_is_lost_says_so(printed_by, scenario, complaint):
    assert complaint in printed_by(scenario)


def test_killed_processes_leave_nothing_behind(tmp_path):
    command = [sys.executable, SCENARIOS, "hold_until_killed", "fork"]
    with subprocess.Popen(
        command, env={**ENVIRONMENT, "TMPDIR": tmp_path}, stdout=subprocess.PIPE, start_new_session=True
    ) as program:
        try:
            size, deliverer = map(int, program.stdout.readline().split())
            (segment,) = descriptors_naming("bridge-", program.pid)
            assert (size, segments_held(deliverer)) == (3, (0, 1))
            assert segment.stat().st_nlink == 0  # So the kernel frees it with its last user.
            program.kill()
            eventually(lambda: not Path(f"/proc/{deliverer}/exe").exists())
        finally:
            os.killpg(program.pid, signal.SIGKILL)
    assert not list(tmp_path.iterdir())
    assert not list(Path("/dev/shm").glob("*bridge*"))
