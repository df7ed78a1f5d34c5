#include "base/error.h"
#include "support/harness.h"
#include "support/logging_device.h"

struct rig rig;

typedef struct kept_event {
  pdv_event event;
  char op[64];
  char device[256];
  char message[512];
} kept_event;

static struct owned {
  pdv_executor *executor;
  pdv_scope *scopes[64];
  int scope_count;
  struct check {
    void (*run)(void *arg);
    void *arg;
  } checks[16];
  int check_count;
  kept_event newest[PDV_EVENT_STALL + 1];
} owned;
static pthread_mutex_t event_lock = PTHREAD_MUTEX_INITIALIZER;

static void keep_event(void *arg UNUSED, const pdv_event *event) {
  kept_event *kept = &owned.newest[event->kind];
  pthread_mutex_lock(&event_lock);
  kept->event = *event;
  snprintf(kept->op, sizeof kept->op, "%s", event->op);
  snprintf(kept->device, sizeof kept->device, "%s", event->device);
  snprintf(kept->message, sizeof kept->message, "%s", event->message);
  pthread_mutex_unlock(&event_lock);
  rig.events[event->kind]++;
}

pdv_event last_event(pdv_event_kind kind) {
  static kept_event copy;
  pthread_mutex_lock(&event_lock);
  copy = owned.newest[kind];
  pthread_mutex_unlock(&event_lock);
  copy.event.op = copy.op;
  copy.event.device = copy.device;
  copy.event.message = copy.message;
  return copy.event;
}

void open_context_with(pdv_context_options options) {
  assert_null(rig.context);
  options.size = sizeof options;
  if (!options.gpu_count) options.gpu_count = PDV_NO_GPUS;
  if (!options.hook) options.hook = keep_event;
  EXPECT_OK(pdv_context_create(&options, &rig.context));
  EXPECT_OK(probes_register(rig.context));
}

void open_context(int cpu_count) {
  open_context_with((pdv_context_options){.cpu_count = cpu_count});
}

pdv_scope *open_cpus(int cpu_count) {
  open_context(cpu_count);
  return scope_on(cpu(0));
}

pdv_scope *open_parallel(int replicas) {
  open_context(replicas);
  rig.parallel = parallel_over("cpu:*");
  return scope_on(rig.parallel);
}

pdv_error *close_context(void) {
  pdv_context *context = rig.context;
  rig.context = NULL;
  return pdv_context_close(context);
}

pdv_device *device_named(const char *name) {
  pdv_device *device = NULL;
  EXPECT_OK(pdv_context_find_device(rig.context, name, &device));
  return device;
}

pdv_device *cpu(int id) {
  char name[32];
  snprintf(name, sizeof name, "CPU:%d", id);
  return device_named(name);
}

pdv_device *parallel_over(const char *spec) {
  pdv_device *device = NULL;
  EXPECT_OK(pdv_parallel_create(rig.context, spec, NULL, &device));
  return device;
}

static void count_line(void *arg UNUSED, const char *device UNUSED, const char *op UNUSED) {
  rig.logged++;
}

pdv_device *logger_over(pdv_device *inner) {
  pdv_device *device = NULL;
  EXPECT_OK(logging_device_create(rig.context, inner, count_line, NULL, &device));
  return device;
}

pdv_device *faults_over(pdv_device *inner) {
  pdv_device *device = NULL;
  EXPECT_OK(pdv_fault_device_create(inner, &device));
  return device;
}

pdv_device *recording_over(pdv_device *inner) {
  pdv_device *device = NULL;
  pdv_recording_options options = {.size = sizeof options, .keep_values = true};
  EXPECT_OK(pdv_recording_device_create(inner, &options, &device));
  return device;
}

pdv_executor *rig_executor(void) {
  if (!owned.executor) EXPECT_OK(pdv_executor_create(rig.context, NULL, &owned.executor));
  return owned.executor;
}

pdv_scope *sync_scope_on(pdv_device *device) {
  assert_true(owned.scope_count < COUNT_OF(owned.scopes));
  return owned.scopes[owned.scope_count++] = pdv_scope_open(device);
}

pdv_scope *async_scope_on(pdv_device *device) {
  pdv_scope *scope = sync_scope_on(device);
  pdv_scope_set_executor(scope, rig_executor());
  return scope;
}

pdv_scope *scope_on(pdv_device *device) {
  return rig.is_async ? async_scope_on(device) : sync_scope_on(device);
}

void after_teardown(void (*check)(void *arg), void *arg) {
  assert_true(owned.check_count < COUNT_OF(owned.checks));
  owned.checks[owned.check_count++] = (struct check){check, arg};
}

void rig_set_up(void) {
  threads_set_up();
  memset(&rig, 0, sizeof rig);
  memset(&owned, 0, sizeof owned);
  memset(&probes, 0, sizeof probes);
}

void rig_tear_down(void) {
  probes_tear_down();
  threads_tear_down();
  pdv_error *error = NULL;
  for (int i = 0; i < owned.scope_count; i++)
    error = pdvi_error_first(error, pdv_scope_close(owned.scopes[i]));
  error = pdvi_error_first(error, pdv_executor_close(owned.executor));
  error = pdvi_error_first(error, close_context());
  if (rig.after_close) rig.after_close();
  /* So that a leak checker finds no way to what the library has failed to free. */
  memset(owned.scopes, 0, sizeof owned.scopes);
  owned.executor = NULL;
  rig.parallel = NULL;
  /* The system lists a thread for a moment after it has been joined. */
  for (int i = 0; i < 20000 && extra_threads(); i++) nap(1e-3);
  EXPECT_OK(error);
  assert_int_equal(extra_threads(), 0);
  for (int i = 0; i < owned.check_count; i++) owned.checks[i].run(owned.checks[i].arg);
}
