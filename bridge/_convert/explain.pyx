"""`explain`: ingest and plan, with no export."""
cimport cython
from cpython.pycapsule cimport PyCapsule_CheckExact

from bridge._convert.containers cimport Walk, is_walked
from bridge._convert.convert cimport (
    bytes_in_copy, check_stream_applies, composite_behind, composite_options, identity_of_view, plan_for,
    request_for_shard, shards_of, stays_as_it_is,
)
from bridge._convert.plan cimport SHARED, plan_t, reason_for
from bridge._convert.request cimport read_options, request_t, start_request
from bridge._convert.target cimport Target, find_target
from bridge._ingest.dispatch cimport Source, ingest, source_of, try_ingest
from bridge._ingest.dlpack cimport peek_capsule
from bridge.core.export cimport copy_mode
from bridge.core.tensor cimport Tensor

from collections import Counter

from bridge.core.errors import BridgeError
from bridge.core.route import Route

DETACHED = "; it requires gradients, but the result is detached from them (they cross in bridge.function)"


cdef object note_gradients(obj, route):
    if getattr(obj, "requires_grad", None) is True:
        route.reason += DETACHED
    return route


@cython.final
@cython.internal
cdef class Explanation(Walk):
    cdef Target target
    cdef request_t request
    cdef dict parts
    cdef dict copies  # By view or by id: (what is held so that the key stays its own; the first path).

    cdef object route_of(self, obj, Source source):
        """None if `obj` is not a tensor. Refusing is raising."""
        cdef Tensor tensor
        try:
            if stays_as_it_is(obj, self.target, &self.request):
                if <object>self.request.stream is not None:
                    check_stream_applies(ingest(obj), &self.request)
                return Route("share", f"it is {self.target.name}'s own tensor already")
            tensor = peek_capsule(obj) if PyCapsule_CheckExact(obj) else try_ingest(obj, source)
        except BridgeError as refusal:
            return self.route_of_composite(obj, refusal)
        if tensor is None:
            return self.route_of_composite(obj, None)
        if <object>self.request.placement is not None and not self.request.has_device:
            route = self.route_of_spread(tensor)
        else:
            route = self.route_of_tensor(tensor, &self.request)
        note_gradients(obj, route)
        if route.zero_copy:
            return route
        if self.request.in_container:
            keys = [key for key in (id(obj), identity_of_view(tensor)) if key is not None]
            for key in keys:
                if key in self.copies:
                    return Route("copy", f"it is the same view as {self.copies[key][1]}, and shares its copy")
            self.copies.update(dict.fromkeys(keys, ((obj, tensor), self.path())))
        return route

    cdef object route_of_tensor(self, Tensor tensor, const request_t *request):
        cdef plan_t plan
        target_dtype = plan_for(&plan, tensor, self.target, request)
        reason = reason_for(&plan, tensor, target_dtype, self.target)
        if plan.cause == SHARED:
            return Route("share", reason)
        return Route("copy", reason, nbytes_copied=bytes_in_copy(tensor, target_dtype))

    cdef object route_of_spread(self, Tensor tensor):
        cdef request_t placed
        routes = {}
        for shard, part, first in shards_of(tensor, <object>self.request.placement):
            placed = request_for_shard(&self.request, shard)
            routes[first] = self.route_of_tensor(part, &placed)
        copies = [route for route in routes.values() if not route.zero_copy]
        if not copies:
            return Route("share", f"{self.target.name} can use each device's part as it is")
        nbytes = sum([route.nbytes_copied for route in copies])
        return Route("copy", f"for a device's part, {copies[0].reason}", nbytes_copied=nbytes)

    cdef object route_of_composite(self, obj, refusal):
        cdef Walk walk = self if self.request.in_container else None
        composite = composite_behind(obj, refusal, walk)
        if composite is None:
            return None
        from bridge._convert import composites

        route = composites.explain(composite, obj, self.target, composite_options(&self.request, walk))
        return note_gradients(obj, route)

    cdef object leaf(self, obj, Source source):
        try:
            route = self.route_of(obj, source) or Route("pass", f"{type(obj).__name__} is not a tensor")
        except BridgeError as error:
            if error._passes_through:
                raise
            route = Route("refuse", str(error))
        self.parts[self.path()] = route
        return obj

    cdef int passed(self, _obj, error) except -1:
        self.parts[self.path()] = Route("pass", str(error))
        return 0

    cdef object summary(self):
        counts = Counter([part.action for part in self.parts.values()])
        worst = "refuse" if counts["refuse"] else "copy" if counts["copy"] else "share"
        reason = (
            f"{counts['share']} shared, {counts['copy']} copied, {counts['refuse']} refused and "
            f"{counts['pass']} passed through"
        )
        nbytes = sum([part.nbytes_copied for part in self.parts.values()])
        return Route(worst, reason, nbytes_copied=nbytes, parts=self.parts)


def explain(
    obj, target, /, *, copy=None, device=None, stream=None, share_readonly=False, dtype=None, order=None
):
    """Say what `to` would do, without doing it. A capsule is not consumed.

    Parameters
    ----------
    obj, target, copy, device, stream, share_readonly, dtype, order
        As for `to`.

    Returns
    -------
    Route
        Whether `to` would share, copy or refuse, and why. For a container its action is the worst of
        its tensors', its `parts` has a Route for each path, and it prints as a table. No value is
        read, so an integer that does not fit `dtype` is found only by `to`.

    Raises
    ------
    TypeError
        If `obj` is neither a tensor nor a container.
    ValueError
        If `target` or `order` is unknown.
    """
    cdef Explanation walk = Explanation.__new__(Explanation)
    walk.target, walk.parts, walk.copies, walk.each_occurrence = find_target(target), {}, {}, True
    start_request(&walk.request, copy_mode(copy), share_readonly, stream)
    _borrowed = read_options(&walk.request, walk.target, target, device, dtype, order)
    cdef Source source = source_of(obj)
    walk.request.in_container = is_walked(obj, source)
    try:
        if walk.request.in_container:
            walk.run(obj)
            return walk.summary()
        return walk.route_of(obj, source)
    except BridgeError as error:
        return Route("refuse", str(error))
