"""Turns a text graph into a binary one, so that one decoder serves both."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from bridge.core.errors import FormatError
from bridge.graphs.wire import DEEPEST_NESTING, quoted

if TYPE_CHECKING:
    from typing_extensions import Buffer

_FIRST_FIELD = rb"(?:\xef\xbb\xbf)?\s*(?:#[^\r\n]*[\r\n]\s*)*[a-z_]\w*\s*[:{<\[#]"
# Comments and strings are matched so that the brackets inside them are not.
_BRACKETS = r"""([{<])|([}>])|#.*|"[^"\\]*(?:\\.[^"\\]*)*"?|'[^'\\]*(?:\\.[^'\\]*)*'?"""
_LONGEST_PREAMBLE = 1 << 20


def _within_nesting_limit(lines: Iterable[str]) -> Iterator[str]:
    """protobuf's parser recurses without a limit, even through fields that it skips."""
    find_brackets = re.compile(_BRACKETS).findall
    depth = 0
    for number, line in enumerate(lines, 1):
        for opening, closing in find_brackets(line):
            depth += len(opening) - len(closing)
            if depth > DEEPEST_NESTING:
                raise FormatError(f"line {number}: Messages are nested more than {DEEPEST_NESTING} deep.")
        yield line
    if depth > 0:
        raise FormatError(f"The text is truncated: it ends on line {number}, inside a message.")


def text_graphs(path: str, data: Buffer) -> Iterator[tuple[list[str], Buffer]]:
    """Yields the tags and the bytes of each GraphDef, which are none if this is some other format."""
    if not re.match(_FIRST_FIELD, memoryview(data)[:_LONGEST_PREAMBLE]):
        return
    from bridge.graphs.schema import message_class, text_format

    message = message_class("TextFile")()
    parse_lines = text_format.ParseLines  # type: ignore[attr-defined]  # Public, but missing from the stubs.
    try:
        with open(path, encoding="utf-8-sig") as lines:
            parse_lines(_within_nesting_limit(lines), message, allow_unknown_field=True)
    except UnicodeDecodeError:
        raise FormatError("The text is not UTF-8. Save it as UTF-8.") from None
    except text_format.ParseError as error:
        # The message quotes the whole line, which may be a whole tensor, before it gives the cause.
        cause = str(error).rpartition("': ")[2]
        place = f"line {error.GetLine()}, column {error.GetColumn()}: " if error.GetLine() else ""
        raise FormatError(f"{place}The text does not parse: {quoted(cause)}") from None

    graphs = [(list(meta.meta_info_def.tags), meta.graph_def) for meta in message.meta_graphs]
    if not graphs and message.ListFields():
        graphs = [([], message.graph_def if message.HasField("graph_def") else message)]
    for tags, graph in graphs:
        # Writable, as the mapping of a binary file is.
        yield tags, bytearray(graph.SerializeToString())
