"""Walks containers, and builds them again around what their leaves became."""
cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from bridge._ingest.dispatch cimport source_of

from operator import is_

import numpy

from bridge._convert import rebuild
from bridge._ingest.tables import columns_of
from bridge.core.errors import BridgeError, LayoutError

cdef extern from "Python.h":
    Py_ssize_t Py_REFCNT(PyObject *)

cdef enum:
    DEEPEST_NESTING = 100

cdef object UNDER_WAY = object()
cdef tuple NUMBERS = (int, float, complex, numpy.number, numpy.bool_)
cdef tuple PLAIN = (str, bytes, numpy.generic)


cdef class Deferred:
    """Stands for a result that can be made only once the whole container has been walked."""

    cdef object finish(self):
        raise NotImplementedError


@cython.final
@cython.internal
cdef class DeferredContainer(Deferred):
    cdef Walk walk
    cdef object original
    cdef object values
    cdef object build

    cdef object finish(self):
        values = self.values
        for key, value in values.items() if type(values) is dict else enumerate(values):
            if isinstance(value, Deferred):
                values[key] = (<Deferred>value).result
        return build_now(self.walk, self.original, values, self.build)


cdef class Walk:
    cdef object leaf(self, obj, Source source):
        """What a leaf becomes. If `source` is None it may be no tensor."""
        raise NotImplementedError

    cdef int passed(self, obj, error) except -1:
        """Hears of an object that stays as it is, because it has no tensor form."""
        return 0

    cdef int prepare_deferred(self) except -1:
        """Does the work that the deferred leaves wait for."""
        return 0

    cdef str path(self):
        if self.fixed_path is not None:
            return self.fixed_path
        return "".join([style.format(key) for style, key in self.trail])

    cdef Deferred defer(self, Deferred later):
        if self.deferred is None:
            self.deferred = []
        later.path = self.path()
        self.deferred.append(later)
        return later

    cdef object built(self, original, values, build):
        """`build(values)`, deferred if one of them is. Without `build`, the list or dict is the result."""
        cdef DeferredContainer later
        if self.deferred is not None:
            for value in values.values() if type(values) is dict else values:
                if isinstance(value, Deferred):
                    later = DeferredContainer.__new__(DeferredContainer)
                    later.walk, later.original, later.values, later.build = self, original, values, build
                    return self.defer(later)
        return build_now(self, original, values, build)

    cdef object finished(self, result):
        cdef Deferred later
        if self.deferred is None:
            return result
        self.prepare_deferred()
        for later in self.deferred:
            self.fixed_path = later.path
            later.result = later.finish()
        return (<Deferred>result).result if isinstance(result, Deferred) else result

    cdef object run(self, container):
        self.seen, self.trail = {}, []
        try:
            columns = columns_of(container)
            result = visit(self, container, True) if columns is None else visit_columns(self, columns)
            result = self.finished(result)
        except BridgeError as error:
            if path := self.path():
                error.args = (f"At {path}: {error}",)
            raise
        finally:
            self.seen = self.deferred = None  # They lead back to the walk.
        if self.met_number and not self.met_other:
            kind = type(container).__name__
            raise TypeError(f"A {kind} of plain numbers is not a tensor. Make an array of it first.")
        return result


cdef bint is_top_container(obj) except -1:
    # A pytree node that passes its attributes on to one array is that array, unless it is a part of more.
    return rebuild.is_container(obj) or (rebuild.pytree_module(obj) and not hasattr(obj, "__dlpack__"))


cdef object visit(Walk walk, obj, bint held_elsewhere):
    cdef Source source = source_of(obj)
    cdef bint is_leaf = source is not None
    if not is_leaf or isinstance(obj, (bytes, cnp.generic)):
        if obj is None or isinstance(obj, NUMBERS) or isinstance(obj, PLAIN):
            if walk.visits_plain_values:
                return walk.leaf(obj, source)
            if isinstance(obj, NUMBERS):
                walk.met_number = True
            else:
                walk.met_other = True
            return obj
        is_leaf = is_leaf or not (
            type(obj) in (dict, list, tuple) or rebuild.is_container(obj) or rebuild.pytree_module(obj)
        )
    if not held_elsewhere or (is_leaf and walk.each_occurrence):
        return visit_leaf(walk, obj, source) if is_leaf else descend(walk, obj)
    key = <size_t><void *>obj
    entry = walk.seen.get(key)
    if entry is UNDER_WAY:
        raise LayoutError(f"This {type(obj).__name__} holds itself, so it cannot be converted.")
    if entry is not None and not walk.visits_plain_values:
        return (<tuple>entry)[1]
    walk.seen[key] = UNDER_WAY
    result = visit_leaf(walk, obj, source) if is_leaf else descend(walk, obj)
    walk.seen[key] = (obj, result)
    return result


cdef inline object visit_leaf(Walk walk, obj, Source source):
    walk.met_other = True
    try:
        return walk.leaf(obj, source)
    except BridgeError as error:
        if not error._passes_through or walk.visits_plain_values:
            raise
        walk.passed(obj, error)
        return obj


cdef list open_container(Walk walk, str style):
    if len(walk.trail) == DEEPEST_NESTING:
        raise LayoutError(f"Containers are nested more than {<int>DEEPEST_NESTING} deep.")
    step = [style, None]
    walk.trail.append(step)
    return step


cdef object descend(Walk walk, obj):
    if type(obj) is dict:
        return visit_dict(walk, <dict>obj)
    if type(obj) is list:
        return visit_list(walk, <list>obj)
    node = rebuild.take_apart(obj)
    walk.met_other |= not node.is_sequence
    cdef list step = open_container(walk, node.style), values = []
    for step[1], child in zip(node.keys, node.children):
        values.append(visit(walk, child, True))
    walk.trail.pop()
    # Not every container can be built again, and one whose contents are unchanged need not be.
    if not node.is_always_new and all(map(is_, values, node.children)):
        return obj
    return walk.built(obj, values, node.build)


cdef object build_now(Walk walk, original, values, build):
    if build is None:
        return values
    try:
        return build(values)
    except BridgeError as error:
        if not error._passes_through or walk.visits_plain_values:
            raise
        walk.passed(original, error)
        return original


cdef object visit_list(Walk walk, list items):
    cdef list step = open_container(walk, "[{}]"), values = []
    for item in items:
        step[1] = len(values)
        # One reference is the list's and one is ours, so it cannot be met again.
        values.append(visit(walk, item, Py_REFCNT(<PyObject *>item) > 2))
    walk.trail.pop()
    return walk.built(items, values, None)


cdef object visit_dict(Walk walk, dict mapping):
    cdef list step = open_container(walk, "[{!r}]")
    cdef dict converted = mapping.copy()
    walk.met_other = True
    for key, value in mapping.items():
        step[1] = key
        # The two dicts hold it, and so do we.
        converted[key] = visit(walk, value, Py_REFCNT(<PyObject *>value) > 3)
    walk.trail.pop()
    return walk.built(mapping, converted, None)


cdef object visit_columns(Walk walk, dict columns):
    cdef list step = open_container(walk, "[{!r}]")
    walk.in_table = walk.met_other = True
    for name, column in list(columns.items()):
        step[1] = name
        columns[name] = visit_leaf(walk, column, source_of(column))
    walk.trail.pop()
    return walk.built(columns, columns, None)


@cython.final
@cython.internal
cdef class LeafMap(Walk):
    cdef object function

    cdef object leaf(self, obj, Source _source):
        return self.function(obj)


def map_leaves(obj, function):
    """`obj` with `function(leaf)` in place of each leaf, plain values and tables among them.

    Leaves are visited in a fixed order, and once for each place where they stand.
    """
    cdef LeafMap walk = LeafMap.__new__(LeafMap)
    walk.function, walk.each_occurrence, walk.visits_plain_values = function, True, True
    walk.seen, walk.trail = {}, []
    return visit(walk, obj, True)
