#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

NB_MODULE(borrow_with_nanobind, module) {
    module.def("rank", [](const nanobind::ndarray<> &tensor) { return tensor.ndim(); });
}
