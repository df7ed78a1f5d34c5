/* Each allocation of a job of two processes fails in turn. Every call is then right or an error,
 * none waits for its deadline, and the next run is right unless the cluster is broken. */
#include <errno.h>

#include "cluster/fleets.h"

enum { LONG = 100, OPS = 4 };

static atomic_bool is_armed;
static atomic_long made;
static long first_failure, last_failure;
static atomic_int errors;

int __real_posix_memalign(void **out_memory, size_t alignment, size_t bytes);
int __wrap_posix_memalign(void **out_memory, size_t alignment, size_t bytes);

int __wrap_posix_memalign(void **out_memory, size_t alignment, size_t bytes) {
  long number = is_armed ? ++made : 0;
  if (number && number >= first_failure && number <= last_failure) return ENOMEM;
  return __real_posix_memalign(out_memory, alignment, bytes);
}

/* Takes `error`. */
static bool is_fine(pdv_error *error) {
  if (!error) return true;
  errors++;
  /* A process with no memory for a device or a run has left it. */
  const char *message = pdv_error_message(error);
  if (strstr(message, "returned without") || strstr(message, "has closed") ||
      strstr(message, "another replica failed"))
    pdv_error_release(error);
  else
    REQUIRE_ERROR(error, PDV_RESOURCE_EXHAUSTED);
  return false;
}

/* The first element of the first part. */
static void require_if_fine(pdv_scope *s, pdv_tensor *result, float wanted) {
  while (pdv_device_component_count(pdv_tensor_device(result))) result = pdv_unpack(s, result, 0);
  float values[3 * LONG];
  int rank = 0;
  int64_t dims[PDV_MAX_RANK];
  if (is_fine(pdv_tensor_shape(result, &rank, dims)) &&
      is_fine(pdv_tensor_read(result, values, (size_t)dims[0] * sizeof *values)))
    REQUIRE(values[0] == wanted);
  is_fine(pdv_scope_close(s));
}

static pdv_tensor *full(pdv_scope *s, int64_t count, double value) {
  return pdv_full(s, PDV_FLOAT32, 1, &count, value);
}

static void call_by_names(pdv_scope *s) {
  float values[2][LONG] = {{5}, {6}};
  pdv_buffer buffers[] = {{PDV_FLOAT32, LONG, values[0], values[0], 0},
                          {PDV_FLOAT32, LONG, values[1], values[1], 0}};
  if (is_fine(call_by_name(s, "two", HOW(.any_order = true), buffers, 2)))
    REQUIRE(values[0][0] == 15 && values[1][0] == 18);
}

static void make_calls(pdv_scope *outer, void *group) {
  int r = pdv_scope_replica(outer);
  pdv_scope *s = pdv_scope_nest(outer);
  require_if_fine(s, pdv_allreduce(s, full(s, 1, 1), PDV_SUM), 3);
  s = pdv_scope_nest(outer);
  require_if_fine(s, pdv_allreduce(s, full(s, LONG, 2), PDV_SUM), 6);
  s = pdv_scope_nest(outer);
  require_if_fine(s, pdv_allgather(s, full(s, LONG, 3 + r)), 3);
  s = pdv_scope_nest(outer);
  require_if_fine(s, pdv_allreduce(s, full(s, LONG, 4), PDV_ADASUM), 4);
  call_by_names(outer);
  s = pdv_scope_nest(outer);
  pdv_send(s, full(s, 3 * LONG, 7), (r + 1) % 3, "ring");
  require_if_fine(s, pdv_recv(s, PDV_FLOAT32, (r + 2) % 3, "ring"), 7);
  s = pdv_scope_nest(outer);
  pdv_join(s);
  is_fine(pdv_scope_close(s));
  if (!r) return;
  s = pdv_scope_nest(outer);
  pdv_scope_set_group(s, *(int *)group);
  require_if_fine(s, pdv_allreduce(s, full(s, 1, 8), PDV_SUM), 16);
}

static void be_in_step(pdv_scope *s, void *arg UNUSED) {
  float value = 1;
  pdv_error *error = pdv_allreduce_buffer(s, &value, &value, 1, PDV_FLOAT32, PDV_SUM);
  if (is_fine(error)) REQUIRE(value == 3);
}

static void play(process *p) {
  int group = 0;
  pdv_executor *executor = NULL;
  pdv_scope *scopes[OPS];
  REQUIRE_OK(pdv_group_create(p->device, (int[]){1, 2}, 2, &group));
  REQUIRE_OK(pdv_executor_create(p->context, NULL, &executor));
  for (int i = 0; i < OPS; i++) scopes[i] = pdv_scope_open(p->device);
  latch_signal(&reached[0]);
  latch_wait(&reached[0], 2);
  if (!p->rank) is_armed = true;
  latch_signal(&reached[0]);
  latch_wait(&reached[0], 4);

  for (int i = 0; i < OPS; i++) {
    pdv_scope *s = scopes[i];
    if (i % 2) pdv_scope_set_executor(s, executor);
    require_if_fine(s, pdv_allreduce(s, full(s, i < 2 ? 1 : LONG, i), PDV_SUM), (float)(3 * i));
    is_fine(pdv_executor_wait(executor, NULL));
  }
  is_fine(pdv_parallel_run(p->device, make_calls, &group, NULL));
  pdv_device *another = NULL;
  is_fine(pdv_cluster_parallel_create(p->cluster, p->context, "cpu:0", NULL, &another));

  latch_signal(&reached[1]);
  latch_wait(&reached[1], 2);
  is_armed = false;
  is_fine(pdv_parallel_run(p->device, be_in_step, NULL, NULL));
  REQUIRE_OK(pdv_executor_close(executor));
}

TEST(any_allocation_may_fail) {
  for (int keeps_failing = 0; keeps_failing < 2; keeps_failing++) {
    int stride = (keeps_failing ? 15 : 3) / trials_to_run(3);
    made = 1;
    for (first_failure = 1; made >= first_failure; first_failure += stride) {
      last_failure = keeps_failing ? INT32_MAX : first_failure;
      made = 0;
      setup.close_error = "out of memory";
      setup.context.collective_seconds = 20;
      snprintf(situation, sizeof situation, "allocations %ld to %ld", first_failure, last_failure);
      in_processes("001", play);
    }
  }
  assert_true(errors > 100);
}
