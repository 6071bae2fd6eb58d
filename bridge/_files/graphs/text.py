"""Turns a text graph into a binary one, so that one decoder serves both."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from bridge._files.graphs.wire import DEEPEST_NESTING
from bridge._files.reporting import quoted
from bridge.core.errors import FormatError

if TYPE_CHECKING:
    from typing_extensions import Buffer

    from bridge._files.access import File

_FIRST_FIELD = rb"(?:\xef\xbb\xbf)?\s*(?:#[^\r\n]*[\r\n]\s*)*[a-z_]\w*\s*[:{<\[#]"
_LONGEST_PREAMBLE = 1 << 20
_ESCAPES_PER_STRING = 1000
# A field's name, or a bracket. Comments and strings are matched so that what they hold is not.
_OUTLINE = r"""\b(\w+)\s*(?=[:{<])|([{<])|([}>])|#.*|"[^"\\]*(?:\\.[^"\\]*)*"?|'[^'\\]*(?:\\.[^'\\]*)*'?"""


def _lines_of(file: File) -> Iterator[str]:
    with io.TextIOWrapper(file.stream(), "utf-8-sig") as lines:
        try:
            yield from map(_with_short_strings, lines)
        except UnicodeDecodeError:
            raise FormatError("The text is not UTF-8. Save it as UTF-8.") from None


def _with_short_strings(line: str) -> str:
    """Cuts long strings into adjacent ones, which mean the same.

    A regular expression, ours or protobuf's, takes some 300 bytes of memory for each escape in a string.
    """
    if len(line) < _ESCAPES_PER_STRING:
        return line
    pieces, cut, position = [], 0, 0
    find_start = re.compile("[\"'#]").search
    while (start := find_start(line, position)) and (quote := start[0]) != "#":
        run = re.compile(rf"[^{quote}\\]*(?:\\.[^{quote}\\]*){{0,{_ESCAPES_PER_STRING}}}(?=(\\.)?)").match
        position = start.end()
        while (piece := run(line, position)) and piece[1]:  # Another escape follows.
            position = piece.end()
            pieces += [line[cut:position], f"{quote} {quote}"]
            cut = position
        position = piece.end() + 1 if piece else len(line)
    return "".join([*pieces, line[cut:]])


def _watched(lines: Iterable[str]) -> Iterator[str]:
    """Does two things that protobuf's parser does not, on the way to it.

    It limits the nesting, and refuses an unknown field inside a tensor, where a misspelling would give zeros.
    """
    from bridge._files.graphs.schema import message_class

    known_inside = {
        field: set(message_class(message).DESCRIPTOR.fields_by_name)
        for field, message in (
            ("tensor", "TensorProto"),
            ("tensor_shape", "TensorShapeProto"),
            ("dim", "Dim"),
        )
    }
    outline = re.compile(_OUTLINE).findall
    enclosing: list[set[str] | None] = []
    field = ""
    for number, line in enumerate(lines, 1):
        for name, opening, closing in outline(line):
            if opening:
                if len(enclosing) == DEEPEST_NESTING:
                    raise FormatError(f"line {number}: Messages are nested more than {DEEPEST_NESTING} deep.")
                enclosing.append(known_inside.get(field))
            elif closing:
                del enclosing[-1:]
            elif name and enclosing and (known := enclosing[-1]) and name not in known:
                raise FormatError(
                    f"line {number}: A tensor or its shape has the unknown field {quoted(name)}."
                )
            field = name
        yield line
    if enclosing:
        raise FormatError(f"The text is truncated: it ends on line {number}, inside a message.")


def text_graphs(file: File) -> Iterator[tuple[list[str], Buffer]]:
    """Yields the tags and the bytes of each GraphDef, which are none if this is some other format."""
    if not re.match(_FIRST_FIELD, file.read(0, min(file.size, _LONGEST_PREAMBLE))):
        return
    from bridge._files.graphs.schema import message_class, text_format

    message = message_class("TextFile")()
    parse_lines = text_format.ParseLines  # type: ignore[attr-defined]  # Public, but missing from the stubs.
    try:
        parse_lines(_watched(_lines_of(file)), message, allow_unknown_field=True)
    except text_format.ParseError as error:
        # The message quotes the whole line, which may be a whole tensor, before it gives the cause.
        cause = re.sub(r"(?s)^\d+:\d+ : ('.*': )?", "", str(error))
        place = f"line {error.GetLine()}, column {error.GetColumn()}: " if error.GetLine() else ""
        raise FormatError(f"{place}The text does not parse: {quoted(cause)}") from None
    except FormatError:
        raise
    except ValueError as error:  # The parser lets a number that is too wide for an enum through.
        raise FormatError(f"The text does not parse: {quoted(str(error))}") from None

    graphs = [(list(meta.meta_info_def.tags), meta.graph_def) for meta in message.meta_graphs]
    # Other formats have a field called "node" too, but no op in it.
    if not graphs and message.ListFields() and all(node.op for node in message.node[:1]):
        graphs = [([], message.graph_def if message.HasField("graph_def") else message)]
    for tags, graph in graphs:
        yield tags, graph.SerializeToString()
