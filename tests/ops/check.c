#include "ops/check.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "ops/offset.h"

bool is_on_gpus;
pdv_context *context;
pdv_scope *scope;
static pdv_scope *outer_scope;

static pthread_mutex_t ops_lock = PTHREAD_MUTEX_INITIALIZER;
static char ops_run[PDV_MAX_OPS][32];
static int ops_run_count;

bool has_run(const char *op) {
  for (int i = 0; i < ops_run_count; i++)
    if (strcmp(ops_run[i], op) == 0) return true;
  return false;
}

static void note_op(void *arg, const pdv_event *event) {
  (void)arg;
  pthread_mutex_lock(&ops_lock);
  if (!has_run(event->op)) snprintf(ops_run[ops_run_count++], sizeof ops_run[0], "%s", event->op);
  pthread_mutex_unlock(&ops_lock);
}

static void expect_ok(pdv_error *error) {
  if (error) fail_msg("%s", pdv_error_message(error));
}

int open_scope(void **state) {
  (void)state;
  pdv_context_options options = {.size = sizeof options,
                                 .cpu_count = 3,
                                 .gpu_count = is_on_gpus ? 3 : PDV_NO_GPUS,
                                 .log_placement = true,
                                 .hook = note_op};
  expect_ok(pdv_context_create(&options, &context));
  pdv_device *device;
  expect_ok(pdv_context_find_device(context, is_on_gpus ? "GPU:0" : "CPU:0", &device));
  scope = pdv_scope_open(device);
  return 0;
}

int close_scope(void **state) {
  (void)state;
  pdv_error *error = pdv_scope_close(scope);
  expect_ok(pdv_context_close(context));
  forget_samples();
  expect_ok(error);
  return 0;
}

pdv_device *go_parallel(void) {
  pdv_device *device;
  expect_ok(pdv_parallel_create(context, is_on_gpus ? "gpu:0-2" : "cpu:0-2", NULL, &device));
  pdv_scope_set_device(scope, device);
  return device;
}

pdv_tensor *tensor_of(const sample *values) {
  size_t size = pdv_dtype_size(values->dtype);
  int64_t skipped = draw_between(1, 15);
  char *buffer = calloc(skipped + values->count, size);
  assert_non_null(buffer);
  char *data = buffer + skipped * size;
  for (int64_t i = 0; i < values->count; i++)
    encode(values->dtype, values->values[i], data + i * size);
  const shape *dims = &values->shape;
  if (!is_on_gpus)
    return pdv_borrow(scope, values->dtype, dims->rank, dims->dims, data, free, buffer);
  pdv_tensor *tensor = borrow_at_offset(scope, values->dtype, dims->rank, dims->dims, buffer,
                                        skipped, values->count);
  free(buffer);
  return tensor;
}

sample *sample_of(pdv_tensor *tensor) {
  shape dims = {0};
  expect_ok(pdv_tensor_shape(tensor, &dims.rank, dims.dims));
  sample *values = zeros(pdv_tensor_dtype(tensor), dims);
  size_t size = pdv_dtype_size(values->dtype);
  /* The elements are narrower than the values, so they can be widened in place from the end. */
  char *data = (char *)values->values;
  expect_ok(pdv_tensor_read(tensor, data, values->count * size));
  for (int64_t i = values->count - 1; i >= 0; i--)
    values->values[i] = decode(values->dtype, data + i * size);
  return values;
}

static bool is_near(pdv_dtype dtype, number got, number wanted, number slack, number scale) {
  if (isnan(got) || isnan(wanted)) return isnan(got) && isnan(wanted);
  if (got == wanted) return slack > 0 || !is_float(dtype) || !signbit(got) == !signbit(wanted);
  number gap = fmaxl(epsilon_of(dtype) * fmaxl(fabsl(wanted), scale), tiniest(dtype));
  return isfinite(wanted) && fabsl(got - wanted) <= slack * gap;
}

void expect_near_at(const char *file, int line, pdv_tensor *got, const sample *wanted, number slack,
                    number scale) {
  if (pdv_scope_error(scope))
    fail_msg("%s:%d: %s", file, line, pdv_error_message(pdv_scope_error(scope)));
  const sample *values = sample_of(got);
  _assert_int_equal(values->dtype, wanted->dtype, file, line);
  _assert_int_equal(values->shape.rank, wanted->shape.rank, file, line);
  _assert_memory_equal(values->shape.dims, wanted->shape.dims, wanted->shape.rank * sizeof(int64_t),
                       file, line);
  for (int64_t i = 0; i < wanted->count; i++) {
    number value = rounded(wanted->dtype, wanted->values[i]);
    if (!is_near(wanted->dtype, values->values[i], value, slack, scale))
      fail_msg("%s:%d: %s element %ld of %ld is %.21Lg, not %.21Lg", file, line,
               pdv_dtype_name(wanted->dtype), (long)i, (long)wanted->count, values->values[i],
               value);
  }
}

void begin_refusal(void) {
  expect_ok(pdv_scope_error(scope));
  outer_scope = scope;
  scope = pdv_scope_nest(outer_scope);
}

void end_refusal_at(const char *file, int line, const char *text) {
  if (is_on_gpus && !pdv_scope_error(scope))
    pdv_scope_fail(scope, pdv_tensor_read(pdv_replica_id(scope), &(int64_t){0}, sizeof(int64_t)));
  pdv_error *error = pdv_scope_close(scope);
  scope = outer_scope;
  if (pdv_error_code(error) != PDV_INVALID_ARGUMENT || !strstr(pdv_error_message(error), text))
    fail_msg("%s:%d: got %s \"%s\", which should have said \"%s\"", file, line,
             pdv_code_name(pdv_error_code(error)), pdv_error_message(error), text);
  pdv_error_release(error);
}
