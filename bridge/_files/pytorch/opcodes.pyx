"""Checks and disarms a pickle's opcodes before the standard Unpickler sees them.

`find_class` keeps a file's code from running, but the Unpickler still trusts the file in other ways. It
allocates whatever a length or a memo index asks for. It hashes keys, and the hash of a nested tuple can take
for ever or overflow the stack. It also gives out the objects in `copyreg`'s extension cache.
"""
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memchr, memcpy

import pickle
import pickletools

from bridge.core.errors import FormatError

# How an opcode's argument is laid out, unless it has a fixed width. The first five are pickletools' own.
cdef enum:
    LINE = -1
    COUNTED_BY_1 = -2
    COUNTED_BY_4_SIGNED = -3
    COUNTED_BY_4 = -4
    COUNTED_BY_8 = -5
    TWO_LINES = -6
    REFUSED = -7

# A dict becomes the persistent object None, a set becomes a list, and making an instance becomes a call.
cdef list replacements = [
    {
        pickle.EMPTY_DICT: pickle.NONE + pickle.BINPERSID,
        pickle.DICT: pickle.POP_MARK + pickle.NONE + pickle.BINPERSID,
        pickle.EMPTY_SET: pickle.EMPTY_LIST,
        pickle.ADDITEMS: pickle.APPENDS,
        pickle.FROZENSET: pickle.TUPLE,
        pickle.NEWOBJ: pickle.REDUCE,
        pickle.NEWOBJ_EX: pickle.TUPLE2 + pickle.REDUCE,
        pickle.FRAME: b"",
    }.get(bytes([code]))
    for code in range(256)
]
cdef int layouts[256]
layouts[:] = [REFUSED] * 256
for opcode in pickletools.opcodes:
    if opcode.name in ("GLOBAL", "INST"):
        layouts[ord(opcode.code)] = TWO_LINES
    elif opcode.proto <= 5 and not opcode.name.startswith("EXT") and not opcode.name.endswith("_BUFFER"):
        layouts[ord(opcode.code)] = opcode.arg.n if opcode.arg else 0

cdef uint8_t STOP = pickle.STOP[0], MARK = pickle.MARK[0], DICT = pickle.DICT[0]
cdef uint8_t PUT = pickle.PUT[0], LONG_BINPUT = pickle.LONG_BINPUT[0]


cdef inline const uint8_t *past(const uint8_t *at, const uint8_t *end, uint64_t count) except NULL:
    if count > <uint64_t>(end - at):
        raise FormatError("The file is truncated or corrupt: its pickle has no end.")
    return at + count


cdef inline uint64_t little_endian(const uint8_t *at, int width) noexcept:
    cdef uint64_t value = 0
    while width:
        width -= 1
        value = value << 8 | at[width]
    return value


cdef const uint8_t *past_line(const uint8_t *at, const uint8_t *end) except NULL:
    cdef const uint8_t *newline = <const uint8_t *>memchr(at, 10, end - at)
    return past(end if newline == NULL else newline, end, 1)


cdef const uint8_t *past_argument(const uint8_t *at, const uint8_t *end, int layout) except NULL:
    if layout >= 0:
        return past(at, end, layout)
    if layout == LINE:
        return past_line(at, end)
    if layout == TWO_LINES:
        return past_line(past_line(at, end), end)
    cdef int width = 1 if layout == COUNTED_BY_1 else 8 if layout == COUNTED_BY_8 else 4
    cdef const uint8_t *body = past(at, end, width)
    return past(body, end, little_endian(at, width))


cdef uint64_t memo_index(const uint8_t *at, const uint8_t *end) except? 0xBAD:
    if at[0] == LONG_BINPUT:
        return little_endian(at + 1, 4)
    digits = (<const char *>at)[1 : min(end - at - 1, 12)]
    return int(digits) if digits.isdigit() else 1 << 40


cdef Py_ssize_t rewrite(const uint8_t **cursor, const uint8_t *end, char *out) except -1:
    """Moves `cursor` past one pickle, and returns its new length. With no `out`, it only measures."""
    cdef const uint8_t *start = cursor[0]
    cdef const uint8_t *at = start
    cdef const uint8_t *after
    cdef const char *piece
    cdef Py_ssize_t length, total = 0
    cdef uint8_t code = 0, previous
    while code != STOP:
        after = past(at, end, 1)
        previous, code = code, at[0]
        if layouts[code] == REFUSED or (code == DICT and previous != MARK):
            raise FormatError(f"The pickle is corrupt: it has the opcode {code:#04x} at byte {at - start}.")
        after = past_argument(after, end, layouts[code])
        if (code == PUT or code == LONG_BINPUT) and memo_index(at, after) > <uint64_t>(at - start) + 255:
            raise FormatError(f"The pickle is corrupt: the memo index at byte {at - start} is too large.")
        replacement = replacements[code]
        if replacement is None:
            piece, length = <const char *>at, after - at
        else:
            piece, length = PyBytes_AS_STRING(replacement), len(<bytes>replacement)
        if out != NULL:
            memcpy(out + total, piece, length)
        total += length
        at = after
    cursor[0] = at
    return total


def disarmed(data, Py_ssize_t start):
    """A harmless form of the pickle at `start`, and the place in `data` where that pickle ends."""
    cdef const uint8_t[::1] view = data
    if not 0 <= start < view.shape[0]:
        raise FormatError("The file is truncated or corrupt: a pickle is missing.")
    cdef const uint8_t *at = &view[start]
    rewrite(&at, &view[0] + view.shape[0], NULL)
    # A mapped file could change between measuring and writing, so those two passes read a copy.
    cdef bytes original = data[start : at - &view[0]]
    cdef const uint8_t *first = original
    at = first
    cdef bytes result = PyBytes_FromStringAndSize(NULL, rewrite(&at, first + len(original), NULL))
    at = first
    rewrite(&at, first + len(original), PyBytes_AS_STRING(result))
    return result, start + len(original)
