/* The funnel itself hears what the other processes have said already. For the readers above it, it
 * is replaced by one that delivers the input. */
#include "cluster/fuzz_funnel.h"

#include <stdlib.h>

#include <pardev/pardev.h>

#include "cluster/fleet.h"
#include "cluster/funnel.h"

typedef enum call { FUNNEL, TRACE, CHECKPOINT_HASHES, CHECKPOINT_VALUES, CALLS } call;

enum { PROCESSES = 3, LARGEST_TOTAL = 1 << 21 };

static pdv_context *context;
static pdv_trace *trace;
static pdv_device *device;
static pdvi_reader given;
static int funnels_to_pass; /* in which the others say what process 0 does */

static void must(pdv_error *error) {
  if (error) abort();
}

/* In funnel.c. A process may rightly announce gibibytes, which the fuzzer would take for a fault.
 */
void *allocate_little(size_t bytes);
void *allocate_little(size_t bytes) { return bytes > LARGEST_TOTAL ? NULL : pdvi_allocate(bytes); }

typedef pdv_error *funnel_fn(pdv_cluster *cluster, const char *what, const pdvi_writer *message,
                             pdv_error *error, pdvi_reader **out_messages);
funnel_fn __real_pdvi_cluster_funnel, __wrap_pdvi_cluster_funnel; /* NOLINT */

/* NOLINTNEXTLINE */
pdv_error *__wrap_pdvi_cluster_funnel(pdv_cluster *cluster, const char *what,
                                      const pdvi_writer *message, pdv_error *error,
                                      pdvi_reader **out_messages) {
  (void)cluster, (void)what;
  must(error);
  pdvi_reader *messages = *out_messages =
      pdvi_allocate(PROCESSES * sizeof *messages + message->size);
  pdvi_reader own =
      pdvi_reader_of(memcpy(messages + PROCESSES, message->data, message->size), message->size);
  for (int i = 0; i < PROCESSES; i++) messages[i] = i && !funnels_to_pass ? given : own;
  funnels_to_pass--;
  return NULL;
}

void *start_funnel(pdv_cluster *cluster) {
  if (!context) {
    pdv_context_options options = {sizeof options, .cpu_count = 1, .gpu_count = PDV_NO_GPUS};
    must(pdv_context_create(&options, &context));
    must(pdv_trace_start(context, NULL, &trace));
    pdv_trace_stop(trace);
  }
  must(pdv_parallel_create(context, "cpu:0", NULL, &device));
  must(pdvi_fleet_enrol(cluster, &(pdvi_fleet_def){1, (int[]){0, 1, 2, 1, 2}, 5, 0}, device));
  return NULL;
}

void stop_funnel(void *started) {
  (void)started;
  must(pdv_device_remove(device));
}

static pdv_error *funnel_nothing(pdv_cluster *cluster) {
  pdvi_writer message;
  pdvi_writer_open(&message);
  pdvi_reader *messages = NULL;
  pdv_error *error = __real_pdvi_cluster_funnel(cluster, "fuzz", &message, NULL, &messages);
  pdvi_free(messages);
  return error;
}

/* A trace that is accepted must be fit to use. */
static pdv_error *gather_trace(pdv_cluster *cluster) {
  pdv_trace *whole = NULL;
  pdv_error *error = pdv_cluster_gather_trace(cluster, trace, &whole);
  if (error) return error;
  char *summary = NULL;
  must(pdv_trace_summary(whole, &summary));
  must(pdv_trace_write(whole, "/dev/null"));
  pdv_text_free(summary);
  pdv_trace_free(whole);
  return NULL;
}

/* Each of the other processes has two values of `own` to send. */
static pdv_error *save(void) {
  pdv_scope *scope = pdv_scope_open(device);
  pdv_tensor *value = pdv_scalar(scope, PDV_FLOAT32, 1);
  pdv_checkpoint list = {sizeof list, (const char *[]){"mirrored", "own"},
                         (pdv_tensor *[]){value, value}, (bool[]){false, true}, .count = 2};
  pdv_error *error = pdv_checkpoint_save(scope, "/dev/null", &list);
  must(pdv_scope_close(scope));
  return error;
}

void gather_by_funnel(pdv_cluster *cluster, pdvi_reader input) {
  call chosen = pdvi_get_u8(&input) % CALLS;
  /* Of its exact size, for the sanitizer to see a read beyond it. */
  char *copy = malloc(input.left + !input.left);
  given = pdvi_reader_of(memcpy(copy, input.at, input.left), input.left);
  funnels_to_pass = chosen == CHECKPOINT_VALUES;
  pdv_error_release(chosen == FUNNEL  ? funnel_nothing(cluster)
                    : chosen == TRACE ? gather_trace(cluster)
                                      : save());
  free(copy);
}
