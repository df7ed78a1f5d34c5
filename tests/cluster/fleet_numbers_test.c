/* What is built on a parallel device must count and number the replicas of every process. */
#include <pardev/testing.h>

#include "cluster/fleets.h"
#include "support/scratch.h"

static pdv_tensor *on_host(pdv_scope *s, int64_t count, const float *values) {
  pdv_device *device = pdv_scope_device(s);
  pdv_scope_set_placement(s, "CPU:0");
  pdv_tensor *x = pdv_constant(s, PDV_FLOAT32, 1, &count, values);
  pdv_scope_set_device(s, device);
  return x;
}

static void differentiate(process *p) {
  pdv_scope *s = pdv_scope_open(p->device);
  pdv_tensor *rows = on_host(s, 4, (float[]){1, 2, 3, 6});
  pdv_tensor *plain = on_host(s, 1, (float[]){5});
  pdv_tensor *xs[] = {plain, rows};
  pdv_tensor *gradients[2];
  pdv_watch(s, xs, 2);
  pdv_tensor *shard = pdv_shard(s, rows);
  pdv_gradients(s, pdv_mul(s, pdv_replicate(s, plain), shard), xs, 2, gradients);
  REQUIRE_TENSOR(gradients[0], "[12]");
  REQUIRE_TENSOR(gradients[1], "[5, 5, 5, 5]");

  xs[1] = pdv_variable(s, pdv_replicate(s, plain));
  pdv_watch(s, xs, 2);
  pdv_tensor *losses = pdv_mul(s, pdv_add(s, pdv_replicate(s, plain), xs[1]), shard);
  pdv_tensor *mean = pdv_mean_gradients(s, losses, xs, 2, gradients);
  REQUIRE_TENSOR(pdv_unpack(s, mean, 0), "30");
  REQUIRE_TENSOR(gradients[0], "[3]");
  REQUIRE_TENSOR(pdv_unpack(s, gradients[1], 0), "[3]");
  REQUIRE_OK(pdv_scope_close(s));
}

TEST(a_plain_tensor_gets_the_gradients_of_every_process) {
  in_processes("000", differentiate);
  in_processes("011", differentiate);
  in_processes("01", differentiate);
}

static const char *path;
static pdv_file *file;

static void require_share(pdv_tensor *share, int r) {
  REQUIRE_TENSOR(share, PICK(r, "[0, 1]", "[2]", "[3]"));
}

static pdv_tensor *load_share(pdv_scope *s) {
  return pdv_load(s, file, NULL, &(pdv_load_options){sizeof(pdv_load_options), .shard = true});
}

static void load_on_replica(pdv_scope *s, int r) { require_share(load_share(s), r); }

static void load_shares(process *p) {
  pdv_scope *s = pdv_scope_open(p->device);
  require_share(pdv_unpack(s, load_share(s), 0), pdv_device_first_replica(p->device));
  REQUIRE_OK(pdv_scope_close(s));
  REQUIRE_OK(run_in(p, load_on_replica));
}

static void save_rows(process *p) {
  pdv_scope *s = pdv_scope_open(p->device);
  REQUIRE_OK(pdv_save_npy(path, on_host(s, 4, (float[]){0, 1, 2, 3}), NULL));
  REQUIRE_OK(pdv_scope_close(s));
}

TEST(a_loaded_share_is_that_of_the_replicas_number_in_the_job) {
  path = path_of("rows.npy");
  in_processes("0", save_rows);
  EXPECT_OK(pdv_file_open(path, &file));
  in_processes("011", load_shares);
  in_processes("012", load_shares);
  pdv_file_close(file);
}

PROCESS_TEST(a_check_names_a_replica_by_its_number_in_the_job, "0112") {
  pdv_scope *s = pdv_scope_open(p->device);
  pdv_check_values_at(s, pdv_replica_id(s), (double[]){1}, 1, 0, "id", __FILE__, __LINE__);
  REQUIRE_ERROR(pdv_scope_close(s), PDV_FAILED_PRECONDITION,
                PICK(p->rank, "replica 0: id is 0", "replica 2: id is 2", "replica 3: id is 3"));
}

PROCESS_TEST(drift_in_another_process_is_found, "012") {
  pdv_scope *s = pdv_scope_open(p->device);
  pdv_tensor *x = pdv_scalar(s, PDV_FLOAT32, p->rank == 1);
  pdv_assert_mirrored(s, &x, 1);
  REQUIRE_ERROR(pdv_scope_close(s), PDV_DATA_LOSS, "it is 1 on replica 1, but 0 on replica 0");
}
