"""XLA and TensorFlow flush tiny floats to zero on their threads, and any thread started there inherits it."""

cdef extern from "<fenv.h>":
    ctypedef struct fenv_t:
        pass
    const fenv_t *FE_DFL_ENV
    int fegetenv(fenv_t *)
    int fesetenv(const fenv_t *)


def with_default_floats(function, *arguments):
    cdef fenv_t theirs
    fegetenv(&theirs)
    fesetenv(FE_DFL_ENV)
    try:
        return function(*arguments)
    finally:
        fesetenv(&theirs)
