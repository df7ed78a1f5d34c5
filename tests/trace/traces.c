#include "trace/traces.h"

#include <unistd.h>

/* All that the running test has made. */
static struct leftovers {
  json_t *values;
  pdv_trace *traces[8];
  int trace_count;
} left;

static void clear_up(UNUSED void *arg) {
  for (int i = 0; i < left.trace_count; i++) pdv_trace_free(left.traces[i]);
  json_decref(left.values);
  left = (struct leftovers){0};
}

static json_t *keep(json_t *value) {
  if (!left.values) {
    left.values = json_array();
    after_teardown(clear_up, NULL);
  }
  json_array_append_new(left.values, value);
  return value;
}

pdv_trace *start_trace_within(size_t memory_bytes) {
  keep(json_null());
  assert_true(left.trace_count < COUNT_OF(left.traces));
  pdv_trace **trace = &left.traces[left.trace_count++];
  pdv_trace_options options = {.size = sizeof options, .memory_bytes = memory_bytes};
  EXPECT_OK(pdv_trace_start(rig.context, memory_bytes ? &options : NULL, trace));
  return *trace;
}

pdv_trace *start_trace(void) { return start_trace_within(0); }

pdv_trace_info info_of(pdv_trace *trace) {
  pdv_trace_info info = {.size = sizeof info};
  pdv_trace_stop(trace);
  EXPECT_OK(pdv_trace_describe(trace, &info));
  return info;
}

const char *summary_of(pdv_trace *trace) {
  char *summary = NULL;
  pdv_trace_stop(trace);
  EXPECT_OK(pdv_trace_summary(trace, &summary));
  const char *kept = text_from("%s", summary);
  pdv_text_free(summary);
  return kept;
}

static bool has_phase(json_t *event, const char *phase) {
  return strcmp(json_string_value(json_object_get(event, "ph")), phase) == 0;
}

static int64_t nanoseconds(json_t *event, const char *key) {
  return llround(1000 * json_number_value(json_object_get(event, key)));
}

static int64_t end_of(json_t *slice) {
  return nanoseconds(slice, "ts") + nanoseconds(slice, "dur");
}

/* Slices are written as they end, so those that one encloses are the last that have no parent. */
static void nest(json_t *orphans, json_t *slice) {
  assert_true(nanoseconds(slice, "ts") >= 0 && nanoseconds(slice, "dur") >= 0);
  for (size_t count; (count = json_array_size(orphans)); json_array_remove(orphans, count - 1)) {
    json_t *last = json_array_get(orphans, count - 1);
    if (end_of(last) <= nanoseconds(slice, "ts")) break;
    assert_true(nanoseconds(last, "ts") >= nanoseconds(slice, "ts"));
    assert_true(end_of(last) <= end_of(slice));
    json_object_set(last, "parent", json_object_get(slice, "name"));
  }
  json_object_set_new(slice, "parent", json_string(""));
  json_array_append(orphans, slice);
}

json_t *read_trace(const char *path) {
  json_error_t problem;
  json_t *trace = json_load_file(path, JSON_REJECT_DUPLICATES, &problem);
  if (!trace) fail_msg("%s, on line %d", problem.text, problem.line);
  json_t *tracks = keep(json_object());
  json_t *events = json_object_get(keep(trace), "traceEvents");
  for (size_t i = 0; i < json_array_size(events); i++) {
    json_t *event = json_array_get(events, i);
    char id[24];
    (void)snprintf(id, sizeof id, "%lld", json_integer_value(json_object_get(event, "tid")));
    if (has_phase(event, "M")) {
      assert_null(json_object_get(tracks, id));
      json_t *name = json_object_get(json_object_get(event, "args"), "name");
      json_object_set_new(tracks, id, json_pack("[O[]]", name));
    }
    json_t *track = json_object_get(tracks, id);
    assert_non_null(track);
    json_object_set(event, "track", json_array_get(track, 0));
    if (has_phase(event, "X")) nest(json_array_get(track, 1), event);
  }
  return trace;
}

json_t *json_of(pdv_trace *trace) {
  const char *path = text_from("%s/trace.json", make_folder());
  pdv_trace_stop(trace);
  EXPECT_OK(pdv_trace_write(trace, path));
  return read_trace(path);
}

static bool is_like(json_t *event, json_t *wanted) {
  for (void *at = json_object_iter(wanted); at; at = json_object_iter_next(wanted, at)) {
    json_t *field = json_object_get(event, json_object_iter_key(at));
    if (!field) field = json_object_get(json_object_get(event, "args"), json_object_iter_key(at));
    if (!json_equal(field, json_object_iter_value(at))) return false;
  }
  return true;
}

json_t *events_like(json_t *trace, const char *wanted) {
  char text[256];
  (void)snprintf(text, sizeof text, "{%s}", wanted);
  for (char *quote; (quote = strchr(text, '\''));) *quote = '"';
  json_t *fields = keep(json_loads(text, 0, NULL));
  assert_non_null(fields);
  json_t *events = json_object_get(trace, "traceEvents");
  json_t *found = keep(json_array());
  for (size_t i = 0; i < json_array_size(events); i++)
    if (is_like(json_array_get(events, i), fields))
      json_array_append(found, json_array_get(events, i));
  return found;
}
