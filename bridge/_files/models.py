"""A model's open files and their contents, on which `open`, `load` and the commands all build."""

import gc
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bridge._files.access import File, OpenFiles, Span, check_ranges
from bridge._files.entries import Contents, Stored
from bridge._files.folders import file_for, other_weights
from bridge._files.registry import read_contents
from bridge._files.reporting import error_in, listed, naming, with_reasons


@contextmanager
def collector_paused() -> Iterator[None]:
    """Listing makes many objects and no garbage. The collector's passes would double its time."""
    was_enabled = gc.isenabled()
    try:
        if was_enabled:
            gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


def _check_spans(contents: Contents) -> None:
    """Spans that overlapped could make a small file fill much memory."""
    spans: dict[File, dict[tuple[int, int], str]] = defaultdict(dict)
    for name, entry in contents.entries.items():
        if type(entry) is Stored and type(span := entry.storage) is Span:
            spans[span.file][span.offset, span.offset + span.nbytes] = name
    for file, names in spans.items():
        with naming(file.path):
            check_ranges([(*bounds, name) for bounds, name in names.items()], file.size)


class Model:
    def __init__(
        self,
        path: str | os.PathLike[str],
        verify: bool = True,
        read: Callable[[File], Contents] = read_contents,
    ) -> None:
        path = os.fsdecode(path)
        self._notes: list[str] = []
        self._files = files = OpenFiles(verify)
        try:
            self.file = files.open(file_for(path, self._notes))
            with naming(self.file.path), collector_paused():
                self.contents = read(self.file)
                if not self.contents.is_checked:
                    _check_spans(self.contents)
            is_in_folder = self.file.path.startswith(os.path.join(path, ""))
            if is_in_folder and (others := other_weights(path, self.file.path, files.by_path)):
                self._notes.append(f"Read this, and not the folder's other weights: {listed(others)}.")
        except BaseException:
            self.close()
            raise
        self.last_written = max(file.status.st_mtime for file in files.by_path.values())
        files.by_path.clear()  # With no cycle left, a model that is dropped closes its files at once.

    def check_has_weights(self) -> None:
        if self.contents.missing:
            raise error_in(
                self.file.path, f"{self.contents.missing} bridge.load_constants reads only its constants."
            )

    def notes(self) -> list[str]:
        """What its user should be told. A function warns of each, and a command prints them."""
        notes = [*self._notes, *self.contents.notes]
        if self.contents.refused:
            notes.append(f"Left out what cannot be read: {with_reasons(self.contents.refused)}.")
        if self.contents.missing:
            notes.append(self.contents.missing)
        return [f"{self.file.path!r}: {note}" for note in notes]

    def close(self) -> None:
        self._files.close()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()
