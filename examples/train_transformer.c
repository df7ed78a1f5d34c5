/* Trains a small transformer on the bytes of a text, data-parallel, and prints a sample of what it
 * has learned. Read train_mlp.c first.
 *
 * That program leaves the gradients to pdv_mean_gradients. This one takes each stage in hand: it
 * adds them up over several passes, exchanges them once, in bfloat16 if asked, and clips them. The
 * model is in support/transformer.c, and its own kernel in support/causal_mask.c. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include <pardev/pardev.h>

#include "support/causal_mask.h"
#include "support/check.h"
#include "support/clock.h"
#include "support/devices.h"
#include "support/interrupt.h"
#include "support/job.h"
#include "support/modes.h"
#include "support/progress.h"
#include "support/report.h"
#include "support/saving.h"
#include "support/text.h"
#include "support/training_flags.h"
#include "support/transformer.h"

enum { WINDOWS, LEARNING_RATE, STEP, STEP_INPUTS };
enum { EXCHANGE_FLOAT32, EXCHANGE_BFLOAT16 };
enum { MOST_LENGTH = 8192, MOST_BATCH = 65536, MOST_PASSES = 64, MOST_SAMPLE = 1 << 20 };
enum { DEFAULT_STEPS = 2000, RISING_STEPS = 20 };

#define PEAK_LEARNING_RATE 4e-3
#define LAST_LEARNING_RATE 1e-5
#define MOST_GRADIENT_NORM 1.0

typedef struct options {
  training_options shared;
  const char *data;
  transformer_size size;
  int64_t batch;
  int64_t passes;
  int64_t epochs; /* 0 for DEFAULT_STEPS, however long the text is */
  int64_t sample;
  int64_t exchange;
} options;

typedef struct trainer {
  options o;
  text source;
  pdv_device *host;
  pdv_device *parallel;
  transformer model;
  pdv_tensor *loss;                /* a variable: the last global batch's mean */
  int64_t step;                    /* counts from 1 */
  pdv_tensor *inputs[STEP_INPUTS]; /* of the step in hand, on the host */
} trainer;

/* Adds the gradients for `windows` to `totals`, which are of the scope `s`, and then their share of
 * the loss. A nested scope holds the activations, so only one pass's are in memory at a time. */
static void accumulate(pdv_scope *s, const trainer *t, pdv_tensor *windows, pdv_tensor **totals) {
  const trainable *weights = &t->model.weights;
  pdv_scope *pass = pdv_scope_nest(s);
  pdv_watch(pass, weights->parameters, weights->count);
  pdv_tensor *sum = pdv_sum_all(pass, transformer_losses(pass, &t->model, windows));
  /* Each byte counts by its share of the global batch, however that was split. */
  double byte_count = (double)(t->o.batch * t->o.size.context);
  pdv_tensor *loss = pdv_div(pass, sum, pdv_scalar(pass, PDV_FLOAT32, byte_count));

  pdv_tensor *parts[MOST_PARAMETERS + 1];
  pdv_gradients(pass, loss, weights->parameters, weights->count, parts);
  parts[weights->count] = loss;
  for (int i = 0; i <= weights->count; i++) {
    pdv_tensor *before = totals[i];
    totals[i] = before ? pdv_add(s, before, parts[i]) : pdv_identity(s, parts[i]);
    if (before) pdv_scope_drop(s, before);
  }
  pdv_scope_fail(s, pdv_scope_close(pass));
}

/* Sums the `count` gradients, and the loss that follows them, over the replicas. They meet once,
 * and all get the same bits. */
static void exchange(pdv_scope *s, pdv_tensor **totals, int count, pdv_dtype dtype) {
  for (int i = 0; i < count; i++) totals[i] = pdv_cast(s, totals[i], dtype);
  const pdv_collective sum = {.size = sizeof sum, .kind = PDV_ALLREDUCE, .reduction = PDV_SUM};
  pdv_collect(s, &sum, totals, count + 1, totals);
  for (int i = 0; i < count; i++) totals[i] = pdv_cast(s, totals[i], PDV_FLOAT32);
}

/* Shrinks all the gradients alike, so that as one vector they are no longer than `most`. The host
 * never sees the norm, so it need not wait for a GPU. */
static void clip(pdv_scope *s, pdv_tensor **gradients, int count, double most) {
  pdv_tensor *squares = pdv_scalar(s, PDV_FLOAT32, 0);
  for (int i = 0; i < count; i++)
    squares = pdv_add(s, squares, pdv_sum_all(s, pdv_mul(s, gradients[i], gradients[i])));
  pdv_tensor *limit = pdv_scalar(s, PDV_FLOAT32, most);
  pdv_tensor *factor = pdv_div(s, limit, pdv_maximum(s, pdv_sqrt(s, squares), limit));
  for (int i = 0; i < count; i++) gradients[i] = pdv_mul(s, gradients[i], factor);
}

/* One step, for every mode. */
static void train_step(pdv_scope *s, void *arg) {
  const trainer *t = arg;
  int count = t->model.weights.count;
  pdv_tensor *totals[MOST_PARAMETERS + 1] = {NULL};

  /* Pass i takes rows i, i + passes and so on, which needs no shape, and may be no row at all. */
  pdv_tensor *shard = pdv_shard(s, t->inputs[WINDOWS]);
  for (int64_t i = 0; i < t->o.passes; i++)
    accumulate(s, t, pdv_slice(s, shard, 1, &i, &(int64_t){INT64_MAX}, NULL, &t->o.passes), totals);
  exchange(s, totals, count, t->o.exchange == EXCHANGE_BFLOAT16 ? PDV_BFLOAT16 : PDV_FLOAT32);
  clip(s, totals, count, MOST_GRADIENT_NORM);

  pdv_tensor *learning_rate = pdv_replicate(s, t->inputs[LEARNING_RATE]);
  trainable_update(s, &t->model.weights, totals, learning_rate, pdv_replicate(s, t->inputs[STEP]));
  pdv_assign(s, t->loss, totals[count]);
}

/* Rises over the first few steps, falls in a straight line over `decay_steps`, and then stays. */
static double learning_rate_at(int64_t step, int64_t decay_steps) {
  double left = fmax(0, 1 - (double)step / (double)decay_steps);
  double rate = LAST_LEARNING_RATE + (PEAK_LEARNING_RATE - LAST_LEARNING_RATE) * left;
  return rate * fmin(1, (double)step / RISING_STEPS);
}

static void train(trainer *t, step_runner *runner) {
  const options *o = &t->o;
  int64_t epoch_steps = (t->source.train_count - 1) / (o->batch * o->size.context) + 1;
  int64_t decay_steps = o->epochs ? o->epochs * epoch_steps : DEFAULT_STEPS;
  int64_t steps = o->shared.steps == NOT_GIVEN ? decay_steps : o->shared.steps;
  if (o->epochs && steps > decay_steps) steps = decay_steps;

  progress bar = progress_start(steps, epoch_steps);
  while (t->step < steps && !interrupt_stops_at(t->step)) {
    t->step++;
    pdv_scope *host = pdv_scope_open(t->host);
    t->inputs[WINDOWS] = text_batch(host, &t->source, o->batch, (uint64_t)o->shared.seed, t->step);
    t->inputs[LEARNING_RATE] =
        pdv_scalar(host, PDV_FLOAT32, learning_rate_at(t->step, decay_steps));
    t->inputs[STEP] = pdv_scalar(host, PDV_INT64, (double)t->step);
    runner_step(runner);
    check(pdv_scope_close(host));
    if (job_is_leader() && progress_is_due(&bar, t->step))
      progress_show(&bar, t->step, mirrored_value(t->parallel, t->loss));
  }
}

static double held_out_loss(const trainer *t) {
  int64_t rows = text_held_out_rows(&t->source);
  int64_t rows_a_pass = (t->o.batch - 1) / t->o.passes + 1;
  double total = 0;
  for (int64_t first = 0; first < rows; first += rows_a_pass) {
    pdv_scope *s = pdv_scope_open(t->host);
    pdv_tensor *windows = text_held_out(s, &t->source, rows_a_pass, first);
    pdv_scope_set_device(s, t->parallel);
    pdv_tensor *sum = pdv_sum_all(s, transformer_losses(s, &t->model, pdv_shard(s, windows)));
    total += mirrored_value(t->parallel, pdv_allreduce(s, sum, PDV_SUM));
    check(pdv_scope_close(s));
  }
  return total / (double)(rows * t->o.size.context);
}

/* Goes on from the first bytes that were held out. Every replica draws the same ones. */
static void print_sample(const trainer *t) {
  int64_t context = t->o.size.context;
  uint8_t *bytes = allocate_or_exit((size_t)(context + t->o.sample), 1);
  memcpy(bytes, t->source.bytes + t->source.train_count, (size_t)context);
  for (int64_t i = 0; i < t->o.sample; i++) {
    pdv_scope *s = pdv_scope_open(t->parallel);
    pdv_tensor *window = pdv_constant(s, PDV_UINT8, 2, (int64_t[]){1, context}, bytes + i);
    pdv_tensor *counter = pdv_scalar(s, PDV_INT64, (double)(MOST_PARAMETERS + i));
    pdv_tensor *next = transformer_draw(s, &t->model, window, (uint64_t)t->o.shared.seed, counter);
    bytes[context + i] = (uint8_t)mirrored_value(t->parallel, next);
    check(pdv_scope_close(s));
  }
  putchar('\n');
  text_print(bytes + context, (size_t)t->o.sample);
  putchar('\n');
  check_output();
  free(bytes);
}

static void report(const trainer *t, const step_runner *runner, double seconds, double loss) {
  const score scores[] = {{"held_out_loss", "held-out loss", .value = held_out_loss(t)},
                          {"byte_entropy", "byte entropy", .value = text_entropy(&t->source)},
                          {0}};
  report_outcome(&(outcome){runner, &t->model.weights, t->step, seconds, loss, scores},
                 t->o.shared.json);
  if (job_is_leader() && !t->o.shared.json && t->o.sample > 0) print_sample(t);
}

static options start(int argc, char **argv) {
  options o = {.data = DEFAULT_TEXT,
               .size = {NOT_GIVEN, NOT_GIVEN, NOT_GIVEN, NOT_GIVEN},
               .batch = NOT_GIVEN,
               .passes = NOT_GIVEN,
               .epochs = NOT_GIVEN,
               .sample = 400};
  int exchange = NOT_GIVEN;
  const flag flags[] = {
      {"--data", "FILE", "any text, gzipped or not (default: the Jargon File)", .text = &o.data},
      {"--context", "N", "bytes that the model sees (default 64)", .number = &o.size.context,
       .min = 1, .max = MOST_LENGTH},
      {"--width", "N", "of an embedding (default 96)", .number = &o.size.width, .min = 1,
       .max = MOST_LENGTH},
      {"--heads", "N", "of attention; they divide the width (default 3)", .number = &o.size.heads,
       .min = 1, .max = MOST_LENGTH},
      {"--layers", "N", "(default 2)", .number = &o.size.layers, .min = 1, .max = MOST_LAYERS},
      {"--batch", "N", "rows a step, over all replicas and passes (default 32)", .number = &o.batch,
       .min = 1, .max = MOST_BATCH},
      {"--accumulate", "N", "passes whose gradients make one step (default 2)", .number = &o.passes,
       .min = 1, .max = MOST_PASSES},
      {"--exchange", "float32|bfloat16", "how replicas add up gradients (default float32)",
       .choice = &exchange},
      {"--epochs", "N", "the text's length in training, N times (default: 2000 steps)",
       .number = &o.epochs, .min = 1, .max = INT32_MAX},
      {"--sample", "N", "bytes to write at the end (default 400)", .number = &o.sample,
       .max = MOST_SAMPLE},
      {0},
  };
  o.shared = training_start(argc, argv, "train_transformer [FLAG...]", flags, causal_mask_register);
  o.exchange = exchange;
  return o;
}

/* For what neither a flag nor a checkpoint has set. */
static void set_defaults(options *o) {
  default_to(&o->shared.seed, 0);
  default_to(&o->size.context, 64);
  default_to(&o->size.width, 96);
  default_to(&o->size.heads, 3);
  default_to(&o->size.layers, 2);
  default_to(&o->batch, 32);
  default_to(&o->passes, 2);
  default_to(&o->exchange, EXCHANGE_FLOAT32);
  default_to(&o->epochs, 0);
  if (o->size.width % o->size.heads != 0) {
    errx(EXIT_USAGE, "--heads %" PRId64 " does not divide --width %" PRId64, o->size.heads,
         o->size.width);
  }
}

int main(int argc, char **argv) {
  trainer t = {.o = start(argc, argv), .step = NOT_GIVEN};
  const training_options *o = &t.o.shared;
  t.source = text_load(t.o.data);
  require_same("the length of the text", t.source.count);
  const saved_number numbers[] = {
      {"step", &t.step, 0, INT64_MAX, NULL},
      {"epochs", &t.o.epochs, 0, INT32_MAX, NULL},
      {"accumulate", &t.o.passes, 1, MOST_PASSES, NULL},
      {"exchange", &t.o.exchange, EXCHANGE_FLOAT32, EXCHANGE_BFLOAT16, NULL},
      {"seed", &t.o.shared.seed, 0, INT64_MAX, "--seed"},
      {"batch", &t.o.batch, 1, MOST_BATCH, "--batch"},
      {"context", &t.o.size.context, 1, MOST_LENGTH, "--context"},
      {"width", &t.o.size.width, 1, MOST_LENGTH, "--width"},
      {"heads", &t.o.size.heads, 1, MOST_LENGTH, "--heads"},
      {"layers", &t.o.size.layers, 1, MOST_LAYERS, "--layers"},
      {"bytes", &t.source.count, 1, INT64_MAX, "a text of length"},
      {0},
  };
  if (o->resume) restore_numbers(o->resume, numbers);
  default_to(&t.step, 0);
  set_defaults(&t.o);
  text_split(&t.source, t.o.size.context + 1);

  pdv_context *context = create_context(o->cpus);
  check(causal_mask_register(context));
  load_plugins(context, &o->plugins);
  connect_workers(context);
  const char *devices = o->devices ? o->devices : two_or_more_cpus(context, "CPU:*");
  check(pdv_context_find_device(context, "CPU:0", &t.host));
  check(job_parallel_create(context, devices, &t.parallel));

  pdv_scope *s = pdv_scope_open(t.parallel);
  transformer_create(s, t.o.size, (uint64_t)o->seed, &t.model);
  t.loss = pdv_variable(s, pdv_scalar(s, PDV_FLOAT32, NAN));
  check(pdv_scope_error(s));
  if (o->resume) restore_variables(s, o->resume, &t.model.weights, t.loss);
  step_runner runner = {t.parallel, o->mode, train_step, &t, t.inputs, .input_count = STEP_INPUTS};
  runner_open(&runner, context, (pdv_dtype[]){PDV_UINT8, PDV_FLOAT32, PDV_INT64});
  if (o->save) interrupt_defer();

  pdv_trace *trace = NULL;
  if (o->trace) check(pdv_trace_start(context, NULL, &trace));
  double start_time = clock_seconds();
  train(&t, &runner);
  double loss = mirrored_value(t.parallel, t.loss); /* which waits for the GPUs */
  pdv_trace_stop(trace);
  double seconds = clock_seconds() - start_time;
  if (o->save) save_training(s, o->save, &t.model.weights, t.loss, numbers);
  report(&t, &runner, seconds, loss);
  if (trace) report_trace(trace, o->trace);

  pdv_trace_free(trace);
  text_free(&t.source);
  check(pdv_scope_close(s));
  runner_close(&runner);
  check(pdv_context_close(context));
  return training_end();
}
