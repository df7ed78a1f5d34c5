#include "runtime/context.h"

#include "base/error.h"
#include "runtime/async.h"
#include "runtime/device.h"
#include "runtime/executor.h"
#include "trace/tracer.h"

enum { DEFAULT_KERNEL_STATES = 256 };
enum { DEFAULT_COLLECTIVE_SECONDS = 300, DEFAULT_STALL_SECONDS = 60 };

const char *pdv_version(void) { return PDV_VERSION; }

static const char *bad_option(const pdv_context_options *options) {
  if (options->cpu_count < 0 || options->cpu_count > PDV_MAX_REPLICAS)
    return "cpu_count is outside 0 to 1024";
  if (options->gpu_count < PDV_NO_GPUS || options->gpu_count > PDV_MAX_REPLICAS)
    return "gpu_count is outside -1 to 1024";
  if ((unsigned)options->cpu_layout > PDV_CPU_UNPINNED) return "cpu_layout is not a layout";
  if ((unsigned)options->copy_policy > PDV_COPY_SILENT_FOR_INT32)
    return "copy_policy is not a policy";
  if (!(options->collective_seconds >= 0)) return "collective_seconds is negative or NaN";
  if (!(options->stall_seconds >= 0)) return "stall_seconds is negative or NaN";
  if (options->kernel_cache_entries < 0) return "kernel_cache_entries is negative";
  return NULL;
}

pdv_error *pdvi_context_new(const pdv_context_options *options, pdvi_handler_fn *handler,
                            pdv_context **out_context) {
  pdv_context_options chosen;
  pdv_error *error = pdvi_read_sized("pdv_context_create", options, &chosen, sizeof chosen);
  if (error) return error;
  const char *problem = bad_option(&chosen);
  if (problem) return pdv_error_new(PDV_INVALID_ARGUMENT, "pdv_context_create: %s", problem);
  if (chosen.collective_seconds == 0) chosen.collective_seconds = DEFAULT_COLLECTIVE_SECONDS;
  if (chosen.stall_seconds == 0) chosen.stall_seconds = DEFAULT_STALL_SECONDS;
  if (!chosen.kernel_cache_entries) chosen.kernel_cache_entries = DEFAULT_KERNEL_STATES;

  pdv_context *context = pdvi_allocate_zeroed(sizeof *context);
  if (!context || !(context->tracer = pdvi_tracer_create())) {
    pdvi_free(context);
    return pdvi_out_of_memory();
  }
  context->options = chosen;
  context->handler = handler;
  context->fork_generation = pdvi_fork_generation();
  atomic_init(&context->refs, 1);
  pdvi_events_init(&context->events, &chosen);
  pthread_mutex_init(&context->lock, NULL);
  pthread_mutex_init(&context->failure_lock, NULL);
  pthread_mutex_init(&context->discovery.lock, NULL);
  *out_context = context;
  return NULL;
}

void pdvi_context_release(pdv_context *context) {
  if (!pdvi_unref(&context->refs)) return;
  pdvi_extension_destroy(context->library);
  pdvi_tracer_release(context->tracer);
  pdvi_extension_destroy(context->sessions);
  pdvi_extension_destroy(context->plugins);
  pdvi_extension_destroy(context->workers);
  pdvi_registry_destroy(&context->registry);
  pthread_mutex_destroy(&context->lock);
  pthread_mutex_destroy(&context->failure_lock);
  pthread_mutex_destroy(&context->discovery.lock);
  pdv_error_release(context->discovery.error);
  pdvi_free(context);
}

pdv_device *pdvi_context_retain_host(pdv_context *context) {
  pthread_mutex_lock(&context->lock);
  pdv_device *host = pdv_device_retain(context->host);
  pthread_mutex_unlock(&context->lock);
  return host;
}

pdv_error *pdv_context_wait(pdv_context *context, pdv_scope *limit) {
  if (!context) return pdvi_null_argument(__func__, "context");
  pdv_error *error = pdvi_async_check_may_wait(context, __func__);
  if (error) return error;
  /* Errors are taken only once every wait has succeeded, so a deadline loses none. */
  for (pdv_executor *at = NULL; (at = pdvi_executor_next(context, at));)
    if (!error) error = pdvi_async_await(at, limit);
  if (error) return pdvi_error_locate(error, __func__, NULL, -1);
  for (pdv_executor *at = NULL; (at = pdvi_executor_next(context, at));)
    error = pdvi_error_first(error, pdvi_async_take_error(at));
  return error;
}

void pdv_context_clear_caches(pdv_context *context) {
  if (!context) return;
  pthread_mutex_lock(&context->lock);
  pdvi_placement_forget(&context->placements);
  pthread_mutex_unlock(&context->lock);
  atomic_fetch_add(&context->cache_generation, 1);
  /* A forked child has none of the threads that this would wait for. */
  if (context->fork_generation == pdvi_fork_generation()) {
    pdvi_extension_clear_caches(context->library);
    pdvi_extension_clear_caches(context->workers);
  }
  pdvi_executors_tidy(context);
}

static void release_devices(pdv_context *context) {
  pthread_mutex_lock(&context->lock);
  pdv_device **devices = context->devices;
  int count = context->device_count;
  pdvi_extension *steps = context->steps;
  context->steps = NULL;
  context->devices = NULL;
  context->device_count = 0;
  context->host = NULL;
  pdvi_placement_forget(&context->placements);
  pthread_mutex_unlock(&context->lock);
  pdvi_extension_destroy(steps);
  while (count--) pdv_device_release(devices[count]);
  pdvi_free(devices);
}

pdv_error *pdv_context_close(pdv_context *context) {
  if (!context) return NULL;
  pdv_error *error = pdvi_context_check_process(context);
  if (error) return error;
  /* First, since the wait below would be for their steps too. */
  pdvi_extension_close(context->sessions);
  atomic_store(&context->closing, true);
  pdvi_wake_all();
  error = pdvi_on_library_thread() ? NULL : pdv_context_wait(context, NULL);
  pthread_mutex_lock(&context->lock);
  atomic_store(&context->closed, true);
  pthread_mutex_unlock(&context->lock);
  pdvi_wake_all();
  pdvi_executors_end(context);
  pdvi_extension_close(context->workers);
  pdvi_extension_close(context->library);
  release_devices(context);
  pdvi_events_close(&context->events);
  pdvi_context_release(context);
  return error;
}
