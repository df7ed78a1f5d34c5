/* The file and the summary. */
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "trace/traces.h"

#define AWKWARD "q\"b\\n\n\x01\x1B\x7F %s \xC3\xA9\xF0\x9F\x99\x82 "
#define REPLACEMENT "\xEF\xBF\xBD"

static const char given_name[] = AWKWARD "\xFF\xC3";
static const char valid_name[] = AWKWARD REPLACEMENT REPLACEMENT;

static const char *text_at(json_t *object, const char *key) {
  const char *text = json_string_value(json_object_get(object, key));
  return text ? text : "(no text)";
}

static void make_named_call(pdv_scope *s, UNUSED void *arg) {
  pdv_request *request = NULL;
  pdv_error *error = pdv_start(s, given_name, NULL, LIST(floats(s, "1")), &request);
  pdv_scope_fail(s, error ? error : pdv_request_finish(request, NULL));
}

TEST(names_stay_text) {
  pdv_scope *s = open_parallel(1);
  pdv_node node = NODE(given_name, "placeholder", FLOAT_INPUT);
  pdv_function_def def = {sizeof def, given_name, &node, 1, &node.name, 1, &node.name, 1};
  EXPECT_OK(pdv_function_add(rig.context, &def));
  pdv_trace *trace = start_trace();
  call(s, given_name, LIST(floats(s, "1")));
  EXPECT_OK(pdv_parallel_run(rig.parallel, make_named_call, NULL, NULL));

  json_t *json = json_of(trace);
  json_t *slice = json_array_get(events_like(json, "'cat':'program'"), 0);
  json_t *named = json_array_get(events_like(json, "'cat':'collective'"), 0);
  json_t *program =
      json_array_get(json_object_get(json_object_get(json, "otherData"), "programs"), 0);
  assert_string_equal(text_at(slice, "name"), valid_name);
  assert_string_equal(text_at(json_object_get(named, "args"), "call"), valid_name);
  assert_string_equal(text_at(program, "name"), valid_name);
  assert_string_equal(text_at(json_array_get(json_object_get(program, "buffers"), 0), "node"),
                      valid_name);
  EXPECT_CONTAINS(
      summary_of(trace),
      "  q\"b\\n\\x0a\\x01\\x1b\\x7f %s \xC3\xA9\xF0\x9F\x99\x82 " REPLACEMENT REPLACEMENT "\n");
}

static pdv_error *run_inner(pdv_call *call) {
  pdv_scope *s = pdv_scope_open(pdv_call_device(call));
  pdv_neg(s, floats(s, "1"));
  pdv_error *error = pdv_scope_close(s);
  return error ? error : pass_through(call);
}

/* An op that encloses another is the slower, whatever the clock does. */
TEST(the_summary_lists_the_slowest_op_first) {
  pdv_scope *s = open_parallel(2);
  define_probe("outer", 0, run_inner);
  pdv_tensor *x = floats(s, "{1|2}");
  pdv_trace *trace = start_trace();
  for (int i = 0; i < 3; i++) apply(s, "outer", x);
  const char *summary = summary_of(trace);
  const char *table = strstr(summary, "Slowest ops\n");
  assert_non_null(table);
  char names[2][8];
  char counts[2][8];
  assert_int_equal(sscanf(table, "Slowest ops %*s %7s %*s %*s %7s %*s %7s %*s %*s %7s", counts[0],
                          names[0], counts[1], names[1]),
                   4);
  assert_string_equal(text_from("%s %s, %s %s", counts[0], names[0], counts[1], names[1]),
                      "6 outer, 6 neg");
  EXPECT_CONTAINS(summary, "No replica waited for another to arrive.");
}

static pdv_trace *stopped_trace(int ops) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *x = floats(s, "1");
  pdv_trace *trace = start_trace();
  while (ops--) pdv_neg(s, x);
  pdv_trace_stop(trace);
  return trace;
}

TEST(a_path_that_cannot_be_written_is_named_and_loses_nothing) {
  pdv_trace *trace = stopped_trace(2000);
  const char *missing = path_of("missing/trace.json");
  const char *pipe = path_of("pipe");
  assert_int_equal(mkfifo(pipe, 0600), 0);
  EXPECT_ERROR(pdv_trace_write(trace, missing), PDV_NOT_FOUND, missing, "No such file");
  EXPECT_ERROR(pdv_trace_write(trace, ""), PDV_NOT_FOUND, "\"\"");
  EXPECT_ERROR(pdv_trace_write(trace, make_folder()), PDV_FAILED_PRECONDITION, "Is a directory");
  EXPECT_ERROR(pdv_trace_write(trace, pipe), PDV_FAILED_PRECONDITION, pipe);
  EXPECT_ERROR(pdv_trace_write(trace, "/dev/full"), PDV_RESOURCE_EXHAUSTED, "\"/dev/full\"",
               "No space");
  assert_int_equal(files_in_folder(), 1);
  EXPECT_EVENTS(json_of(trace), "'name':'neg'", 2000);
}

TEST(a_path_can_be_checked_without_touching_it) {
  json_t *old = json_of(stopped_trace(1));
  EXPECT_OK(pdv_file_check_writable(path_of("trace.json")));
  EXPECT_OK(pdv_file_check_writable(path_of("new.json")));
  EXPECT_ERROR(pdv_file_check_writable(path_of("missing/a")), PDV_NOT_FOUND, "missing/a");
  EXPECT_ERROR(pdv_file_check_writable("/dev/full"), PDV_RESOURCE_EXHAUSTED, "/dev/full");
  EXPECT_ERROR(pdv_file_check_writable(NULL), PDV_INVALID_ARGUMENT, "path is NULL");
  assert_true(json_equal(read_trace(path_of("trace.json")), old));
  assert_int_equal(files_in_folder(), 1);
}

TEST(a_pipe_whose_reader_has_gone_is_an_error_and_no_signal) {
  int ends[2];
  assert_int_equal(pipe(ends), 0);
  close(ends[0]);
  pdv_error *error = pdv_trace_write(stopped_trace(1), text_from("/dev/fd/%d", ends[1]));
  close(ends[1]);
  EXPECT_ERROR(error, PDV_FAILED_PRECONDITION, "Broken pipe");
}

TEST(a_write_that_fails_halfway_leaves_the_old_file) {
  pdv_trace *trace = stopped_trace(2000);
  const char *path = path_of("trace.json");
  json_t *old = json_of(start_trace());
  struct rlimit limit;
  assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, limit.rlim_max});
  pdv_error *error = pdv_trace_write(trace, path);
  setrlimit(RLIMIT_FSIZE, &limit);
  EXPECT_ERROR(error, PDV_RESOURCE_EXHAUSTED, path, "too large");
  assert_true(json_equal(read_trace(path), old));
  assert_int_equal(files_in_folder(), 1);
  EXPECT_EVENTS(json_of(trace), "'name':'neg'", 2000);
}

TEST(a_link_stays_a_link_and_a_private_file_stays_private) {
  pdv_trace *trace = stopped_trace(1);
  const char *path = path_of("trace.json");
  json_of(start_trace());
  assert_int_equal(chmod(path, 0600), 0);
  assert_int_equal(symlink(path, path_of("link")), 0);
  EXPECT_OK(pdv_trace_write(trace, path_of("link")));
  EXPECT_EVENTS(read_trace(path), "'name':'neg'", 1);
  struct stat status;
  assert_int_equal(stat(path, &status), 0);
  assert_int_equal(status.st_mode & ACCESSPERMS, 0600);
}
