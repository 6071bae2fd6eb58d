#include "interpreter.h"

#include <stdatomic.h>

/* Python kills a thread that asks for the GIL during finalisation, and the unwinding aborts the
 * process when it meets a framework's C++ destructor. So from `atexit` on, only the finalising
 * thread may enter, and `atexit` waits for the visitors that are already on their way in. */
enum { OPEN, CLOSING, GONE };
static atomic_int state;
static atomic_long visitors;
static unsigned long closing_thread;

static void mark_gone(void) { state = GONE; }

void interpreter_open(void) { Py_AtExit(mark_gone); }

void interpreter_close(void) {
    closing_thread = PyThread_get_thread_ident();
    state = CLOSING;
}

void interpreter_forked(void) { visitors = 0; }

long interpreter_visitors(void) { return visitors; }

void interpreter_run_attached(void (*action)(void *), void *argument) {
    if (!PyErr_Occurred()) {
        action(argument);
        return;
    }
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    action(argument);
    PyErr_Restore(type, value, traceback);
}

int interpreter_run(void (*action)(void *), void *argument) {
    visitors++;
    int now = state;
    int admitted = now == OPEN || (now == CLOSING && closing_thread == PyThread_get_thread_ident() &&
                                   PyGILState_GetThisThreadState() != NULL);
    if (admitted) {
        PyGILState_STATE gil = PyGILState_Ensure();
        interpreter_run_attached(action, argument);
        PyGILState_Release(gil);
    }
    visitors--;
    return admitted;
}
