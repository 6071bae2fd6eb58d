/* Borrows a tensor and gives it back. borrow_with_nanobind.cpp does the same work. */
#include <bridge.h>

static PyObject *rank(PyObject *module, PyObject *object) {
    BridgeManagedTensor *tensor = bridge_borrow(object, 0);
    if (tensor == NULL) return NULL;
    long ndim = tensor->dl_tensor.ndim;
    bridge_release(tensor);
    return PyLong_FromLong(ndim);
}

static PyMethodDef methods[] = {{"rank", rank, METH_O, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "borrow_with_bridge", .m_methods = methods};

PyMODINIT_FUNC PyInit_borrow_with_bridge(void) { return PyModuleDef_Init(&definition); }
