"""Collects the constants, the placeholders or the variables of a binary GraphDef, and steps over all else."""
cimport cython
from libc.stdint cimport int32_t
from libc.string cimport memcmp, strlen

from bridge.core.device cimport host
from bridge.core.tensor cimport draft_t, start_draft
from bridge._files.graphs.binary cimport GRAPH_DEF, check_whole
from bridge._files.graphs.graph_fields cimport (
    ATTR_PLACEHOLDER, ATTR_SHAPE, ATTR_TENSOR, ATTR_TYPE, ENTRY_KEY, ENTRY_VALUE, FUNCTION_NODE,
    FUNCTION_SIGNATURE, GRAPH_LIBRARY, GRAPH_NODE, LIBRARY_FUNCTION, NODE_ATTR, NODE_NAME, NODE_OP,
    SIGNATURE_NAME,
)
from bridge._files.graphs.pages cimport Pages
from bridge._files.graphs.tensor_proto cimport Origin, dtype_name, origin_of, read_shape, read_tensor
from bridge._files.graphs.wire cimport (
    WIRE_END, WIRE_OK, absent, is_bytes, is_varint, lenient_text_of, next_field, peek, submessage,
    text_of, wire_field, wire_length, wire_next, wire_span, wire_status,
)

from bridge._files.reporting import quoted
from bridge.core.errors import FormatError

cdef enum:
    # It is repeated in the key of each constant, so a long one would multiply the file's size.
    LONGEST_FUNCTION_NAME = 4096

cdef enum sought_t:
    CONSTANTS
    PLACEHOLDERS
    VARIABLES


cdef inline bint equals(wire_span span, const char *text) noexcept:
    return wire_length(span) == strlen(text) and memcmp(span.at, text, strlen(text)) == 0


cdef inline bint starts_with(wire_span span, const char *text) noexcept:
    return wire_length(span) >= strlen(text) and memcmp(span.at, text, strlen(text)) == 0


cdef inline bint is_saved_in_checkpoint(wire_span op) noexcept:
    return (
        equals(op, b"VarHandleOp") or equals(op, b"VariableV2") or equals(op, b"Variable")
        or starts_with(op, b"MutableHashTable") or starts_with(op, b"MutableDenseHashTable")
    )


cdef inline wire_span attribute(wire_span node, const char *key) except *:
    """The AttrValue, or `absent()`. As in any protobuf map, the last entry with the key counts."""
    cdef wire_field field
    cdef wire_span found = absent()
    while next_field(&node, &field):
        if is_bytes(&field, NODE_ATTR) and equals(peek(field.body, ENTRY_KEY), key):
            found = field.body
    return submessage(found, ENTRY_VALUE)


cdef tuple read_placeholder(wire_span node):
    cdef draft_t draft
    cdef wire_field field
    cdef int32_t dtype = 0
    cdef wire_span value = attribute(node, b"dtype")
    while next_field(&value, &field):
        if is_varint(&field, ATTR_TYPE):
            dtype = <int32_t>field.value
    cdef wire_span shape = submessage(attribute(node, b"shape"), ATTR_SHAPE)
    start_draft(&draft, (), host())
    if shape.at == NULL or read_shape(shape, &draft):
        return None, dtype
    return [draft.shape[axis] for axis in range(draft.dl.ndim)], dtype


@cython.final
@cython.internal
cdef class Scan:
    cdef Origin origin
    cdef Pages pages
    cdef sought_t sought
    cdef dict found
    cdef dict left_out
    cdef list variables  # Every scan notes their names.

    def __cinit__(self, graph, sought_t sought):
        self.origin, self.pages = origin_of(graph), Pages(graph)
        self.sought, self.found, self.left_out, self.variables = sought, {}, {}, []

    cdef int read_graph(self) except -1:
        cdef wire_field field, entry
        cdef wire_span graph = self.origin.span
        cdef wire_status status = wire_next(&graph, &field)
        while status == WIRE_OK:
            if is_bytes(&field, GRAPH_NODE):
                self.read_node(field.body, "")
            elif self.sought == CONSTANTS and is_bytes(&field, GRAPH_LIBRARY):
                while next_field(&field.body, &entry):
                    if is_bytes(&entry, LIBRARY_FUNCTION):
                        self.read_function(entry.body)
            status = wire_next(&graph, &field)
        if status != WIRE_END:
            check_whole(self.origin.span, GRAPH_DEF)
        return self.pages.finish()

    cdef int read_function(self, wire_span function) except -1:
        cdef wire_field field
        cdef wire_span name = peek(peek(function, FUNCTION_SIGNATURE), SIGNATURE_NAME)
        if wire_length(name) > LONGEST_FUNCTION_NAME:
            raise FormatError(
                f"The name of function {quoted(text_of(name))} is over {<int>LONGEST_FUNCTION_NAME} bytes."
            )
        prefix = text_of(name) + "/"
        while next_field(&function, &field):
            if is_bytes(&field, FUNCTION_NODE):
                self.read_node(field.body, prefix)
        return 0

    cdef int read_node(self, wire_span node, str prefix) except -1:
        cdef wire_field field
        cdef wire_span rest = node, name = absent(), op = absent()
        try:
            while next_field(&rest, &field):
                if is_bytes(&field, NODE_NAME):
                    name = field.body
                elif is_bytes(&field, NODE_OP):
                    op = field.body
            if is_saved_in_checkpoint(op):
                if not prefix:
                    self.variables.append(lenient_text_of(name))
            elif self.sought == CONSTANTS:
                if equals(op, b"Const") or equals(op, b"HostConst"):
                    self.read_constant(node, prefix + text_of(name))
            elif self.sought == PLACEHOLDERS and (equals(op, b"Placeholder") or equals(op, b"PlaceholderV2")):
                self.add(text_of(name), read_placeholder(node))
        except FormatError as error:
            raise FormatError(f"node {quoted(prefix + lenient_text_of(name))}: {error}") from None
        return self.pages.passed(node.end)

    cdef int read_constant(self, wire_span node, str key) except -1:
        cdef int32_t dtype
        cdef wire_span value = attribute(node, b"value")
        cdef wire_span tensor = submessage(value, ATTR_TENSOR)
        constant = None
        if tensor.at != NULL:
            constant = read_tensor(tensor, self.origin, &dtype)
            if constant is None:
                self.left_out[key] = dtype_name(dtype)
        elif peek(value, ATTR_PLACEHOLDER).at != NULL:
            self.left_out[key] = "given by its function's caller"
        else:
            raise FormatError("A Const needs a tensor in its attribute 'value', and this has none.")
        return self.add(key, constant)

    cdef int add(self, str key, value) except -1:
        cdef Py_ssize_t before = len(self.found)
        self.found[key] = value
        if len(self.found) == before:
            raise FormatError("Two nodes have this name.")
        return 0


def constants_in(graph, size_t smallest_view=0, /):
    """The constants by name, why each one that cannot be read was left out, and the variables' names.

    A constant of `smallest_view` bytes or more is a view of `graph` where its encoding allows.
    """
    cdef Scan scan = Scan(graph, CONSTANTS)
    scan.origin.smallest_view = smallest_view
    scan.read_graph()
    for key in scan.left_out:
        del scan.found[key]
    return scan.found, scan.left_out, scan.variables


def placeholders_in(graph, /):
    """By name: the extents, or None if the rank is unknown, and the DataType's number."""
    cdef Scan scan = Scan(graph, PLACEHOLDERS)
    scan.read_graph()
    return scan.found


def variables_in(graph, /):
    """The names of the nodes whose values a checkpoint holds. A frozen graph has none."""
    cdef Scan scan = Scan(graph, VARIABLES)
    scan.read_graph()
    return scan.variables
