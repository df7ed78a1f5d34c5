/* The fault device, the recording device and the drift finder on GPUs. */
#include <pardev/drift.h>
#include <pardev/testing.h>

#include "cuda/gpus.h"

TEST_IN_BOTH_MODES(one_ulp_in_an_update_is_found_and_traced_to_it) {
  open_parallel_gpus(3);
  pdv_device *faulty = faults_over(rig.parallel);
  pdv_device *recording = recording_over(faulty);
  pdv_scope *s = scope_on(recording);
  ADD_FAULT(faulty, PDV_FAULT_CORRUPT, .op = "assign_add", .nth = 2, .replicas = REPLICA(2),
            .element = 17);
  pdv_tensor *w = pdv_variable(s, long_vector(s, 1));
  pdv_tensor *sum = pdv_allreduce(s, pdv_read(s, w), PDV_SUM);
  pdv_assign_add(s, w, sum);
  pdv_assert_mirrored(s, &w, 1);
  pdv_assign_add(s, w, sum);
  EXPECT_OK(pdv_context_wait(rig.context, NULL));
  EXPECT_FAILS(s, pdv_assert_mirrored(s, &w, 1), PDV_DATA_LOSS,
               "element [17] of float32[100] is 7.0000005 on replica 2, but 7 on replica 0");
  EXPECT_ERROR(pdv_drift_among_replicas(recording, NULL), PDV_DATA_LOSS, "assign_add on GPU:2",
               "equal inputs", "[17]");
}

TEST(copies_between_gpus_and_allocations_are_struck) {
  pdv_scope *first = open_gpus(2);
  pdv_device *faulty = faults_over(gpu(1));
  pdv_scope *s = scope_on(faulty);
  pdv_tensor *x = pdv_neg(first, floats(first, "[1, 2]"));
  ADD_FAULT(faulty, PDV_FAULT_CORRUPT, PDV_FAULT_COPY, .element = 1, .bits = 1U << 31);
  ADD_FAULT(faulty, PDV_FAULT_CORRUPT, PDV_FAULT_ALLOCATION, .repeats = true);
  EXPECT_TENSOR(pdv_neg(s, x), "{[1, -2]}");
  EXPECT_TENSOR(x, "[-1, -2]");
  ADD_FAULT(faulty, .site = PDV_FAULT_ALLOCATION, .nth = 2);
  EXPECT_FAILS(s, pdv_neg(s, x), PDV_RESOURCE_EXHAUSTED, "neg on GPU:1", "allocation 2");
}

TEST(a_recording_that_reads_a_result_does_not_swallow_its_alarm) {
  open_gpus(1);
  pdv_scope *s = scope_on(recording_over(gpu(0)));
  EXPECT_FAILS(s, pdv_div(s, typed(s, PDV_INT32, "1"), typed(s, PDV_INT32, "0")),
               PDV_INVALID_ARGUMENT, "by zero");
}

static void do_nothing(pdv_scope *s UNUSED, void *arg UNUSED) {}

TEST(the_explorer_refuses_a_gpu) {
  pdv_test_options options = {sizeof options, .replicas = {1}, .devices = "gpu:0", .schedules = 1};
  EXPECT_ERROR(pdv_test_run(do_nothing, NULL, &options), PDV_INVALID_ARGUMENT, "queues of GPU:0");
}
