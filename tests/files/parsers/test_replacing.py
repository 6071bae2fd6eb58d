"""However `save` ends, its path holds the old weights or the new ones, whole."""

import errno
import functools
import itertools
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from files.parsers.builders import as_lists
from support.process import run_python

import bridge
from bridge._files import drafts, shards

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs links and signals")

# The largest shard, for each number of files.
LIMITS = {1: None, 2: 16, 3: 8}
each_change = pytest.mark.parametrize(("old", "new"), [(1, 1), (1, 3), (3, 1), (3, 3), (3, 2)])


def weights(value):
    return {name: numpy.full(2, value, "float32") for name in "abc"}


def value_at(path):
    values = {
        value for place in (path, path.parent) for x in as_lists(bridge.load(place)).values() for value in x
    }
    (value,) = values
    return value


def names_in(folder):
    return sorted(os.listdir(folder))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture(autouse=True)
def without_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _descriptor: None)


@pytest.fixture(params=["nameless", "named"])
def each_kind_of_draft(request, monkeypatch):
    if request.param == "named":
        monkeypatch.setattr(drafts, "_open_nameless", lambda _folder: None)


def before_each_step(patches, action):
    """A step is a call that changes the folder, or makes a change last."""

    def step(call, *arguments, **options):
        action()
        return call(*arguments, **options)

    for name in ("link", "replace", "unlink", "fsync"):
        patches.setattr(os, name, functools.partial(step, getattr(os, name)))
    # Python 3.10's pathlib keeps its own references to these.
    patches.setattr(drafts.Path, "replace", lambda self, target: os.replace(self, target))


@each_change
@pytest.mark.filterwarnings("ignore:.*other weights")
def test_a_kill_at_any_step_would_leave_whole_weights(path, monkeypatch, each_kind_of_draft, old, new):
    bridge.save(path, weights(1), max_shard_bytes=LIMITS[old])
    seen = []
    with monkeypatch.context() as patches:
        before_each_step(patches, lambda: seen.append(value_at(path)))
        bridge.save(path, weights(2), max_shard_bytes=LIMITS[new])
    assert (seen[0], seen[-1], seen) == (1, 2, sorted(seen))
    shard_names = [f"model-0000{number + 1}-of-0000{new}.safetensors" for number in range(new)]
    assert names_in(path.parent) == ([path.name] if new == 1 else [*shard_names, f"{path.name}.index.json"])


@each_change
@pytest.mark.parametrize(
    "error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()], ids=["full", "Ctrl-C"]
)
@pytest.mark.filterwarnings("ignore:.*other weights")
def test_a_failure_at_any_step_leaves_whole_weights(tmp_path, monkeypatch, old, new, error):
    outcomes = set()
    for failing in itertools.count():
        path, steps = tmp_path / f"{failing}/model.safetensors", itertools.count()
        bridge.save(path, weights(1), max_shard_bytes=LIMITS[old])

        def fail(failing=failing, steps=steps):
            if next(steps) == failing:
                raise error

        with monkeypatch.context() as patches:
            before_each_step(patches, fail)
            try:
                bridge.save(path, weights(2), max_shard_bytes=LIMITS[new])
                assert value_at(path) == 2
            except type(error):
                outcomes.add(value_at(path))
        error.__traceback__ = None
        assert not [name for name in names_in(path.parent) if "draft" in name]
        if next(steps) <= failing:
            break
    assert 1 in outcomes


def test_without_hard_links_a_set_is_still_replaced(path, monkeypatch):
    def refuse(*_arguments):
        raise OSError(errno.EPERM, "No links here")

    monkeypatch.setattr(drafts, "_open_nameless", lambda _folder: None)
    monkeypatch.setattr(os, "link", refuse)
    for value in range(3):
        bridge.save(path, weights(value), max_shard_bytes=8)
        assert (value_at(path), len(names_in(path.parent))) == (value, 4)


@each_change
def test_saving_onto_an_open_model(path, old, new):
    bridge.save(path, weights(1), max_shard_bytes=LIMITS[old])
    with bridge.open(path) as opened:
        bridge.save(path, opened, dtype="int8", max_shard_bytes=LIMITS[new])
        assert value_at(path) == 1
        bridge.save(path, weights(2), max_shard_bytes=LIMITS[new])
        assert (as_lists(opened), value_at(path)) == (as_lists(weights(1)), 2)


def test_a_set_that_is_replaced_as_it_opens_is_not_mixed(path, monkeypatch, refused):
    def replacing_after_one_shard(file, name, beside=shards.File.beside, **options):
        shard = beside(file, name, **options)
        monkeypatch.undo()
        bridge.save(path, weights(2), max_shard_bytes=8)
        return shard

    bridge.save(path, weights(1), max_shard_bytes=8)
    monkeypatch.setattr(shards.File, "beside", replacing_after_one_shard)
    refused(path, "replaced while it was being opened")


def test_savers_do_not_mix_their_shards(path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda value: bridge.save(path, weights(value), max_shard_bytes=8), range(20)))
    assert (value_at(path) in range(20), len(names_in(path.parent))) == (True, 4)


def test_only_its_own_shards_are_removed(path):
    (path.parent / "notes.txt").write_text("mine")
    path.with_name(f"{path.name}.index.json").write_text(json.dumps({"weight_map": {"a": "notes.txt"}}))
    bridge.save(path, weights(1))
    assert names_in(path.parent) == [path.name, "notes.txt"]


def test_permissions_and_links_are_kept(path, each_kind_of_draft):
    bridge.save(path, weights(1))
    (path.parent / "plain").touch()
    assert path.stat().st_mode == (path.parent / "plain").stat().st_mode
    path.chmod(0o600)
    (link := path.with_name("latest.safetensors")).symlink_to(path)
    bridge.save(link, weights(2))
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    assert as_lists(bridge.load(path)) == as_lists(weights(2))


@pytest.mark.parametrize(
    ("ending", "kind"), [("SIGTERM", "named"), ("SIGTERM", "nameless"), ("SIGKILL", "nameless")]
)
def test_no_draft_stays_after_a_signal(path, ending, kind):
    if ending == "SIGKILL":
        if (descriptor := drafts._open_nameless(path.parent)) is None:
            pytest.skip("This file system has no nameless files.")
        os.close(descriptor)
    bridge.save(path, weights(1), max_shard_bytes=8)
    before = names_in(path.parent)
    code = f"""if True:
        import os, signal, numpy, bridge
        from bridge._files import drafts
        if {kind == "named"}:
            drafts._open_nameless = lambda folder: None
        steps = iter([lambda: None, lambda: os.kill(os.getpid(), signal.{ending})])
        os.fsync = lambda descriptor: next(steps)()
        bridge.save({str(path)!r}, dict.fromkeys("abc", numpy.zeros(2, "float32")), max_shard_bytes=8)
    """
    run_python("-c", code, status=-getattr(signal, ending))
    assert (names_in(path.parent), value_at(path)) == (before, 1)


def test_the_handlers_of_signals_are_left_as_they_were(path):
    before = signal.getsignal(signal.SIGTERM)
    bridge.save(path, weights(1))
    assert signal.getsignal(signal.SIGTERM) is before
