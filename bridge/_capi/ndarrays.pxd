from bridge.c_api cimport BridgeManagedTensor


cdef BridgeManagedTensor *lend_ndarray(object source, bint c_order, bint writable) except? NULL
