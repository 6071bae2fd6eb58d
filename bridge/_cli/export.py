"""Save a model's weights as safetensors or npz."""

from __future__ import annotations

import argparse
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy

from bridge._cli import models

if TYPE_CHECKING:
    from bridge._files.entries import Listed


def _output_path(text: str) -> Path:
    from bridge._files.saving import WRITERS

    path = Path(text)
    if path.suffix.lower() not in WRITERS:
        raise argparse.ArgumentTypeError(f"{text!r} must end in {' or '.join(WRITERS)}")
    if os.path.isdir(path):
        raise argparse.ArgumentTypeError(f"{text!r} is a folder")
    return path


def _size(text: str) -> int:
    parts = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([KMGT])(I?))?B?", text.strip().upper())
    unit = (1024 if parts[3] else 1000) ** " KMGT".index(parts[2] or " ") if parts else 0
    if not parts or (nbytes := round(float(parts[1]) * unit)) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 5GB, 500MiB or 1000000")
    return int(nbytes)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help=models.FILE_HELP)
    parser.add_argument("out", type=_output_path, help="the file to write: OUT.safetensors or OUT.npz")
    parser.add_argument("--dtype", help="cast the tensors of this type's kind, as bfloat16 casts all floats")
    parser.add_argument(
        "--max-shard-size", type=_size, metavar="SIZE", help="write shards above a size such as 5GB"
    )
    models.add_choice_options(parser)
    models.add_verify_option(parser)


def _rename_clashes(groups: dict[str, dict[str, Listed]], notes: list[str]) -> None:
    from bridge._files.reporting import quoted

    constants, variables = groups.get("constants", {}), groups.get("variables", {})
    for name in [name for name in variables if name in constants]:
        free_name = name
        while free_name in constants or free_name in variables:
            free_name += "/variable"
        variables[free_name] = variables.pop(name)
        notes.append(f"A constant is called {quoted(name)}, so the variable is {quoted(free_name)}.")


def run(arguments: argparse.Namespace) -> int:
    from bridge._files.entries import pending_of
    from bridge._files.models import Model
    from bridge._files.reporting import quoted, with_reasons
    from bridge._files.saving import WRITERS, Plan

    with Model(arguments.file, arguments.verify) as model:
        notes: list[str] = []
        refused, writer = model.contents.refused, WRITERS[arguments.out.suffix.lower()]
        groups = models.groups_of(model)
        _rename_clashes(groups, notes)
        entries = {name: entry for group in groups.values() for name, entry in group.items()}
        wanted = models.chosen([*entries, *refused], arguments)
        if lost := {name: why for name, why in refused.items() if name in wanted}:
            raise ValueError(f"Cannot read {with_reasons(lost)}. Use --exclude to save the rest.")
        leaves = {}
        for name in filter(wanted.__contains__, entries):
            entry = entries[name]
            # Strings are no weights, and nearly every graph has some.
            if isinstance(entry, numpy.ndarray) and not (writer.holds_strings and entry.dtype.kind in "SU"):
                notes.append(f"Left out {quoted(name)}: {writer.name} has no such strings.")
            else:
                leaves[name] = (
                    entry if isinstance(entry, numpy.ndarray) else pending_of(entry, model.file, name)
                )
        plan = Plan(arguments.out, leaves, arguments.dtype)
        metadata = plan.carried_over(model.contents.metadata, notes)
        with models.progress_bar("Saving", plan.nbytes) as plan.on_progress:
            files = plan.write(metadata, arguments.max_shard_size)
    models.print_notes([*model.notes(), *notes])
    shards = f", in {files} shards" * (files > 1)
    counts = [f"{len(group.keys() & leaves)} of {len(group)} {kind}" for kind, group in groups.items()]
    print(f"Saved {' and '.join(counts)} to {str(arguments.out)!r}{shards}.")
    return 0
