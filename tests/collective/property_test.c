/* Every collective against the serial model, bit for bit, in every form and on every layout. */
#include <fenv.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "collective/trials.h"
#include "support/mock_device.h"

static pdv_device *first_cpus(int count) {
  char spec[32];
  snprintf(spec, sizeof spec, "cpu:0-%d", count - 1);
  return parallel_over(spec);
}

TEST(one_to_seventeen_replicas_match_the_model) {
  open_context(17);
  for (int replicas = 1; replicas <= 17; replicas++) {
    pdv_device *device = first_cpus(replicas);
    check_seeds(device, run_on, in_one_form, replicas <= 4 ? 150 : 21);
    EXPECT_OK(pdv_device_remove(device));
  }
}

TEST(every_dtype_takes_every_reduction) {
  open_parallel(3);
  for (pdv_dtype dtype = PDV_INT8; dtype <= PDV_FLOAT64; dtype++) {
    for (int i = 0; i < (dtype < PDV_FLOAT16 ? 10 : 12); i++) {
      trial t = plain_trial(3, (pdv_collective){.reduction = i / 2}, dtype, i % 4 ? 300 : 20);
      t.seed += i + dtype;
      t.has_oddities = i % 2;
      check_trial(rig.parallel, run_on, in_one_form, t);
    }
  }
}

TEST(every_form_gives_the_same_bits) {
  open_context(9);
  check_all_ways(first_cpus(1));
  check_all_ways(first_cpus(2));
  check_all_ways(first_cpus(5));
  check_all_ways(first_cpus(9));
}

TEST(a_plain_device_is_a_group_of_one) { check_op_by_op(open_cpus(1), 60); }

TEST(nested_devices_give_the_bits_of_flat_ones) {
  open_context(5);
  parallel_over("cpu:0-1");
  parallel_over("cpu:2-3");
  check_all_ways(parallel_over("PARALLEL:0,PARALLEL:1"));
  check_all_ways(parallel_over("cpu:4,PARALLEL:0,PARALLEL:1"));
  check_all_ways(parallel_over("PARALLEL:0,PARALLEL:0"));
}

TEST(memory_that_the_host_may_not_touch_takes_part) {
  open_context(2);
  for (int i = 0; i < 3; i++) add_mock("MOCK");
  check_all_ways(parallel_over("MOCK:*"));
  check_all_ways(parallel_over("cpu:0,MOCK:0"));
  check_all_ways(parallel_over("MOCK:1,cpu:1,MOCK:1,cpu:0"));
}

TEST(wrapping_devices_change_no_bit) {
  open_context(3);
  logger_over(cpu(0));
  rerunner_over(cpu(1));
  check_all_ways(parallel_over("LOG:0,RERUN:0,cpu:2"));
  pdv_device *faulty = faults_over(parallel_over("cpu:*"));
  ADD_FAULT(faulty, PDV_FAULT_DELAY, .seconds = 1e-5, .replicas = REPLICA(1), .repeats = true);
  check_all_ways(faulty);
  assert_true(pdv_fault_strikes(faulty) > 0);
}

static void as_op_and_in_place(pdv_scope *s, int r) {
  require_trial(s, &current, r, AS_OP);
  require_trial(s, &current, r, current.how.reduction == PDV_SUM ? IN_PLACE : AS_NAMED_BUFFERS);
}

/* A share of each is longer than a device's chunk of 256 KiB; Adasum's has over 64 blocks. */
TEST(long_tensors_match_the_model) {
  open_context(3);
  add_mock("MOCK");
  pdv_device *devices[] = {first_cpus(3), parallel_over("MOCK:0,MOCK:0")};
  static const struct {
    pdv_collective how;
    pdv_dtype dtype;
    int64_t rows;
  } calls[] = {{{.reduction = PDV_SUM}, PDV_FLOAT64, 66001},
               {{.reduction = PDV_MEAN}, PDV_INT8, 33001},
               {{.reduction = PDV_ADASUM}, PDV_FLOAT64, 66001},
               {{.kind = PDV_REDUCESCATTER, .reduction = PDV_ADASUM}, PDV_FLOAT16, 33301},
               {{.kind = PDV_BROADCAST, .root = 1}, PDV_INT64, 32769},
               {{.kind = PDV_ALLGATHER}, PDV_INT64, 32769},
               {{.kind = PDV_ALLTOALL}, PDV_INT64, 66001}};
  for (int d = 0; d < COUNT_OF(devices); d++)
    for (int i = 0; i < COUNT_OF(calls); i++)
      check_trial(devices[d], run_on, as_op_and_in_place,
                  plain_trial(3 - d, calls[i].how, calls[i].dtype, calls[i].rows));
}

static void in_a_form_of_its_own(pdv_scope *s, int r) {
  static const form blocking[] = {AS_OP, AS_BUFFERS, IN_PLACE};
  static const form named[] = {AS_NAMED_TENSORS, AS_NAMED_BUFFERS};
  uint64_t state = current.seed * 100 + r;
  nap((double)draw(&state, 3) * 4e-4);
  require_trial(s, &current, r, blocking[draw(&state, 3)]);
  nap((double)draw(&state, 3) * 4e-4);
  require_trial(s, &current, r, named[draw(&state, 2)]);
}

TEST(neither_delays_nor_a_mix_of_forms_change_a_bit) {
  open_context(3);
  add_mock("MOCK");
  check_seeds(parallel_over("cpu:*"), run_on, in_a_form_of_its_own, 40);
  check_seeds(parallel_over("cpu:*,MOCK:0"), run_on, in_a_form_of_its_own, 40);
}

static void in_an_odd_float_mode(pdv_scope *s, int r) {
  static const int modes[] = {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
  fenv_t saved;
  fegetenv(&saved);
  fesetround(modes[r]);
#ifdef __x86_64__
  enum { FLUSH_TO_ZERO = 0x8040, CONTROL_BITS = 0xFFC0 };
  _mm_setcsr(_mm_getcsr() | FLUSH_TO_ZERO);
  unsigned before = _mm_getcsr() & CONTROL_BITS;
  in_every_form(s, r);
  REQUIRE((_mm_getcsr() & CONTROL_BITS) == before);
#else
  in_every_form(s, r);
#endif
  REQUIRE(fegetround() == modes[r]);
  fesetenv(&saved);
}

TEST(the_callers_float_mode_changes_no_bit_and_is_kept) {
  open_parallel(3);
  check_seeds(rig.parallel, attach_to, in_an_odd_float_mode, 40);
  trial denormals = plain_trial(3, (pdv_collective){.reduction = PDV_MEAN}, PDV_FLOAT32, 101);
  denormals.has_oddities = true;
  check_trial(rig.parallel, run_on, in_an_odd_float_mode, denormals);
}

static void reduce_windows(pdv_scope *s, int r) {
  static const int lengths[] = {1, 7, 8, 27, 54, 55, 64, 65, 109, 1025, 2000};
  size_t size = pdv_dtype_size(current.dtype);
  double out[2000];
  for (int i = 0; i < COUNT_OF(lengths); i++) {
    size_t offset = (size_t)(current.rows - lengths[i]) * size;
    REQUIRE_OK(pdv_allreduce_buffer(s, current.parts[r].in + offset, out, lengths[i], current.dtype,
                                    current.how.reduction));
    REQUIRE(memcmp(out, current.parts[r].wanted + offset, lengths[i] * size) == 0);
  }
}

TEST(an_elements_result_does_not_depend_on_its_tensors_size) {
  open_parallel(5);
  for (pdv_dtype dtype = PDV_FLOAT16; dtype <= PDV_FLOAT64; dtype++) {
    for (pdv_reduction reduction = PDV_SUM; reduction <= PDV_PROD; reduction++) {
      trial t = plain_trial(5, (pdv_collective){.reduction = reduction}, dtype, 2000);
      t.has_oddities = true;
      check_trial(rig.parallel, run_on, reduce_windows, t);
    }
  }
}
