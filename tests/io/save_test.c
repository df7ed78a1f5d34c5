#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "io/files.h"
#include "support/box_device.h"
#include "support/mock_device.h"
#include "support/shortage.h"

#define NAMES(...) ((const char *const[]){__VA_ARGS__})
#define TENSORS(...) ((pdv_tensor *const[]){__VA_ARGS__})
#define OPTIONS(...) (&(pdv_save_options){.size = sizeof(pdv_save_options), __VA_ARGS__})

/* What the system does to a save, and the order of its syncs: 'f'ile, 'r'ename and 'd'irectory. */
static struct {
  bool lacks_proc; /* so that a draft needs a name from the start */
  char failing_step;
  char steps[8];
  int files_at_sync;
} disk;

static bool take_step(char step) {
  size_t taken = strlen(disk.steps);
  if (taken + 1 < sizeof disk.steps) disk.steps[taken] = step;
  if (step == 'f') disk.files_at_sync = files_in_folder();
  errno = EIO;
  return step != disk.failing_step;
}

int __real_access(const char *path, int mode);
int __wrap_access(const char *path, int mode);
int __real_rename(const char *from, const char *to);
int __wrap_rename(const char *from, const char *to);
int __wrap_fsync(int descriptor);

int __wrap_access(const char *path, int mode) {
  return disk.lacks_proc && strncmp(path, "/proc/", 6) == 0 ? -1 : __real_access(path, mode);
}

int __wrap_rename(const char *from, const char *to) {
  return take_step('r') ? __real_rename(from, to) : -1;
}

int __wrap_fsync(int descriptor) {
  struct stat status;
  return !fstat(descriptor, &status) && take_step(S_ISDIR(status.st_mode) ? 'd' : 'f') ? 0 : -1;
}

static const char *save_old(pdv_scope *s) {
  memset(&disk, 0, sizeof disk);
  EXPECT_OK(pdv_save_npy(path_of("file"), floats(s, "[7]"), NULL));
  return path_of("file");
}

static void expect_old_alone(pdv_scope *s) {
  EXPECT_TENSOR(pdv_load(s, open_file(path_of("file")), NULL, NULL), "[7]");
  assert_int_equal(files_in_folder(), 1);
}

static void expect_contents(const char *path, const char *wanted, size_t bytes) {
  char got[512];
  FILE *in = fopen(path, "rb");
  assert_non_null(in);
  size_t count = fread(got, 1, sizeof got, in);
  fclose(in);
  assert_int_equal(count, bytes);
  assert_memory_equal(got, wanted, bytes);
}

TEST(the_widest_type_comes_first_after_a_padded_header) {
  static const char wanted[] =
      "\x98\0\0\0\0\0\0\0{\"__metadata__\":{\"j\":\"\\u000a\",\"key\":\"\\\"\"},"
      "\"b\":{\"dtype\":\"I16\",\"shape\":[],\"data_offsets\":[0,2]},"
      "\"a\":{\"dtype\":\"BOOL\",\"shape\":[1,3],\"data_offsets\":[2,5]}}  \2\1\0\1\1";
  pdv_scope *s = open_cpus(1);
  pdv_tensor *bools = pdv_constant(s, PDV_BOOL, 2, (int64_t[]){1, 3}, "\0\1\xFE");
  EXPECT_OK(pdv_save_safetensors(
      path_of("file"), NAMES("a", "b"), TENSORS(bools, typed(s, PDV_INT16, "258")), 2,
      OPTIONS(.keys = NAMES("key", "j"), .values = NAMES("\"", "\n"), .key_count = 2)));
  expect_contents(path_of("file"), wanted, sizeof wanted - 1);
}

TEST(every_dtype_and_shape_comes_back_from_both_formats) {
  pdv_scope *s = open_cpus(1);
  const char *texts[] = {"1", "[]", "[1, 0, 1]", "[[1, 0, 0], [1, 1, 0]]"};
  const char *name = "q\"\\\x1B %s \xF0\x9F\x99\x82";
  const char *path = path_of("file");
  for (pdv_dtype dtype = PDV_BOOL; pdv_dtype_size(dtype); dtype++) {
    for (int i = 0; i < COUNT_OF(texts); i++) {
      pdv_tensor *x = typed(s, dtype, texts[i]);
      EXPECT_OK(pdv_save_safetensors(path, &name, &x, 1, NULL));
      EXPECT_TENSOR(LOAD_WITH(s, open_file(path), name, .dtype = dtype), text_of(x).text);
      EXPECT_OK(pdv_save_npy(path, x, NULL));
      EXPECT_TENSOR(LOAD_WITH(s, open_file(path), "", .dtype = dtype), text_of(x).text);
    }
  }
  EXPECT_OK(pdv_save_safetensors(path, NULL, NULL, 0, NULL));
  assert_int_equal(pdv_file_entry_count(open_file(path)), 0);
}

TEST_IN_BOTH_MODES(tensors_stream_from_any_device) {
  enum { COUNT = 300001 };
  open_context(1);
  pdv_scope *host = sync_scope_on(cpu(0));
  pdv_scope *s = scope_on(add_mock("MOCK")->device);
  pdv_tensor *ramp = pdv_arange(host, PDV_FLOAT32, 0, COUNT, 1);
  pdv_tensor *there = pdv_copy(s, ramp, pdv_scope_device(s));
  pdv_tensor *tensors[] = {pdv_add(s, there, there), floats(scope_on(add_box()->device), "[1]"),
                           pdv_variable(host, floats(host, "2")),
                           floats(scope_on(logger_over(cpu(0))), "3")};
  EXPECT_OK(pdv_save_safetensors(path_of("file"), NAMES("m", "b", "v", "w"), tensors, 4, NULL));
  pdv_file *file = open_file(path_of("file"));
  assert_true(value_of(pdv_sub(host, pdv_load(host, file, "m", NULL), pdv_add(host, ramp, ramp))) ==
              0);
  EXPECT_TENSOR(pdv_load(host, file, "b", NULL), "[1]");
  EXPECT_TENSOR(pdv_load(host, file, "v", NULL), "2");
  EXPECT_TENSOR(pdv_load(host, file, "w", NULL), "3");
}

TEST(a_variable_is_saved_after_the_updates_that_the_limit_has_queued) {
  pdv_scope *host = open_cpus(1);
  pdv_tensor *w = pdv_variable(host, floats(host, "1"));
  pdv_scope *s = async_scope_on(cpu(0));
  pdv_assign_add(s, w, block_on(s, floats(s, "1"), EVERY_REPLICA));
  int opener = start_thread(open_gate_when_all_sleep, NULL);
  EXPECT_OK(pdv_save_npy(path_of("file"), w, OPTIONS(.limit = s)));
  EXPECT_OK(join_thread(opener));
  EXPECT_TENSOR(pdv_load(host, open_file(path_of("file")), NULL, NULL), "2");
}

TEST(the_limit_ends_a_save_to_a_pipe_whose_reader_has_stalled) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *x = pdv_arange(s, PDV_INT64, 0, 1 << 18, 1);
  assert_int_equal(mkfifo(path_of("pipe"), S_IRWXU), 0);
  int reader = open(path_of("pipe"), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  pdv_scope *limit = scope_on(cpu(0));
  pdv_scope_set_deadline(limit, 0.05);
  EXPECT_ERROR(pdv_save_npy(path_of("pipe"), x, OPTIONS(.limit = limit)), PDV_DEADLINE_EXCEEDED,
               "pipe");
  close(reader);
}

TEST(bad_arguments_leave_the_old_file) {
  pdv_scope *parallel = open_parallel(2);
  pdv_scope *s = scope_on(cpu(0));
  const char *path = save_old(s);
  pdv_tensor *x = floats(s, "1");
  static const char *const rows[][3] = {{"a", "a", "tensor \"a\" comes twice"},
                                        {"a", "__metadata__", "no tensor may be named"},
                                        {"a", "b\xFF", "\"b\\xff\" is not UTF-8"},
                                        {"a", NULL, "names[1]"}};
  for (int i = 0; i < COUNT_OF(rows); i++)
    EXPECT_ERROR(pdv_save_safetensors(path, rows[i], TENSORS(x, x), 2, NULL), PDV_INVALID_ARGUMENT,
                 path, rows[i][2]);
  static const char *const pairs[][5] = {{"k", "k", "1", "2", "key \"k\" comes twice"},
                                         {"j", "k", "1", "\xC3", "not UTF-8"},
                                         {"j", "k", NULL, "2", "values[0]"}};
  for (int i = 0; i < COUNT_OF(pairs); i++) {
    pdv_save_options *options = OPTIONS(.keys = pairs[i], .values = pairs[i] + 2, .key_count = 2);
    EXPECT_ERROR(pdv_save_safetensors(path, NULL, NULL, 0, options), PDV_INVALID_ARGUMENT,
                 pairs[i][4]);
    EXPECT_ERROR(pdv_save_npy(path, x, options), PDV_INVALID_ARGUMENT, "cannot hold metadata");
  }
  EXPECT_ERROR(pdv_save_safetensors(path, NULL, NULL, -1, NULL), PDV_INVALID_ARGUMENT, "negative");
  EXPECT_ERROR(pdv_save_safetensors(path, NULL, NULL, 262145, NULL), PDV_INVALID_ARGUMENT,
               "at most");
  EXPECT_ERROR(pdv_save_safetensors(path, NULL, NULL, 0, OPTIONS(.key_count = 65537)),
               PDV_INVALID_ARGUMENT, "at most");
  EXPECT_ERROR(pdv_save_npy(path, NULL, NULL), PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_ERROR(pdv_save_safetensors(path, NAMES("w"), TENSORS(floats(parallel, "{1|2}")), 1, NULL),
               PDV_UNIMPLEMENTED, path, "tensor \"w\"", "pdv_unpack");
  pdv_scope *failed = pdv_scope_nest(s);
  pdv_tensor *poisoned = pdv_add(failed, x, typed(failed, PDV_INT8, "1"));
  EXPECT_ERROR(pdv_save_npy(path, poisoned, NULL), PDV_INVALID_ARGUMENT, path, "int8");
  pdv_error_release(pdv_scope_close(failed));
  EXPECT_ERROR(pdv_save_npy(path_of("missing/a"), x, NULL), PDV_NOT_FOUND, "missing/a");
  expect_old_alone(s);
}

TEST(a_failure_at_any_step_leaves_the_old_file_and_no_other) {
  pdv_scope *s = open_cpus(1);
  mock *device = add_mock("MOCK");
  pdv_tensor *x = long_vector(s, 1);
  pdv_tensor *on_device = pdv_copy(s, x, device->device);
  const char *path = save_old(s);
  for (int lacks_proc = 0; lacks_proc < 2; lacks_proc++) {
    disk.lacks_proc = lacks_proc;
    for (const char *step = "fr"; (disk.failing_step = *step); step++)
      EXPECT_ERROR(pdv_save_npy(path, x, NULL), PDV_FAILED_PRECONDITION, path, "Input/output");

    device->fail[MOCK_COPY] = 1;
    EXPECT_ERROR(pdv_save_npy(path, on_device, NULL), PDV_ABORTED, path);

    pdv_scope *limit = pdv_scope_nest(s);
    pdv_scope_cancel(limit);
    EXPECT_ERROR(pdv_save_npy(path, x, OPTIONS(.limit = limit)), PDV_CANCELLED, path);
    pdv_error_release(pdv_scope_close(limit));

    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){200, usual.rlim_max});
    pdv_error *error = pdv_save_npy(path, x, NULL);
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_ERROR(error, PDV_RESOURCE_EXHAUSTED, path, "too large");
    expect_old_alone(s);
  }
}

TEST(the_file_is_synced_before_the_rename_and_the_folder_after) {
  pdv_scope *s = open_cpus(1);
  const char *path = save_old(s);
  assert_string_equal(disk.steps, "frd");
  disk.failing_step = 'd';
  EXPECT_ERROR(pdv_save_npy(path, floats(s, "[7]"), NULL), PDV_FAILED_PRECONDITION, "Input/output");
  expect_old_alone(s);
}

TEST(a_kill_during_the_writing_would_leave_no_draft) {
  int unnamed = open(make_folder(), O_WRONLY | O_TMPFILE, 0600);
  if (unnamed < 0) skip();
  close(unnamed);
  pdv_scope *s = open_cpus(1);
  const char *path = save_old(s);
  for (int lacks_proc = 0; lacks_proc < 2; lacks_proc++) {
    disk.lacks_proc = lacks_proc;
    EXPECT_OK(pdv_save_npy(path, floats(s, "1"), NULL));
    assert_int_equal(disk.files_at_sync, 1 + lacks_proc);
  }
}

TEST(links_and_permissions_are_kept) {
  pdv_scope *s = open_cpus(1);
  const char *path = save_old(s);
  assert_int_equal(remove(path) | symlink("file", path_of("a")) | symlink("a", path_of("b")), 0);
  struct stat status;
  for (int lacks_proc = 0; lacks_proc < 2; lacks_proc++) {
    disk.lacks_proc = lacks_proc;
    mode_t usual = umask(027);
    EXPECT_OK(pdv_save_npy(path_of("b"), floats(s, "1"), NULL));
    assert_true(!stat(path, &status) && (status.st_mode & ACCESSPERMS) == 0640);
    assert_int_equal(chmod(path, 0664), 0);
    EXPECT_OK(pdv_save_npy(path_of("b"), floats(s, "2"), NULL));
    umask(usual);
    assert_true(!stat(path, &status) && (status.st_mode & ACCESSPERMS) == 0664);
    EXPECT_TENSOR(pdv_load(s, open_file(path), NULL, NULL), "2");
    assert_int_equal(files_in_folder(), 3);
    assert_int_equal(remove(path), 0);
  }
}

static const char *swept_path;

static pdv_error *save_and_load(void) {
  pdv_scope *s = pdv_scope_open(cpu(0));
  pdv_tensor *x = long_vector(s, 5);
  pdv_file *file = NULL;
  pdv_error *error = pdv_save_npy(swept_path, x, NULL);
  if (!error)
    error = pdv_save_safetensors(swept_path, NAMES("x"), &x, 1,
                                 OPTIONS(.keys = NAMES("k"), .values = NAMES("v"), .key_count = 1));
  if (!error) error = pdv_file_open(swept_path, &file);
  for (int map = 0; !error && map < 2; map++) {
    pdv_tensor *back = LOAD_WITH(s, file, "x", .map = map);
    float values[LONG_VECTOR];
    error = pdv_tensor_read(back, values, sizeof values);
    if (!error && (values[LONG_VECTOR - 1] != 5 || !pdv_file_metadata(file, "k")))
      error = pdv_error_new(PDV_INTERNAL, "something was lost");
  }
  pdv_file_close(file);
  return pdvi_error_first(error, pdv_scope_close(s));
}

static void expect_one_whole_file(void) {
  assert_int_equal(pdv_file_entry_count(open_file(swept_path)), 1);
  assert_int_equal(files_in_folder(), 1);
}

TEST(a_lack_of_memory_loses_nothing) {
  swept_path = save_old(open_cpus(1));
  sweep(save_and_load, expect_one_whole_file);
}

TEST(a_path_that_leaves_no_room_for_a_draft_or_that_loops_is_named) {
  pdv_scope *s = open_cpus(1);
  const char *old = save_old(s);
  char path[PATH_MAX];
  int length = snprintf(path, sizeof path, "%s", path_of(""));
  const char *name = strrchr(old, '/') + 1;
  size_t padding = sizeof path - (size_t)length - strlen(name) - 1;
  memset(path + length, '/', padding);
  memcpy(path + length + padding, name, strlen(name) + 1);
  EXPECT_ERROR(pdv_save_npy(path, floats(s, "2"), NULL), PDV_FAILED_PRECONDITION, "too long");
  expect_old_alone(s);
  assert_int_equal(symlink("loop", path_of("loop")), 0);
  EXPECT_ERROR(pdv_save_npy(path_of("loop"), floats(s, "2"), NULL), PDV_FAILED_PRECONDITION,
               "links");
}

TEST(a_header_that_could_not_be_read_back_is_not_written) {
  enum { MOST_BYTES = 100000000, BYTES_AN_ESCAPE = 6 };
  if (PDVI_THREAD_SANITIZER || PDVI_ADDRESS_SANITIZER) {
    print_message("a sanitizer takes seconds over so long a header\n");
    skip();
  }
  pdv_scope *s = open_cpus(1);
  const char *path = save_old(s);
  char *value = calloc(MOST_BYTES / BYTES_AN_ESCAPE + 2, 1);
  assert_non_null(value);
  memset(value, '\1', MOST_BYTES / BYTES_AN_ESCAPE + 1);
  pdv_save_options *options = OPTIONS(.keys = NAMES("k"), .values = NAMES(value), .key_count = 1);
  pdv_error *error = pdv_save_safetensors(path, NULL, NULL, 0, options);
  free(value);
  EXPECT_ERROR(error, PDV_INVALID_ARGUMENT, "over the limit of 100000000");
  expect_old_alone(s);
}
