/* Forward, backward, allreduce and Adam for train_mlp's model, in run mode. Every step takes the
 * same batch, which is on the replicas already. */
#include <unistd.h>

#include "support/check.h"
#include "support/dataset.h"
#include "support/mlp.h"
#include "workload.h"

enum { GLOBAL_BATCH = 128 };

typedef struct stepper {
  pdv_device *parallel;
  mlp model;
  pdv_tensor *images;
  pdv_tensor *labels;
  pdv_tensor *scale;
  pdv_tensor *learning_rate;
  int64_t step;
} stepper;

static void step_on_replica(pdv_scope *s, void *arg) {
  const stepper *t = arg;
  pdv_tensor *own[MLP_RESULTS];
  pdv_tensor *sums[MLP_RESULTS];
  mlp_gradients(s, &t->model, t->images, t->labels, t->scale, own);
  pdv_collect(s, &(pdv_collective){.size = sizeof(pdv_collective)}, own, MLP_RESULTS, sums);
  pdv_tensor *step = pdv_scalar(s, PDV_INT64, (double)t->step);
  for (int i = 0; i < MLP_PARAMETERS; i++)
    mlp_update(s, &t->model, i, sums[i], t->learning_rate, step);
}

static void step_loop(void *arg, int64_t iterations) {
  stepper *t = arg;
  for (int64_t i = 0; i < iterations; i++) {
    t->step++;
    check(pdv_parallel_run(t->parallel, step_on_replica, t, NULL));
  }
  pdv_scope *s = pdv_scope_open(t->parallel);
  read_last(s, t->model.parameters[MLP_PARAMETERS - 1]);
  check(pdv_scope_close(s));
}

static pdv_tensor *random_bytes(pdv_scope *s, int rank, const int64_t *dims, int limit) {
  pdv_tensor *counter = pdv_scalar(s, PDV_INT64, rank);
  pdv_tensor *unit = pdv_random_uniform(s, PDV_FLOAT32, rank, dims, 0, counter, false);
  return pdv_cast(s, pdv_mul(s, unit, pdv_scalar(s, PDV_FLOAT32, limit)), PDV_UINT8);
}

static examples first_batch(bench *b) {
  pdv_scope *s = b->scope;
  if (!b->data_folder && access(DATASET_FOLDER, F_OK) != 0) {
    b->data_used = "synthetic";
    const int64_t dims[] = {GLOBAL_BATCH, IMAGE_PIXELS};
    return (examples){GLOBAL_BATCH, random_bytes(s, 2, dims, UINT8_MAX + 1),
                      random_bytes(s, 1, dims, CLASS_COUNT)};
  }
  b->data_used = "real";
  dataset set = dataset_load(s, b->data_folder ? b->data_folder : DATASET_FOLDER, "train");
  examples batch = dataset_batch(s, &set, GLOBAL_BATCH, 0);
  dataset_free(&set);
  return batch;
}

double train_step(bench *b) {
  pdv_scope *s = b->scope;
  pdv_device *host = NULL;
  check(pdv_context_find_device(b->context, "CPU:0", &host));
  pdv_scope_set_device(s, host);
  examples batch = first_batch(b);

  pdv_scope_set_device(s, b->parallel);
  stepper t = {
      .parallel = b->parallel,
      .model = mlp_create(s, 0),
      .images = mlp_images(s, pdv_shard(s, batch.pixels)),
      .labels = pdv_shard(s, batch.labels),
      .scale = pdv_scalar(s, PDV_FLOAT32, 1 / (double)batch.count),
      .learning_rate = pdv_scalar(s, PDV_FLOAT32, 1e-3),
  };
  check(pdv_scope_error(s));
  return median_us(step_loop, &t);
}
