"""Steps: the smaller copies that a caller's copy is made of. The label of each is the copy that it serves."""
from bridge.core.batch cimport new_copy, run_copies


cdef Copy step_of(Copy whole, Tensor source, Tensor destination):
    return Copy(source, destination, None, whole.keep_finite, whole)


cdef Copy step_to(Copy whole, DLDevice device):
    """From the source to new memory on `device`, in the destination's dtype."""
    cdef Copy step = new_copy(whole.source, whole.destination.element, device, None)
    step.keep_finite, step.label = whole.keep_finite, whole
    return step


cdef int run_steps(list steps) except -1:
    cdef Copy step
    try:
        return run_copies(steps)
    except Exception:
        for step in steps:
            if step.failed:
                blame(step)
        raise


cdef int blame(Copy copy) except -1:
    """Marks it as failed, and with it every copy that it serves."""
    copy.failed = True
    return blame(copy.label) if type(copy.label) is Copy else 0
