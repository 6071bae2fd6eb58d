/* A C extension that takes a tensor from any framework and returns its own malloc memory. */
#include <bridge.h>
#include <stdlib.h>

static void free_sums(void *data, size_t len, void *arg) {
    (void)len, (void)arg;
    free(data);
}

static PyObject *sums_of(const BridgeTensor *input) {
    int dtype = bridge_dtype_from_dlpack(input->dtype);
    if (dtype < 0) return NULL;
    if (dtype != BRIDGE_DT_FLOAT || input->ndim == 0)
        return PyErr_Format(PyExc_TypeError, "cumsum takes a float32 tensor with at least one axis.");

    size_t count = 1, row = (size_t)input->shape[input->ndim - 1];
    for (int axis = 0; axis < input->ndim; axis++) count *= (size_t)input->shape[axis];
    size_t len = count * sizeof(float);
    float *sums = malloc(len);
    if (sums == NULL && len > 0) return PyErr_NoMemory();

    const float *values = input->data;
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; i < count; i++) sums[i] = values[i] + (i % row ? sums[i - 1] : 0);
    Py_END_ALLOW_THREADS

    PyObject *result = bridge_new_tensor(dtype, input->shape, input->ndim, sums, len, free_sums, NULL);
    if (result == NULL) free(sums); /* Ownership passes only on success. */
    return result;
}

static PyObject *cumsum(PyObject *module, PyObject *object) {
    (void)module;
    BridgeManagedTensor *input = bridge_borrow(object, BRIDGE_ON_CPU | BRIDGE_C_ORDER | BRIDGE_MAY_COPY);
    if (input == NULL) return NULL;
    PyObject *result = sums_of(&input->dl_tensor);
    bridge_release(input);
    return result;
}

static PyMethodDef methods[] = {
    {"cumsum", cumsum, METH_O, "The running sums along the last axis of a float32 tensor."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "cumulative", .m_methods = methods};

PyMODINIT_FUNC PyInit_cumulative(void) { return bridge_import() < 0 ? NULL : PyModuleDef_Init(&definition); }
