/* Numbers, groups, named calls and joins across processes. */
#include "cluster/fleets.h"

FLEET_TEST(two_and_two_replicas_are_one_group, "0011") {
  REQUIRE_TENSOR(pdv_allreduce(s, number(s, r + 1), PDV_SUM), "10");
}

FLEET_TEST(replicas_have_numbers_in_all_and_in_their_process, "01112") {
  static const char *const locals[] = {"0", "0", "1", "2", "0"};
  REQUIRE(pdv_scope_replica_count(s) == 5);
  REQUIRE(pdv_scope_local_replica(s) == locals[r][0] - '0');
  REQUIRE(pdv_scope_local_replica_count(s) == (r % 4 ? 3 : 1));
  REQUIRE_TENSOR(pdv_local_replica_id(s), locals[r]);
  REQUIRE_TENSOR(pdv_local_replica_count(s), r % 4 ? "3" : "1");
  REQUIRE_TENSOR(pdv_shard(s, pdv_arange(s, PDV_INT32, 0, 5, 1)),
                 PICK(r, "[0]", "[1]", "[2]", "[3]", "[4]"));
  pdv_device *device = process_of(r)->device;
  REQUIRE(pdv_device_replica_count(device) == 5);
  REQUIRE(pdv_device_local_replica_count(device) == pdv_scope_local_replica_count(s));
  REQUIRE(pdv_device_first_replica(device) == r - pdv_scope_local_replica(s));
}

static pdv_error *write_local_numbers(pdv_call *call) {
  float *out = pdv_call_output(call, 0)->data;
  out[0] = (float)pdv_call_local_replica(call);
  out[1] = (float)pdv_call_local_replica_count(call);
  return NULL;
}

static void ask_a_kernel(pdv_scope *s, int r) {
  REQUIRE_TENSOR(apply(s, "local", floats(s, "[0, 0]")), PICK(r, "[0, 1]", "[0, 2]", "[1, 2]"));
}

PROCESS_TEST(so_do_their_kernels, "011") {
  pdv_op_def op = {sizeof op, "local", .min_inputs = 1, .output_count = 1,
                   .shape_rule = same_shape};
  pdv_kernel_def kernel = {sizeof kernel, "local", .run = write_local_numbers};
  REQUIRE_OK(pdv_op_register(p->context, &op));
  REQUIRE_OK(pdv_kernel_register(p->context, &kernel));
  REQUIRE_OK(run_in(p, ask_a_kernel));
}

static void divide_devices(process *p) {
  pdv_device *device = NULL;
  REQUIRE_OK(pdv_cluster_parallel_create(p->cluster, p->context, "auto", NULL, &device));
  REQUIRE(pdv_device_replica_count(device) == 6);
  int count = pdv_device_component_count(device);
  REQUIRE(count == (p->rank == 2 ? 3 : 2 - p->rank));
  REQUIRE(pdv_device_component(device, 0) == pdv_context_device(p->context, p->rank == 1 ? 2 : 0));
}

TEST(processes_on_one_host_divide_its_devices) {
  setup.job.processes_a_host = 2;
  in_processes("000111222", divide_devices);
}

static int groups[3][3];

static void sum_in_groups(pdv_scope *s, int r) {
  const int *own = groups[process_of(r)->rank];
  pdv_scope_set_group(s, own[0]);
  REQUIRE_TENSOR(pdv_allreduce(s, number(s, r), PDV_SUM), r % 2 ? "9" : "6");
  pdv_scope_set_group(s, own[1]);
  REQUIRE_TENSOR(pdv_allreduce(s, number(s, r), PDV_SUM), PICK(r / 2, "1", "5", "9"));
  if (r != 1 && r != 4) return;
  pdv_scope_set_group(s, own[2]);
  REQUIRE_TENSOR(pdv_allgather(s, pdv_arange(s, PDV_INT32, r, r + 1, 1)), "[1, 4]");
}

PROCESS_TEST(groups_are_known_by_their_members_whatever_their_ids, "001122") {
  int *own = groups[p->rank];
  for (int i = 0; i < 3; i++) {
    int which = (i + p->rank) % 3;
    REQUIRE_OK(which < 2 ? pdv_group_create_level(p->device, which, &own[which])
                         : pdv_group_create(p->device, (int[]){1, 4}, 2, &own[which]));
  }
  REQUIRE_OK(run_in(p, sum_in_groups));
}

FLEET_TEST(a_group_may_be_made_again_at_different_times, "012") {
  for (int i = 0; r < 2 && i < 20; i++) {
    int group = 0;
    REQUIRE_OK(pdv_group_create(process_of(r)->device, (int[]){0, 1}, 2, &group));
    pdv_scope_set_group(s, group);
    require_in_step(s);
    if (r == 0 && i % 3 == 0) nap(1e-3);
    REQUIRE_OK(pdv_group_remove(process_of(r)->device, group));
  }
}

static void count_done(void *count, pdv_error *error) {
  REQUIRE(!error);
  latch_signal(count);
}

FLEET_TEST(named_calls_meet_in_any_order, "00112") {
  enum { CALLS = 40, LONGEST = 3000 };
  int32_t(*values)[LONGEST] = malloc(CALLS * sizeof *values);
  if (!values) abort();
  pdv_request *requests[CALLS];
  for (int i = 0; i < CALLS; i++) {
    int call = (i * (r % 2 ? 7 : 3) + r) % CALLS;
    int length = call % 2 ? 3 : call * 70;
    char name[16];
    snprintf(name, sizeof name, "call %d", call);
    for (int j = 0; j < length; j++) values[call][j] = r * call + j;
    REQUIRE_OK(pdv_start_buffers(s, name, HOW(.kind = PDV_ALLREDUCE),
                                 &(pdv_buffer){PDV_INT32, length, values[call], values[call], 0}, 1,
                                 &requests[call]));
    REQUIRE_OK(pdv_request_on_done(requests[call], count_done, &reached[r]));
  }
  /* Nobody waits in the library, so the cluster's own thread must see them through. */
  latch_wait(&reached[r], CALLS);
  for (int call = 0; call < CALLS; call++) {
    REQUIRE_OK(pdv_request_finish(requests[call], NULL));
    for (int j = 0; j < (call % 2 ? 3 : call * 70); j++)
      REQUIRE(values[call][j] == 10 * call + 5 * j);
  }
  free(values);
}

FLEET_TEST(replicas_that_run_out_of_work_join, "00112") {
  static const int steps[] = {1, 4, 0, 2, 3};
  static const char *const sums[] = {"4", "3", "2", "1"};
  for (int round = 0; round < 20; round++) {
    pdv_scope *inner = pdv_scope_nest(s);
    for (int step = 0; step < steps[(r + round) % 5]; step++) {
      pdv_tensor *ones = pdv_full(inner, PDV_INT32, 1, &(int64_t){step % 2 ? 100 : 1}, 1);
      REQUIRE_TENSOR(pdv_max(inner, pdv_allreduce(inner, ones, PDV_SUM), 0, NULL, false),
                     sums[step]);
    }
    REQUIRE_TENSOR(pdv_join(inner), PICK(round % 5, "1", "0", "4", "3", "2"));
    REQUIRE_OK(pdv_scope_close(inner));
  }
}

PROCESS_TEST(nested_and_wrapped_devices_span_processes_too, "000111") {
  pdv_device *device = NULL;
  REQUIRE_OK(pdv_parallel_create(p->context, "cpu:1-2", NULL, &device));
  REQUIRE_OK(pdv_cluster_parallel_create(
      p->cluster, p->context, p->rank ? "PARALLEL:1,cpu:0" : "cpu:0,PARALLEL:1", NULL, &device));
  REQUIRE_OK(pdv_fault_device_create(device, &device));
  pdv_scope *s = pdv_scope_open(device);
  pdv_tensor *ids = pdv_allgather(s, pdv_reshape(s, pdv_replica_id(s), 1, &(int64_t){1}));
  REQUIRE_TENSOR(pdv_unpack(s, pdv_unpack(s, ids, 0), p->rank), "[0, 1, 2, 3, 4, 5]");
  REQUIRE_OK(pdv_scope_close(s));
}
