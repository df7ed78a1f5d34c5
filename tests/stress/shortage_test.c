/* The parts of the library that a stress program does not reach, when memory or threads are short.
 */
#include <pardev/testing.h>

#include "base/error.h"
#include "graph/sessions.h"
#include "stress/scarcity.h"
#include "support/logging_device.h"
#include "support/scratch.h"

enum { STRIDE = 71 };

typedef void body_fn(pdv_scope *s);
static body_fn *body;

static pdv_error *run_on_a_new_device(void) {
  pdv_device *device = NULL;
  pdv_executor *executor = NULL;
  pdv_error *error = pdv_parallel_create(rig.context, "cpu:0-1", NULL, &device);
  if (error) return error;
  pdv_scope *s = pdv_scope_open(device);
  if (rig.is_async) pdv_scope_fail(s, pdv_executor_create(rig.context, NULL, &executor));
  pdv_scope_set_executor(s, executor);
  if (!pdv_scope_error(s)) body(s);
  error = pdv_scope_close(s);
  error = pdvi_error_first(error, pdv_executor_close(executor));
  return pdvi_error_first(error, pdv_device_remove(device));
}

static void sweep_body(body_fn *chosen, int stride) {
  body = chosen;
  sweep_everything(run_on_a_new_device, stride);
}

static pdv_tensor *matrix(pdv_scope *s, int64_t rows, int64_t columns, double value) {
  return pdv_full(s, PDV_FLOAT32, 2, (int64_t[]){rows, columns}, value);
}

static pdv_tensor *number(pdv_scope *s, double x) { return pdv_scalar(s, PDV_FLOAT32, x); }

/* A wrong value fails with FAILED_PRECONDITION, which the sweep does not accept. */
#define CHECK_SUM(s, x, sum) PDV_CHECK_VALUES(s, pdv_sum_all(s, x), 1e-5, sum)

static void take_a_training_step(pdv_scope *s) {
  pdv_tensor *weights[] = {pdv_variable(s, matrix(s, 8, 4, 0.5)),
                           pdv_variable(s, pdv_full(s, PDV_FLOAT32, 1, (int64_t[]){4}, 1))};
  pdv_tensor *rows = pdv_full(s, PDV_INT32, 1, (int64_t[]){6}, 2);
  pdv_watch(s, weights, 2);
  pdv_tensor *x = pdv_gather(s, weights[0], rows, 0);
  x = pdv_matmul(s, pdv_matmul_transposed(s, x, weights[0], false, true), weights[0]);
  x = pdv_slice(s, pdv_concat(s, LIST(x, pdv_softmax(s, x, -1)), 0), 1, (int64_t[]){0},
                (int64_t[]){6}, NULL, NULL);
  x = pdv_layer_norm(s, x, weights[1], weights[1], 1e-5);
  pdv_tensor *gradients[2];
  CHECK_SUM(s, pdv_mean_gradients(s, pdv_cross_entropy(s, x, rows), weights, 2, gradients), log(4));
  pdv_tensor *before = pdv_read(s, weights[1]);
  pdv_apply_sgd(s, weights[1], pdv_abs(s, gradients[1]), number(s, 1));
  CHECK_SUM(s, pdv_sub(s, before, weights[1]), 1.5);
}

TEST_IN_BOTH_MODES(gradients_of_a_network) { sweep_body(take_a_training_step, STRIDE); }

static void define(pdv_scope *s, const char *name,
                   pdv_tensor *(*formula)(pdv_scope *, pdv_tensor *)) {
  pdv_scope *r = pdv_function_begin(rig.context, name);
  pdv_tensor *result = formula(r, pdv_parameter(r, PDV_FLOAT32));
  pdv_scope_fail(s, pdv_function_end(r, &result, 1));
}

static pdv_tensor *is_small(pdv_scope *r, pdv_tensor *x) { return pdv_less(r, x, number(r, 5)); }

/* The planner folds the factor. */
static pdv_tensor *twice(pdv_scope *r, pdv_tensor *x) {
  return pdv_mul(r, x, pdv_sum_all(r, matrix(r, 1, 2, 1)));
}

static void differentiate_a_loop(pdv_scope *s) {
  define(s, "is small", is_small);
  define(s, "twice", twice);
  pdv_function_def def = {sizeof def, "outer", NODES(INPUT("x"), NODE("y", "neg", TAKES("x"))),
                          NAMES("x"), 1,       NAMES("y"),
                          1};
  pdv_scope_fail(s, pdv_function_add(rig.context, &def));
  pdv_tensor *x = number(s, 2);
  pdv_watch(s, &x, 1);
  pdv_gradients(s, call(s, "outer", LIST(loop(s, "is small", "twice", x))), &x, 1, &x);
  CHECK_SUM(s, x, -4);
  for (int planned = 0; planned < 2 && !pdv_scope_error(s); planned++) {
    char *text = NULL;
    pdv_error *error = pdv_function_graphviz(rig.context, "twice", planned, &text);
    pdv_scope_fail(s, unless_right(error, text && strstr(text, "mul")));
    pdv_text_free(text);
  }
}

TEST_IN_BOTH_MODES(gradients_of_functions) { sweep_body(differentiate_a_loop, STRIDE); }

static void exchange_rows(pdv_scope *s) {
  pdv_tensor *x = matrix(s, 4, 20, 1);
  pdv_tensor *received = NULL;
  pdv_watch(s, &x, 1);
  pdv_tensor *y = pdv_alltoall(s, x, pdv_full(s, PDV_INT64, 1, (int64_t[]){2}, 2), &received);
  y = pdv_reducescatter(s, pdv_allgather(s, pdv_broadcast(s, y, 1)), PDV_SUM);
  pdv_gradients(s, pdv_allreduce_weighted(s, y, number(s, 3)), &x, 1, &y);
  CHECK_SUM(s, pdv_allreduce(s, y, PDV_SUM), 320);
  CHECK_SUM(s, received, 4);
  pdv_barrier(s);
}

TEST_IN_BOTH_MODES(gradients_of_collectives) { sweep_body(exchange_rows, STRIDE); }

static void log_nothing(void *arg UNUSED, const char *device UNUSED, const char *op UNUSED) {}

static void move_between_devices(pdv_scope *s) {
  enum { MAPPED_ROWS = 1 << 20 };
  pdv_device *mirror = pdv_scope_device(s);
  pdv_device *logger = NULL;
  pdv_scope_fail(s, logging_device_create(rig.context, pdv_context_device(rig.context, 1),
                                          log_nothing, NULL, &logger));
  pdv_scope_set_placement(s, "cpu:0");
  pdv_tensor *x = matrix(s, 5, 10, 1);
  pdv_tensor *first =
      pdv_slice(s, matrix(s, MAPPED_ROWS, 1, 1), 1, (int64_t[]){0}, (int64_t[]){1}, NULL, NULL);
  pdv_scope_set_placement(s, "cpu:1");
  pdv_tensor *second = pdv_add(s, first, pdv_copy(s, x, logger));
  pdv_scope_set_device(s, mirror);
  pdv_tensor *sizes = pdv_allreduce(s, pdv_sum_all(s, pdv_pack(s, LIST(x, second))), PDV_SUM);
  CHECK_SUM(s, sizes, 150);
  CHECK_SUM(s, pdv_allgather(s, pdv_shard(s, x)), 50);
  if (logger) pdv_scope_fail(s, pdv_device_remove(logger));
}

TEST_IN_BOTH_MODES(placement_copies_and_packing) { sweep_body(move_between_devices, STRIDE); }

static void copy_on_and_off(pdv_scope *s) {
  pdv_device *host = pdv_context_device(rig.context, 0);
  pdv_device *logger = NULL;
  pdv_scope_fail(s, logging_device_create(rig.context, host, log_nothing, NULL, &logger));
  pdv_scope_set_device(s, host);
  PDV_CHECK_VALUES(s, pdv_copy(s, pdv_copy(s, number(s, 2), logger), host), 0, 2);
}

TEST(no_copy_slot_is_given_a_scope_that_could_not_be_made) { sweep_body(copy_on_and_off, 1); }

static void send_in_a_step(pdv_scope *s, void *arg UNUSED) {
  int other = 1 - pdv_scope_replica(s);
  pdv_scope_set_step(s, 7);
  pdv_send(s, number(s, 1), other, "read");
  pdv_send(s, number(s, 2), other, "unread");
  CHECK_SUM(s, pdv_recv(s, PDV_FLOAT32, other, "read"), 1);
  pdv_join(s);
}

static void use_steps(pdv_scope *s) {
  pdv_scope_fail(s, pdv_parallel_run(pdv_scope_device(s), send_in_a_step, NULL, NULL));
  pdv_scope_fail(s, pdv_step_abort(rig.context, 8, pdv_error_new(PDV_ABORTED, "stop")));
  pdv_step_end(rig.context, 7);
  pdv_step_end(rig.context, 8);
}

TEST(messages_in_steps) { sweep_body(use_steps, STRIDE); }

static void run_a_session(pdv_scope *s) {
  if (pdv_scope_fail(s, pdv_session_create(rig.context, NULL, &session))) return;
  pdv_tensor *x = number(s, 3);
  pdv_scope_fail(s, extend(NODES(INPUT("x"), NODE("sum", "allreduce", TAKES("x")),
                                 NODE("y", "neg", TAKES("x")),
                                 NODE("far", "neg", TAKES("x"), .device = "cpu:2"),
                                 NODE("near", "add", TAKES("far", "y"), .device = "cpu:1"))));
  CHECK_SUM(s, run(s, SIGNATURE(FEEDS("x"), FETCHES("y"), REWIRES({"y", "sum"})), &x), 6);
  x = pdv_unpack(s, x, 0);
  pdv_scope_set_device(s, pdv_context_device(rig.context, 0));
  CHECK_SUM(s, run(s, SIGNATURE(FEEDS("x"), FETCHES("near")), &x), -6);
  pdv_scope_fail(s, pdv_session_close(rig.context, session));
}

TEST_IN_BOTH_MODES(sessions_on_replicas_and_in_partitions) { sweep_body(run_a_session, STRIDE); }

static void run_three_partitions(pdv_scope *s) {
  pdv_scope_set_device(s, pdv_context_device(rig.context, 0));
  pdv_scope *r = pdv_function_begin(rig.context, "relay");
  pdv_tensor *x = pdv_parameter(r, PDV_FLOAT32);
  for (int id = 2; id >= 0; id--) {
    pdv_scope_set_device(r, pdv_context_device(rig.context, id));
    x = pdv_neg(r, x);
  }
  pdv_scope_fail(s, pdv_function_end(r, &x, 1));
  PDV_CHECK_VALUES(s, call(s, "relay", LIST(number(s, 2))), 0, -2);
}

TEST(no_partition_waits_for_one_that_could_not_start) { sweep_body(run_three_partitions, 1); }

static const char *path;

static void trace_files(pdv_scope *s) {
  pdv_trace *trace = NULL;
  pdv_file *file = NULL;
  if (pdv_scope_fail(s, pdv_trace_start(rig.context, NULL, &trace))) return;
  pdv_tensor *w = pdv_variable(s, matrix(s, 4, 10, 1));
  pdv_checkpoint state = {sizeof state, NAMES("w"), &w, .count = 1};
  if (!pdv_scope_error(s)) pdv_scope_fail(s, pdv_checkpoint_save(s, path, &state));
  if (!pdv_scope_error(s)) pdv_scope_fail(s, pdv_file_open(path, &file));
  pdv_assign_add(s, w, w);
  if (file) pdv_scope_fail(s, pdv_checkpoint_restore(s, file, &state));
  pdv_file_close(file);
  file = NULL;

  pdv_tensor *part = pdv_unpack(s, pdv_read(s, w), 1);
  if (!pdv_scope_error(s)) pdv_scope_fail(s, pdv_save_npy(path, part, NULL));
  if (!pdv_scope_error(s)) pdv_scope_fail(s, pdv_file_open(path, &file));
  pdv_load_options shares = {sizeof shares, .shard = true, .map = true};
  CHECK_SUM(s, pdv_load(s, file, NULL, &shares), 20);
  pdv_file_close(file);
  pdv_trace_stop(trace);
  pdv_scope_fail(s, pdv_trace_write(trace, "/dev/null"));
  pdv_trace_free(trace);
}

TEST_IN_BOTH_MODES(checkpoints_and_files_under_a_trace) {
  make_folder();
  path = path_of("state");
  sweep_body(trace_files, STRIDE);
  assert_int_equal(files_in_folder(), 1);
}

static pdv_error *do_nothing(int index UNUSED, void *arg UNUSED) { return NULL; }

static void check_a_mean(pdv_scope *s, void *arg UNUSED) {
  pdv_tensor *mean = pdv_allreduce(s, matrix(s, 2, 10, 1), PDV_MEAN);
  PDV_CHECK_MIRRORED(s, mean);
  PDV_CHECK_CLOSE(s, mean, mean, 0);
  PDV_CHECK_AS_ONE_DEVICE(s, mean, 0);
  PDV_CHECK_REPEATABLE(s, mean);
  pdv_scope_fail(s, pdv_test_threads(2, do_nothing, NULL));
}

static pdv_test_options kit;

static pdv_error *use_the_kit(void) { return pdv_test_run(check_a_mean, NULL, &kit); }

TEST(the_test_kit) {
  kit = (pdv_test_options){sizeof kit, {1, 2}, .modes = PDV_TEST_ASYNC | PDV_TEST_CALLBACK};
  sweep_everything(use_the_kit, 5 * STRIDE);
}

TEST(the_explorer) {
  kit = (pdv_test_options){sizeof kit, {1, 2}, .modes = PDV_TEST_ASYNC, .schedules = 1};
  sweep_everything(use_the_kit, 5 * STRIDE);
}
