/* Trains a small network on Fashion-MNIST, data-parallel: every replica holds a copy of the weights
 * and takes a share of each batch; the replicas add up their gradients and all make the same
 * update.
 *
 * The network, in support/mlp.c, is ordinary single-device code. What makes it parallel is all
 * here: the device in main(), and a shard and the mean of the gradients in train_step(). */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include <pardev/pardev.h>

#include "support/check.h"
#include "support/clock.h"
#include "support/dataset.h"
#include "support/devices.h"
#include "support/fingerprint.h"
#include "support/flags.h"
#include "support/interrupt.h"
#include "support/job.h"
#include "support/mlp.h"
#include "support/mlp_checkpoint.h"
#include "support/progress.h"
#include "support/workers.h"

enum { MODE_EAGER, MODE_ASYNC, MODE_RUN, MODE_FUNCTION };
enum { PIXELS, LABELS, LEARNING_RATE, STEP, STEP_INPUTS };
enum { NOT_GIVEN = -1, DEFAULT_EPOCHS = 12, DEFAULT_BATCH = 128 };
enum { TEST_BATCH = 500, WARM_UP_STEPS = 3 };

#define FIRST_LEARNING_RATE 1.5e-3
#define LAST_LEARNING_RATE 1e-5

typedef struct options {
  const char *devices;
  const char *data;
  const char *trace;
  const char *save;
  const char *resume;
  int64_t cpus;
  flag_values plugins;
  int64_t epochs;
  int64_t steps;
  int64_t batch;
  int64_t seed;
  int mode;
  bool remote;
  bool cluster;
  bool json;
} options;

typedef struct trainer {
  pdv_device *host;
  pdv_device *parallel;
  pdv_executor *executor; /* in async mode alone */
  mlp model;
  pdv_tensor *loss; /* a variable: the last global batch's mean */

  device_costs warm_costs; /* of the steps after the first few */

  position at;                     /* its step counts from 1 */
  int64_t first_step;              /* where this run began */
  pdv_tensor *inputs[STEP_INPUTS]; /* of the step in hand, on the host */
} trainer;

/* One step, for every mode. Given a scope on the parallel device, each op fans out to all replicas.
 * Given one replica's scope, each op takes that replica's part of its inputs. Given a function's,
 * each is recorded. No op needs a check: after a failure the rest are skipped, and whoever closes
 * the scope gets the error. */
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
  mlp_update(s, &t->model, gradients, learning_rate, pdv_replicate(s, t->inputs[STEP]));
  pdv_assign(s, t->loss, loss);
}

/* What changes from step to step is a parameter. The function captures the model's variables, and
 * knows no shapes, so it serves an epoch's short last batch too. */
static void record_step(pdv_context *context, trainer *t) {
  const pdv_dtype dtypes[STEP_INPUTS] = {PDV_UINT8, PDV_UINT8, PDV_FLOAT32, PDV_INT64};
  pdv_scope *s = pdv_function_begin(context, "train_step");
  for (int i = 0; i < STEP_INPUTS; i++) t->inputs[i] = pdv_parameter(s, dtypes[i]);
  train_step(s, t);
  check(pdv_function_end(s, NULL, 0));
}

static void run_step(trainer *t, int mode) {
  if (mode == MODE_RUN) {
    /* Each replica runs the whole step on its own thread, and they meet only to allreduce. */
    check(pdv_parallel_run(t->parallel, train_step, t, NULL));
    return;
  }
  /* A function is one op. Without an executor each op waits for all replicas; with one it is only
   * queued. */
  pdv_scope *s = pdv_scope_open(t->parallel);
  pdv_scope_set_executor(s, t->executor);
  if (mode == MODE_FUNCTION)
    pdv_invoke(s, "train_step", t->inputs, STEP_INPUTS, NULL, 0);
  else
    train_step(s, t);
  /* Queuing further ahead would work too, but the memory in use would then depend on timing.
   * A flush waits for the replicas' threads, and not for their GPUs. */
  if (t->executor) check(pdv_executor_flush(t->executor, NULL));
  check(pdv_scope_close(s)); /* releases every tensor that the step made */
}

/* A parallel tensor has a value on each replica. Where they are the same, any one will do. */
static double first_value(pdv_scope *s, pdv_tensor *scalar) {
  double value = 0;
  pdv_tensor *part = pdv_unpack(s, pdv_cast(s, scalar, PDV_FLOAT64), 0);
  check(pdv_tensor_read(part, &value, sizeof value));
  return value;
}

static double last_loss(const trainer *t) {
  pdv_scope *s = pdv_scope_open(t->parallel);
  double loss = first_value(s, t->loss);
  check(pdv_scope_close(s));
  return loss;
}

/* Falls in a straight line over `decay_steps`, and then stays. */
static double learning_rate_at(int64_t step, int64_t decay_steps) {
  double left = fmax(0, 1 - (double)step / (double)decay_steps);
  return LAST_LEARNING_RATE + (FIRST_LEARNING_RATE - LAST_LEARNING_RATE) * left;
}

static void train(trainer *t, dataset *set, const options *o) {
  position *at = &t->at;
  int64_t epoch_steps = dataset_batch_count(set, at->batch);
  int64_t decay_steps = epoch_steps * (at->epochs ? at->epochs : DEFAULT_EPOCHS);
  int64_t steps = o->steps == NOT_GIVEN ? decay_steps : o->steps;
  if (at->epochs && steps > decay_steps) steps = decay_steps;

  progress bar = progress_start(steps, epoch_steps);
  for (int64_t done = at->step; done < steps && !interrupt_stops_at(done); done = at->step) {
    if (done % epoch_steps == 0 || done == t->first_step)
      dataset_shuffle(set, (uint64_t)at->seed, done / epoch_steps);
    pdv_scope *host = pdv_scope_open(t->host);
    examples batch = dataset_batch(host, set, at->batch, done % epoch_steps);
    at->step++;
    t->inputs[PIXELS] = batch.pixels;
    t->inputs[LABELS] = batch.labels;
    t->inputs[LEARNING_RATE] = pdv_scalar(host, PDV_FLOAT32, learning_rate_at(done, decay_steps));
    t->inputs[STEP] = pdv_scalar(host, PDV_INT64, (double)at->step);
    device_costs before = costs_so_far(t->parallel);
    run_step(t, o->mode);
    if (done - t->first_step >= WARM_UP_STEPS) add_costs_since(t->parallel, before, &t->warm_costs);
    check(pdv_scope_close(host));
    if (job_is_leader() && progress_is_due(&bar, at->step))
      progress_show(&bar, at->step, last_loss(t));
  }
}

static void require_as_saved(const options *o, const char *what, int64_t given, int64_t saved) {
  if (given != NOT_GIVEN && given != saved)
    errx(EXIT_FAILURE, "%s was saved with %s %" PRId64 ", not %" PRId64, o->resume, what, saved,
         given);
}

/* The replicas may be other ones, and more or fewer, than those that saved it. */
static void resume(trainer *t, pdv_scope *s, const options *o) {
  position saved = mlp_restore(s, o->resume, &t->model, t->loss);
  require_as_saved(o, "--seed", o->seed, saved.seed);
  require_as_saved(o, "--batch", o->batch, saved.batch);
  require_as_saved(o, "a training set of size", t->at.rows, saved.rows);
  if (o->epochs != NOT_GIVEN) saved.epochs = o->epochs;
  t->at = saved;
  t->first_step = saved.step;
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
    correct += first_value(s, pdv_allreduce(s, hits, PDV_SUM));
    check(pdv_scope_close(s));
  }
  return correct / (double)set->all.count;
}

static void report(const trainer *t, const dataset *test_set, double seconds, bool json) {
  int replicas = pdv_cluster_replica_count(t->parallel);
  double loss = last_loss(t);
  double accuracy = accuracy_on(t, test_set);
  int64_t steps_made = t->at.step - t->first_step;
  double step_us = steps_made > 0 ? seconds * 1e6 / (double)steps_made : 0;
  fingerprint weights = fingerprint_of(t->parallel, t->model.parameters, MLP_PARAMETERS);
  int64_t allocations = job_most(t->warm_costs.allocations);
  int64_t host_waits = job_most(t->warm_costs.host_waits);
  if (!job_is_leader()) return;

  if (json) {
    char loss_text[32] = "null"; /* JSON has no NaN */
    if (isfinite(loss)) snprintf(loss_text, sizeof loss_text, "%.9g", loss);
    printf("{\"replicas\": %d, \"steps\": %" PRId64 ", \"loss\": %s, \"test_accuracy\": %.6g, "
           "\"step_us\": %.1f, \"weights_hash\": \"%016" PRIx64 "\", \"replicas_identical\": %s, "
           "\"warm_allocations\": %" PRId64 ", \"warm_host_waits\": %" PRId64 "}\n",
           replicas, t->at.step, loss_text, accuracy, step_us, weights.hash,
           weights.replicas_identical ? "true" : "false", allocations, host_waits);
  } else {
    printf("replicas       %d, %s\n", replicas,
           weights.replicas_identical ? "with identical weights" : "whose weights DIFFER");
    printf("steps          %" PRId64 ", of %.1f us each\n", t->at.step, step_us);
    printf("loss           %.9g\n", loss);
    printf("test accuracy  %.2f%%\n", 100 * accuracy);
    printf("weights hash   %016" PRIx64 "\n", weights.hash);
  }
  check_output();
  if (!weights.replicas_identical) errx(EXIT_FAILURE, "the replicas' weights differ");
}

static void report_trace(const pdv_trace *own, const char *path) {
  pdv_trace *whole = NULL;
  if (job_cluster()) check(pdv_cluster_gather_trace(job_cluster(), own, &whole));
  if (!job_is_leader()) return;
  const pdv_trace *trace = whole ? whole : own;
  char *summary = NULL;
  check(pdv_trace_summary(trace, &summary));
  fprintf(stderr, "\n%s", summary);
  pdv_text_free(summary);
  check(pdv_trace_write(trace, path));
  pdv_trace_free(whole);
}

static options parse_options(int argc, char **argv) {
  options o = {.data = DATASET_FOLDER,
               .epochs = NOT_GIVEN,
               .steps = NOT_GIVEN,
               .batch = NOT_GIVEN,
               .seed = NOT_GIVEN,
               .mode = MODE_FUNCTION};
  const flag flags[] = {
      {"--devices", "LIST", "the replicas, as CPU:0,CPU:1 (default: all CPUs, two at least)",
       .text = &o.devices},
      cpus_flag(&o.cpus),
      plugin_flag(&o.plugins),
      remote_flag(&o.remote),
      cluster_flag(&o.cluster),
      {"--mode", "eager|async|run|function", "how a step is run (default function)",
       .choice = &o.mode},
      {"--epochs", "N", "passes over the data (default 12)", .number = &o.epochs, .min = 1,
       .max = INT32_MAX},
      {"--steps", "N", "stop at this step, with the same learning rates", .number = &o.steps,
       .max = INT64_MAX},
      {"--batch", "N", "rows a step, over all replicas (default 128)", .number = &o.batch, .min = 1,
       .max = INT32_MAX},
      {"--seed", "N", "for the weights and the data's order (default 0)", .number = &o.seed,
       .max = INT64_MAX},
      {"--data", "DIR", "the four IDX files (default " DATASET_FOLDER ")", .text = &o.data},
      {"--trace", "FILE", "write a trace of the training, for Perfetto", .text = &o.trace},
      {"--save", "FILE", "write a checkpoint at the end, or on Ctrl-C", .text = &o.save},
      {"--resume", "FILE", "go on from a checkpoint", .text = &o.resume},
      {"--json", NULL, "print the result as one line of JSON", .on = &o.json},
      {0},
  };
  flags_parse_all(argc, argv, "train_mlp [FLAG...]", flags);
  if (o.remote && o.cluster) errx(EXIT_USAGE, "give --remote or --cluster, not both");
  return o;
}

static void require_same(const char *what, int64_t value) {
  if (!job_agrees_on(value)) errx(EXIT_USAGE, "the processes differ in %s", what);
}

/* Processes may have different devices, but must make the same calls. */
static void join_job(options *o) {
  job_join();
  require_same("--mode", o->mode);
  require_same("--epochs", o->epochs);
  require_same("--steps", o->steps);
  require_same("--batch", o->batch);
  require_same("--seed", o->seed);
  require_same("--trace", o->trace != NULL);
  require_same("--save", o->save != NULL);
  require_same("--resume", o->resume != NULL);
  if (!o->devices) o->devices = job_default_devices(o->cpus);
}

int main(int argc, char **argv) {
  options o = parse_options(argc, argv);
  if (o.remote) become_client_or_serve(o.cpus, &o.plugins);
  if (o.remote && !o.devices) o.devices = "/job:worker/cpu:*";
  if (o.cluster) join_job(&o);
  if (o.trace && job_is_leader()) check(pdv_file_check_writable(o.trace));
  if (o.save && job_is_leader()) check(pdv_file_check_writable(o.save));
  trainer t = {0};

  /* The context owns the devices and their threads. The parallel device stands for several. */
  pdv_context *context = create_context(o.cpus);
  load_plugins(context, &o.plugins);
  connect_workers(context);
  const char *devices = o.devices ? o.devices : two_or_more_cpus(context, "CPU:*");
  check(pdv_context_find_device(context, "CPU:0", &t.host));
  check(job_parallel_create(context, devices, &t.parallel));
  if (o.mode == MODE_ASYNC) check(pdv_executor_create(context, NULL, &t.executor));

  /* A scope owns what is made in it; this one holds what lasts for the whole run. The data stays
   * on the host. What is made on the parallel device is mirrored: one copy a replica. */
  pdv_scope *s = pdv_scope_open(t.host);
  dataset train_set = dataset_load(s, o.data, "train");
  dataset test_set = dataset_load(s, o.data, "t10k");
  require_same("the size of the training set", train_set.all.count);
  require_same("the size of the test set", test_set.all.count);
  pdv_scope_set_device(s, t.parallel);
  t.at = (position){.seed = o.seed == NOT_GIVEN ? 0 : o.seed,
                    .batch = o.batch == NOT_GIVEN ? DEFAULT_BATCH : o.batch,
                    .rows = train_set.all.count,
                    .epochs = o.epochs == NOT_GIVEN ? 0 : o.epochs};
  t.model = mlp_create(s, (uint64_t)t.at.seed);
  t.loss = pdv_variable(s, pdv_scalar(s, PDV_FLOAT32, NAN));
  check(pdv_scope_error(s));
  if (o.resume) resume(&t, s, &o);
  if (o.mode == MODE_FUNCTION) record_step(context, &t);
  if (o.save) interrupt_defer();

  pdv_trace *trace = NULL;
  if (o.trace) check(pdv_trace_start(context, NULL, &trace));
  double start = clock_seconds();
  train(&t, &train_set, &o);
  last_loss(&t); /* which waits for the GPUs */
  pdv_trace_stop(trace);
  double seconds = clock_seconds() - start;
  if (o.save) mlp_save(s, o.save, &t.model, t.loss, t.at);
  if (interrupt_is_pending() && job_is_leader())
    warnx("interrupted; step %" PRId64 " is saved in %s", t.at.step, o.save);
  report(&t, &test_set, seconds, o.json);
  if (trace) report_trace(trace, o.trace);

  pdv_trace_free(trace);
  dataset_free(&test_set);
  dataset_free(&train_set);
  check(pdv_scope_close(s));
  if (t.executor) check(pdv_executor_close(t.executor));
  check(pdv_context_close(context));
  dismiss_workers();
  job_leave();
  interrupt_obey();
  return EXIT_SUCCESS;
}
