/* cond, while and recursion. */
#include "base/sanitizer.h"
#include "graph/functions.h"

TEST_IN_BOTH_MODES(replicas_take_their_own_branches) {
  pdv_scope *s = open_parallel(2);
  DEFINE("double", times(r, x, 2));
  DEFINE("quadruple", times(r, x, 4));
  DEFINE("by sign", branch(r, pdv_less(r, x, floats(r, "0")), "double", "quadruple", x));
  pdv_tensor *x = floats(s, "{[1]|[2]}");
  EXPECT_TENSOR(branch(s, bools(s, "{1|0}"), "double", "quadruple", x), "{[2]|[8]}");
  EXPECT_TENSOR(call(s, "by sign", LIST(floats(s, "{-1|1}"))), "{-2|4}");
}

TEST_IN_BOTH_MODES(one_branch_sends_and_the_other_receives) {
  pdv_scope *s = open_parallel(2);
  DEFINE("give", (pdv_send(r, floats(r, "[6]"), 1, "six"), floats(r, "[2]")));
  DEFINE("take", pdv_recv(r, PDV_FLOAT32, 0, "six"));
  DEFINE("by id",
         branch(r, pdv_equal(r, pdv_replica_id(r), typed(r, PDV_INT64, "0")), "give", "take", x));
  EXPECT_TENSOR(call(s, "by id", LIST(floats(s, "0"))), "{[2]|[6]}");
}

static pdv_tensor *two_sums(pdv_scope *r, pdv_tensor *x, bool are_chained) {
  pdv_tensor *first = pdv_allreduce(r, x, PDV_SUM);
  return pdv_add(r, first, pdv_allreduce(r, are_chained ? first : x, PDV_SUM));
}

TEST_IN_BOTH_MODES(collectives_in_different_branches_meet_or_are_an_error) {
  pdv_scope *s = open_parallel(2);
  DEFINE("apart", two_sums(r, x, false));
  DEFINE("chained", two_sums(r, x, true));
  DEFINE("alone", x);
  pdv_tensor *x = floats(s, "{1|2}");
  EXPECT_TENSOR(branch(s, bools(s, "{1|0}"), "apart", "chained", x), "{7|7}");
  EXPECT_FAILS(s, branch(s, bools(s, "{1|0}"), "apart", "alone", x), PDV_FAILED_PRECONDITION,
               "replica 1", "returned");
}

TEST_IN_BOTH_MODES(branches_capture_the_symbols_of_the_function_around_them) {
  pdv_scope *s = open_parallel(2);
  pdv_scope *outer = pdv_function_begin(rig.context, "outer");
  pdv_tensor *a = pdv_parameter(outer, PDV_FLOAT32);
  pdv_tensor *b = pdv_neg(outer, a);
  DEFINE("plus a", pdv_add(r, x, a));
  DEFINE("plus b", pdv_add(r, x, b));
  pdv_tensor *condition = pdv_parameter(outer, PDV_BOOL);
  EXPECT_OK(pdv_function_end(
      outer, LIST(branch(outer, condition, "plus a", "plus b", floats(outer, "10")))));
  EXPECT_TENSOR(call(s, "outer", LIST(floats(s, "{1|2}"), bools(s, "{1|0}"))), "{11|8}");
  EXPECT_FAILS(s, call(s, "plus a", LIST(floats(s, "1"))), PDV_FAILED_PRECONDITION, "symbol");
}

TEST_IN_BOTH_MODES(replicas_loop_their_own_number_of_times) {
  pdv_scope *s = open_parallel(3);
  pdv_tensor *turns = pdv_variable(s, floats(s, "0"));
  DEFINE("is small", pdv_less(r, x, floats(r, "10")));
  DEFINE("double", (pdv_assign_add(r, turns, floats(r, "1")), times(r, x, 2)));
  EXPECT_TENSOR(loop(s, "is small", "double", floats(s, "{1|6|11}")), "{16|12|11}");
  EXPECT_TENSOR(pdv_read(s, turns), "{4|1|0}");
}

TEST(the_inputs_that_the_body_does_not_replace_stay) {
  pdv_scope *s = open_cpus(1);
  const char *names[] = {"is below", "grow"};
  for (int i = 0; i < 2; i++) {
    pdv_scope *r = pdv_function_begin(rig.context, names[i]);
    pdv_tensor *x = pdv_parameter(r, PDV_FLOAT32);
    pdv_tensor *limit = pdv_parameter(r, PDV_FLOAT32);
    EXPECT_OK(pdv_function_end(r, LIST(i ? pdv_add(r, x, floats(r, "1")) : pdv_less(r, x, limit))));
  }
  pdv_tensor *result = NULL;
  pdv_while(s, names[0], names[1], LIST(floats(s, "0"), floats(s, "5000")), &result, 1);
  EXPECT_TENSOR(result, "5000");
}

TEST_IN_BOTH_MODES(an_endless_loop_ends_at_the_deadline) {
  pdv_scope *s = open_parallel(2);
  DEFINE("always", bools(r, "1"));
  DEFINE("same", x);
  pdv_tensor *x = floats(s, "1");
  EXPECT_FAILS(s, (pdv_scope_set_deadline(s, 0.02), loop(s, "always", "same", x)),
               PDV_DEADLINE_EXCEEDED);
}

TEST_IN_BOTH_MODES(another_replicas_failure_ends_an_endless_loop) {
  pdv_scope *s = open_parallel(2);
  DEFINE("always", bools(r, "1"));
  DEFINE("fail", fail_on(r, x, REPLICA(1)));
  EXPECT_FAILS(s, loop(s, "always", "fail", floats(s, "1")), PDV_DATA_LOSS, "replica 1");
}

TEST_IN_BOTH_MODES(a_function_recurses_to_a_limit) {
  pdv_scope *s = open_parallel(2);
  DEFINE("one", floats(r, "1"));
  DEFINE("factorial", branch(r, pdv_equal(r, x, floats(r, "0")), "one", "descend", x));
  EXPECT_FAILS(s, call(s, "factorial", LIST(floats(s, "1"))), PDV_NOT_FOUND, "\"descend\"");
  DEFINE("descend", pdv_mul(r, x, call(r, "factorial", LIST(pdv_sub(r, x, floats(r, "1"))))));
  EXPECT_FAILS(s, call(s, "factorial", LIST(floats(s, "{3|-1}"))), PDV_RESOURCE_EXHAUSTED,
               "replica 1", "nested more than 128 deep", "\"factorial\"");
  EXPECT_TENSOR(call(s, "factorial", LIST(floats(s, "{3|5}"))), "{6|120}");
}

TEST_IN_BOTH_MODES(functions_and_conditions_that_do_not_fit_are_refused) {
  pdv_scope *s = open_parallel(2);
  DEFINE("same", x);
  DEFINE("whole", pdv_cast(r, x, PDV_INT32));
  DEFINE("always", bools(r, "1"));
  pdv_tensor *x = floats(s, "1");
  EXPECT_FAILS(s, branch(s, x, "same", "same", x), PDV_INVALID_ARGUMENT, "must be bool");
  EXPECT_FAILS(s, branch(s, bools(s, "{1|[1, 1]}"), "same", "same", x), PDV_INVALID_ARGUMENT,
               "replica 1", "one element", "[2]");
  EXPECT_FAILS(s, branch(s, bools(s, "1"), "same", "whole", x), PDV_INVALID_ARGUMENT,
               "result 0 of \"whole\" is int32");
  EXPECT_FAILS(s, branch(s, bools(s, "1"), "same", "absent", x), PDV_NOT_FOUND, "\"absent\"");
  EXPECT_FAILS(s, loop(s, "same", "same", x), PDV_INVALID_ARGUMENT, "must return one bool");
  EXPECT_FAILS(s, loop(s, "always", "whole", x), PDV_INVALID_ARGUMENT, "must be float32");
  pdv_scope *r = pdv_function_begin(rig.context, "pair");
  pdv_tensor *pair[2];
  pair[0] = pair[1] = pdv_parameter(r, PDV_FLOAT32);
  EXPECT_OK(pdv_function_end(r, pair, 2));
  EXPECT_FAILS(s, pdv_while(s, "always", "pair", &x, 1, pair, 2), PDV_INVALID_ARGUMENT,
               "result 1 of \"pair\" has no plain input");
}

static void recover_from_a_branch(pdv_scope *s, void *arg UNUSED) {
  pdv_scope *risky = pdv_scope_nest(s);
  branch(risky, bools(risky, pdv_scope_replica(s) ? "[1, 1]" : "1"), "sum", "sum",
         floats(risky, "1"));
  pdv_error_release(pdv_scope_close(risky));
  pdv_allreduce(s, floats(s, "100"), PDV_SUM);
}

TEST(a_replica_that_cannot_know_which_collectives_it_missed_does_not_go_on) {
  open_parallel(2);
  DEFINE("sum", pdv_allreduce(r, x, PDV_SUM));
  assert_int_equal(EXPECT_ERROR(pdv_parallel_run(rig.parallel, recover_from_a_branch, NULL, NULL),
                                PDV_INVALID_ARGUMENT, "one element"),
                   1);
}

#if PDVI_ADDRESS_SANITIZER || PDVI_THREAD_SANITIZER
enum { SMALLEST_STACK = 1 << 20 };
#else
enum { SMALLEST_STACK = 256 << 10 };
#endif

TEST(runaway_recursion_fits_on_the_smallest_stack) {
  open_context(1);
  pdv_device *small = NULL;
  pdv_parallel_options options = {.size = sizeof options, .stack_bytes = SMALLEST_STACK};
  EXPECT_OK(pdv_parallel_create(rig.context, "cpu:0", &options, &small));
  DEFINE("ping", x);
  DEFINE("pong", call(r, "ping", LIST(call(r, "ping", LIST(pdv_alltoall(r, x, NULL, NULL))))));
  EXPECT_OK(pdv_function_remove(rig.context, "ping"));
  DEFINE("ping", call(r, "pong", &x, 1));
  DEFINE("fails first", call(r, "ping", LIST(fail_on(r, x, EVERY_REPLICA))));
  pdv_scope *s = scope_on(small);
  EXPECT_FAILS(s, call(s, "ping", LIST(floats(s, "[1]"))), PDV_RESOURCE_EXHAUSTED, "nested");
  EXPECT_FAILS(s, call(s, "fails first", LIST(floats(s, "[1]"))), PDV_DATA_LOSS);
}

TEST_IN_BOTH_MODES(a_replica_joins_while_the_others_loop) {
  pdv_scope *s = open_parallel(3);
  DEFINE("has data", pdv_less(r, floats(r, "0"), x));
  pdv_tensor *seen = pdv_variable(s, floats(s, "0"));
  DEFINE("step", (pdv_assign_add(r, seen, pdv_allreduce(r, floats(r, "1"), PDV_SUM)),
                  pdv_sub(r, x, floats(r, "1"))));
  DEFINE("epoch", (loop(r, "has data", "step", x), pdv_join(r)));
  EXPECT_TENSOR(call(s, "epoch", LIST(floats(s, "{1|3|0}"))), "{1|1|1}");
  EXPECT_TENSOR(pdv_read(s, seen), "{2|4|0}");
}
