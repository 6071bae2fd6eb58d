"""What the commands on a model's files share."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bridge._files.entries import Listed
    from bridge._files.models import Model

FILE_HELP = "a file or folder of weights, in any format that bridge.load reads"
SECONDS_BEFORE_PROGRESS = 1.0


def add_verify_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-verify", dest="verify", action="store_false", help="skip the checksums")


def add_choice_options(parser: argparse.ArgumentParser) -> None:
    for option, effect in (("--include", "take only"), ("--exclude", "leave out")):
        parser.add_argument(
            option,
            action="append",
            default=[],
            metavar="PATTERN",
            help=f"{effect} the names that match a pattern such as 'encoder.*'; may be repeated",
        )


def chosen(names: Iterable[str], arguments: argparse.Namespace) -> set[str]:
    """A name matches itself too, though it may hold a pattern's brackets."""
    every = set(names)

    def matching(pattern: str) -> set[str]:
        return {name for name in every if name == pattern or fnmatchcase(name, pattern)}

    included = set() if arguments.include else set(every)
    for pattern in arguments.include:
        if not (found := matching(pattern)):
            raise ValueError(f"No name matches {pattern!r}. The command `inspect` lists the names.")
        included |= found
    return included.difference(*map(matching, arguments.exclude))


def groups_of(model: Model) -> dict[str, dict[str, Listed]]:
    """The model's entries by their kind. A graph with variables has constants too."""
    contents = model.contents
    if contents.graph is not None and contents.kind == "variables":
        return {"constants": contents.graph.constants(), "variables": contents.entries}
    return {contents.kind: contents.entries}


def printable(name: str) -> str:
    """The name as it is, or quoted if it could drive a terminal or be mistaken."""
    from bridge._files.reporting import quoted

    return name if quoted(name)[1:-1] == name != "" else quoted(name)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(note, file=sys.stderr)


@contextmanager
def progress_bar(activity: str, nbytes: int) -> Iterator[Callable[[int], object]]:
    """Gives a function that takes the bytes just done. The bar shows only on a terminal, for long work."""
    if not sys.stderr.isatty():
        yield lambda _nbytes: None
        return
    from tqdm import tqdm

    with tqdm(
        desc=activity, total=nbytes, unit="B", unit_scale=True, leave=False, delay=SECONDS_BEFORE_PROGRESS
    ) as bar:
        yield bar.update
