/* Loading plugins: all or nothing, and a refusal names the file and the cause. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "custom_device/relay_plugin.h"
#include "runtime/context.h"
#include "support/harness.h"
#include "support/shortage.h"

enum { DEVICES = 9 }; /* more than the context's list has room for */

/* What relay.so offers: TOY:0 and up, and an op "twice". A test spoils the last entry of a list. */
static struct {
  pdv_plugin plugin;
  pdv_device_table table, last_table;
  pdv_device_def devices[DEVICES];
  pdv_op_def ops[2];
  pdv_kernel_def kernels[3];
  const pdv_plugin *given;
  pdv_error *failure;
  int entered, released;
  int destroyed[DEVICES];
} offer;

#define LAST(array) (offer.array[COUNT_OF(offer.array) - 1])

pdv_error *relayed_entry(pdv_context *context UNUSED, const pdv_plugin **out_plugin) {
  offer.entered++;
  *out_plugin = offer.given;
  return offer.failure;
}

static void count(void *counter) { ++*(int *)counter; }

static pdv_error *allocate(void *state UNUSED, void *queue UNUSED, size_t bytes, void **out_data) {
  *out_data = malloc(bytes);
  return *out_data ? NULL : pdv_error_new(PDV_RESOURCE_EXHAUSTED, "no memory");
}

static void free_memory(void *state UNUSED, void *data, size_t bytes UNUSED) { free(data); }

static pdv_error *scale(pdv_call *call) {
  const float *x = pdv_call_input(call, 0)->data;
  const pdv_array *out = pdv_call_output(call, 0);
  for (int64_t i = 0; i < out->count; i++)
    ((float *)out->data)[i] = x[i] * *(const float *)pdv_call_data(call);
  return NULL;
}

static pdv_op_def op_named(const char *name) {
  return (pdv_op_def){.size = sizeof(pdv_op_def),
                      .name = name,
                      .min_inputs = 1,
                      .output_count = 1,
                      .shape_rule = same_shape};
}

static pdv_kernel_def kernel_for(const char *op, const char *type, const float *factor) {
  return (pdv_kernel_def){
      .size = sizeof(pdv_kernel_def), .op = op, .device_type = type, .run = scale, .data = factor};
}

static void make_offer(void) {
  static const float two = 2;
  static const float minus_one = -1;
  memset(&offer, 0, sizeof offer);
  offer.table = offer.last_table = (pdv_device_table){.size = sizeof offer.table,
                                                      .flags = PDV_DEVICE_HOST_MEMORY,
                                                      .destroy = count,
                                                      .allocate = allocate,
                                                      .free = free_memory};
  for (int i = 0; i < DEVICES; i++)
    offer.devices[i] = (pdv_device_def){.size = sizeof(pdv_device_def),
                                        .name = "TOY",
                                        .table = &offer.table,
                                        .state = &offer.destroyed[i]};
  LAST(devices).table = &offer.last_table;
  offer.ops[0] = op_named("twice");
  offer.ops[1] = op_named("spare");
  offer.kernels[0] = kernel_for("neg", "TOY", &minus_one);
  offer.kernels[1] = kernel_for("twice", "TOY", &two);
  offer.kernels[2] = kernel_for("twice", "OTHER", &two);
  offer.plugin = (pdv_plugin){
      sizeof offer.plugin, offer.devices,           DEVICES, offer.ops,      COUNT_OF(offer.ops),
      offer.kernels,       COUNT_OF(offer.kernels), count,   &offer.released};
  offer.given = &offer.plugin;
}

static void open_and_offer(void) {
  open_context(1);
  make_offer();
}

/* A file in this program's folder. The text lasts until the next call. */
static const char *beside_test(const char *name) {
  static char path[PATH_MAX + 64];
  char own[PATH_MAX] = "";
  assert_true(readlink("/proc/self/exe", own, sizeof own - 1) > 0);
  snprintf(path, sizeof path, "%.*s/%s", (int)(strrchr(own, '/') - own), own, name);
  return path;
}

static pdv_error *load(void) { return pdv_plugin_load(rig.context, beside_test("relay.so")); }

typedef struct contents {
  int devices, types, ops, kernels;
} contents;

static contents contents_now(void) {
  const pdvi_registry *registry = &rig.context->registry;
  contents now = {pdv_context_device_count(rig.context), registry->type_count,
                  pdv_op_count(rig.context), 0};
  for (int i = 0; i < now.ops; i++)
    for (const pdvi_kernel *k = registry->by_age[i]->kernels; k; k = k->next) now.kernels++;
  return now;
}

static void expect_contents(contents wanted) {
  contents now = contents_now();
  assert_memory_equal(&now, &wanted, sizeof now);
}

static void expect_file_refused(const char *path, pdv_code code, const char *cause) {
  contents before = contents_now();
  EXPECT_ERROR(pdv_plugin_load(rig.context, path), code, path, cause);
  expect_contents(before);
}

/* Of the first `devices`, and none of the others. */
static void expect_destroyed(int devices) {
  for (int i = 0; i < DEVICES; i++) assert_int_equal(offer.destroyed[i], i < devices);
}

/* Then it makes a sound offer again. */
static void expect_refused(pdv_code code, const char *cause) {
  expect_file_refused(beside_test("relay.so"), code, cause);
  expect_destroyed(DEVICES);
  assert_int_equal(offer.released, 1);
  make_offer();
}

static void expect_toy_works(void) {
  pdv_scope *s = scope_on(device_named("TOY:8"));
  pdv_tensor *x = pdv_neg(s, floats(s, "[1, 2]"));
  pdv_tensor *y = pdv_apply(s, "twice", &x, 1, NULL, 0);
  EXPECT_TENSOR(y, "[-2, -4]");
  assert_string_equal(pdv_device_name(pdv_tensor_device(y)), LOCAL "TOY:8");
}

TEST_IN_BOTH_MODES(a_plugin_adds_devices_ops_and_kernels) {
  open_and_offer();
  contents before = contents_now();
  EXPECT_OK(load());
  expect_contents(
      (contents){before.devices + DEVICES, before.types + 2, before.ops + 2, before.kernels + 3});
  assert_int_equal(offer.released, 1);
  expect_destroyed(0);
  expect_toy_works();
}

TEST(a_plugin_may_offer_nothing) {
  open_and_offer();
  offer.plugin = (pdv_plugin){.size = sizeof offer.plugin};
  contents before = contents_now();
  EXPECT_OK(load());
  expect_contents(before);
}

TEST(a_tensor_keeps_its_device_and_the_code_after_the_close) {
  open_and_offer();
  EXPECT_OK(load());
  pdv_scope *s = pdv_scope_open(device_named("TOY:8"));
  pdv_tensor *kept = pdv_tensor_retain(pdv_neg(s, floats(s, "[1, 2, 3, 4, 5, 6, 7, 8, 9]")));
  EXPECT_OK(pdv_scope_close(s));
  EXPECT_OK(close_context());
  expect_destroyed(DEVICES - 1);
  assert_non_null(dlopen(beside_test("relay.so"), RTLD_NOW | RTLD_NOLOAD));
  pdv_tensor_release(kept);
  expect_destroyed(DEVICES);
}

/* Writes the first `bytes` of `from` to a new file. */
static void write_start(const char *from, off_t bytes, const char *to) {
  int in = open(from, O_RDONLY);
  int out = open(to, O_WRONLY | O_CREAT | O_TRUNC, 0700);
  assert_true(in >= 0 && out >= 0 && sendfile(out, in, NULL, (size_t)bytes) >= 0);
  close(in);
  close(out);
}

static struct {
  char path[32];
  int home;
} folder;

static void leave_folder(void *arg UNUSED) {
  remove("file");
  assert_int_equal(fchdir(folder.home) | close(folder.home) | rmdir(folder.path), 0);
}

/* An empty working folder, where the test may make "file". */
static void enter_folder(void) {
  snprintf(folder.path, sizeof folder.path, "/tmp/pardev-XXXXXX");
  folder.home = open(".", O_RDONLY);
  assert_true(folder.home >= 0 && mkdtemp(folder.path) && chdir(folder.path) == 0);
  after_teardown(leave_folder, NULL);
}

TEST(a_file_that_is_no_plugin_is_refused) {
  open_and_offer();
  enter_folder();
  expect_file_refused("file", PDV_NOT_FOUND, "No such file");
  expect_file_refused("", PDV_NOT_FOUND, "No such file");
  expect_file_refused(folder.path, PDV_INVALID_ARGUMENT, "not a regular file");
  assert_int_equal(mkfifo("file", 0600), 0);
  expect_file_refused("file", PDV_INVALID_ARGUMENT, "not a regular file");
  assert_int_equal(remove("file"), 0);
  write_start(beside_test("relay.so"), 0, "file");
  expect_file_refused("file", PDV_INVALID_ARGUMENT, "it is empty");
  FILE *text = fopen("file", "w");
  assert_true(text && fputs("int main(void) {}\n", text) >= 0 && fclose(text) == 0);
  expect_file_refused("file", PDV_INVALID_ARGUMENT, "not a shared library");
  for (off_t bytes = 4; bytes <= 8192; bytes *= 2) {
    write_start(beside_test("relay.so"), bytes, "file");
    expect_file_refused("file", PDV_INVALID_ARGUMENT, "cut short");
  }
  expect_file_refused(beside_test("plugin_test"), PDV_INVALID_ARGUMENT, "plugin_test");
  EXPECT_ERROR(pdv_plugin_load(rig.context, NULL), PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_ERROR(pdv_plugin_load(NULL, "file"), PDV_INVALID_ARGUMENT, "NULL");
}

TEST(a_path_without_a_slash_is_that_file) {
  open_and_offer();
  enter_folder();
  expect_file_refused("libc.so.6", PDV_NOT_FOUND, "No such file");
  write_start(beside_test("relay.so"), INT32_MAX, "file");
  EXPECT_OK(pdv_plugin_load(rig.context, "file"));
  expect_toy_works();
}

TEST(a_library_that_cannot_serve_is_refused_before_it_is_called) {
  open_and_offer();
  expect_file_refused(beside_test("no_entry.so"), PDV_INVALID_ARGUMENT, "export pdv_plugin_entry");
  expect_file_refused(beside_test("unresolved.so"), PDV_INVALID_ARGUMENT,
                      "pdv_from_a_later_version");
  expect_file_refused(beside_test("second_copy.so"), PDV_FAILED_PRECONDITION, "second copy");
  assert_int_equal(offer.entered, 0);
}

TEST(an_entry_point_may_fail) {
  open_and_offer();
  offer.failure = pdv_error_new(PDV_UNAVAILABLE, "no card is fitted");
  expect_file_refused(beside_test("relay.so"), PDV_UNAVAILABLE, "no card is fitted");
  offer.failure = NULL;
  offer.given = NULL;
  expect_file_refused(beside_test("relay.so"), PDV_INVALID_ARGUMENT, "gave no table");
  assert_int_equal(offer.released, 0);
  expect_destroyed(0);
}

TEST(a_table_that_is_too_short_is_refused) {
  open_and_offer();
  LAST(kernels).size = offsetof(pdv_kernel_def, destroy_state);
  expect_refused(PDV_INVALID_ARGUMENT, "a pdv_kernel_def is too short");
  LAST(ops).size = 0;
  expect_refused(PDV_INVALID_ARGUMENT, "a pdv_op_def is too short: its `size` is 0");
  offer.last_table.size = offsetof(pdv_device_table, copy);
  expect_refused(PDV_INVALID_ARGUMENT, "device \"TOY\": a pdv_device_table is too short");

  /* Nothing is read beyond a size, so what lies there cannot be cleaned up. */
  LAST(devices).size = offsetof(pdv_device_def, table);
  expect_file_refused(beside_test("relay.so"), PDV_INVALID_ARGUMENT,
                      "a pdv_device_def is too short");
  expect_destroyed(DEVICES - 1);
  make_offer();
  offer.plugin.size = offsetof(pdv_plugin, release_arg);
  expect_file_refused(beside_test("relay.so"), PDV_INVALID_ARGUMENT, "a pdv_plugin is too short");
  expect_destroyed(DEVICES);
  assert_int_equal(offer.released, 0);
}

/* Each entry gets a tail of bytes that mean nothing to this version. */
static void *lengthened(const void *entries, size_t size, int count) {
  size_t longer = size + 40;
  char *copy = test_malloc(longer * count);
  memset(copy, 0xA5, longer * count);
  for (int i = 0; i < count; i++) {
    memcpy(copy + i * longer, (const char *)entries + i * size, size);
    memcpy(copy + i * longer, &longer, sizeof longer);
  }
  return copy;
}

TEST(tables_longer_than_ours_load_and_are_copied) {
  open_and_offer();
  void *copies[5];
  LAST(devices).table = copies[0] = lengthened(&offer.table, sizeof offer.table, 1);
  offer.plugin.devices = copies[1] = lengthened(offer.devices, sizeof *offer.devices, DEVICES);
  offer.plugin.ops = copies[2] = lengthened(offer.ops, sizeof *offer.ops, COUNT_OF(offer.ops));
  offer.plugin.kernels = copies[3] =
      lengthened(offer.kernels, sizeof *offer.kernels, COUNT_OF(offer.kernels));
  offer.given = copies[4] = lengthened(&offer.plugin, sizeof offer.plugin, 1);
  EXPECT_OK(load());
  for (int i = 0; i < COUNT_OF(copies); i++) test_free(copies[i]);
  assert_non_null(pdv_op_find(rig.context, "spare"));
  expect_toy_works();
}

TEST(a_name_that_is_taken_is_refused) {
  open_and_offer();
  LAST(devices).name = LOCAL "CPU:0";
  expect_refused(PDV_ALREADY_EXISTS, "the name " LOCAL "CPU:0 is taken");
  LAST(devices).name = LOCAL "TOY:0";
  expect_refused(PDV_ALREADY_EXISTS, "the name " LOCAL "TOY:0 is taken");
  LAST(ops).name = "add";
  expect_refused(PDV_ALREADY_EXISTS, "op \"add\": the name is taken");
  LAST(ops).name = "twice";
  expect_refused(PDV_ALREADY_EXISTS, "op \"twice\": the name is taken");
  LAST(kernels) = kernel_for("neg", "CPU", NULL);
  expect_refused(PDV_ALREADY_EXISTS, "op \"neg\": it has a kernel for CPU");
  LAST(kernels) = offer.kernels[1];
  expect_refused(PDV_ALREADY_EXISTS, "op \"twice\": it has a kernel for TOY");
  EXPECT_OK(load());
  expect_toy_works();
}

TEST(a_context_takes_a_plugin_once_under_any_path) {
  open_and_offer();
  offer.plugin.op_count = offer.plugin.kernel_count = 0; /* so that no name is taken */
  EXPECT_OK(load());
  expect_file_refused(beside_test("./relay.so"), PDV_ALREADY_EXISTS, "loaded it already");
  assert_int_equal(offer.entered, 1);
  expect_destroyed(0);

  pdv_context *other = NULL;
  EXPECT_OK(pdv_context_create(NULL, &other));
  EXPECT_OK(pdv_plugin_load(other, beside_test("relay.so")));
  EXPECT_OK(pdv_context_close(other));
}

TEST(a_bad_definition_is_refused) {
  open_and_offer();
  offer.table.free = NULL;
  expect_refused(PDV_INVALID_ARGUMENT, "device \"TOY\": the table needs");
  LAST(devices).name = NULL;
  expect_refused(PDV_INVALID_ARGUMENT, "name is NULL");
  LAST(ops).min_inputs = -1;
  expect_refused(PDV_INVALID_ARGUMENT, "op \"spare\": min_inputs");
  LAST(kernels).run = NULL;
  expect_refused(PDV_INVALID_ARGUMENT, "the kernel for \"twice\"");
  LAST(kernels).op = "thrice";
  expect_refused(PDV_NOT_FOUND, "op \"thrice\": no such op");
  offer.plugin.op_count = -1;
  expect_refused(PDV_INVALID_ARGUMENT, "a count is negative");
  offer.plugin.kernels = NULL;
  expect_refused(PDV_INVALID_ARGUMENT, "its list is NULL");
}

TEST(a_plugin_that_only_partly_fits_is_refused) {
  open_and_offer();
  char name[16];
  while (rig.context->registry.type_count < PDVI_MAX_TYPES - 1) {
    snprintf(name, sizeof name, "T%d", rig.context->registry.type_count);
    pdv_kernel_def kernel = kernel_for("neg", name, NULL);
    EXPECT_OK(pdv_kernel_register(rig.context, &kernel));
  }
  expect_refused(PDV_RESOURCE_EXHAUSTED, "device types");
  while (pdv_op_count(rig.context) < PDV_MAX_OPS - 1) {
    snprintf(name, sizeof name, "op%d", pdv_op_count(rig.context));
    pdv_op_def op = op_named(name);
    EXPECT_OK(pdv_op_register(rig.context, &op));
  }
  expect_refused(PDV_RESOURCE_EXHAUSTED, "at most 2048 ops");
}

static contents without_plugin;

static pdv_error *offer_and_load(void) {
  make_offer();
  return load();
}

static void expect_all_or_nothing(void) {
  assert_int_equal(offer.released, 1);
  if (offer.destroyed[0]) {
    expect_contents(without_plugin);
  } else {
    assert_non_null(pdv_op_find(rig.context, "spare"));
    EXPECT_OK(close_context());
    open_context(1);
  }
  expect_destroyed(DEVICES);
}

TEST(any_allocation_may_fail) {
  open_context(1);
  without_plugin = contents_now();
  sweep(offer_and_load, expect_all_or_nothing);
}

static void *run_twice_once_it_exists(void *out_error) {
  while (!pdv_op_find(rig.context, "twice")) sched_yield();
  pdv_device *toy = NULL;
  pdv_error *error = pdv_context_find_device(rig.context, "TOY:8", &toy);
  pdv_scope *s = pdv_scope_open(toy);
  pdv_tensor *x = floats(s, "[1]");
  pdv_apply(s, "twice", &x, 1, NULL, 0);
  *(pdv_error **)out_error = pdvi_error_first(error, pdv_scope_close(s));
  return NULL;
}

TEST(a_thread_that_sees_a_new_op_sees_its_devices_and_kernels) {
  open_and_offer();
  pthread_t thread;
  pdv_error *seen = NULL;
  assert_int_equal(pthread_create(&thread, NULL, run_twice_once_it_exists, &seen), 0);
  EXPECT_OK(load());
  pthread_join(thread, NULL);
  EXPECT_OK(seen);
}
