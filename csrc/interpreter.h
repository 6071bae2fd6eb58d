/* Entering Python from any thread at any time, including while the interpreter shuts down. */
#ifndef BRIDGE_INTERPRETER_H
#define BRIDGE_INTERPRETER_H

#include <Python.h>

/* Runs `action` attached to the interpreter, with any pending exception set aside. Once shutdown
 * has made that unsafe it does nothing and returns 0. */
int interpreter_run(void (*action)(void *), void *argument);

/* The same for a caller that is attached already. */
void interpreter_run_attached(void (*action)(void *), void *argument);

/* Call at import, from `atexit`, and in the child of a fork. */
void interpreter_open(void);
void interpreter_close(void);
void interpreter_forked(void);

/* How many threads are inside interpreter_run. */
long interpreter_visitors(void);

#endif
