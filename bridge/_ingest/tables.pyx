"""Tables: objects that export Arrow record batches, and give a column for its name."""
cimport cython
cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t

from bridge._ingest.arrow_abi cimport array_t, device_array_t, schema_t, stream_t
from bridge._ingest.buffers cimport read_ndarray
from bridge.core.abi cimport DLTensor
from bridge.core.device cimport host
from bridge.core.dtype cimport DType, as_dtype
from bridge.core.pending cimport pending_chunks
from bridge.core.storage cimport hold, storage_retain
from bridge.core.tensor cimport READ_ONLY, Tensor, derive, describe

from functools import lru_cache

from bridge.core import hooks
from bridge.core.dtype_table import ROWS
from bridge.core.errors import DTypeError, LayoutError

cnp.import_array()

cdef enum:
    # A longer column takes longer to copy than to ask for, and exporting its table may copy it.
    MOST_EXPORTED_ROWS = 1 << 16

# By the one letter of their Arrow format. Booleans are bits there.
cdef dict NUMBERS = {
    ord(row.arrow_format): as_dtype(row.name) for row in ROWS if row.arrow_format and row.arrow_format != "b"
}


def is_table(cls, /):
    return hasattr(cls, "__arrow_c_stream__") and (hasattr(cls, "column_names") or hasattr(cls, "columns"))


def column_names(table, /):
    names = list(table.column_names if hasattr(type(table), "column_names") else table.columns)
    if len(set(names)) < len(names):
        repeated = max(names, key=names.count)
        raise LayoutError(f"The table has more than one column named {repeated!r}. Rename them first.")
    return names


def columns_of(table, /):
    """None if it is not a table."""
    return {name: table[name] for name in column_names(table)} if is_table(type(table)) else None


@cython.final
cdef class RecordBatch:
    """Owns one ArrowArray, whose children are columns."""

    cdef device_array_t received

    def __dealloc__(self):
        if self.received.array.release != NULL:
            self.received.array.release(&self.received.array)


cdef list number_types(stream_t *stream):
    """For each column, its dtype if it has plain numbers, and otherwise None."""
    cdef schema_t schema
    cdef const schema_t *field
    cdef list elements = []
    if stream.get_schema(stream, &schema) != 0:
        return elements
    try:
        for position in range(schema.n_children):
            field = schema.children[position]
            is_plain = field.format[0] and not field.format[1] and not field.dictionary and not field.metadata
            elements.append(NUMBERS.get(field.format[0]) if is_plain else None)
    finally:
        schema.release(&schema)
    return elements


cdef inline bint may_have_nulls(const array_t *array) noexcept:
    return array.null_count != 0 and array.buffers[0] != NULL


cdef list numbers_in(RecordBatch batch, list elements):
    cdef DType element
    cdef Tensor column, first = None
    cdef const array_t *rows = &batch.received.array
    cdef const array_t *child
    cdef int64_t length = rows.length
    cdef DLTensor dl
    cdef list columns = [None] * len(elements)
    if rows.n_children != len(elements) or rows.n_buffers != 1 or rows.offset != 0 or may_have_nulls(rows):
        return columns
    dl.device, dl.ndim, dl.shape, dl.strides, dl.byte_offset = host(), 1, &length, NULL, 0
    for position in range(rows.n_children):
        element, child = elements[position], rows.children[position]
        if element is None or child.n_buffers != 2 or child.offset < 0 or child.length < length:
            continue
        if child.buffers[1] != NULL and not may_have_nulls(child):
            dl.data = <char *>child.buffers[1] + child.offset * (element.width >> 3)
            columns[position] = column = describe(&dl, element, READ_ONLY)
            column.storage = hold(batch) if first is None else storage_retain(first.storage)
            first = column
    return columns


def _read_record_batches(table):
    cdef RecordBatch batch
    if not hasattr(type(table), "__len__") or not 0 < len(table) <= MOST_EXPORTED_ROWS:
        return None
    cdef Py_ssize_t count = len(column_names(table))
    try:
        capsule = table.__arrow_c_stream__()
    except Exception:  # The column at fault will be named when it is asked for.
        return None
    cdef stream_t *stream = <stream_t *>PyCapsule_GetPointer(capsule, "arrow_array_stream")
    elements = [] if stream.release == NULL else number_types(stream)
    if count == 0 or len(elements) != count:
        return None
    batches = []
    while True:
        batch = RecordBatch.__new__(RecordBatch)
        if stream.get_next(stream, &batch.received) != 0:
            batch.received.array.release = NULL
            return None
        if batch.received.array.release == NULL:
            break
        if batch.received.array.length:
            batches.append(numbers_in(batch, elements))
    if len(batches) <= 1:
        return batches[0] if batches else None
    return [
        None if None in chunks else pending_chunks(list(chunks), len(table), element, "it is in chunks")
        for element, chunks in zip(elements, zip(*batches))
    ]


cdef object read_blocks(blocks, Py_ssize_t count):
    cdef Tensor block
    cdef DLTensor dl
    cdef cnp.ndarray positions
    cdef Py_ssize_t row, position
    cdef list columns = [None] * count
    for positions, values in blocks:
        try:
            block = read_ndarray(values)
        except DTypeError:
            continue
        if block.pending is not None or block.dl.ndim != 2 or block.dl.shape[0] != len(positions):
            continue
        if block.dl.shape[0] == count and counts_up(positions):
            return block
        dl = block.dl
        dl.ndim, dl.shape, dl.strides = 1, dl.shape + 1, dl.strides + 1
        for row in range(block.dl.shape[0]):
            dl.data = <char *>block.dl.data + row * block.dl.strides[0] * (block.element.width >> 3)
            position = (<Py_ssize_t *>cnp.PyArray_GETPTR1(positions, row))[0]
            columns[position] = derive(block, &dl, block.element)
    return columns


cdef bint counts_up(cnp.ndarray positions) noexcept:
    cdef Py_ssize_t row
    for row in range(cnp.PyArray_SIZE(positions)):
        if (<Py_ssize_t *>cnp.PyArray_GETPTR1(positions, row))[0] != row:
            return False
    return True


@lru_cache(maxsize=64)
def table_reader(cls, /):
    """None if `cls` is no table. Otherwise a function that reads a table's plain numbers all at once.

    Asking for each column by name takes longer than copying a short one. The function gives a matrix
    with a row for each column, or a list in which None stands for a column that must be asked for, or
    None for all of them.
    """
    if not is_table(cls):
        return None
    blocks_of = hooks.frameworks().blocks_reader_for(cls)
    if blocks_of is None:
        return _read_record_batches

    def read(table):
        found = blocks_of(table)
        return None if found is None else read_blocks(found[0], found[1])

    return read
