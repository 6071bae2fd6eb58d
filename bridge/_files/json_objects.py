"""Reads the JSON object that a safetensors header or an index of shards is."""

import json
from collections import Counter
from typing import Any

from bridge._files.access import File, truncated
from bridge._files.reporting import quoted
from bridge.core.errors import FormatError

LONGEST_JSON = 100_000_000  # The limit that safetensors sets.


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {quoted(key)} comes twice")


def _parsed(text: bytes) -> object:
    parsed = json.loads(text)
    # Each key has a colon, so if these keys account for every colon, none was lost to a repeat.
    if isinstance(parsed, dict):
        keys = len(parsed) + sum([len(value) for value in parsed.values() if type(value) is dict])
        if keys != text.count(b":"):
            json.loads(text, object_pairs_hook=_refuse_repeats)
    return parsed


def json_object(file: File, offset: int, nbytes: int, what: str) -> dict[str, Any]:
    if nbytes > LONGEST_JSON:
        raise FormatError(f"The {what} would be {nbytes} bytes long, and the limit is 100 MB.")
    if offset + nbytes > file.size:
        raise truncated(f"its {what}", offset + nbytes, file.size)
    text = file.read(offset, nbytes)
    try:
        parsed = _parsed(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"The {what} is not valid JSON, or is truncated: {error}.") from None
    if not isinstance(parsed, dict):
        raise FormatError(f"The {what} is not a JSON object.")
    return parsed
