#include "report.h"

#include <inttypes.h>
#include <math.h>

#include "check.h"
#include "fingerprint.h"
#include "job.h"

double mirrored_value(pdv_device *parallel, pdv_tensor *scalar) {
  double value = 0;
  pdv_scope *s = pdv_scope_open(parallel);
  check(pdv_tensor_read(pdv_unpack(s, pdv_cast(s, scalar, PDV_FLOAT64), 0), &value, sizeof value));
  check(pdv_scope_close(s));
  return value;
}

static double step_us(const outcome *result) {
  int64_t steps = result->runner->steps_made;
  return steps > 0 ? result->seconds * 1e6 / (double)steps : 0;
}

/* JSON has no NaN. */
static void print_member(const char *key, double value) {
  if (isfinite(value))
    printf("\"%s\": %.9g, ", key, value);
  else
    printf("\"%s\": null, ", key);
}

static void print_json(const outcome *result, int replicas, fingerprint weights,
                       device_costs warm) {
  printf("{\"replicas\": %d, \"steps\": %" PRId64 ", ", replicas, result->step);
  print_member("loss", result->loss);
  for (const score *s = result->scores; s->key; s++) print_member(s->key, s->value);
  printf("\"step_us\": %.1f, \"weights_hash\": \"%016" PRIx64 "\", \"replicas_identical\": %s, "
         "\"warm_allocations\": %" PRId64 ", \"warm_host_waits\": %" PRId64 "}\n",
         step_us(result), weights.hash, weights.replicas_identical ? "true" : "false",
         warm.allocations, warm.host_waits);
}

static void print_lines(const outcome *result, int replicas, fingerprint weights) {
  printf("replicas       %d, %s\n", replicas,
         weights.replicas_identical ? "with identical weights" : "whose weights DIFFER");
  printf("steps          %" PRId64 ", of %.1f us each\n", result->step, step_us(result));
  printf("loss           %.9g\n", result->loss);
  for (const score *s = result->scores; s->key; s++) {
    if (s->is_share)
      printf("%-14s %.2f%%\n", s->label, 100 * s->value);
    else
      printf("%-14s %.4f\n", s->label, s->value);
  }
  printf("weights hash   %016" PRIx64 "\n", weights.hash);
}

void report_outcome(const outcome *result, bool json) {
  const step_runner *runner = result->runner;
  int replicas = pdv_device_replica_count(runner->parallel);
  fingerprint weights =
      fingerprint_of(runner->parallel, result->model->parameters, result->model->count);
  device_costs warm = {.allocations = job_most(runner->warm_costs.allocations)};
  warm.host_waits = job_most(runner->warm_costs.host_waits);
  if (!job_is_leader()) return;
  if (json)
    print_json(result, replicas, weights, warm);
  else
    print_lines(result, replicas, weights);
  check_output();
  if (!weights.replicas_identical) errx(EXIT_FAILURE, "the replicas' weights differ");
}

void report_trace(const pdv_trace *own, const char *path) {
  pdv_trace *whole = NULL;
  if (job_cluster()) check(pdv_cluster_gather_trace(job_cluster(), own, &whole));
  if (!job_is_leader()) return;
  const pdv_trace *trace = whole ? whole : own;
  char *summary = NULL;
  check(pdv_trace_summary(trace, &summary));
  fprintf(stderr, "\n%s", summary);
  pdv_text_free(summary);
  check(pdv_trace_write(trace, path));
  pdv_trace_free(whole);
}
