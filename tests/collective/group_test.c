/* Subsets of the replicas, and levels of a nested device. */
#include "collective/replicas.h"

static int groups[3];

static pdv_tensor *members(pdv_scope *s, int group) {
  pdv_scope_set_group(s, group);
  return pdv_allgather(s, pdv_full(s, PDV_INT32, 1, &(int64_t){1}, pdv_scope_replica(s)));
}

static void use_even_and_odd(pdv_scope *s, int r) {
  REQUIRE_TENSOR(members(s, groups[r % 2]), r % 2 ? "[1, 3]" : "[0, 2, 4]");
  REQUIRE(pdv_scope_rank(s) == r / 2 && pdv_scope_group_size(s) == 3 - r % 2);
  REQUIRE(pdv_scope_local_replica(s) == r && pdv_scope_local_replica_count(s) == 5);
  for (int i = 0; i < 3 + 4 * (r % 2); i++) require_in_step(s);
  REQUIRE(value_of(pdv_broadcast(s, number(s, r), 2 + r % 2)) == 2 + r % 2);
  REQUIRE_FAILS(s, pdv_broadcast(s, number(s, r), 1 - r % 2), PDV_INVALID_ARGUMENT, "root");
  REQUIRE_FAILS(s,
                pdv_broadcast(s, number(s, r),
                              r == 4  ? 4
                              : r % 2 ? r
                                      : 2),
                PDV_FAILED_PRECONDITION, r % 2 ? "replica 3 has root 3" : "replica 4 has root 4");
  pdv_buffer buffer = {PDV_INT32, 1, &r, &(int){0}, 0};
  REQUIRE_OK(call_by_name(s, "same name", NULL, &buffer, 1));
  REQUIRE(*(int *)buffer.out == (r % 2 ? 4 : 6));

  pdv_scope_set_group(s, groups[1 - r % 2]);
  REQUIRE(pdv_scope_rank(s) == -1 && pdv_scope_group_size(s) == 0);
  REQUIRE_FAILS(s, pdv_barrier(s), PDV_INVALID_ARGUMENT, "not in group");
  REQUIRE_ERROR(pdv_collect_buffers(s, NULL, &buffer, 1), PDV_INVALID_ARGUMENT, "not in group");
  REQUIRE_ERROR(call_by_name(s, "x", NULL, &buffer, 1), PDV_INVALID_ARGUMENT, "not in group");
  REQUIRE_FAILS(s, members(s, 77), PDV_INVALID_ARGUMENT, "no group 77");
  REQUIRE_FAILS(s, members(s, -1), PDV_INVALID_ARGUMENT, "no group -1");
  REQUIRE_TENSOR(members(s, 0), "[0, 1, 2, 3, 4]");
}

TEST(subsets_have_their_own_ranks_order_and_names) {
  open_parallel(5);
  groups[0] = GROUP(4, 0, 2);
  groups[1] = GROUP(3, 1);
  EXPECT_OK(run_on(rig.parallel, use_even_and_odd));
  EXPECT_OK(attach_to(rig.parallel, use_even_and_odd));
}

static void use_overlapping(pdv_scope *s, int r) {
  pdv_scope_set_group(s, groups[0]);
  if (r == 0) {
    REQUIRE_TENSOR(pdv_join(s), "1");
    return;
  }
  if (r == 1) REQUIRE_TENSOR(members(s, groups[0]), "[1]");
  REQUIRE_TENSOR(members(s, groups[1]), "[1, 2]");
  pdv_scope_set_group(s, groups[0]);
  if (r == 1) REQUIRE_TENSOR(pdv_join(s), "1");
  if (r == 1) REQUIRE_FAILS(s, pdv_barrier(s), PDV_FAILED_PRECONDITION, "replica 0 returned");
  pdv_scope_set_group(s, groups[1]);
  REQUIRE_FAILS(s, (pdv_scope_fail(s, r == 2 ? injected() : NULL), pdv_barrier(s)), PDV_DATA_LOSS);
  require_in_step(s);
}

TEST(a_join_a_return_or_a_failure_stays_in_its_group) {
  open_parallel(3);
  groups[0] = GROUP(0, 1);
  groups[1] = GROUP(1, 2);
  EXPECT_OK(run_on(rig.parallel, use_overlapping));
}

static void come_after_a_member_has_left(pdv_scope *s, int r) {
  if (r != 2) return;
  REQUIRE_FAILS(s, pdv_barrier(s), PDV_FAILED_PRECONDITION, "returned");
  REQUIRE_FAILS(s, members(s, GROUP(1, 2)), PDV_FAILED_PRECONDITION, "replica 1 returned");
  REQUIRE_TENSOR(members(s, GROUP(2)), "[2]");
}

TEST(a_new_group_knows_who_has_returned) {
  open_parallel(3);
  EXPECT_OK(run_on(rig.parallel, come_after_a_member_has_left));
}

REPLICA_TEST(groups_are_made_and_removed_while_replicas_run, 3) {
  for (int round = 0; round < 12; round++) {
    int absent = round % 3;
    pdv_scope_set_group(s, 0);
    int group = r == absent ? GROUP((r + 1) % 3, (r + 2) % 3) : 0;
    REQUIRE_OK(pdv_allreduce_buffer(s, &group, &group, 1, PDV_INT32, PDV_MAX));
    REQUIRE(group == 1);
    if (r != absent) REQUIRE_TENSOR(members(s, group), PICK(absent, "[1, 2]", "[0, 2]", "[0, 1]"));
    pdv_scope_set_group(s, 0);
    pdv_barrier(s);
    if (r == absent) REQUIRE_OK(pdv_group_remove(rig.parallel, group));
    pdv_barrier(s);
  }
}

static void wait_in_a_doomed_group(pdv_scope *s, int r) {
  if (r == 1) {
    AWAIT(rig.events[PDV_EVENT_STALL] && last_event(PDV_EVENT_STALL).waiter == 0);
    REQUIRE_OK(pdv_group_remove(rig.parallel, groups[0]));
  } else if (r == 0) {
    pdv_scope *inner = pdv_scope_nest(s);
    pdv_scope_set_group(inner, groups[0]);
    pdv_request *request = NULL;
    REQUIRE_OK(pdv_start(inner, "x", NULL, (pdv_tensor *[]){number(s, 1)}, 1, &request));
    REQUIRE_FAILS(inner, pdv_barrier(inner), PDV_FAILED_PRECONDITION, "group 1 was removed");
    REQUIRE_ERROR(pdv_request_finish(request, NULL), PDV_FAILED_PRECONDITION, "was removed");
    REQUIRE_FAILS(inner, pdv_barrier(inner), PDV_INVALID_ARGUMENT, "no group 1");
    REQUIRE_OK(pdv_scope_close(inner));
  }
  require_in_step(s);
}

TEST(removing_a_group_fails_the_calls_that_wait_in_it) {
  open_context_with((pdv_context_options){.cpu_count = 3, .stall_seconds = 0.005});
  rig.parallel = parallel_over("cpu:*");
  groups[0] = GROUP(0, 1);
  EXPECT_OK(attach_to(rig.parallel, wait_in_a_doomed_group));
}

TEST(ids_are_used_again_the_longest_free_first) {
  open_parallel(4);
  for (int r = 0; r < 4; r++) assert_int_equal(GROUP(r), r + 1);
  EXPECT_OK(pdv_group_remove(rig.parallel, 3));
  EXPECT_OK(pdv_group_remove(rig.parallel, 1));
  assert_int_equal(GROUP(0, 1), 3);
  assert_int_equal(GROUP(0), 1);
  assert_int_equal(GROUP(2), 5);
}

TEST(bad_groups_are_refused) {
  open_parallel(3);
  pdv_device *device = rig.parallel;
  int id = GROUP(0, 2);
  EXPECT_ERROR(pdv_group_create(device, (int[]){2, 0}, 2, &id), PDV_ALREADY_EXISTS, "group 1");
  EXPECT_ERROR(pdv_group_create(device, (int[]){2, 1, 0}, 3, &id), PDV_ALREADY_EXISTS, "group 0");
  EXPECT_ERROR(pdv_group_create(device, (int[]){1, 1}, 2, &id), PDV_INVALID_ARGUMENT, "twice");
  EXPECT_ERROR(pdv_group_create(device, (int[]){3}, 1, &id), PDV_INVALID_ARGUMENT, "replica 3");
  EXPECT_ERROR(pdv_group_create(device, (int[]){-1}, 1, &id), PDV_INVALID_ARGUMENT, "replica -1");
  EXPECT_ERROR(pdv_group_create(device, (int[]){0}, 0, &id), PDV_INVALID_ARGUMENT, "empty");
  EXPECT_ERROR(pdv_group_create(device, NULL, 1, &id), PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_ERROR(pdv_group_create(device, (int[]){0}, 1, NULL), PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_ERROR(pdv_group_create(cpu(0), (int[]){0}, 1, &id), PDV_INVALID_ARGUMENT, "parallel");
  EXPECT_ERROR(pdv_group_create_level(device, 1, &id), PDV_INVALID_ARGUMENT, "0 to 0");
  EXPECT_ERROR(pdv_group_create_level(device, -1, &id), PDV_INVALID_ARGUMENT, "0 to 0");
  EXPECT_ERROR(pdv_group_remove(device, 0), PDV_INVALID_ARGUMENT, "no group 0");
  EXPECT_ERROR(pdv_group_remove(device, 2), PDV_INVALID_ARGUMENT, "no group 2");
  EXPECT_ERROR(pdv_group_remove(NULL, 1), PDV_INVALID_ARGUMENT, "NULL");
}

TEST(the_number_of_groups_is_limited) {
  open_parallel(13);
  for (int bits = 1; bits <= PDV_MAX_GROUPS + 1; bits++) {
    int replicas[13];
    int count = 0;
    for (int r = 0; r < 13; r++)
      if (bits >> r & 1) replicas[count++] = r;
    EXPECT_ERROR(pdv_group_create(rig.parallel, replicas, count, &(int){0}),
                 bits <= PDV_MAX_GROUPS ? PDV_OK : PDV_RESOURCE_EXHAUSTED);
  }
  EXPECT_OK(pdv_group_remove(rig.parallel, PDV_MAX_GROUPS));
  assert_int_equal(GROUP(11, 12), PDV_MAX_GROUPS);
}

static pdv_device *nest(const char *first, const char *second) {
  open_context(5);
  parallel_over(first);
  parallel_over(second);
  rig.parallel = parallel_over("PARALLEL:0,PARALLEL:1");
  for (int level = 0; level < 2; level++)
    EXPECT_OK(pdv_group_create_level(rig.parallel, level, &groups[level]));
  return rig.parallel;
}

TEST_IN_BOTH_MODES(each_level_of_a_square_meets_by_itself) {
  pdv_scope *s = scope_on(nest("cpu:0-1", "cpu:2-3"));
  pdv_tensor *x = floats(s, "{{1|2}|{4|8}}");
  pdv_scope_set_group(s, groups[0]);
  EXPECT_TENSOR(pdv_allreduce(s, x, PDV_SUM), "{{5|10}|{5|10}}");
  EXPECT_TENSOR(pdv_broadcast(s, x, 2), "{{4|8}|{4|8}}");
  pdv_scope_set_group(s, groups[1]);
  EXPECT_TENSOR(pdv_allreduce(s, x, PDV_SUM), "{{3|3}|{12|12}}");
  EXPECT_TENSOR(pdv_broadcast(s, x, 1), "{{2|2}|{8|8}}");
  pdv_scope_set_group(s, GROUP(0, 3));
  EXPECT_FAILS(s, pdv_barrier(s), PDV_INVALID_ARGUMENT, "replica 1", "not in group");
  EXPECT_ERROR(pdv_group_create_level(rig.parallel, 0, &(int){0}), PDV_ALREADY_EXISTS);
}

static void use_ragged_levels(pdv_scope *s, int r) {
  REQUIRE_TENSOR(members(s, groups[0]), PICK(r, "[0, 2]", "[1, 3]", "[0, 2]", "[1, 3]", "[4]"));
  REQUIRE_TENSOR(members(s, groups[1]), r < 2 ? "[0, 1]" : "[2, 3, 4]");
  if (r < 2) REQUIRE_FAILS(s, pdv_broadcast(s, number(s, r), 4), PDV_INVALID_ARGUMENT, "root");
  if (r >= 2) REQUIRE_TENSOR(pdv_broadcast(s, number(s, r), 4), "4");
}

TEST(a_ragged_nest_has_sets_of_several_sizes) {
  EXPECT_OK(run_on(nest("cpu:0-1", "cpu:2-4"), use_ragged_levels));
  EXPECT_OK(attach_to(logger_over(rig.parallel), use_ragged_levels));
}

static void fall_behind_a_reused_id(pdv_scope *s, int r) {
  if (r == 2) {
    AWAIT(rig.events[PDV_EVENT_STALL] > 0);
    REQUIRE_OK(pdv_group_remove(rig.parallel, groups[0]));
    int again = 0;
    REQUIRE_OK(pdv_group_create(rig.parallel, (int[]){0, 1}, 2, &again));
    REQUIRE(again == groups[0]);
    latch_signal(&reached[0]);
    return;
  }
  pdv_scope_set_group(s, groups[0]);
  if (r == 1) latch_wait(&reached[1], 1);
  REQUIRE_FAILS(s, pdv_allreduce(s, number(s, 1), PDV_SUM), PDV_FAILED_PRECONDITION, "removed");
  latch_signal(&reached[1]);
  latch_wait(&reached[0], 1);
  REQUIRE_TENSOR(pdv_allreduce(s, number(s, 100), PDV_SUM), "200");
}

TEST(a_late_replica_takes_its_turns_in_a_removed_group_before_the_next_with_its_id) {
  open_context_with((pdv_context_options){.cpu_count = 3, .stall_seconds = 0.01});
  rig.parallel = parallel_over("cpu:*");
  groups[0] = GROUP(0, 1);
  EXPECT_OK(run_on(rig.parallel, fall_behind_a_reused_id));
}
