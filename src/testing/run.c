/* Running a test's body on each replica count, in each mode, under each schedule. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include <pardev/executor.h>
#include <pardev/testing.h>

#include "base/error.h"
#include "base/string.h"
#include "base/text.h"
#include "parallel_device/components.h"
#include "runtime/context.h"
#include "runtime/fence.h"
#include "runtime/scope.h"
#include "testing/schedule.h"
#include "testing/test.h"

enum { DEFAULT_SECONDS = 10, EVERY_MODE = PDV_TEST_SYNC | PDV_TEST_ASYNC | PDV_TEST_CALLBACK };

/* On the heap, since a run that is left behind goes on using it. */
typedef struct runner {
  pdvi_test test;
  pdvi_refs refs;
  pdv_replica_fn *body;
  void *arg;
  pdv_test_options options;
  pdv_context_options context_options;
  bool is_left_behind;

  /* The run in progress. */
  int replicas;
  uint32_t mode;
  pdv_error *outcome;
} runner;

/* A spec must find its devices on the fewest replicas too. */
static int count_cpus(const runner *r) {
  const int *counts = r->options.replicas;
  int most = r->replicas;
  for (int i = 0; r->options.devices && i < PDVI_COUNT_OF(r->options.replicas) && counts[i]; i++)
    if (counts[i] > most) most = counts[i];
  return most;
}

static pdv_error *create_context(runner *r, pdv_context **out_context) {
  pdv_context_options options = r->context_options;
  if (!options.cpu_count) options.cpu_count = count_cpus(r);
  if (!r->options.devices && !r->options.set_up) options.gpu_count = PDV_NO_GPUS;
  /* With no timer left to wait for, the explorer knows a deadlock when it sees one. */
  if (options.collective_seconds == 0)
    options.collective_seconds = r->options.schedules ? INFINITY : r->options.seconds;
  if (options.stall_seconds == 0 && r->options.schedules) options.stall_seconds = INFINITY;
  pdv_error *error = pdv_context_create(&options, out_context);
  if (!error) (*out_context)->test = &r->test;
  return error;
}

static pdv_error *check_can_explore(const pdv_device *device) {
  if (pdvi_device_has_fences(device))
    return pdv_error_new(PDV_INVALID_ARGUMENT, "the explorer cannot order the queues of %s",
                         device->short_name.text);
  pdv_error *error = NULL;
  for (int i = 0; !error && i < device->component_count; i++)
    error = check_can_explore(device->components[i]);
  return error;
}

static pdv_error *create_device(const runner *r, pdv_context *context, pdv_device **out_device) {
  const pdv_test_options *options = &r->options;
  pdvi_components list;
  pdv_error *error =
      pdvi_components_select(context, options->devices ? options->devices : "cpu:*", &list);
  if (error) return error;
  for (int i = list.count; i < r->replicas; i++) list.devices[i] = list.devices[i - list.count];
  if (options->set_up) error = options->set_up(context, list.devices, r->replicas, r->arg);
  pdvi_string spec = {0};
  for (int i = 0; !error && i < r->replicas; i++) {
    if (!list.devices[i] || list.devices[i]->context != context)
      error = pdv_error_new(PDV_INVALID_ARGUMENT,
                            "set_up left component %d NULL or of another context", i);
    else
      pdvi_string_add(&spec, "%s%s", i ? "," : "", pdv_device_name(list.devices[i]));
  }
  if (!error && spec.failed) error = pdvi_out_of_memory();
  if (!error) error = pdv_parallel_create(context, spec.data, NULL, out_device);
  pdvi_string_discard(&spec);
  return !error && options->schedules ? check_can_explore(*out_device) : error;
}

static pdv_error *call_and_close(const runner *r, pdv_scope *scope) {
  pdvi_ref(&scope->refs); /* so that a body's own close can be seen */
  r->body(scope, r->arg);
  pdv_error *error =
      scope->is_closed ? pdv_error_new(PDV_FAILED_PRECONDITION, "the body must not close its scope")
                       : pdv_scope_close(scope);
  pdvi_scope_release(scope);
  return error;
}

static pdv_error *run_body(const runner *r, pdv_context *context, pdv_device *device) {
  if (r->mode == PDV_TEST_CALLBACK) return pdv_parallel_run(device, r->body, r->arg, NULL);
  pdv_executor *executor = NULL;
  pdv_error *error =
      r->mode == PDV_TEST_ASYNC ? pdv_executor_create(context, NULL, &executor) : NULL;
  if (error) return error;
  pdv_scope *scope = pdv_scope_open(device);
  pdv_scope_set_executor(scope, executor);
  error = pdv_scope_error(scope) ? pdv_scope_close(scope) : call_and_close(r, scope);
  return pdvi_error_first(error, pdv_executor_close(executor));
}

/* A scope that the body has kept holds the context, and may outlive the test. */
static pdv_error *close_context(pdv_context *context) {
  if (!context) return NULL;
  pdvi_ref(&context->refs);
  pdv_error *error = pdv_context_close(context);
  context->test = NULL;
  pdvi_context_release(context);
  return error;
}

static void run_in_new_context(runner *r) {
  pdv_context *context = NULL;
  pdv_device *device = NULL;
  pdv_error *error = create_context(r, &context);
  if (!error) error = create_device(r, context, &device);
  if (!error) error = run_body(r, context, device);
  r->outcome = pdvi_error_first(error, close_context(context));
}

static void release(runner *r) {
  if (!pdvi_unref(&r->refs)) return;
  pdv_error_release(r->outcome);
  pdv_error_release(r->test.failed_check);
  pdvi_notebook_clear(&r->test.one_device.notebook);
  pdvi_notebook_clear(&r->test.first_run.notebook);
  pthread_mutex_destroy(&r->test.lock);
  pdvi_free(r);
}

/* The caller of pdv_test_run may leave before this does. */
static void run_scheduled(void *r) {
  run_in_new_context(r);
  release(r);
}

/* Takes `error`. */
static pdv_error *name_run(const runner *r, uint64_t seed, pdv_error *error) {
  const char *mode = r->mode == PDV_TEST_SYNC    ? "sync"
                     : r->mode == PDV_TEST_ASYNC ? "async"
                                                 : "in a callback";
  char name[96];
  pdvi_text text = pdvi_text_in(name, sizeof name);
  pdvi_text_add(&text, "%d replica%s, %s", r->replicas, r->replicas == 1 ? "" : "s", mode);
  if (r->options.schedules) pdvi_text_add(&text, ", seed %" PRIu64, seed);
  if (!r->is_left_behind) return pdvi_error_prefix(error, "%s", name);
  pdv_error *named =
      pdvi_error_located(pdv_error_code(error), pdv_error_replica(error),
                         "%s: %s. Its threads could not be stopped, and are left behind", name,
                         pdv_error_message(error));
  pdv_error_release(error);
  return named;
}

/* Returns an error if the run has left out a comparison, which would otherwise pass unmade. */
static pdv_error *turn_page(pdvi_reference *reference) {
  pdvi_site site;
  bool has_skipped =
      reference->state == PDVI_WRITTEN && pdvi_notebook_has_unread(&reference->notebook, &site);
  if (reference->state == PDVI_WRITING) reference->state = PDVI_WRITTEN;
  pdvi_notebook_rewind(&reference->notebook);
  if (!has_skipped) return NULL;
  return pdv_error_new(PDV_FAILED_PRECONDITION,
                       "%s:%d: %s is checked less often than in the run that it is compared with",
                       site.file, site.line, site.what);
}

static pdv_error *failed_check(pdvi_test *test) {
  pthread_mutex_lock(&test->lock);
  pdv_error *error = pdv_error_retain(test->failed_check);
  pthread_mutex_unlock(&test->lock);
  return error;
}

static pdv_error *run_once(runner *r, uint64_t seed) {
  pdv_error *error = NULL;
  if (r->options.schedules) {
    pdvi_ref(&r->refs);
    pdvi_progress progress = PDVI_NOT_STARTED;
    error = pdvi_schedule_run(seed, r->options.seconds, run_scheduled, r, &progress);
    if (progress == PDVI_NOT_STARTED) release(r);
    r->is_left_behind = progress == PDVI_STILL_RUNNING;
  } else {
    run_in_new_context(r);
  }
  /* A replica that fails a check may well leave the others in a deadlock. */
  error = pdvi_error_first(failed_check(&r->test), error);
  if (!r->is_left_behind) {
    error = pdvi_error_first(error, r->outcome);
    r->outcome = NULL;
    error = pdvi_error_first(error, turn_page(&r->test.one_device));
    error = pdvi_error_first(error, turn_page(&r->test.first_run));
  }
  if (!error) return NULL;
  if (r->options.out_seed) *r->options.out_seed = seed;
  return name_run(r, seed, error);
}

static pdv_error *run_on(runner *r, int replicas) {
  r->replicas = replicas;
  pdvi_notebook_clear(&r->test.first_run.notebook);
  r->test.first_run.state = PDVI_WRITING;
  pdv_error *error = NULL;
  for (uint32_t mode = 1; !error && mode <= EVERY_MODE; mode *= 2) {
    if (!(r->options.modes & mode)) continue;
    r->mode = mode;
    error = run_once(r, 0);
    for (int i = 0; !error && i < r->options.schedules; i++)
      error = run_once(r, r->options.seed + (uint64_t)i);
  }
  /* A run that has only noted its values needs another to compare them with. */
  bool was_alone = r->options.modes == r->mode && !r->options.schedules;
  return !error && was_alone && r->test.first_run.notebook.pages ? run_once(r, 0) : error;
}

static const char *bad_option(const pdv_test_options *options) {
  for (int i = 0; i < PDVI_COUNT_OF(options->replicas); i++)
    if ((unsigned)options->replicas[i] > PDV_MAX_REPLICAS)
      return "a count of replicas is outside 1 to 1024";
  if (options->modes > EVERY_MODE) return "modes has a bit that is no mode";
  if (!(options->seconds >= 0)) return "seconds is negative or NaN";
  if (options->schedules < 0) return "schedules is negative";
  if (options->seed && !options->schedules) return "a seed needs schedules";
  if (options->schedules && pdvi_is_scheduled()) return "the explorer is running already";
  return NULL;
}

static pdv_error *read_options(const pdv_test_options *given, runner *r) {
  pdv_test_options *options = &r->options;
  pdv_error *error = pdvi_read_sized("pdv_test_run", given, options, sizeof *options);
  if (error) return error;
  const char *problem = bad_option(options);
  if (problem) return pdv_error_new(PDV_INVALID_ARGUMENT, "pdv_test_run: %s", problem);
  static const int default_replicas[PDVI_COUNT_OF(options->replicas)] = {1, 2, 3, 8};
  if (!options->replicas[0]) memcpy(options->replicas, default_replicas, sizeof default_replicas);
  if (!options->modes) options->modes = PDV_TEST_SYNC | PDV_TEST_ASYNC;
  if (options->seconds == 0) options->seconds = DEFAULT_SECONDS;
  if (!options->seed) options->seed = 1;
  error = pdvi_read_sized("pdv_test_run", options->context, &r->context_options,
                          sizeof r->context_options);
  r->context_options.size = sizeof r->context_options;
  return error;
}

pdv_error *pdv_test_run(pdv_replica_fn *body, void *arg, const pdv_test_options *options) {
  if (!body) return pdvi_null_argument(__func__, "body");
  runner *r = pdvi_allocate(sizeof *r);
  if (!r) return pdvi_out_of_memory();
  *r = (runner){.refs = 1, .body = body, .arg = arg};
  pthread_mutex_init(&r->test.lock, NULL);
  pdv_error *error = read_options(options, r);
  const int *counts = r->options.replicas;
  if (counts[0] == 1) r->test.one_device.state = PDVI_WRITING;
  for (int i = 0; !error && i < PDVI_COUNT_OF(r->options.replicas) && counts[i]; i++)
    error = run_on(r, counts[i]);
  release(r);
  return error;
}
