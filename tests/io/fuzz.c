/* libFuzzer's way into the readers of files, for tools/fuzz. PARDEV_FUZZ names the reader. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/text.h"
#include "case.h"
#include "json_input.h"
#include "support/check.h"
#include "support/idx.h"

#define REQUIRE(condition) ((condition) ? (void)0 : (warnx("not so: %s", #condition), abort()))

#define FOLDER "/proc/self/fd"

static pdv_context *context;
static pdv_device *cpu;
static void (*reader)(const char *text, size_t length);

/* The input, as a file in FOLDER. */
static int descriptor;
static char name[16];

static void expect_clean_refusal(pdv_error *error) {
  const char *message = pdv_error_message(error);
  REQUIRE(strstr(message, FOLDER) && pdvi_is_utf8(message) && !strpbrk(message, "\n\r\x1B"));
  REQUIRE(pdv_error_code(error) != PDV_RESOURCE_EXHAUSTED);
  pdv_error_release(error);
}

/* A copy and a mapping must give the same bytes, and as many as were listed. */
static void load_both_ways(const pdv_file *file, const pdv_file_entry *entry) {
  unsigned char *values[2];
  for (int map = 0; map < 2; map++) {
    values[map] = allocate_or_exit((size_t)entry->bytes, 1);
    pdv_scope *scope = pdv_scope_open(cpu);
    pdv_load_options options = {.size = sizeof options,
                                .dtype = entry->dtype ? entry->dtype : PDV_BFLOAT16,
                                .shard = map && entry->rank,
                                .map = map};
    pdv_tensor *tensor = pdv_load(scope, file, entry->name, &options);
    if (!pdv_scope_error(scope)) check(pdv_tensor_read(tensor, values[map], (size_t)entry->bytes));
    pdv_error *error = pdv_scope_close(scope);
    REQUIRE(!error || !entry->dtype || entry->rank > PDV_MAX_RANK || !entry->bytes);
    if (error) expect_clean_refusal(error);
  }
  REQUIRE(memcmp(values[0], values[1], (size_t)entry->bytes) == 0);
  free(values[0]);
  free(values[1]);
}

static void read_tensors(const char *text, size_t length) {
  (void)text;
  char path[64];
  snprintf(path, sizeof path, FOLDER "/%s", name);
  pdv_file *file = NULL;
  pdv_error *error = pdv_file_open(path, &file);
  if (error) expect_clean_refusal(error);
  for (int i = 0; i < pdv_file_entry_count(file); i++) {
    const pdv_file_entry *entry = pdv_file_entry_at(file, i);
    REQUIRE(pdv_file_find(file, entry->name) == entry && (size_t)entry->bytes < length);
    REQUIRE(pdvi_is_utf8(entry->name) && pdvi_is_utf8(entry->type_name));
    load_both_ways(file, entry);
  }
  for (int i = 0; i < pdv_file_key_count(file); i++) {
    const char *key = pdv_file_key_at(file, i);
    REQUIRE(pdvi_is_utf8(key) && pdvi_is_utf8(pdv_file_metadata(file, key)));
  }
  pdv_file_close(file);
}

static void read_case(const char *text, size_t length) {
  char *line = strndup(text, length);
  json_t *json = NULL;
  test_case test = {0};
  pdv_error *error = parse_json(line, strlen(line), &json);
  if (!error) error = case_read(context, json, 2, &test);
  pdv_error_release(error);
  case_free(&test);
  json_decref(json);
  free(line);
}

static void read_idx(const char *text, size_t length) {
  (void)text;
  (void)length;
  for (int rank = 1; rank <= IDX_MAX_RANK; rank += 2) {
    idx_file file;
    pdv_error *error = idx_read(FOLDER, name, rank, &file);
    REQUIRE(!error != !file.data);
    if (error) expect_clean_refusal(error);
    free(file.data);
  }
}

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerInitialize(int *argc, char ***argv) {
  (void)argc;
  (void)argv;
  const char *wanted = getenv("PARDEV_FUZZ");
  if (!wanted) errx(EXIT_FAILURE, "run it with tools/fuzz");
  reader = strcmp(wanted, "cases") == 0 ? read_case
           : strcmp(wanted, "idx") == 0 ? read_idx
                                        : read_tensors;
  check(pdv_context_create(NULL, &context));
  cpu = pdv_context_device(context, 0);
  descriptor = memfd_create("input", 0);
  snprintf(name, sizeof name, "%d", descriptor);
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  REQUIRE(!ftruncate(descriptor, (off_t)size) &&
          pwrite(descriptor, data, size, 0) == (ssize_t)size);
  reader((const char *)data, size);
  return 0;
}
