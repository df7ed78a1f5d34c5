/* Every collective on GPUs against the serial model that the CPU's are held to, bit for bit. */
#include "collective/trials.h"
#include "cuda/gpus.h"

TEST(every_form_gives_the_models_bits) {
  open_parallel_gpus(3);
  check_all_ways(rig.parallel);
}

TEST(so_does_any_number_of_members) {
  static const int sizes[] = {1, 2, 4, 5, 8, 9, 17};
  open_gpus(17);
  for (int i = 0; i < COUNT_OF(sizes); i++) {
    char spec[32];
    snprintf(spec, sizeof spec, "gpu:0-%d", sizes[i] - 1);
    check_seeds(parallel_over(spec), run_on, in_one_form, sizes[i] <= 5 ? 24 : 6);
  }
}

static void as_op(pdv_scope *s, int r) { require_trial(s, &current, r, AS_OP); }

static void as_op_and_by_name(pdv_scope *s, int r) {
  require_trial(s, &current, r, AS_GROUPED_OP);
  require_trial(s, &current, r, AS_NAMED_TENSORS);
}

/* One more than a kernel takes goes through the host. */
TEST(so_do_the_largest_group_that_kernels_take_and_the_next) {
  open_gpus(3);
  for (int size = 64; size <= 65; size++) {
    char spec[512] = "gpu:0";
    size_t length = strlen(spec);
    for (int i = 1; i < size; i++)
      length += (size_t)snprintf(spec + length, sizeof spec - length, ",gpu:%d", i % 3);
    pdv_device *device = parallel_over(spec);
    check_trial(device, run_on, as_op,
                plain_trial(size, (pdv_collective){.reduction = PDV_MEAN}, PDV_FLOAT32, 67));
    if (size == 64)
      check_trial(device, run_on, as_op,
                  plain_trial(size, (pdv_collective){.reduction = PDV_ADASUM}, PDV_FLOAT16, 5));
  }
}

TEST(every_dtype_takes_every_reduction) {
  open_parallel_gpus(3);
  for (pdv_dtype dtype = PDV_INT8; dtype <= PDV_FLOAT64; dtype++) {
    for (int i = 0; i < (dtype < PDV_FLOAT16 ? 10 : 12); i++) {
      pdv_collective how = {.reduction = i / 2};
      if (how.reduction <= PDV_MEAN && i % 2) how.prescale = 0.3, how.postscale = 7;
      trial t = plain_trial(3, how, dtype, i % 4 ? 200 : 19);
      t.seed += i + dtype;
      t.has_oddities = i % 2;
      check_trial(rig.parallel, run_on, as_op, t);
    }
  }
}

TEST(cpus_and_gpus_mix) {
  open_gpus(2);
  check_all_ways(parallel_over("gpu:0,cpu:0,gpu:1"));
}

TEST(a_device_may_be_listed_twice_or_nested) {
  open_gpus(2);
  check_seeds(parallel_over("gpu:1,gpu:0,gpu:1"), run_on, as_op_and_by_name, 12);
  check_op_by_op(async_scope_on(parallel_over("gpu:0,PARALLEL:0")), 8);
}

/* Vectors with elements left over, shares at odd offsets, and several of Adasum's blocks. */
TEST(long_and_misaligned_shares_match_the_model) {
  static const struct {
    pdv_collective how;
    pdv_dtype dtype;
    int64_t rows;
  } calls[] = {{{.reduction = PDV_SUM}, PDV_FLOAT32, 13003},
               {{.reduction = PDV_MEAN}, PDV_BFLOAT16, 13005},
               {{.kind = PDV_REDUCESCATTER}, PDV_FLOAT16, 12301},
               {{.reduction = PDV_ADASUM}, PDV_FLOAT64, 4099},
               {{.kind = PDV_ALLGATHER}, PDV_INT8, 4099}};
  open_parallel_gpus(3);
  for (int i = 0; i < COUNT_OF(calls); i++)
    check_trial(rig.parallel, run_on, as_op,
                plain_trial(3, calls[i].how, calls[i].dtype, calls[i].rows));
}

/* A GPU that is out of reach is staged a mebibyte at a time. */
TEST(a_share_of_several_stages_matches_the_model) {
  open_parallel_gpus(2);
  check_trial(rig.parallel, run_on, as_op,
              plain_trial(2, (pdv_collective){0}, PDV_FLOAT64, (1 << 18) + 131));
}

TEST(one_gpu_may_be_listed_four_times) {
  open_gpus(1);
  pdv_scope *s = scope_on(parallel_over("gpu:0,gpu:0,gpu:0,gpu:0"));
  EXPECT_TENSOR(pdv_allreduce(s, floats(s, "{1|2|3|4}"), PDV_SUM), "{10|10|10|10}");
}

TEST(gathering_shards_gives_the_rows_back_however_few) {
  pdv_scope *s = open_parallel_gpus(4);
  int32_t rows[20];
  int32_t got[COUNT_OF(rows)];
  for (int i = 0; i < COUNT_OF(rows); i++) rows[i] = i + 1;
  for (int64_t count = 0; count <= COUNT_OF(rows); count++) {
    pdv_tensor *shards = pdv_shard(s, pdv_constant(s, PDV_INT32, 1, &count, rows));
    size_t bytes = (size_t)count * sizeof *rows;
    memset(got, 0, sizeof got);
    EXPECT_OK(pdv_tensor_read(pdv_unpack(s, pdv_allgather(s, shards), 3), got, bytes));
    assert_memory_equal(got, rows, bytes);
  }
}

static int pairs[2];

static void in_pairs(pdv_scope *s, int r) {
  pdv_scope_set_group(s, pairs[r % 2]);
  as_op_and_by_name(s, pdv_scope_rank(s));
}

TEST(subgroups_work_side_by_side) {
  open_parallel_gpus(4);
  pairs[0] = GROUP(0, 2);
  pairs[1] = GROUP(1, 3);
  for (int seed = 0; seed < 16; seed++) {
    trial t = draw_trial(seed, 2, true);
    if (t.how.kind != PDV_BROADCAST) check_trial(rig.parallel, run_on, in_pairs, t);
  }
}

static void pass_round_a_ring(pdv_scope *s, int r) {
  int size = pdv_scope_group_size(s);
  int before = (r + size - 1) % size;
  pdv_tensor *x = pdv_neg(s, long_vector(s, (float)r));
  pdv_send(s, x, (r + 1) % size, "ring");
  pdv_scope_drop(s, x);
  pdv_neg(s, long_vector(s, 99));
  pdv_tensor *received = pdv_recv(s, PDV_FLOAT32, before, "ring");
  REQUIRE(pdv_tensor_device(received) == pdv_scope_device(s));
  REQUIRE(value_of(pdv_neg(s, received)) == before);
}

TEST(messages_arrive_on_the_receivers_device) {
  open_parallel_gpus(3);
  EXPECT_OK(run_on(rig.parallel, pass_round_a_ring));
  EXPECT_OK(run_on(parallel_over("gpu:0,cpu:0,gpu:1,gpu:1"), pass_round_a_ring));
}
