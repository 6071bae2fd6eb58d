"""Decodes a TensorProto by the rules of TensorFlow's runtime, as a view wherever the bytes allow."""
cimport cython
from cpython.buffer cimport PyObject_CheckBuffer
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from bridge.core.abi cimport DL_BOOL, MAX_RANK, DLTensor, layout_reach
from bridge.core.allocate cimport allocate
from bridge.core.device cimport host
from bridge.core.dtype cimport DType, as_dtype
from bridge.core.tensor cimport READ_ONLY, derive, measure, nbytes_of, start_draft
from bridge._files.graphs.values cimport (
    Encoding, content_strings, copy_values, count_values, encoding_of, has_stray_bits, listed_strings,
    repeat_last,
)
from bridge._files.graphs.wire cimport (
    absent, hold_bytes, is_bytes, is_varint, next_field, wire_field, wire_length,
)

import numpy

from bridge.core import dtype_table
from bridge.core.datatype import DataType
from bridge.core.errors import DTypeError, FormatError, LayoutError

cdef enum:
    TENSOR_DTYPE = 1
    TENSOR_SHAPE = 2
    TENSOR_CONTENT = 4
    SHAPE_DIM = 2
    SHAPE_UNKNOWN_RANK = 3
    DIM_SIZE = 1

cdef int64_t MOST_FILLED_MIB = 256
cdef int64_t[MAX_RANK] ZERO_STRIDES
cdef int32_t STRING = DataType.DT_STRING
# Stands for the pointers of an object array when its size is checked.
cdef DType POINTER = as_dtype("uint64")
cdef dict NAMES = {member.value: member.name for member in DataType}


@cython.final
cdef class Origin:
    pass


cdef Origin origin_of(buffer):
    cdef Origin origin = Origin.__new__(Origin)
    origin.held = hold_bytes(buffer, &origin.span)
    origin.allowance = MOST_FILLED_MIB << 20
    return origin


cdef str dtype_name(int32_t dtype):
    return NAMES.get(dtype) or f"unknown dtype {dtype}"


cdef bint read_shape(wire_span message, draft_t *draft) except -1:
    """Adds a TensorShapeProto's extents to the draft's. Returns whether the rank is unknown."""
    cdef wire_field field, part
    cdef bint unknown_rank = False
    while next_field(&message, &field):
        if is_varint(&field, SHAPE_UNKNOWN_RANK):
            unknown_rank = field.value != 0
        elif is_bytes(&field, SHAPE_DIM):
            if draft.dl.ndim == MAX_RANK:
                raise FormatError(f"The shape has more than {<int>MAX_RANK} axes, which is the limit.")
            draft.shape[draft.dl.ndim] = 0
            while next_field(&field.body, &part):
                if is_varint(&part, DIM_SIZE):
                    draft.shape[draft.dl.ndim] = <int64_t>part.value
            draft.dl.ndim += 1
    return unknown_rank


cdef object shape_of(const DLTensor *dl):
    return tuple([dl.shape[axis] for axis in range(dl.ndim)])


cdef int64_t size_of(const DLTensor *dl, DType element) except -1:
    """The number of elements, if the shape is valid. `element` is None for strings."""
    cdef layout_reach reach
    try:
        measure(dl, POINTER if element is None else element, &reach)
    except LayoutError as error:
        raise FormatError(*error.args) from None
    return reach.size


cdef int claim(Origin origin, const DLTensor *dl, int64_t listed, int64_t nbytes) except -1:
    """A repeat after several values has no strides that describe it, so it takes real memory."""
    if nbytes > origin.allowance:
        raise FormatError(
            f"Repeating the last of {listed} values to fill shape {shape_of(dl)} takes {nbytes} bytes. "
            f"One file or message may fill {MOST_FILLED_MIB} MiB in all."
        )
    origin.allowance -= nbytes
    return 0


cdef Tensor masked(Tensor tensor, Encoding encoding):
    """Writers differ in what they leave above a sub-byte value, and some readers look there."""
    cdef uint8_t *data = <uint8_t *>tensor.dl.data
    cdef int64_t position
    if encoding.mask != 0xFF:
        for position in range(tensor.count):
            data[position] &= encoding.mask
    return tensor


cdef Tensor view_of(wire_span data, DLTensor *dl, Encoding encoding, Origin origin):
    """`data` is exactly the tensor's bytes."""
    cdef Tensor tensor
    cdef bint is_clean = not has_stray_bits(data, encoding.mask)
    if is_clean and wire_length(data) >= origin.smallest_view:
        dl.data = <void *>data.at
        return derive(origin.held, dl, encoding.element)
    if not is_clean and encoding.element.dl.code == DL_BOOL:
        raise FormatError("tensor_content of DT_BOOL has a byte that is neither 0 nor 1.")
    tensor = allocate(dl, encoding.element, False)
    memcpy(tensor.dl.data, data.at, wire_length(data))
    return masked(tensor, encoding)


cdef Tensor from_content(wire_span content, DLTensor *dl, Encoding encoding, Origin origin):
    cdef size_t needed = size_of(dl, encoding.element) * encoding.itemsize
    if wire_length(content) != needed:
        raise FormatError(
            f"tensor_content has {wire_length(content)} bytes, but shape {shape_of(dl)} of "
            f"{encoding.element.tf.name} needs {needed}."
        )
    return view_of(content, dl, encoding, origin)


cdef Tensor from_values(wire_span message, DLTensor *dl, Encoding encoding, Origin origin):
    cdef wire_span whole
    cdef int64_t size = size_of(dl, encoding.element), itemsize = encoding.itemsize
    cdef int64_t listed = min(count_values(message, encoding, &whole), size)
    cdef bint broadcast = listed <= 1 < size
    cdef DLTensor stored = dl[0]
    if broadcast:
        stored.ndim = 0
    elif listed < size:
        claim(origin, dl, listed, (size - listed) * itemsize)
    elif size > 1 and whole.at != NULL:
        return view_of(wire_span(whole.at, whole.at + size * itemsize), dl, encoding, origin)

    cdef Tensor tensor = allocate(&stored, encoding.element, listed == 0)
    if listed > 0:
        if whole.at != NULL:
            memcpy(tensor.dl.data, whole.at, listed * itemsize)
        else:
            copy_values(message, encoding, <uint8_t *>tensor.dl.data, listed)
        repeat_last(<uint8_t *>tensor.dl.data, itemsize, listed * itemsize, nbytes_of(tensor))
        masked(tensor, encoding)
    if broadcast:
        dl.data, dl.strides = tensor.dl.data, ZERO_STRIDES
        tensor = derive(tensor, dl, encoding.element)
        tensor.flags |= READ_ONLY  # A write to one element would change them all.
    return tensor


cdef object string_array(wire_span message, wire_span content, const DLTensor *dl, Origin origin):
    cdef int64_t size = size_of(dl, None)
    cdef list strings
    if content.at != content.end:
        strings = content_strings(content, size, 0)
    else:
        strings = listed_strings(message, size) or [b""] * min(size, 1)
    if len(strings) == 1 < size:
        return numpy.broadcast_to(numpy.array(strings[0], object), shape_of(dl))
    if len(strings) < size:
        claim(origin, dl, len(strings), (size - len(strings)) * sizeof(void *))
        strings += strings[-1:] * (size - len(strings))
    return numpy.fromiter(strings, object, size).reshape(shape_of(dl))


cdef object read_tensor(wire_span message, Origin origin, int32_t *dtype):
    """A Tensor or an array of strings. None for a resource, a variant or a dtype that is new to us."""
    cdef draft_t draft
    cdef wire_field field
    cdef wire_span rest = message, content = absent()
    start_draft(&draft, (), host())
    dtype[0] = 0
    while next_field(&rest, &field):
        if is_varint(&field, TENSOR_DTYPE):
            dtype[0] = <int32_t>field.value
        elif is_bytes(&field, TENSOR_SHAPE):
            read_shape(field.body, &draft)
        elif is_bytes(&field, TENSOR_CONTENT):
            content = field.body

    cdef Encoding encoding = encoding_of(dtype[0])
    if encoding is not None:
        if content.at != content.end:
            return from_content(content, &draft.dl, encoding, origin)
        return from_values(message, &draft.dl, encoding, origin)
    if dtype[0] == STRING:
        return string_array(message, content, &draft.dl, origin)
    if not 0 < dtype[0] < dtype_table.REF_OFFSET:
        raise FormatError(f"A TensorProto cannot have {dtype_name(dtype[0])} as its dtype.")
    return None


cdef Tensor content_of_message(proto):
    """None unless the values are numbers in tensor_content. Serializing would copy those twice."""
    cdef draft_t draft
    cdef Encoding encoding = encoding_of(proto.dtype)
    dims = proto.tensor_shape.dim
    if encoding is None or len(dims) > MAX_RANK:
        return None
    content = proto.tensor_content
    if not content:
        return None
    start_draft(&draft, tuple([dims[axis].size for axis in range(len(dims))]), host())
    cdef Origin origin = origin_of(content)
    return from_content(origin.span, &draft.dl, encoding, origin)


def from_tensor_proto(proto, /):
    """Decode a TensorProto as TensorFlow's runtime does.

    Parameters
    ----------
    proto : TensorProto or bytes-like
        The message, or its serialized bytes in any buffer.

    Returns
    -------
    Tensor or numpy.ndarray
        A Tensor, which shares a buffer's memory where it can. Strings are an object array of bytes.

    Raises
    ------
    FormatError
        If the message is truncated or corrupt, or its values disagree with its shape.
    DTypeError
        If it holds a resource, a variant or an unknown dtype.
    TypeError
        If `proto` is neither a TensorProto nor a run of bytes.
    """
    cdef int32_t dtype
    if not PyObject_CheckBuffer(proto):
        if not hasattr(proto, "tensor_shape") or not hasattr(proto, "SerializeToString"):
            raise TypeError(f"Expected TensorFlow's TensorProto or its bytes, not {type(proto).__name__}.")
        value = content_of_message(proto)
        if value is not None:
            return value
        proto = proto.SerializeToString()
    cdef Origin origin = origin_of(proto)
    value = read_tensor(origin.span, origin, &dtype)
    if value is None:
        raise DTypeError(f"The TensorProto holds {dtype_name(dtype)}. Only numbers and strings can be read.")
    return value
