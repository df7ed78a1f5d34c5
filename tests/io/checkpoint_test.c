/* What a checkpoint keeps, what a restore refuses, and that a refusal changes nothing. */
#include <unistd.h>

#include <pardev/test_devices.h>

#include "base/error.h"
#include "support/harness.h"
#include "support/mock_device.h"
#include "support/shortage.h"

#define NAMES(...) ((const char *[]){__VA_ARGS__})
#define STATE(names_, ...)                                       \
  (&(pdv_checkpoint){.size = sizeof(pdv_checkpoint),             \
                     .names = (names_),                          \
                     .variables = (pdv_tensor *[]){__VA_ARGS__}, \
                     .count = COUNT_OF(((pdv_tensor *[]){__VA_ARGS__}))})

static char path[64];

static void remove_file(void *arg UNUSED) { unlink(path); }

static pdv_scope *open_with_file(int replicas) {
  snprintf(path, sizeof path, "/tmp/pardev-checkpoint-XXXXXX");
  assert_int_equal(close(mkstemp(path)), 0);
  after_teardown(remove_file, NULL);
  return open_parallel(replicas);
}

static pdv_tensor *variable(pdv_scope *s, const char *text) {
  return pdv_variable(s, floats(s, text));
}

static pdv_error *restore_from(pdv_scope *s, const char *from, const pdv_checkpoint *saved) {
  pdv_file *file = NULL;
  pdv_error *error = pdv_file_open(from, &file);
  if (!error) error = pdv_checkpoint_restore(s, file, saved);
  pdv_file_close(file);
  return error;
}

static pdv_error *restore(pdv_scope *s, const pdv_checkpoint *saved) {
  return restore_from(s, path, saved);
}

static pdv_checkpoint *second_per_replica(pdv_checkpoint *saved) {
  static const bool is_per_replica[] = {false, true, false};
  saved->is_per_replica = is_per_replica;
  return saved;
}

/* "key=value ... name ...". */
static void expect_contents(const char *wanted) {
  pdv_file *file = NULL;
  EXPECT_OK(pdv_file_open(path, &file));
  char text[256] = "";
  for (int i = 0; i < pdv_file_key_count(file); i++) {
    const char *key = pdv_file_key_at(file, i);
    sprintf(strchr(text, 0), "%s=%s ", key, pdv_file_metadata(file, key));
  }
  for (int i = 0; i < pdv_file_entry_count(file); i++)
    sprintf(strchr(text, 0), "%s ", pdv_file_entry_at(file, i)->name);
  pdv_file_close(file);
  assert_string_equal(text, wanted);
}

TEST_IN_BOTH_MODES(mirrored_state_is_stored_once_and_fits_any_replicas_and_devices) {
  pdv_scope *s = open_with_file(3);
  pdv_tensor *w = variable(s, "[1, nan]");
  pdv_assign_add(s, w, floats(s, "[1, 1]"));
  pdv_checkpoint *saved = STATE(NAMES("w"), w);
  saved->keys = NAMES("step");
  saved->values = NAMES("7");
  saved->key_count = 1;
  EXPECT_OK(pdv_checkpoint_save(s, path, saved));
  expect_contents("pardev.checkpoint=1 step=7 w ");

  add_mock("MOCK");
  parallel_over("cpu:0,MOCK:0");
  const char *const specs[][2] = {{"cpu:1", "{[2, nan]}"},
                                  {"cpu:2,PARALLEL:1", "{[2, nan]|{[2, nan]|[2, nan]}}"}};
  for (int i = 0; i < COUNT_OF(specs); i++) {
    pdv_scope *other = scope_on(parallel_over(specs[i][0]));
    w = variable(other, "[0, 0]");
    EXPECT_OK(restore(other, STATE(NAMES("w"), w)));
    EXPECT_TENSOR(pdv_read(other, w), specs[i][1]);
  }
  pdv_scope *plain = scope_on(device_named("MOCK:0"));
  w = variable(plain, "[0, 0]");
  EXPECT_OK(restore(s, STATE(NAMES("w"), w)));
  EXPECT_TENSOR(pdv_read(plain, w), "[2, nan]");
}

TEST_IN_BOTH_MODES(per_replica_state_may_be_ragged_and_needs_as_many_replicas) {
  pdv_scope *s = open_with_file(3);
  pdv_tensor *own = variable(s, "{[1]|[]|[2, 3]}");
  EXPECT_OK(pdv_checkpoint_save(
      s, path,
      second_per_replica(STATE(NAMES("w", "own", "x"), variable(s, "5"), own, floats(s, "6")))));
  expect_contents("pardev.checkpoint=1 own@0 own@1 own@2 w x ");

  parallel_over("cpu:0-1");
  pdv_scope *nested = scope_on(parallel_over("PARALLEL:1,cpu:2"));
  pdv_tensor *x = variable(nested, "0");
  own = variable(nested, "{{[0]|[]}|[0, 0]}");
  EXPECT_OK(restore(
      nested, second_per_replica(STATE(NAMES("w", "own", "x"), variable(nested, "0"), own, x))));
  EXPECT_TENSOR(pdv_read(nested, own), "{{[1]|[]}|[2, 3]}");
  EXPECT_TENSOR(pdv_read(nested, x), "{{6|6}|6}");

  pdv_scope *two = scope_on(device_named("PARALLEL:1"));
  EXPECT_ERROR(
      restore(two, second_per_replica(STATE(NAMES("w", "own"), x, variable(two, "{[0]|[]}")))),
      PDV_FAILED_PRECONDITION, "own", "each of 3 replicas, but the variable has 2");
}

TEST_IN_BOTH_MODES(replicas_that_differ_are_not_saved_and_the_old_file_stays) {
  pdv_scope *s = open_with_file(3);
  EXPECT_OK(pdv_checkpoint_save(s, path, STATE(NAMES("old"), variable(s, "1"))));
  EXPECT_ERROR(
      pdv_checkpoint_save(s, path, STATE(NAMES("w"), variable(s, "{[1, 0]|[1, 0]|[1, -0]}"))),
      PDV_DATA_LOSS, path, "w", "element [1] of float32[2] is -0 on replica 2, but 0 on replica 0");
  EXPECT_ERROR(pdv_checkpoint_save(s, path, STATE(NAMES("w"), variable(s, "{[1]|[1, 1]|[1]}"))),
               PDV_DATA_LOSS, "float32[2] on replica 1");
  expect_contents("pardev.checkpoint=1 old ");
}

TEST(a_difference_is_found_however_late_and_on_whatever_device) {
  enum { COUNT = 300001 };
  open_with_file(2);
  add_mock("MOCK");
  pdv_scope *s = scope_on(parallel_over("MOCK:0,cpu:0,MOCK:0"));
  pdv_scope *host = scope_on(cpu(0));
  pdv_tensor *ramp = pdv_arange(host, PDV_INT32, 0, COUNT, 1);
  pdv_tensor *capped = pdv_minimum(host, ramp, pdv_scalar(host, PDV_INT32, COUNT - 2));
  EXPECT_OK(pdv_checkpoint_save(s, path, STATE(NAMES("w"), pdv_replicate(s, ramp))));
  pdv_device *away = device_named("MOCK:0");
  for (int odd = 1; odd <= 2; odd++) {
    pdv_tensor *parts[] = {pdv_copy(host, ramp, away), odd == 1 ? capped : ramp,
                           pdv_copy(host, capped, away)};
    EXPECT_ERROR(pdv_checkpoint_save(s, path, STATE(NAMES("w"), pdv_pack(s, parts, 3))),
                 PDV_DATA_LOSS, "element [300000] of int32[300001] is 299999",
                 odd == 1 ? "on replica 1" : "on replica 2", "but 300000 on replica 0");
  }
}

TEST(nor_is_the_state_after_an_async_failure_or_a_split_update) {
  pdv_scope *s = open_with_file(2);
  pdv_tensor *w = variable(s, "[1, 1]");
  EXPECT_OK(pdv_checkpoint_save(s, path, STATE(NAMES("w"), w)));
  pdv_scope *async = async_scope_on(rig.parallel);
  pdv_assign_add(async, w, floats(async, "{[1, 1]|[1, 1, 1]}"));
  EXPECT_ERROR(pdv_checkpoint_save(async, path, STATE(NAMES("new"), w)), PDV_INVALID_ARGUMENT,
               "replica 1");
  EXPECT_ERROR(pdv_checkpoint_save(s, path, STATE(NAMES("new"), w)), PDV_FAILED_PRECONDITION,
               "only some replicas");
  EXPECT_OK(restore(s, STATE(NAMES("w"), w)));
  EXPECT_TENSOR(pdv_read(s, w), "{[1, 1]|[1, 1]}");
}

static void save_with_version(pdv_tensor *a, const char *version) {
  pdv_save_options options = {sizeof options, NULL, NAMES("pardev.checkpoint"), &version,
                              !!version};
  EXPECT_OK(pdv_save_safetensors(path, NAMES("a"), &a, 1, &options));
}

TEST(another_model_or_format_is_refused_and_no_variable_changes) {
  pdv_scope *s = open_with_file(2);
  EXPECT_OK(
      pdv_checkpoint_save(s, path,
                          second_per_replica(STATE(NAMES("a", "own", "b"), variable(s, "1"),
                                                   variable(s, "{2|3}"), variable(s, "[4]")))));
  pdv_tensor *a = variable(s, "0");
  pdv_tensor *scalar = variable(s, "0");
  pdv_tensor *integers = pdv_variable(s, typed(s, PDV_INT32, "[0]"));
  const struct {
    pdv_checkpoint *saved;
    const char *reason;
  } rows[] = {
      {STATE(NAMES("a", "c"), a, scalar), "\"c\": the file lacks it"},
      {STATE(NAMES("a", "b"), a, scalar), "the variable is float32[], but the file has float32[1]"},
      {STATE(NAMES("a", "b"), a, integers), "the variable is int32[1]"},
      {STATE(NAMES("a", "b"), a, variable(s, "{[0]|[0, 0]}")), "the variable is float32[2]"},
      {STATE(NAMES("a", "own"), a, scalar), "mirrored, but the file has a value for each replica"},
      {second_per_replica(STATE(NAMES("a", "b"), a, scalar)), "one value for all"},
      {second_per_replica(STATE(NAMES("a", "own", "a"), a, scalar, a)),
       "\"b\": the file has it, but no variable does"},
  };
  for (int i = 0; i < COUNT_OF(rows); i++)
    EXPECT_ERROR(restore(s, rows[i].saved), PDV_FAILED_PRECONDITION, path, rows[i].reason);
  pdv_scope *cancelled = pdv_scope_nest(s);
  pdv_scope_cancel(cancelled);
  pdv_checkpoint *only_a = STATE(NAMES("a"), scalar);
  only_a->allows_others = true;
  EXPECT_ERROR(restore(cancelled, only_a), PDV_CANCELLED);
  EXPECT_OK(pdv_scope_close(cancelled));
  EXPECT_TENSOR(pdv_read(s, scalar), "{0|0}");
  EXPECT_OK(restore(s, only_a));
  EXPECT_TENSOR(pdv_read(s, scalar), "{1|1}");

  pdv_tensor *one = floats(sync_scope_on(cpu(0)), "1");
  save_with_version(one, "2");
  EXPECT_ERROR(restore(s, STATE(NAMES("a"), a)), PDV_UNIMPLEMENTED, "version \"2\"", "version 1");
  save_with_version(one, NULL);
  EXPECT_ERROR(restore(s, STATE(NAMES("a"), a)), PDV_FAILED_PRECONDITION, "no checkpoint");
  EXPECT_TENSOR(pdv_read(s, a), "{0|0}");
}

TEST(nor_does_any_change_if_a_later_value_finds_no_room) {
  open_with_file(2);
  pdv_device *faulty = NULL;
  EXPECT_OK(pdv_fault_device_create(rig.parallel, &faulty));
  pdv_scope *s = scope_on(faulty);
  pdv_checkpoint *saved = STATE(NAMES("a", "b"), variable(s, "1"), variable(s, "2"));
  EXPECT_OK(pdv_checkpoint_save(s, path, saved));
  pdv_assign(s, saved->variables[0], floats(s, "0"));
  EXPECT_OK(pdv_fault_add(faulty, &(pdv_fault){sizeof(pdv_fault), .site = PDV_FAULT_ALLOCATION,
                                               .nth = 2, .replicas = REPLICA(1)}));
  EXPECT_ERROR(restore(s, saved), PDV_RESOURCE_EXHAUSTED, path, "\": \"b\": ");
  EXPECT_TENSOR(pdv_read(s, saved->variables[0]), "{{0|0}}");

  EXPECT_OK(pdv_fault_add(faulty, &(pdv_fault){sizeof(pdv_fault), .op = "assign", .nth = 2}));
  EXPECT_ERROR(restore(s, saved), PDV_UNAVAILABLE, "\"b\": the 1 before it in the list");
}

/* Users' files must open for good, so this one is never written again. */
TEST(a_file_of_version_1_opens) {
  char old[512];
  snprintf(old, sizeof old, "%.*s/version1.safetensors", (int)(strrchr(__FILE__, '/') - __FILE__),
           __FILE__);
  pdv_scope *s = open_parallel(2);
  pdv_tensor *weight = variable(s, "[[0, 0], [0, 0]]");
  pdv_tensor *seen = pdv_variable(s, typed(s, PDV_INT64, "{[0]|[0, 0]}"));
  EXPECT_OK(restore_from(s, old, second_per_replica(STATE(NAMES("weight", "seen"), weight, seen))));
  EXPECT_TENSOR(pdv_read(s, weight), "{[[1, 2], [3, 4.5]]|[[1, 2], [3, 4.5]]}");
  EXPECT_TENSOR(pdv_read(s, seen), "{[7]|[8, 9]}");
}

static void save_on_replica(pdv_scope *s, void *saved) {
  pdv_scope_fail(s, pdv_checkpoint_save(s, path, saved));
}

TEST(bad_arguments_are_refused) {
  pdv_scope *s = open_with_file(2);
  pdv_tensor *w = variable(s, "1");
  pdv_checkpoint *saved = STATE(NAMES("w"), w);
  EXPECT_OK(pdv_checkpoint_save(s, path, saved));
  EXPECT_ERROR(pdv_checkpoint_save(NULL, path, saved), PDV_INVALID_ARGUMENT, "scope");
  EXPECT_ERROR(pdv_checkpoint_save(s, NULL, saved), PDV_INVALID_ARGUMENT, "path");
  EXPECT_ERROR(pdv_checkpoint_save(s, path, NULL), PDV_INVALID_ARGUMENT, "checkpoint");
  EXPECT_ERROR(pdv_checkpoint_restore(s, NULL, saved), PDV_INVALID_ARGUMENT, "file");
  EXPECT_ERROR(pdv_checkpoint_save(s, path, STATE(NULL, w)), PDV_INVALID_ARGUMENT, "names");
  EXPECT_ERROR(pdv_checkpoint_save(s, path, STATE(NAMES(NULL), w)), PDV_INVALID_ARGUMENT, "name");
  EXPECT_ERROR(pdv_checkpoint_save(s, path, STATE(NAMES("w"), NULL)), PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_ERROR(pdv_checkpoint_save(s, path, STATE(NAMES("w@1"), w)), PDV_INVALID_ARGUMENT,
               "\"w@1\": a name that ends in '@' and digits");
  EXPECT_ERROR(pdv_checkpoint_save(s, path, second_per_replica(STATE(NAMES("w", "a@b@07"), w, w))),
               PDV_INVALID_ARGUMENT, "a@b@07", "reserved");
  EXPECT_ERROR(restore(s, STATE(NAMES("w@0"), w)), PDV_INVALID_ARGUMENT, path, "reserved");
  EXPECT_ERROR(restore(s, STATE(NAMES("w"), floats(s, "1"))), PDV_INVALID_ARGUMENT,
               "not a variable");
  EXPECT_ERROR(pdv_parallel_run(rig.parallel, save_on_replica, saved, NULL),
               PDV_FAILED_PRECONDITION, "no replica's");
  saved->count = 262145;
  EXPECT_ERROR(pdv_checkpoint_save(s, path, saved), PDV_INVALID_ARGUMENT, "more than a file holds");
  saved->count = 1;
  saved->key_count = 65536;
  EXPECT_ERROR(pdv_checkpoint_save(s, path, saved), PDV_INVALID_ARGUMENT, "0 to 65535");
  saved->key_count = 1;
  EXPECT_ERROR(pdv_checkpoint_save(s, path, saved), PDV_INVALID_ARGUMENT, "values is NULL");
  saved->keys = saved->values = NAMES("pardev.checkpoint");
  EXPECT_ERROR(pdv_checkpoint_save(s, path, saved), PDV_INVALID_ARGUMENT, "reserved");
  expect_contents("pardev.checkpoint=1 w ");
  EXPECT_OK(pdv_checkpoint_save(s, path, STATE(NAMES("w@", "w@1a", "w1"), w, w, w)));
}

static pdv_checkpoint *swept;

static pdv_error *save_and_restore(void) {
  pdv_scope *s = pdv_scope_open(rig.parallel);
  pdv_error *error = pdv_checkpoint_save(s, path, swept);
  if (!error) error = restore(s, swept);
  return pdvi_error_first(error, pdv_scope_close(s));
}

static void expect_as_before(void) {
  expect_contents("pardev.checkpoint=1 own@0 own@1 w ");
  EXPECT_OK(save_and_restore());
  EXPECT_TENSOR(swept->variables[1], "{2|3}");
  pdv_context_clear_caches(rig.context);
}

TEST(a_lack_of_memory_loses_nothing) {
  pdv_scope *s = open_with_file(2);
  swept = second_per_replica(
      STATE(NAMES("w", "own"), pdv_variable(s, long_vector(s, 1)), variable(s, "{2|3}")));
  EXPECT_OK(save_and_restore());
  sweep(save_and_restore, expect_as_before);
  swept = NULL;
}
