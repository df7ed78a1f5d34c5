/* pardev check: reads case files line by line and keeps the score, or with none runs the suite. */
#include <errno.h>
#include <string.h>

#include "case.h"
#include "commands.h"
#include "json_input.h"
#include "suite/suite.h"
#include "support/check.h"
#include "support/devices.h"
#include "support/job.h"
#include "support/workers.h"

#define UTF8_MARK "\xEF\xBB\xBF"

enum { DEFAULT_TIMEOUT = 60 };

typedef struct checker {
  pdv_context *context;
  device_list listed;
  int default_replicas;
  pdv_device *parallel; /* the last case's, which the next one can often use */
  const char *path;
  long line;
  long passed;
  long failed;
} checker;

static void drop_replicas(checker *c) {
  if (c->parallel) check(pdv_device_remove(c->parallel));
  c->parallel = NULL;
}

/* Makes `c->parallel` a device whose replicas take the listed devices in turn. The processes share
 * them out; where they are too few for that, each process has them all. */
static pdv_error *set_replicas(checker *c, int replicas) {
  if (c->parallel && pdv_device_replica_count(c->parallel) == replicas) return NULL;
  drop_replicas(c);
  const device_list *listed = &c->listed;
  if (replicas < job_size()) {
    pdv_error *error = job_first_error(
        parallel_over(c->context, listed->devices, listed->count, replicas, &c->parallel));
    if (error) drop_replicas(c);
    return error;
  }
  int first = job_rank() * replicas / job_size();
  int end = (job_rank() + 1) * replicas / job_size();
  char *spec = devices_in_turn(listed->devices, listed->count, first, end - first);
  pdv_error *error = job_parallel_create(c->context, spec, &c->parallel);
  free(spec);
  return error;
}

/* What cannot be read counts as a failure, so that the last line never hides it. */
static void reject(checker *c, const char *reason) {
  fflush(stdout);
  if (job_is_leader()) warnx("%s:%ld: %s", c->path, c->line, reason);
  c->failed++;
}

static void run_case(checker *c, const test_case *test) {
  pdv_error *error = set_replicas(c, test->replicas);
  if (!error) error = case_run(test, c->parallel);
  if (!error) {
    c->passed++;
    return;
  }
  if (job_is_leader())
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
  if (!error) error = case_read(c->context, json, c->default_replicas, &test);
  error = job_first_error(error);
  if (error) {
    reject(c, pdv_error_message(error));
  } else {
    run_case(c, &test);
  }
  pdv_error_release(error);
  case_free(&test);
  json_decref(json);
}

/* Only the leader reads the files, since only it has standard input. An empty line is the end. */
static void tell_followers(const char *text, size_t length) {
  free(job_gather(text, length, &length));
}

static void follow_leader(checker *c) {
  size_t length = 0;
  do {
    char *text = job_gather("", 0, &length);
    check_line(c, text, length);
    free(text);
  } while (length > 0);
}

static void check_stream(checker *c, FILE *in) {
  long scored_before = c->passed + c->failed;
  char *text = NULL;
  size_t capacity = 0;
  ssize_t length = 0;
  for (c->line = 1; (length = getline(&text, &capacity, in)) >= 0; c->line++) {
    if (strlen(text) != (size_t)length) break;
    tell_followers(text, (size_t)length);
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

static int check_files(checker *c, char **paths, int count) {
  c->default_replicas = (int)job_most(c->listed.count);
  if (job_is_leader()) {
    for (int i = 0; i < count; i++) check_file(c, paths[i]);
    tell_followers("", 0);
  } else {
    follow_leader(c);
  }
  check(pdv_context_close(c->context));
  if (!job_is_leader()) return EXIT_SUCCESS; /* an earlier failure could cut the leader's output */

  printf("%ld passed, %ld failed\n", c->passed, c->failed);
  return c->failed > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int check_command(int argc, char **argv) {
  const char *devices = NULL;
  bool remote = false;
  bool cluster = false;
  int64_t cpus = 0;
  flag_values plugins = {0};
  suite_options suite = {0};
  const flag flags[] = {
      {"--devices", "LIST", "those to check; replicas take them in turn (default CPU:0)",
       .text = &devices},
      cpus_flag(&cpus),
      plugin_flag(&plugins),
      remote_flag(&remote),
      cluster_flag(&cluster),
      {"--case", "NAME", "only this case, this area or what this glob matches",
       .text = &suite.only},
      {"--wrap", WRAPPER_WORDS, "check each device inside one of that kind", .choice = &suite.wrap},
      {"--timeout", "SECONDS", "for each case (default 60)", .number = &suite.timeout, .min = 1,
       .max = INT32_MAX},
      {"--verbose", NULL, "name the cases that pass too", .on = &suite.is_verbose},
      {0},
  };
  int file_count = flags_parse(argc, argv,
                               "pardev check [FLAG...] [FILE...]\n\nRuns files of cases, or with "
                               "none the conformance suite.",
                               flags);
  if (file_count > 0 && (suite.only || suite.wrap || suite.timeout || suite.is_verbose))
    errx(EXIT_USAGE,
         "--case, --wrap, --timeout and --verbose are for the suite, which takes no file");
  if (cluster && remote) errx(EXIT_USAGE, "give --remote or --cluster, not both");
  if (cluster && file_count == 0) errx(EXIT_USAGE, "--cluster needs a file of cases");
  if (!suite.timeout) suite.timeout = DEFAULT_TIMEOUT;

  if (remote) become_client_or_serve(cpus, &plugins, NULL);
  if (cluster) job_join();
  if (!devices) devices = remote ? "/job:worker/cpu:0" : "CPU:0";
  checker c = {.context = create_context(cpus)};
  load_plugins(c.context, &plugins);
  connect_workers(c.context);
  check(pdv_context_select_devices(c.context, devices, c.listed.devices, COUNT_OF(c.listed.devices),
                                   &c.listed.count));
  return file_count ? check_files(&c, argv, file_count) : suite_run(c.context, &c.listed, &suite);
}
