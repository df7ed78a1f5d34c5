#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/files.h"
#include "support/box_device.h"
#include "support/mock_device.h"

/* Its data starts 64 bytes in, and `misalignment` more. */
static const char *five_rows(int misalignment) {
  const char *json = "{'x':{'dtype':'F32','shape':[5],'data_offsets':[0,20]}}";
  return write_safetensors(text_from("%-*s", 56 + misalignment, json), (float[]){1, 2, 3, 4, 5},
                           20);
}

static const char *npy_of(const char *type, bool is_fortran, const char *shape, const void *data,
                          size_t bytes) {
  const char *dict = text_from("{'descr': %s, 'fortran_order': %s, 'shape': (%s)}", type,
                               is_fortran ? "True" : "False", shape);
  return write_npy(text_from("%-116s", dict), data, bytes);
}

static int mappings_of(const char *path) {
  FILE *maps = fopen("/proc/self/maps", "r");
  assert_non_null(maps);
  int count = 0;
  for (char line[512]; fgets(line, sizeof line, maps);) count += strstr(line, path) != NULL;
  fclose(maps);
  return count;
}

TEST_IN_BOTH_MODES(a_parallel_device_gets_it_mirrored_or_sharded) {
  pdv_scope *s = open_parallel(3);
  pdv_scope *nested = scope_on(logger_over(parallel_over("PARALLEL:0,CPU:0")));
  pdv_file *file = open_file(five_rows(0));
  for (int map = 0; map < 2; map++) {
    EXPECT_TENSOR(LOAD_WITH(s, file, "x", .map = map),
                  "{[1, 2, 3, 4, 5]|[1, 2, 3, 4, 5]|[1, 2, 3, 4, 5]}");
    EXPECT_TENSOR(LOAD_WITH(s, file, "x", .shard = true, .map = map), "{[1, 2]|[3, 4]|[5]}");
    EXPECT_TENSOR(LOAD_WITH(nested, file, "x", .shard = true, .map = map),
                  "{{{[1, 2]|[3]|[4]}|[5]}}");
  }
}

TEST(a_custom_device_gets_it_too) {
  open_context(1);
  pdv_scope *s = scope_on(add_box()->device);
  EXPECT_TENSOR(pdv_load(s, open_file(five_rows(0)), "x", NULL), "[1, 2, 3, 4, 5]");
}

TEST(a_function_holds_the_whole_and_shards_it_where_it_runs) {
  pdv_scope *s = open_parallel(2);
  pdv_scope *recording = pdv_function_begin(rig.context, "rows");
  pdv_tensor *x = LOAD_WITH(recording, open_file(five_rows(0)), "x", .shard = true);
  EXPECT_OK(pdv_function_end(recording, &x, 1));
  pdv_invoke(s, "rows", NULL, 0, &x, 1);
  EXPECT_TENSOR(x, "{[1, 2, 3]|[4, 5]}");
}

/* An int32 array of three axes, whose elements count up in row-major order. */
typedef struct counting {
  int64_t dims[3];
  int32_t *in_order;
  pdv_file *file;
  bool map;
  atomic_int right_shares;
  atomic_long most_read;
} counting;

static void write_counting(counting *array, bool is_fortran, bool is_big_endian) {
  const int64_t *dims = array->dims;
  size_t count = (size_t)(dims[0] * dims[1] * dims[2]);
  uint32_t *stored = malloc(count * sizeof *stored + 1);
  array->in_order = malloc(count * sizeof *stored + 1);
  for (int64_t n = 0; n < (int64_t)count; n++) {
    int64_t i = n / dims[2] / dims[1];
    int64_t j = n / dims[2] % dims[1];
    int64_t k = n % dims[2];
    array->in_order[n] = (int32_t)n;
    stored[is_fortran ? (k * dims[1] + j) * dims[0] + i : n] =
        is_big_endian ? __builtin_bswap32((uint32_t)n) : (uint32_t)n;
  }
  const char *shape = text_from("%ld, %ld, %ld", dims[0], dims[1], dims[2]);
  array->file = open_file(
      npy_of(is_big_endian ? "'>i4'" : "'<i4'", is_fortran, shape, stored, count * sizeof *stored));
  free(stored);
}

static _Thread_local long bytes_read;

ssize_t __real_pread(int descriptor, void *data, size_t bytes, off_t offset);
ssize_t __wrap_pread(int descriptor, void *data, size_t bytes, off_t offset);

/* Reads may be short. */
ssize_t __wrap_pread(int descriptor, void *data, size_t bytes, off_t offset) {
  ssize_t got = __real_pread(descriptor, data, bytes < 99999 ? bytes : 99999, offset);
  bytes_read += got;
  return got;
}

static void load_share(pdv_scope *s, void *arg) {
  counting *array = arg;
  int64_t replica = pdv_scope_replica(s);
  int64_t each = array->dims[0] / pdv_scope_replica_count(s);
  int64_t extra = array->dims[0] % pdv_scope_replica_count(s);
  int64_t first = replica * each + (replica < extra ? replica : extra);
  int64_t row = array->dims[1] * array->dims[2];
  bytes_read = 0;
  pdv_tensor *share = LOAD_WITH(s, array->file, NULL, .shard = true, .map = array->map);
  if (!replica) array->most_read = bytes_read;
  array->right_shares += has_bytes(share, array->in_order + first * row,
                                   (size_t)((each + (replica < extra)) * row) * sizeof(int32_t));
}

TEST(each_replica_gets_its_rows_from_any_layout) {
  open_context(2);
  add_mock("MOCK");
  pdv_device *replicas = parallel_over("CPU:0,MOCK:0,CPU:1");
  static const int64_t shapes[][3] = {{7, 3, 70}, {2, 2, 2}, {0, 3, 2}, {4, 0, 2}, {2000, 2, 3}};
  for (int i = 0; i < COUNT_OF(shapes); i++) {
    for (int form = 0; form < 8; form++) {
      counting array = {.dims = {shapes[i][0], shapes[i][1], shapes[i][2]}, .map = form & 4};
      write_counting(&array, form & 1, form & 2);
      EXPECT_OK(pdv_parallel_run(replicas, load_share, &array, NULL));
      free(array.in_order);
      assert_int_equal(array.right_shares, 3);
    }
  }
}

TEST(a_large_share_arrives_in_pieces_and_no_more_is_read) {
  open_context(1);
  add_mock("MOCK");
  pdv_device *replicas = parallel_over("MOCK:0,CPU:0");
  for (int is_fortran = 0; is_fortran < 2; is_fortran++) {
    counting array = {.dims = {4000, 3, 50}};
    write_counting(&array, is_fortran, false);
    EXPECT_OK(pdv_parallel_run(replicas, load_share, &array, NULL));
    free(array.in_order);
    assert_int_equal(array.right_shares, 2);
    assert_int_equal(array.most_read, 2000 * 3 * 50 * sizeof(int32_t));
  }
  counting short_columns = {.dims = {4, 300, 250}};
  write_counting(&short_columns, true, false);
  EXPECT_OK(pdv_parallel_run(replicas, load_share, &short_columns, NULL));
  free(short_columns.in_order);
  assert_int_equal(short_columns.right_shares, 2);
}

TEST(a_mapped_tensor_outlives_its_file_and_takes_the_mapping_with_it) {
  pdv_scope *s = open_cpus(1);
  const char *path = five_rows(0);
  pdv_file *file = NULL;
  EXPECT_OK(pdv_file_open(path, &file));
  pdv_tensor *x = LOAD_WITH(s, file, "x", .map = true);
  pdv_file_close(file);
  assert_int_equal(mappings_of(path), 1);
  pdv_tensor *variable = pdv_variable(s, x);
  pdv_assign_add(s, variable, x);
  EXPECT_OK(pdv_save_npy(path, variable, NULL));
  EXPECT_TENSOR(x, "[1, 2, 3, 4, 5]");
  EXPECT_TENSOR(pdv_load(s, open_file(path), NULL, NULL), "[2, 4, 6, 8, 10]");
  pdv_scope_drop(s, variable);
  pdv_scope_drop(s, x);
  assert_int_equal(mappings_of(path), 0);
}

TEST(a_misaligned_tensor_is_copied) {
  pdv_scope *s = open_cpus(1);
  const char *path = five_rows(1);
  EXPECT_TENSOR(pdv_neg(s, LOAD_WITH(s, open_file(path), "x", .map = true)),
                "[-1, -2, -3, -4, -5]");
  assert_int_equal(mappings_of(path), 0);
}

TEST(a_file_that_is_written_later_changes_no_tensor_and_loads_no_more) {
  pdv_scope *s = open_cpus(1);
  const char *path = five_rows(0);
  assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){{1, 0}, {1, 0}}, 0), 0);
  pdv_file *file = open_file(path);
  pdv_tensor *x = pdv_load(s, file, "x", NULL);
  write_bytes((char[84]){0}, 84);
  EXPECT_FAILS(s, pdv_load(s, file, "x", NULL), PDV_DATA_LOSS, path, "written since");
  assert_int_equal(truncate(path, 0), 0);
  for (int map = 0; map < 2; map++)
    EXPECT_FAILS(s, LOAD_WITH(s, file, "x", .map = map), PDV_DATA_LOSS, "written since");
  EXPECT_TENSOR(x, "[1, 2, 3, 4, 5]");
}

TEST(every_true_bool_becomes_one) {
  pdv_scope *s = open_cpus(1);
  pdv_file *file = open_file(npy_of("'|b1'", false, "4,", "\0\1\2\xFF", 4));
  for (int map = 0; map < 2; map++)
    assert_true(has_bytes(LOAD_WITH(s, file, NULL, .map = map), "\0\1\1\1", 4));
}

TEST(what_pardev_lacks_fails_that_tensor_alone) {
  pdv_scope *s = open_cpus(1);
  const char *path =
      write_safetensors("{'small':{'dtype':'F4','shape':[2],'data_offsets':[0,1]},"
                        "'deep':{'dtype':'U8','shape':[1,1,1,1,1,1,1,1,1],'data_offsets':[1,2]},"
                        "'vast':{'dtype':'U8','shape':[0,9000000000,9000000000],"
                        "'data_offsets':[2,2]},"
                        "'fine':{'dtype':'I8','shape':[],'data_offsets':[2,3]}}",
                        "\1\2\3", 3);
  pdv_file *file = open_file(path);
  EXPECT_FAILS(s, pdv_load(s, file, "small", NULL), PDV_UNIMPLEMENTED, path, "\"small\"", "\"F4\"");
  EXPECT_FAILS(s, pdv_load(s, file, "deep", NULL), PDV_UNIMPLEMENTED, "\"deep\" has 9 axes");
  EXPECT_FAILS(s, pdv_load(s, file, "vast", NULL), PDV_INVALID_ARGUMENT, "overflows");
  EXPECT_FAILS(s, pdv_load(s, file, "other", NULL), PDV_NOT_FOUND, path, "no tensor \"other\"");
  EXPECT_FAILS(s, pdv_load(s, file, NULL, NULL), PDV_INVALID_ARGUMENT, "has 4 tensors");
  EXPECT_FAILS(s, pdv_load(s, NULL, "fine", NULL), PDV_INVALID_ARGUMENT, "file is NULL");
  EXPECT_FAILS(s, LOAD_WITH(s, file, "fine", .shard = true), PDV_INVALID_ARGUMENT, "a scalar");
  EXPECT_FAILS(s, LOAD_WITH(s, file, "fine", .dtype = PDV_UINT8), PDV_INVALID_ARGUMENT,
               "is int8, not uint8");
  EXPECT_FAILS(s, (pdv_scope_cancel(s), pdv_load(s, file, "fine", NULL)), PDV_CANCELLED);
  EXPECT_TENSOR(LOAD_WITH(s, file, "fine", .dtype = PDV_INT8), "3");

  file = open_file(npy_of("[('a)', '<f4', (2,)), (\"b\\\"\", '|O')]", false, "1,", NULL, 9));
  EXPECT_FAILS(s, pdv_load(s, file, NULL, NULL), PDV_UNIMPLEMENTED, "structured");
}

TEST(raw_elements_need_a_dtype_of_their_size) {
  pdv_scope *s = open_cpus(1);
  pdv_file *file = open_file(npy_of("'|V2'", false, "2,", (uint16_t[]){0x3F80, 0xC000}, 4));
  EXPECT_FAILS(s, pdv_load(s, file, NULL, NULL), PDV_INVALID_ARGUMENT, "raw elements of 2 bytes");
  EXPECT_FAILS(s, LOAD_WITH(s, file, NULL, .dtype = PDV_FLOAT32), PDV_INVALID_ARGUMENT, "raw");
  EXPECT_TENSOR(LOAD_WITH(s, file, NULL, .dtype = PDV_BFLOAT16), "[1, -2]");
  file = open_file(npy_of("'<f1'", false, "", "\7", 1));
  EXPECT_TENSOR(LOAD_WITH(s, file, NULL, .dtype = PDV_UINT8), "7");
}

static long resident_bytes(void) {
  char text[128] = "";
  FILE *status = fopen("/proc/self/statm", "r");
  assert_true(status && fgets(text, sizeof text, status));
  fclose(status);
  return strtol(text + strcspn(text, " "), NULL, 10) * sysconf(_SC_PAGESIZE);
}

TEST(one_tensor_of_a_huge_file_costs_only_itself) {
  pdv_scope *s = open_cpus(1);
  const char *json = "{'huge':{'dtype':'U8','shape':[5000000000],'data_offsets':[0,5000000000]},"
                     "'x':{'dtype':'U8','shape':[3],'data_offsets':[5000000000,5000000003]}}";
  const char *path = write_safetensors(json, NULL, 5000000000);
  FILE *out = fopen(path, "ab");
  assert_true(out && fputs("\1\2\3", out) >= 0 && fclose(out) == 0);
  long before = resident_bytes();
  bytes_read = 0;
  pdv_file *file = open_file(path);
  EXPECT_TENSOR(pdv_load(s, file, "x", NULL), "[1, 2, 3]");
  EXPECT_TENSOR(LOAD_WITH(s, file, "x", .map = true), "[1, 2, 3]");
  EXPECT_OK(pdv_tensor_wait(LOAD_WITH(s, file, "huge", .map = true), NULL));
  assert_in_range(bytes_read, 3, 1000);
  assert_true(resident_bytes() - before < 16 << 20);
}
