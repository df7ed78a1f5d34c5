/* Keeping the library's threads away from the interpreter lock, and from an exiting interpreter. */
#include "native.h"

#include <sched.h>
#include <stdatomic.h>

static _Atomic(deferred *) waiting;
static atomic_bool exiting;
static atomic_int visitors; /* threads that saw no exit, and have not yet done with that answer */

static bool begin_visit(void) {
  atomic_fetch_add(&visitors, 1);
  if (!atomic_load(&exiting)) return true;
  atomic_fetch_sub(&visitors, 1);
  return false;
}

static void end_visit(void) { atomic_fetch_sub(&visitors, 1); }

void note_exit(void) {
  atomic_store(&exiting, true);
  PyThreadState *unlocked = PyEval_SaveThread();
  while (atomic_load(&visitors)) sched_yield();
  PyEval_RestoreThread(unlocked);
}

bool is_exiting(void) { return atomic_load(&exiting); }

bool enter_interpreter(bool even_at_exit, PyGILState_STATE *out_state) {
  bool is_visiting = begin_visit();
  bool may_enter = is_visiting || (even_at_exit && Py_IsInitialized());
  if (may_enter) *out_state = PyGILState_Ensure();
  if (is_visiting) end_visit();
  return may_enter;
}

void release_deferred(void) {
  if (!atomic_load_explicit(&waiting, memory_order_relaxed)) return;
  PyObject *type;
  PyObject *value;
  PyObject *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  for (deferred *item = atomic_exchange(&waiting, NULL), *next; item; item = next) {
    next = item->next;
    item->release(item);
  }
  PyErr_Restore(type, value, traceback);
}

static atomic_bool is_scheduled;

static int release_on_main_thread(void *Py_UNUSED(arg)) {
  atomic_store(&is_scheduled, false);
  release_deferred();
  return 0;
}

void defer(deferred *item) {
  deferred *first = atomic_load(&waiting);
  do item->next = first;
  while (!atomic_compare_exchange_weak(&waiting, &first, item));
  /* The next call of the library releases it too, but there may never be one. */
  if (!begin_visit()) return;
  if (!atomic_exchange(&is_scheduled, true) && Py_AddPendingCall(release_on_main_thread, NULL))
    atomic_store(&is_scheduled, false);
  end_visit();
}

void reset_deferred_in_child(void) {
  atomic_store(&visitors, 0);
  atomic_store(&is_scheduled, false);
}
