/* pardev check: reads case files line by line, and keeps the score. */
#include <errno.h>
#include <string.h>

#include "case.h"
#include "commands.h"
#include "json_input.h"
#include "support/check.h"
#include "support/devices.h"

#define UTF8_MARK "\xEF\xBB\xBF"

typedef struct checker {
  pdv_context *context;
  pdv_device *listed[PDV_MAX_REPLICAS];
  int listed_count;
  pdv_device *parallel; /* the last case's, which the next one can often use */
  const char *path;
  long line;
  long passed;
  long failed;
} checker;

/* Makes `c->parallel` a device whose replicas take the listed devices in turn. */
static pdv_error *set_replicas(checker *c, int replicas) {
  if (c->parallel && pdv_device_component_count(c->parallel) == replicas) return NULL;
  if (c->parallel) check(pdv_device_remove(c->parallel));
  c->parallel = NULL;

  char *spec = NULL;
  size_t length = 0;
  FILE *out = open_memstream(&spec, &length);
  for (int i = 0; out && i < replicas; i++) {
    fprintf(out, "%s%s", i > 0 ? "," : "", pdv_device_name(c->listed[i % c->listed_count]));
  }
  if (!out || fclose(out) != 0) err(EXIT_FAILURE, "cannot list the replicas");
  pdv_error *error = pdv_parallel_create(c->context, spec, NULL, &c->parallel);
  free(spec);
  return error;
}

/* What cannot be read counts as a failure, so that the last line never hides it. */
static void reject(checker *c, const char *reason) {
  fflush(stdout);
  warnx("%s:%ld: %s", c->path, c->line, reason);
  c->failed++;
}

static void run_case(checker *c, const test_case *test) {
  pdv_error *error = set_replicas(c, test->replicas);
  if (!error) error = case_run(test, c->parallel);
  if (!error) {
    c->passed++;
    return;
  }
  printf("FAIL %s (%s:%ld): %s\n", test->name, c->path, c->line, pdv_error_message(error));
  pdv_error_release(error);
  c->failed++;
}

static void check_line(checker *c, const char *text, size_t length) {
  /* Joining files puts a byte order mark on later lines too. */
  size_t skipped = strncmp(text, UTF8_MARK, strlen(UTF8_MARK)) == 0 ? strlen(UTF8_MARK) : 0;
  skipped += strspn(text + skipped, " \t\r\n");
  if (skipped == length) return;

  json_t *json = NULL;
  test_case test = {0};
  pdv_error *error = parse_json(text + skipped, length - skipped, &json);
  if (!error) error = case_read(c->context, json, c->listed_count, &test);
  if (error) {
    reject(c, pdv_error_message(error));
  } else {
    run_case(c, &test);
  }
  pdv_error_release(error);
  case_free(&test);
  json_decref(json);
}

static void check_stream(checker *c, FILE *in) {
  long scored_before = c->passed + c->failed;
  char *text = NULL;
  size_t capacity = 0;
  ssize_t length = 0;
  for (c->line = 1; (length = getline(&text, &capacity, in)) >= 0; c->line++) {
    if (strlen(text) != (size_t)length) break;
    check_line(c, text, (size_t)length);
  }
  if (length >= 0) {
    reject(c, "a NUL byte; a case file is UTF-8 text");
  } else if (!feof(in)) {
    reject(c, strerror(errno));
  } else if (c->passed + c->failed == scored_before) {
    reject(c, "the file has no cases");
  }
  free(text);
}

static void check_file(checker *c, const char *path) {
  c->path = path;
  FILE *in = strcmp(path, "-") == 0 ? stdin : fopen(path, "r");
  if (!in) {
    warn("%s", path);
    c->failed++;
    return;
  }
  check_stream(c, in);
  if (in != stdin) fclose(in);
}

int check_command(int argc, char **argv) {
  const char *devices = "CPU:0";
  int64_t cpus = 0;
  flag_values plugins = {0};
  const flag flags[] = {
      {"--devices", "LIST", "replicas take these in turn (default CPU:0)", .text = &devices},
      cpus_flag(&cpus),
      plugin_flag(&plugins),
      {0},
  };
  int file_count = flags_parse(argc, argv, "pardev check [FLAG...] FILE...", flags);
  if (file_count == 0) errx(EXIT_USAGE, "check needs a case file, or - for standard input");

  checker c = {.context = create_context(cpus)};
  load_plugins(c.context, &plugins);
  check(pdv_context_select_devices(c.context, devices, c.listed, COUNT_OF(c.listed),
                                   &c.listed_count));
  for (int i = 0; i < file_count; i++) check_file(&c, argv[i]);
  check(pdv_context_close(c.context));

  printf("%ld passed, %ld failed\n", c.passed, c.failed);
  return c.failed > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
