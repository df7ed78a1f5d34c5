/* Saving from GPUs, and loading onto them. */
#include "cuda/gpus.h"
#include "io/files.h"

/* A replica's half passes through the buffer in more than one piece. */
enum { COUNT = 600000 };

static float doubled[COUNT];

static void load_share(pdv_scope *s, void *file) {
  const float *wanted = doubled + pdv_scope_replica(s) * COUNT / 2;
  if (!has_bytes(LOAD_WITH(s, file, NULL, .shard = true), wanted, sizeof doubled / 2))
    pdv_scope_fail(s, pdv_error_new(PDV_INTERNAL, "the share is wrong"));
}

TEST_IN_BOTH_MODES(a_queued_result_is_saved_and_comes_back_in_shares) {
  pdv_scope *parallel = open_parallel_gpus(2);
  pdv_scope *s = scope_on(gpu(1));
  for (int i = 0; i < COUNT; i++) doubled[i] = (float)(2 * i);
  pdv_tensor *ramp = pdv_arange(sync_scope_on(cpu(0)), PDV_FLOAT32, 0, 2 * COUNT, 2);
  EXPECT_OK(pdv_save_npy(path_of("file"), pdv_copy(s, ramp, gpu(1)), NULL));

  pdv_file *file = open_file(path_of("file"));
  EXPECT_OK(pdv_parallel_run(rig.parallel, load_share, file, NULL));
  pdv_tensor *shares = LOAD_WITH(parallel, file, NULL, .shard = true, .map = true);
  assert_true(has_bytes(pdv_unpack(parallel, shares, 1), doubled + COUNT / 2, sizeof doubled / 2));
}

TEST(a_gpu_takes_a_big_endian_array_in_fortran_order) {
  pdv_scope *s = open_gpus(1);
  const char *dict = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3)}";
  pdv_file *file = open_file(write_npy(dict, "\0\1\0\4\0\2\0\5\0\3\0\6", 12));
  EXPECT_TENSOR(pdv_load(s, file, NULL, NULL), "[[1, 2, 3], [4, 5, 6]]");
}

TEST_IN_BOTH_MODES(a_checkpoint_has_the_queued_updates_and_moves_between_gpus_and_cpus) {
  pdv_scope *s = open_parallel_gpus(2);
  pdv_tensor *weight = pdv_variable(s, floats(s, "[1, 2]"));
  pdv_assign_add(s, weight, pdv_allreduce(s, floats(s, "{[1, 1]|[2, 2]}"), PDV_SUM));
  pdv_checkpoint saved = {
      .size = sizeof saved, .names = (const char *[]){"weight"}, .variables = &weight, .count = 1};
  EXPECT_OK(pdv_checkpoint_save(s, path_of("file"), &saved));

  pdv_scope *mixed = scope_on(parallel_over("gpu:1,cpu:0,gpu:0"));
  weight = pdv_variable(mixed, floats(mixed, "[0, 0]"));
  EXPECT_OK(pdv_checkpoint_restore(mixed, open_file(path_of("file")), &saved));
  EXPECT_TENSOR(pdv_read(mixed, weight), "{[4, 5]|[4, 5]|[4, 5]}");
}
