/* Trains a small network on Fashion-MNIST, data-parallel: every replica holds a copy of the weights
 * and takes a share of each batch; the replicas add up their gradients and all make the same
 * update.
 *
 * The network, in support/mlp.c, is ordinary single-device code. What makes it parallel is all
 * here: the device in main(), and a shard and the mean of the gradients in train_step(). */
#include <math.h>

#include <pardev/pardev.h>

#include "support/check.h"
#include "support/clock.h"
#include "support/dataset.h"
#include "support/devices.h"
#include "support/interrupt.h"
#include "support/job.h"
#include "support/mlp.h"
#include "support/modes.h"
#include "support/progress.h"
#include "support/report.h"
#include "support/saving.h"
#include "support/training_flags.h"

enum { PIXELS, LABELS, LEARNING_RATE, STEP, STEP_INPUTS };
enum { DEFAULT_EPOCHS = 12, DEFAULT_BATCH = 128, TEST_BATCH = 500 };

#define FIRST_LEARNING_RATE 1.5e-3
#define LAST_LEARNING_RATE 1e-5

typedef struct options {
  training_options shared;
  const char *data;
  int64_t epochs; /* 0 if the run did not choose */
  int64_t batch;
} options;

typedef struct trainer {
  pdv_device *host;
  pdv_device *parallel;
  mlp model;
  pdv_tensor *loss;                /* a variable: the last global batch's mean */
  int64_t step;                    /* counts from 1 */
  pdv_tensor *inputs[STEP_INPUTS]; /* of the step in hand, on the host */
} trainer;

/* One step, for every mode of support/modes.c. Given a scope on the parallel device, each op fans
 * out to all replicas. Given one replica's scope, each op takes that replica's part of its inputs.
 * Given a function's, each is recorded. No op needs a check: after a failure the rest are skipped,
 * and whoever closes the scope gets the error. */
static void train_step(pdv_scope *s, void *arg) {
  const trainer *t = arg;
  pdv_tensor *images = mlp_images(s, pdv_shard(s, t->inputs[PIXELS]));
  pdv_tensor *labels = pdv_shard(s, t->inputs[LABELS]);

  pdv_watch(s, t->model.parameters, MLP_PARAMETERS);
  pdv_tensor *losses = mlp_losses(s, &t->model, images, labels);

  /* The mean is over the whole batch, even where shards differ in size or are empty. Each replica
   * gets the same bits, so their weights never drift apart. */
  pdv_tensor *gradients[MLP_PARAMETERS];
  pdv_tensor *loss = pdv_mean_gradients(s, losses, t->model.parameters, MLP_PARAMETERS, gradients);

  pdv_tensor *learning_rate = pdv_replicate(s, t->inputs[LEARNING_RATE]);
  trainable_update(s, &t->model, gradients, learning_rate, pdv_replicate(s, t->inputs[STEP]));
  pdv_assign(s, t->loss, loss);
}

/* Falls in a straight line over `decay_steps`, and then stays. */
static double learning_rate_at(int64_t step, int64_t decay_steps) {
  double left = fmax(0, 1 - (double)step / (double)decay_steps);
  return LAST_LEARNING_RATE + (FIRST_LEARNING_RATE - LAST_LEARNING_RATE) * left;
}

static void train(trainer *t, step_runner *runner, dataset *set, const options *o) {
  int64_t epoch_steps = dataset_batch_count(set, o->batch);
  int64_t decay_steps = epoch_steps * (o->epochs ? o->epochs : DEFAULT_EPOCHS);
  int64_t steps = o->shared.steps == NOT_GIVEN ? decay_steps : o->shared.steps;
  if (o->epochs && steps > decay_steps) steps = decay_steps;

  progress bar = progress_start(steps, epoch_steps);
  for (int64_t done = t->step; done < steps && !interrupt_stops_at(done); done = t->step) {
    if (done % epoch_steps == 0 || runner->steps_made == 0)
      dataset_shuffle(set, (uint64_t)o->shared.seed, done / epoch_steps);
    pdv_scope *host = pdv_scope_open(t->host);
    examples batch = dataset_batch(host, set, o->batch, done % epoch_steps);
    t->step++;
    t->inputs[PIXELS] = batch.pixels;
    t->inputs[LABELS] = batch.labels;
    t->inputs[LEARNING_RATE] = pdv_scalar(host, PDV_FLOAT32, learning_rate_at(done, decay_steps));
    t->inputs[STEP] = pdv_scalar(host, PDV_INT64, (double)t->step);
    runner_step(runner);
    check(pdv_scope_close(host));
    if (job_is_leader() && progress_is_due(&bar, t->step))
      progress_show(&bar, t->step, mirrored_value(t->parallel, t->loss));
  }
}

static double accuracy_on(const trainer *t, const dataset *set) {
  double correct = 0;
  for (int64_t index = 0; index < dataset_batch_count(set, TEST_BATCH); index++) {
    pdv_scope *s = pdv_scope_open(t->host);
    examples batch = dataset_batch(s, set, TEST_BATCH, index);
    pdv_scope_set_device(s, t->parallel);
    pdv_tensor *guesses = mlp_predict(s, &t->model, mlp_images(s, pdv_shard(s, batch.pixels)));
    pdv_tensor *labels = pdv_cast(s, pdv_shard(s, batch.labels), PDV_INT64);
    pdv_tensor *hits = pdv_sum_all(s, pdv_cast(s, pdv_equal(s, guesses, labels), PDV_INT64));
    correct += mirrored_value(t->parallel, pdv_allreduce(s, hits, PDV_SUM));
    check(pdv_scope_close(s));
  }
  return correct / (double)set->all.count;
}

static options start(int argc, char **argv) {
  options o = {.data = DATASET_FOLDER, .epochs = NOT_GIVEN, .batch = NOT_GIVEN};
  const flag flags[] = {
      {"--data", "DIR", "the four IDX files (default " DATASET_FOLDER ")", .text = &o.data},
      {"--batch", "N", "rows a step, over all replicas (default 128)", .number = &o.batch, .min = 1,
       .max = INT32_MAX},
      {"--epochs", "N", "passes over the data (default 12)", .number = &o.epochs, .min = 1,
       .max = INT32_MAX},
      {0},
  };
  o.shared = training_start(argc, argv, "train_mlp [FLAG...]", flags, NULL);
  return o;
}

int main(int argc, char **argv) {
  options o = start(argc, argv);
  training_options *shared = &o.shared;
  trainer t = {.step = NOT_GIVEN};

  /* The context owns the devices and their threads. The parallel device stands for several. */
  pdv_context *context = create_context(shared->cpus);
  load_plugins(context, &shared->plugins);
  connect_workers(context);
  const char *devices = shared->devices ? shared->devices : two_or_more_cpus(context, "CPU:*");
  check(pdv_context_find_device(context, "CPU:0", &t.host));
  check(job_parallel_create(context, devices, &t.parallel));

  /* A scope owns what is made in it; this one holds what lasts for the whole run. The data stays
   * on the host. */
  pdv_scope *s = pdv_scope_open(t.host);
  dataset train_set = dataset_load(s, o.data, "train");
  dataset test_set = dataset_load(s, o.data, "t10k");
  require_same("the size of the training set", train_set.all.count);
  require_same("the size of the test set", test_set.all.count);

  /* The order of the data and the learning rates follow from these. */
  const saved_number numbers[] = {
      {"step", &t.step, 0, INT64_MAX, NULL},
      {"seed", &shared->seed, 0, INT64_MAX, "--seed"},
      {"batch", &o.batch, 1, INT32_MAX, "--batch"},
      {"rows", &train_set.all.count, 1, INT64_MAX, "a training set of size"},
      {"epochs", &o.epochs, 0, INT32_MAX, NULL},
      {0},
  };
  if (shared->resume) restore_numbers(shared->resume, numbers);
  default_to(&t.step, 0);
  default_to(&shared->seed, 0);
  default_to(&o.batch, DEFAULT_BATCH);
  default_to(&o.epochs, 0);

  /* What is made on the parallel device is mirrored: one copy a replica. */
  pdv_scope_set_device(s, t.parallel);
  t.model = mlp_create(s, (uint64_t)shared->seed);
  t.loss = pdv_variable(s, pdv_scalar(s, PDV_FLOAT32, NAN));
  check(pdv_scope_error(s));
  if (shared->resume) restore_variables(s, shared->resume, &t.model, t.loss);
  step_runner runner = {t.parallel, shared->mode, train_step,
                        &t,         t.inputs,     .input_count = STEP_INPUTS};
  runner_open(&runner, context, (pdv_dtype[]){PDV_UINT8, PDV_UINT8, PDV_FLOAT32, PDV_INT64});
  if (shared->save) interrupt_defer();

  pdv_trace *trace = NULL;
  if (shared->trace) check(pdv_trace_start(context, NULL, &trace));
  double start_time = clock_seconds();
  train(&t, &runner, &train_set, &o);
  double loss = mirrored_value(t.parallel, t.loss); /* which waits for the GPUs */
  pdv_trace_stop(trace);
  double seconds = clock_seconds() - start_time;
  if (shared->save) save_training(s, shared->save, &t.model, t.loss, numbers);
  const score scores[] = {{"test_accuracy", "test accuracy", accuracy_on(&t, &test_set), true},
                          {0}};
  report_outcome(&(outcome){&runner, &t.model, t.step, seconds, loss, scores}, shared->json);
  if (trace) report_trace(trace, shared->trace);

  pdv_trace_free(trace);
  dataset_free(&test_set);
  dataset_free(&train_set);
  check(pdv_scope_close(s));
  runner_close(&runner);
  check(pdv_context_close(context));
  return training_end();
}
