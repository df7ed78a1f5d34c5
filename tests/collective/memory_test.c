/* How much memory collectives take, and what happens when there is none. The build sends the
 * library's every allocation through the wrapper here. */
#include <errno.h>

#include "collective/replicas.h"
#include "support/mock_device.h"

static atomic_size_t allocated_bytes;
static atomic_int countdown; /* the allocation that brings it to zero fails */

int __real_posix_memalign(void **out, size_t alignment, size_t bytes);
int __wrap_posix_memalign(void **out, size_t alignment, size_t bytes);
int __wrap_posix_memalign(void **out, size_t alignment, size_t bytes) {
  int left = countdown;
  while (left && !atomic_compare_exchange_weak(&countdown, &left, left - 1)) continue;
  if (left == 1) return ENOMEM;
  allocated_bytes += bytes;
  return __real_posix_memalign(out, alignment, bytes);
}

static int64_t length;

static void call_everything_on_buffers(pdv_scope *s, int r UNUSED) {
  float *memory = calloc(4 * (size_t)length, sizeof *memory);
  pdv_buffer buffer = {PDV_FLOAT32, length, memory, memory + length, 3 * length};
  for (pdv_collective_kind kind = PDV_ALLREDUCE; kind <= PDV_ALLTOALL; kind++)
    REQUIRE_OK(pdv_collect_buffers(s, HOW(.kind = kind), &buffer, 1));
  REQUIRE_OK(pdv_collect_buffers(s, HOW(.reduction = PDV_ADASUM), &buffer, 1));
  buffer.dtype = PDV_FLOAT16;
  REQUIRE_OK(call_by_name(s, "x", HOW(.reduction = PDV_MEAN, .prescale = 2), &buffer, 1));
  free(memory);
}

TEST(extra_memory_does_not_grow_with_the_buffers) {
  open_parallel(3);
  for (length = 300; length <= 300000; length *= 1000) {
    allocated_bytes = 0;
    EXPECT_OK(run_on(rig.parallel, call_everything_on_buffers));
    assert_in_range(allocated_bytes, 0, 32 * 1024);
  }
}

static void sum_many_times(pdv_scope *s, int r UNUSED) {
  pdv_tensor *x = long_vector(s, 1);
  size_t warm = 0;
  for (int i = 0; i < 100; i++) {
    require_in_step(s);
    if (i == 10) warm = allocated_bytes;
    pdv_scope_drop(s, pdv_allreduce(s, x, PDV_SUM));
  }
  REQUIRE(allocated_bytes == warm);
  require_in_step(s); /* nobody returns, which may allocate, before all have looked */
}

TEST(a_warm_sum_allocates_nothing) {
  open_parallel(3);
  EXPECT_OK(run_on(rig.parallel, sum_many_times));
}

TEST(a_devices_data_passes_through_bounded_host_memory) {
  open_context(1);
  add_mock("MOCK");
  pdv_scope *s = scope_on(parallel_over("MOCK:0,MOCK:0"));
  enum { COUNT = 2 << 20 };
  double *zeros = calloc(COUNT, sizeof *zeros);
  pdv_tensor *parts[2];
  parts[0] = parts[1] =
      pdv_constant(scope_on(device_named("MOCK:0")), PDV_FLOAT64, 1, &(int64_t){COUNT}, zeros);
  free(zeros);
  allocated_bytes = 0;
  EXPECT_OK(pdv_tensor_wait(pdv_allreduce(s, pdv_pack(s, parts, 2), PDV_SUM), NULL));
  assert_in_range(allocated_bytes, 0, COUNT * sizeof *zeros / 2);
}

static void sum_ranks(pdv_scope *s, int r) {
  int x[100] = {r, [99] = 1};
  REQUIRE_OK(pdv_allreduce_buffer(s, x, x, 100, PDV_INT32, PDV_SUM));
  REQUIRE(x[0] == 1023 * 512 && x[99] == 1024);
}

TEST(the_most_replicas_finish_a_sum) {
  open_context(PDV_MAX_REPLICAS);
  pdv_parallel_options options = {.size = sizeof options, .stack_bytes = 512 * 1024};
  EXPECT_OK(pdv_parallel_create(rig.context, "cpu:*", &options, &rig.parallel));
  EXPECT_OK(run_on(rig.parallel, sum_ranks));
}

enum { BLOCKING, ADASUM, GATHER, GROUPED, NAMED, NAMED_GATHER, IN_A_GROUP, MESSAGE, JOIN, CALLS };
static int call;
static int group;

/* 3 * `x` if it met the same call on the others; NaN if the result could not be read. */
static double try_call(pdv_scope *s, int r, double x) {
  enum { MANY = 5 };
  double values[MANY] = {x, x, x, x, x};
  pdv_buffer buffers[MANY];
  for (int i = 0; i < MANY; i++)
    buffers[i] = (pdv_buffer){PDV_FLOAT64, 1, values + i, values + i, 0};
  pdv_tensor *tensor = long_vector(s, (float)x);
  pdv_tensor *result = NULL;
  pdv_request *request = NULL;
  switch (call) {
  case BLOCKING: return value_of(pdv_allreduce(s, tensor, PDV_SUM));
  case ADASUM: return 3 * value_of(pdv_allreduce(s, tensor, PDV_ADASUM));
  case GATHER: return value_of(pdv_sum_all(s, pdv_allgather(s, tensor))) / LONG_VECTOR;
  case GROUPED: pdv_scope_fail(s, pdv_collect_buffers(s, NULL, buffers, MANY)); return values[0];
  case NAMED: pdv_scope_fail(s, call_by_name(s, "x", NULL, buffers, MANY)); return values[0];
  case NAMED_GATHER:
    if (!pdv_scope_fail(s, pdv_start(s, "x", HOW(.kind = PDV_ALLGATHER), &tensor, 1, &request)))
      pdv_scope_fail(s, pdv_request_finish(request, &result));
    x = value_of(pdv_sum_all(s, result)) / LONG_VECTOR;
    pdv_tensor_release(result);
    return x;
  case IN_A_GROUP: pdv_scope_fail(s, pdv_collect_buffers(s, NULL, buffers, 1)); return values[0];
  case MESSAGE:
    pdv_send(s, tensor, (r + 1) % 3, "k");
    return 3 * value_of(pdv_recv(s, PDV_FLOAT32, (r + 2) % 3, "k"));
  default: return value_of(pdv_join(s)) + 3 * x - 2;
  }
}

/* A replica carries on after a failure, and must never meet a neighbour's other call. */
static void carry_on(pdv_scope *s, int r) {
  if (call == IN_A_GROUP) pdv_scope_set_group(s, group);
  for (int round = 1; round <= 3; round++) {
    pdv_scope *inner = pdv_scope_nest(s);
    /* A scope that could not be made takes no turn, so the replica has to give up. */
    if (pdv_scope_fail(s, pdv_error_retain(pdv_scope_error(inner)))) round = 3;
    double got = try_call(inner, r, round);
    pdv_error *error = pdv_scope_close(inner);
    REQUIRE(error || isnan(got) || got == 3 * round);
    if (!error && got == 3 * round) latch_signal(&reached[0]);
    bool is_knock_on = pdv_error_code(error) == PDV_CANCELLED;
    REQUIRE_ERROR(error, !error ? PDV_OK : is_knock_on ? PDV_CANCELLED : PDV_RESOURCE_EXHAUSTED);
    if (is_knock_on && call == MESSAGE)
      break; /* a cancelled receive leaves its message to the next */
  }
}

static void sweep(driver_fn *drive) {
  open_context(3);
  bool has_failed = true;
  for (int nth = 1; has_failed; nth++) {
    /* A new device has nothing cached. */
    pdv_device *device = parallel_over("cpu:*");
    EXPECT_OK(pdv_group_create_level(device, 0, &group));
    pdv_context_clear_caches(rig.context);
    snprintf(situation, sizeof situation, "call %d, allocation %d", call, nth);
    countdown = nth;
    pdv_error *error = drive(device, carry_on);
    has_failed = !atomic_exchange(&countdown, 0);
    EXPECT_ERROR(error, error && has_failed ? PDV_RESOURCE_EXHAUSTED : PDV_OK);
    EXPECT_OK(drive(device, carry_on));
    assert_int_equal(reached[0], 9);
    EXPECT_OK(pdv_device_remove(device));
  }
  EXPECT_OK(close_context());
}

TEST(each_allocation_may_fail) {
  for (call = 0; call < CALLS; call++) sweep(run_on);
}

TEST(each_allocation_of_an_attach_may_fail) {
  bool has_failed = true;
  for (int nth = 1; has_failed; nth++) {
    open_context(1);
    parallel_over("cpu:0");
    pdv_device *device = parallel_over("PARALLEL:0");
    pdv_scope *s = NULL;
    countdown = nth;
    pdv_error *error = pdv_group_create_level(device, 0, &group);
    if (!error) error = pdv_attach(device, 0, NULL, &s);
    if (!error) error = pdv_detach(s);
    has_failed = !atomic_exchange(&countdown, 0);
    EXPECT_ERROR(error, has_failed ? PDV_RESOURCE_EXHAUSTED : PDV_OK);
    EXPECT_OK(pdv_attach(device, 0, NULL, &s));
    EXPECT_OK(pdv_detach(s));
    EXPECT_OK(close_context());
  }
}
