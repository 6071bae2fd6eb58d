"""What the readers and writers of files tell their user: errors and notes."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from bridge.core.errors import FormatError

LONGEST_QUOTE = 200
_MOST_NAMES_LISTED = 5


def quoted(name: str) -> str:
    """Text from a file, made short and safe to print."""
    return repr(name) if len(name) <= LONGEST_QUOTE else f"{name[:LONGEST_QUOTE]!r}..."


def listed(names: Iterable[str]) -> str:
    """The first few names, quoted."""
    every = list(names)
    more = len(every) - _MOST_NAMES_LISTED
    return ", ".join(map(quoted, every[:_MOST_NAMES_LISTED])) + (f" and {more} more" if more > 0 else "")


def with_reasons(reasons: Mapping[str, str]) -> str:
    """Every name, quoted, with its reason."""
    return ", ".join(f"{quoted(name)} ({why})" for name, why in reasons.items())


def left_out(noun: str, reasons: Mapping[str, str]) -> list[str]:
    """A note on the values that hold no weights, if there are any."""
    note = f"Left out the {noun} that are neither numbers nor strings: {with_reasons(reasons)}."
    return [note] if reasons else []


def error_in(path: str, text: str) -> FormatError:
    error = FormatError(f"{path!r}: {text}")
    vars(error)["filename"] = path
    return error


@contextmanager
def naming(path: str, name: str | None = None) -> Iterator[None]:
    """Puts the file's name, and the tensor's, before the message of a FormatError that names no file."""
    try:
        yield
    except FormatError as error:
        if hasattr(error, "filename"):
            raise
        raise error_in(path, str(error) if name is None else f"tensor {quoted(name)}: {error}") from None


def warn(notes: Iterable[str]) -> None:
    """Call it from a public function, so that the warnings point at that function's caller."""
    for note in notes:
        warnings.warn(note, stacklevel=3)
