cdef extern from *:
    """
    static PyObject *refuse_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
        return PyErr_Format(PyExc_TypeError, "%s has no constructor. %s", type->tp_name, type->tp_doc);
    }
    static inline void seal(PyObject *type) {
        ((PyTypeObject *)type)->tp_new = refuse_new;
        ((PyTypeObject *)type)->tp_vectorcall = NULL;
    }
    """
    # Stops Python code from making a blank instance, even through __new__. The type's own module
    # still can, since Cython calls the allocator directly there.
    void seal(object cls)
