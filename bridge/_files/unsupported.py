"""Recognises the files that hold no weights that we can read, so that an error can say what they are."""

import re

from bridge.core.errors import FormatError

START_BYTES = 2048  # As much of a file as any signature needs.

_TEXT_START = rb"(?:\xef\xbb\xbf)?\s*"
_FAILED_DOWNLOADS = (
    (
        _TEXT_START + rb"version https://git-lfs",
        "a Git LFS pointer, not the file itself. Fetch that with: git lfs pull",
    ),
    (
        _TEXT_START + rb"(?:<\?xml[^>]*>\s*|<!--.*?-->\s*){0,9}(?i:<(!doctype html|html|head>|body|error>))",
        "a web page in HTML or XML, which a failed download may leave. Download it again",
    ),
)
_OTHER_FORMATS = (
    (rb"\x80[\x02-\x05]", "a pickle that torch.save did not write. Read it with the library that saved it"),
    (rb".{4}TFL3", "a TensorFlow Lite model. Read it with LiteRT's Interpreter"),
    (rb"\x1f\x8b|.{257}ustar", "a gzip or tar archive. Unpack it first"),
)


def _refuse(start: bytes, signatures: tuple[tuple[bytes, str], ...]) -> None:
    for signature, description in signatures:
        if re.match(signature, start, re.DOTALL):
            raise FormatError(f"This is {description}.")


def refuse_failed_download(start: bytes) -> None:
    _refuse(start, _FAILED_DOWNLOADS)


def refuse_other_format(start: bytes) -> None:
    """These signatures are short, so call this only for a file that no format has recognised."""
    _refuse(start, _OTHER_FORMATS)
