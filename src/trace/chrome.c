/* A trace in the Trace Event Format, which Perfetto and Chrome read. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/output.h"
#include "base/string.h"
#include "trace/lane.h"

enum { FLUSH_BYTES = 1 << 16 };

typedef struct writer {
  pdvi_string text; /* not yet in the file */
  int failure;      /* an errno */
  pdvi_output file;
} writer;

static void flush(writer *out, size_t least) {
  if (out->text.length < least) return;
  if (!out->failure)
    out->failure =
        out->text.failed ? ENOMEM : pdvi_output_write(&out->file, out->text.data, out->text.length);
  out->text.length = 0;
}

/* `before` is JSON, and ends by opening the string. */
static void add_text(pdvi_string *text, const char *before, const char *value) {
  pdvi_string_add(text, "%s", before);
  pdvi_string_add_escaped(text, value, pdvi_escape_json);
  pdvi_string_add(text, "\"");
}

/* Microseconds. Every digit is kept, since rounding could push a slice out of its parent; and %f
 * would follow the user's locale. */
static void add_time(pdvi_string *text, const char *key, int64_t nanoseconds) {
  pdvi_string_add(text, ",\"%s\":%" PRId64 ".%03d", key, nanoseconds / 1000,
                  (int)(nanoseconds % 1000));
}

static void open_event(pdvi_string *text, char phase, const pdvi_lane *lane) {
  /* Viewers order tracks by this, and take the process's own number for its main thread. */
  int64_t thread = (lane->replica < 0 ? 1 : lane->replica + 2) * INT64_C(1000000) + lane->number;
  pdvi_string_add(text, ",\n{\"ph\":\"%c\",\"pid\":%d,\"tid\":%" PRId64, phase, lane->process + 1,
                  thread);
}

static void add_counter(pdvi_string *text, const pdvi_lane *lane, const pdvi_trace_event *event) {
  open_event(text, 'C', lane);
  add_time(text, "ts", event->began);
  add_text(text, ",\"name\":\"memory of ", event->topic->device);
  pdvi_string_add(text, ",\"args\":{\"bytes\":%" PRId64 "}}", event->value);
}

static void add_arguments(pdvi_string *text, const pdvi_trace_event *event) {
  const pdvi_topic *topic = event->topic;
  if (topic->kind == PDVI_SLICE_WAIT && topic->awaited >= 0)
    pdvi_string_add(text, "\"for_replica\":%d", topic->awaited);
  if (topic->kind == PDVI_SLICE_WAIT || topic->kind == PDVI_SLICE_MOVE) return;
  add_text(text, "\"device\":\"", topic->device);
  if (topic->call_name[0]) add_text(text, ",\"call\":\"", topic->call_name);
  if (topic->kind != PDVI_SLICE_OP)
    pdvi_string_add(text, ",\"%s\":%" PRId64,
                    topic->kind == PDVI_SLICE_PROGRAM ? "program" : "bytes", event->value);
}

static void add_slice(pdvi_string *text, const pdvi_lane *lane, const pdvi_trace_event *event) {
  static const char *const categories[] = {
      [PDVI_SLICE_OP] = "op",     [PDVI_SLICE_PROGRAM] = "program",
      [PDVI_SLICE_COPY] = "copy", [PDVI_SLICE_COLLECTIVE] = "collective",
      [PDVI_SLICE_WAIT] = "wait", [PDVI_SLICE_MOVE] = "move"};
  open_event(text, 'X', lane);
  add_time(text, "ts", event->began);
  add_time(text, "dur", event->ended - event->began);
  add_text(text, ",\"name\":\"", event->topic->name);
  pdvi_string_add(text, ",\"cat\":\"%s\",\"args\":{", categories[event->topic->kind]);
  add_arguments(text, event);
  pdvi_string_add(text, "}}");
}

static void write_lane(writer *out, const pdvi_lane *lane) {
  pdvi_string *text = &out->text;
  open_event(text, 'M', lane);
  pdvi_string_add(text, ",\"name\":\"thread_name\",\"args\":{\"name\":\"");
  if (lane->replica < 0) {
    pdvi_string_add(text, "host\"");
  } else {
    pdvi_string_add(text, "replica %d", lane->replica);
    add_text(text, " on ", lane->device);
  }
  pdvi_string_add(text, "}}");
  for (const pdvi_event_chunk *chunk = lane->first; chunk && !out->failure; chunk = chunk->next) {
    for (const pdvi_trace_event *at = chunk->events; at < chunk->events + chunk->count; at++)
      (at->topic->kind == PDVI_SLICE_MEMORY ? add_counter : add_slice)(text, lane, at);
    flush(out, FLUSH_BYTES);
  }
  if (!lane->dropped_events) return;
  open_event(text, 'i', lane);
  add_time(text, "ts", lane->dropped_from);
  pdvi_string_add(text, ",\"s\":\"t\",\"name\":\"trace full\",\"args\":{\"dropped\":%" PRId64 "}}",
                  lane->dropped_events);
}

static void write_program(writer *out, const pdv_program *program) {
  pdvi_string *text = &out->text;
  pdvi_string_add(text, "\n{\"id\":%" PRId64 ",\"kind\":\"%s\"", program->id, program->kind);
  add_text(text, ",\"name\":\"", program->name);
  pdvi_string_add(text, ",\"steps\":%d,\"slots\":%d,\"partitions\":%d,\"buffers\":[",
                  program->step_count, program->slot_count, program->partition_count);
  for (int i = 0; i < program->buffer_count; i++) {
    const pdv_planned_buffer *buffer = program->buffers[i];
    add_text(text, i ? ",\n{\"op\":\"" : "\n{\"op\":\"", buffer->op);
    add_text(text, ",\"node\":\"", buffer->node);
    pdvi_string_add(text,
                    ",\"slot\":%d,\"first_step\":%d,\"last_step\":%d,\"partition\":%d,"
                    "\"reuses\":%d,\"is_fused\":%s}",
                    buffer->slot, buffer->first_step, buffer->last_step, buffer->partition,
                    buffer->reuses, buffer->is_fused ? "true" : "false");
    flush(out, FLUSH_BYTES);
  }
  pdvi_string_add(text, "]}");
}

static void name_processes(pdvi_string *text, int count) {
  for (int process = 0; process == 0 || process < count; process++) {
    pdvi_string_add(
        text, "%s{\"ph\":\"M\",\"pid\":%d,\"name\":\"process_name\",\"args\":{\"name\":\"pardev",
        process ? ",\n" : "", process + 1);
    if (count) pdvi_string_add(text, " process %d", process);
    pdvi_string_add(text, "\"}}");
  }
}

static void write_trace(writer *out, const pdv_trace *trace) {
  pdvi_string *text = &out->text;
  pdvi_string_add(text, "{\"traceEvents\":[\n");
  name_processes(text, trace->process_count);
  for (const pdvi_lane *lane = trace->lanes; lane; lane = lane->next) write_lane(out, lane);
  pdvi_string_add(text,
                  "],\n\"otherData\":{\"dropped_events\":%" PRId64 ",\"dropped_programs\":%" PRId64
                  ",\"programs\":[",
                  trace->dropped_events, trace->dropped_programs);
  for (int i = 0; i < trace->programs.view.count; i++) {
    if (i) pdvi_string_add(text, ",");
    write_program(out, trace->programs.view.programs[i]);
  }
  pdvi_string_add(text, "]}}\n");
  flush(out, 0);
}

static pdv_error *error_of(int failure, const char *path) {
  if (!failure) return NULL;
  char reason[128];
  return pdv_error_new(pdvi_code_of_errno(failure), "cannot write the trace to \"%s\": %s", path,
                       strerror_r(failure, reason, sizeof reason));
}

pdv_error *pdv_trace_write(const pdv_trace *trace, const char *path) {
  pdv_error *error = pdvi_trace_check_stopped(__func__, trace, path, "path");
  if (error) return error;
  writer out = {0};
  int failure = pdvi_output_open(&out.file, path);
  if (!failure) {
    write_trace(&out, trace);
    failure = pdvi_output_close(&out.file, out.failure);
  }
  pdvi_string_discard(&out.text);
  return error_of(failure, path);
}
