/* Forward, backward, allreduce and Adam for train_mlp's model, as a function. Every step takes the
 * same batch, which is on the replicas already. */
#include <unistd.h>

#include <pardev/drift.h>

#include "support/check.h"
#include "support/dataset.h"
#include "support/mlp.h"
#include "workload.h"

enum { GLOBAL_BATCH = 128 };

typedef struct stepper {
  pdv_device *parallel;
  mlp model;
} stepper;

static void record_step(pdv_context *context, const mlp *model, pdv_tensor *images,
                        pdv_tensor *labels, pdv_tensor *step, bool checks_drift) {
  pdv_scope *s = pdv_function_begin(context, "step");
  pdv_tensor *gradients[MLP_PARAMETERS];
  pdv_watch(s, model->parameters, MLP_PARAMETERS);
  pdv_mean_gradients(s, mlp_losses(s, model, images, labels), model->parameters, MLP_PARAMETERS,
                     gradients);
  pdv_assign_add(s, step, pdv_scalar(s, PDV_INT64, 1));
  trainable_update(s, model, gradients, pdv_scalar(s, PDV_FLOAT32, 1e-3), step);
  if (checks_drift) pdv_assert_mirrored(s, model->parameters, MLP_PARAMETERS);
  check(pdv_function_end(s, NULL, 0));
}

static void step_loop(void *arg, int64_t iterations) {
  const stepper *t = arg;
  pdv_scope *s = pdv_scope_open(t->parallel);
  for (int64_t i = 0; i < iterations; i++) pdv_invoke(s, "step", NULL, 0, NULL, 0);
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

static double time_steps(bench *b, bool checks_drift) {
  pdv_scope *s = b->scope;
  pdv_device *host = NULL;
  check(pdv_context_find_device(b->context, "CPU:0", &host));
  pdv_scope_set_device(s, host);
  examples batch = first_batch(b);

  pdv_scope_set_device(s, b->parallel);
  stepper t = {b->parallel, mlp_create(s, 0)};
  pdv_tensor *images = mlp_images(s, pdv_shard(s, batch.pixels));
  pdv_tensor *labels = pdv_shard(s, batch.labels);
  pdv_tensor *step = pdv_variable(s, pdv_scalar(s, PDV_INT64, 0));
  check(pdv_scope_error(s));
  record_step(b->context, &t.model, images, labels, step, checks_drift);
  return median_us(step_loop, &t);
}

double train_step(bench *b) { return time_steps(b, false); }

double checked_train_step(bench *b) { return time_steps(b, true); }
