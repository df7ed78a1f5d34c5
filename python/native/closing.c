/* The library closes a context or an executor only once its work has ended, and takes no limit for
 * that wait. So the wait comes first, and what is still busy is left to a thread of its own. */
#include "native.h"

#include <pthread.h>

typedef void *close_fn(void *object); /* returns a pdv_error */

static void *close_context_now(void *context) { return pdv_context_close(context); }

static void *close_executor_now(void *executor) { return pdv_executor_close(executor); }

typedef struct closer {
  close_fn *close;
  void *object;
} closer;

static void *close_alone(void *arg) {
  closer *self = arg;
  pdv_error_release(self->close(self->object));
  free(self);
  return NULL;
}

static bool start_closer(close_fn *close, void *object) {
  closer *self = malloc(sizeof *self);
  if (!self) return false;
  *self = (closer){close, object};
  pthread_t thread;
  if (!pthread_create(&thread, NULL, close_alone, self)) return !pthread_detach(thread);
  free(self);
  return false;
}

static bool was_cut_short(const pdv_error *of_wait, pdv_scope *limit) {
  pdv_error *reached = of_wait ? pdv_scope_poll(limit) : NULL;
  bool is_same = reached && pdv_error_code(reached) == pdv_error_code(of_wait);
  pdv_error_release(reached);
  return is_same;
}

/* Takes and returns `of_wait`, or else the error of the close. */
static pdv_error *close_after(pdv_error *of_wait, pdv_scope *limit, close_fn *close, void *object) {
  if (was_cut_short(of_wait, limit) && start_closer(close, object)) return of_wait;
  pdv_error *error = close(object);
  if (!of_wait) return error;
  pdv_error_release(error);
  return of_wait;
}

pdv_error *close_context(pdv_context *context, pdv_scope *limit) {
  if (!context) return NULL;
  pdv_error *of_wait = pdv_context_wait(context, limit);
  pdv_error *error = close_after(of_wait, limit, close_context_now, context);
  if (pdv_error_code(error) != PDV_CANCELLED) return error;
  /* Whoever cancelled knows, and a dropped executor's closer may have taken the error first. */
  pdv_error_release(error);
  return NULL;
}

static pdv_scope *open_with_no_time(pdv_device *host) {
  pdv_scope *limit = pdv_scope_open(host);
  pdv_scope_set_deadline(limit, 0);
  return limit;
}

void drop_context(pdv_context *context, pdv_device *host) {
  pdv_scope *limit = open_with_no_time(host);
  PyThreadState *unlocked = PyEval_SaveThread();
  pdv_error_release(close_context(context, limit));
  pdv_error_release(pdv_scope_close(limit));
  PyEval_RestoreThread(unlocked);
}

void drop_executor(pdv_executor *executor, pdv_device *host) {
  pdv_scope *limit = open_with_no_time(host);
  PyThreadState *unlocked = PyEval_SaveThread();
  pdv_error *of_wait = pdv_executor_wait(executor, limit);
  pdv_error_release(close_after(of_wait, limit, close_executor_now, executor));
  pdv_error_release(pdv_scope_close(limit));
  PyEval_RestoreThread(unlocked);
}
