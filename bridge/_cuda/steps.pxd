from bridge.core.abi cimport DLDevice
from bridge.core.batch cimport Copy
from bridge.core.tensor cimport Tensor


cdef Copy step_of(Copy whole, Tensor source, Tensor destination)
cdef Copy step_to(Copy whole, DLDevice device)
cdef int run_steps(list steps) except -1
cdef int blame(Copy copy) except -1
