/* Which cases run on which devices, and in what order. */
#include "suite.h"

#include <fnmatch.h>
#include <string.h>

#include <pardev/test_devices.h>

#include "contract.h"
#include "op_check.h"
#include "support/check.h"
#include "support/flags.h"

typedef enum area_id {
  MEMORY,
  COPIES,
  CORE,
  ORDERING,
  FREES,
  ERRORS,
  CANCELLATION,
  VARIABLES,
  ASYNC,
  FUNCTIONS,
  OPS,
  COLLECTIVES,
  AREA_COUNT
} area_id;

typedef struct suite {
  pdv_context *context;
  const suite_options *options;
  device_list listed;             /* wrapped, and with their repeats */
  device_list subjects;           /* each of those once */
  delay delays[PDV_MAX_REPLICAS]; /* by subject; measured when first needed */
  pdv_device *host;
  bool has_selected;
} suite;

typedef struct area area;
struct area {
  const char *name;
  bool (*run)(suite *self, const area *where); /* false if a case failed */
  const contract *contracts;
  /* A bit for each area that it builds on. Its cases would only repeat their failures. */
  unsigned needs;
};

/* "ops/max" does not match "ops/maximum/int8". */
static bool is_selected(suite *self, const char *name) {
  const char *only = self->options->only;
  bool matches = !only || fnmatch(only, name, FNM_LEADING_DIR) == 0;
  self->has_selected |= matches;
  return matches;
}

static uint64_t hash(uint64_t seed, const char *text) {
  for (; *text; text++) seed = random_bits(seed, (unsigned char)*text);
  return seed;
}

static int position_in(const device_list *list, const pdv_device *device) {
  for (int i = 0; i < list->count; i++)
    if (list->devices[i] == device) return i;
  return -1;
}

/* A case's data depends on its name and place alone, so it is the same when it runs by itself. */
static trial begin_trial(suite *self, const area *where, const char *name, const char *place,
                         pdv_device *subject) {
  report_begin(name, place);
  delay *known = &self->delays[position_in(&self->subjects, subject)];
  bool has_kernels = where->needs & (1U << CORE | 1U << ORDERING | 1U << FREES);
  if (!known->rounds && has_kernels) *known = measure_delay(subject);
  return (trial){self->context, subject, .delay = *known, .seed = hash(hash(0, name), place)};
}

static bool end_trial(pdv_error *error, const char *suspect) {
  report_end(error, suspect);
  return !error;
}

static bool run_contract(suite *self, const area *where, const contract *c, const char *name,
                         pdv_device *device, pdv_device *peer) {
  short_text place =
      text_of("%s%s%s", short_name(device), peer ? " with " : "", peer ? short_name(peer) : "");
  trial t = begin_trial(self, where, name, place.text, device);
  t.peer = peer;
  pdv_scope *s = pdv_scope_open(device);
  c->run(s, &t);
  return end_trial(pdv_scope_close(s), c->suspect);
}

static bool run_with_peers(suite *self, const area *where, const contract *c, const char *name,
                           pdv_device *device) {
  bool passed = true;
  for (int i = 0; i < self->subjects.count; i++) {
    pdv_device *peer = self->subjects.devices[i];
    if (peer != device) passed &= run_contract(self, where, c, name, device, peer);
  }
  if (self->subjects.count == 1 || position_in(&self->subjects, self->host) < 0)
    passed &= run_contract(self, where, c, name, device, self->host);
  return passed;
}

static bool run_on_each_device(suite *self, const area *where) {
  bool passed = true;
  for (const contract *c = where->contracts; c->name; c++) {
    short_text name = text_of("%s/%s", where->name, c->name);
    for (int i = 0; i < self->subjects.count && is_selected(self, name.text); i++) {
      pdv_device *device = self->subjects.devices[i];
      passed &= c->with_peer ? run_with_peers(self, where, c, name.text, device)
                             : run_contract(self, where, c, name.text, device, NULL);
    }
  }
  return passed;
}

typedef struct replica_trial {
  const contract *contract;
  trial trial;
} replica_trial;

static void run_on_replica(pdv_scope *s, void *arg) {
  const replica_trial *run = arg;
  run->contract->run(s, &run->trial);
}

static bool run_on_components(suite *self, const area *where, int components) {
  bool passed = true;
  pdv_device *parallel = NULL;
  check(parallel_over(self->context, self->listed.devices, self->listed.count, components,
                      &parallel));
  short_text place = text_of("%d replicas", pdv_device_replica_count(parallel));
  for (const contract *c = where->contracts; c->name; c++) {
    short_text name = text_of("%s/%s", where->name, c->name);
    if (!is_selected(self, name.text)) continue;
    /* Only replica 0 is ever late. */
    replica_trial run = {c,
                         begin_trial(self, where, name.text, place.text, self->listed.devices[0])};
    run.trial.device = parallel;
    passed &= end_trial(pdv_parallel_run(parallel, run_on_replica, &run, NULL), c->suspect);
  }
  check(pdv_device_remove(parallel));
  return passed;
}

/* Five is the fewest for which the tree is no running sum, and has an odd one to carry up. */
static bool run_on_replicas(suite *self, const area *where) {
  enum { FEWEST_FOR_A_TREE = 5 };
  int count = self->listed.count;
  bool passed = run_on_components(self, where, count > 1 ? count : 2);
  if (count < FEWEST_FOR_A_TREE) passed &= run_on_components(self, where, FEWEST_FOR_A_TREE);
  return passed;
}

static bool run_op_case(suite *self, const area *where, const op_check *op, pdv_dtype dtype,
                        pdv_device *device, uint32_t *lacking) {
  short_text name = text_of("%s/%s/%s", where->name, op->name, pdv_dtype_name(dtype));
  if (!is_selected(self, name.text)) return true;
  trial t = begin_trial(self, where, name.text, short_name(device), device);
  op_verdict verdict = check_op(&t, op, dtype);
  if (verdict.is_lacking && !is_core(op, dtype)) {
    *lacking |= PDV_DTYPE_BIT(dtype);
    pdv_error_release(verdict.error);
    return true;
  }
  return end_trial(verdict.error, verdict.suspect.text);
}

static void list_lacking(listing *line, const char *op, uint32_t lacking, uint32_t all) {
  if (!lacking) return;
  short_text others = {""};
  for (pdv_dtype dtype = PDV_BOOL; pdv_dtype_size(dtype) > 0; dtype++)
    if (is_in(dtype, all & ~lacking)) others = text_of("%s %s", others.text, pdv_dtype_name(dtype));
  listing_add(line, lacking == all ? op : text_of("%s (except%s)", op, others.text).text);
}

static bool run_ops_on(suite *self, const area *where, pdv_device *device, bool wants_core) {
  bool passed = true;
  uint32_t *lacking = allocate_or_exit(op_check_count, sizeof *lacking);
  for (int i = 0; i < op_check_count; i++) {
    const op_check *op = &op_checks[i];
    for (pdv_dtype dtype = PDV_BOOL; pdv_dtype_size(dtype) > 0; dtype++) {
      if (is_in(dtype, dtypes_to_check(self->context, op)) && is_core(op, dtype) == wants_core)
        passed &= run_op_case(self, where, op, dtype, device, &lacking[i]);
    }
  }
  listing line = {.heading = text_of("%s lacks, beyond the core:", short_name(device))};
  for (int i = 0; i < op_check_count; i++) {
    const op_check *op = &op_checks[i];
    list_lacking(&line, op->name, lacking[i], dtypes_to_check(self->context, op));
  }
  listing_end(&line);
  free(lacking);
  return passed;
}

static bool run_ops(suite *self, const area *where, bool wants_core) {
  bool passed = true;
  for (int i = 0; i < self->subjects.count; i++)
    passed &= run_ops_on(self, where, self->subjects.devices[i], wants_core);
  return passed;
}

static bool run_core_ops(suite *self, const area *where) { return run_ops(self, where, true); }
static bool run_other_ops(suite *self, const area *where) { return run_ops(self, where, false); }

static const area areas[AREA_COUNT] = {
    [MEMORY] = {"memory", run_on_each_device, memory_contracts, 0},
    [COPIES] = {"copies", run_on_each_device, copy_contracts, 1U << MEMORY},
    [CORE] = {"core", run_core_ops, NULL, 1U << MEMORY},
    [ORDERING] = {"ordering", run_on_each_device, ordering_contracts, 1U << COPIES | 1U << CORE},
    [FREES] = {"frees", run_on_each_device, free_contracts, 1U << ORDERING},
    [ERRORS] = {"errors", run_on_each_device, error_contracts, 1U << FREES},
    [CANCELLATION] = {"cancellation", run_on_each_device, cancellation_contracts, 1U << FREES},
    [VARIABLES] = {"variables", run_on_each_device, variable_contracts, 1U << FREES},
    [ASYNC] = {"async", run_on_each_device, async_contracts, 1U << FREES},
    [FUNCTIONS] = {"functions", run_on_each_device, function_contracts, 1U << FREES},
    [OPS] = {"ops", run_other_ops, NULL, 1U << MEMORY},
    [COLLECTIVES] = {"collectives", run_on_replicas, collective_contracts, 1U << FREES},
};

static void run_areas(suite *self) {
  unsigned failed = 0;
  unsigned left_out = 0;
  for (int id = 0; id < AREA_COUNT; id++) {
    if (areas[id].needs & (failed | left_out))
      left_out |= 1U << id;
    else if (!areas[id].run(self, &areas[id]))
      failed |= 1U << id;
  }
  listing line = {.heading = {"not run, until the failures above are mended:"}};
  for (int id = 0; id < AREA_COUNT; id++)
    if (left_out >> id & 1U) listing_add(&line, areas[id].name);
  listing_end(&line);
}

static bool has_word(const char *words, const char *word) {
  return words && strstr(text_of(" %s ", words).text, text_of(" %s ", word).text);
}

static bool is_checked(const char *op) {
  for (int i = 0; i < op_check_count; i++)
    if (strcmp(op_checks[i].name, op) == 0) return true;
  for (const area *where = areas; where < areas + AREA_COUNT; where++) {
    for (const contract *c = where->contracts; c && c->name; c++)
      if (has_word(c->ops, op)) return true;
  }
  return false;
}

static void list_unchecked(pdv_context *context) {
  listing line = {.heading = {"unchecked, for want of a reference:"}};
  for (int i = 0; i < pdv_op_count(context); i++)
    if (!is_checked(pdv_op_at(context, i)->name)) listing_add(&line, pdv_op_at(context, i)->name);
  listing_end(&line);
}

static pdv_device *wrap(pdv_context *context, pdv_device *device, wrapper kind) {
  pdv_device *outer = device;
  if (kind == WRAP_PARALLEL) check(parallel_over(context, &device, 1, 2, &outer));
  if (kind == WRAP_FAULT) check(pdv_fault_device_create(device, &outer));
  if (kind == WRAP_RECORDING) check(pdv_recording_device_create(device, NULL, &outer));
  return outer;
}

static void choose_subjects(suite *self, const device_list *listed) {
  for (int i = 0; i < listed->count; i++) {
    int first = position_in(listed, listed->devices[i]);
    pdv_device *subject =
        first < i ? self->listed.devices[first]
                  : wrap(self->context, listed->devices[i], (wrapper)self->options->wrap);
    self->listed.devices[self->listed.count++] = subject;
    if (first == i) self->subjects.devices[self->subjects.count++] = subject;
  }
  check(pdv_context_find_device(self->context, "CPU:0", &self->host));
}

int suite_run(pdv_context *context, const device_list *listed, const suite_options *options) {
  suite *self = allocate_or_exit(1, sizeof *self);
  self->context = context;
  self->options = options;
  report_open(options);
  choose_subjects(self, listed);
  run_areas(self);
  if (!options->only) list_unchecked(context);

  report_begin("closing the context", "the listed devices");
  pdv_error *error = pdv_context_close(context);
  if (error) report_end(error, NULL);
  if (!self->has_selected)
    errx(EXIT_USAGE, "no case matches '%s'; --verbose names them all", options->only);
  free(self);
  return report_close();
}
