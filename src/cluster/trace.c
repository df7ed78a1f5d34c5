/* One trace of a whole job: the processes measure their clocks, and send process 0 their lanes. */
#include "base/error.h"
#include "cluster/clocks.h"
#include "cluster/funnel.h"
#include "trace/lane.h"

static const char what[] = "pdv_cluster_gather_trace";

enum { LONGEST_TEXT = 1 << 30 };

static int64_t get_up_to(pdvi_reader *message, int64_t most) {
  int64_t number = pdvi_get_i64(message);
  return pdvi_reader_expect(message, number >= 0 && number <= most) ? number : 0;
}

/* The limits leave room for the sums that are made of them. */
static int64_t get_time(pdvi_reader *message) { return get_up_to(message, INT64_MAX / 8); }
static int64_t get_count(pdvi_reader *message) { return get_up_to(message, INT64_C(1) << 48); }

/* The summary adds up any number of these, so all of them draw on one `allowance`. */
static int64_t get_total(pdvi_reader *message, int64_t *allowance) {
  int64_t total = get_up_to(message, *allowance);
  *allowance -= total;
  return total;
}

static void put_topic(pdvi_writer *message, const pdvi_topic *topic) {
  pdvi_put_i32(message, (int32_t)topic->kind);
  pdvi_put_i32(message, topic->awaited);
  pdvi_put_text(message, topic->name);
  pdvi_put_text(message, topic->device);
  pdvi_put_text(message, topic->call_name);
}

/* NULL after a failure of the reader, or without memory. */
static pdvi_topic *get_topic(pdvi_reader *message, pdvi_lane *lane) {
  pdvi_trace_slice slice = {.kind = pdvi_get_between(message, 0, PDVI_SLICE_MOVE)};
  slice.awaited = pdvi_get_between(message, -1, PDV_MAX_REPLICAS - 1);
  slice.name = pdvi_get_text(message, LONGEST_TEXT);
  slice.device = pdvi_get_text(message, LONGEST_TEXT);
  slice.call_name = pdvi_get_text(message, LONGEST_TEXT);
  return message->failed ? NULL : pdvi_lane_topic(lane, &slice);
}

/* Each list has a 1 before every item, and a 0 at its end. */
static void put_lane(pdvi_writer *message, const pdvi_lane *lane) {
  pdvi_put_i32(message, lane->replica);
  pdvi_put_i64(message, lane->dropped_events);
  pdvi_put_i64(message, lane->dropped_from);
  for (int i = 0; i < PDVI_TOPIC_BUCKETS; i++) {
    for (const pdvi_topic *topic = lane->topics[i]; topic; topic = topic->next) {
      pdvi_put_u8(message, 1);
      put_topic(message, topic);
      pdvi_put_u8(message, topic->device == lane->device);
      pdvi_put_i64(message, topic->count);
      pdvi_put_i64(message, topic->total_time);
      pdvi_put_i64(message, topic->longest_time);
      pdvi_put_i64(message, topic->greatest_value);
    }
  }
  pdvi_put_u8(message, 0);
  for (const pdvi_event_chunk *chunk = lane->first; chunk; chunk = chunk->next) {
    for (const pdvi_trace_event *at = chunk->events; at < chunk->events + chunk->count; at++) {
      pdvi_put_u8(message, 1);
      put_topic(message, at->topic);
      pdvi_put_i64(message, at->began);
      pdvi_put_i64(message, at->ended);
      pdvi_put_i64(message, at->value);
    }
  }
  pdvi_put_u8(message, 0);
}

static bool get_totals(pdvi_reader *message, pdvi_lane *lane, int64_t *allowance) {
  while (pdvi_get_u8(message)) {
    pdvi_topic *topic = get_topic(message, lane);
    if (!topic) return false;
    if (pdvi_get_u8(message)) lane->device = topic->device;
    topic->count = get_total(message, allowance);
    topic->total_time = get_total(message, allowance);
    topic->longest_time = get_time(message);
    topic->greatest_value = pdvi_get_i64(message);
    pdvi_reader_expect(message, topic->count > 0);
  }
  return pdvi_reader_expect(message, lane->replica < 0 || lane->device);
}

/* `shift` is added to its times. False after a failure of the reader, or without memory. */
static bool get_lane(pdvi_reader *message, pdvi_lane *lane, int64_t shift, int64_t *allowance) {
  lane->replica = pdvi_get_between(message, -1, PDV_MAX_REPLICAS - 1);
  lane->dropped_events = get_count(message);
  lane->dropped_from = get_time(message) + shift;
  if (!get_totals(message, lane, allowance)) return false;
  while (pdvi_get_u8(message)) {
    pdvi_trace_event event = {.topic = get_topic(message, lane)};
    event.began = get_time(message) + shift;
    event.ended = get_time(message) + shift;
    event.value = pdvi_get_i64(message);
    if (!event.topic || !pdvi_reader_expect(message, event.topic->count > 0) ||
        !pdvi_reader_expect(message, event.began <= event.ended) || !pdvi_lane_keep(lane, &event))
      return false;
  }
  return !message->failed;
}

static void put_trace(pdvi_writer *message, const pdv_trace *trace,
                      const pdvi_clock_rounds *rounds) {
  pdvi_put_i64(message, trace->started);
  for (int i = 0; i < PDVI_CLOCK_ROUNDS; i++) {
    pdvi_put_i64(message, rounds->entered[i]);
    pdvi_put_i64(message, rounds->left[i]);
  }
  pdvi_put_i64(message, trace->duration);
  pdvi_put_i64(message, trace->dropped_events);
  for (const pdvi_lane *lane = trace->lanes; lane; lane = lane->next) {
    pdvi_put_u8(message, 1);
    put_lane(message, lane);
  }
  pdvi_put_u8(message, 0);
}

/* When that process's trace started, by this one's clock. */
static int64_t get_start(pdvi_reader *message, const pdvi_clock_rounds *own) {
  int64_t started = get_time(message);
  pdvi_clock_rounds theirs;
  for (int i = 0; i < PDVI_CLOCK_ROUNDS; i++) {
    theirs.entered[i] = get_time(message);
    theirs.left[i] = get_time(message);
  }
  return started - pdvi_clock_lead(own, &theirs);
}

static pdv_error *get_lanes(pdvi_reader *message, pdv_trace *whole, int process, int64_t shift,
                            int64_t *allowance) {
  int64_t end = get_time(message) + shift;
  if (end > whole->duration) whole->duration = end;
  whole->dropped_events += get_count(message);
  while (pdvi_get_u8(message)) {
    pdvi_lane *lane = pdvi_lane_create(whole);
    if (lane) lane->process = process;
    if (!lane || !get_lane(message, lane, shift, allowance))
      return message->failed ? pdvi_cluster_malformed(process) : pdvi_out_of_memory();
    whole->event_count += lane->event_count;
  }
  return pdvi_reader_end(message) ? NULL : pdvi_cluster_malformed(process);
}

/* The whole starts with the earliest of its parts. */
static pdv_error *merge(pdvi_reader *messages, int count, const pdv_trace *own,
                        const pdvi_clock_rounds *rounds, pdv_trace **out_whole) {
  pdv_trace *whole = *out_whole = pdvi_trace_begin_whole(own, count);
  if (!whole) return pdvi_out_of_memory();
  for (int process = 0; process < count; process++) {
    pdvi_reader ahead = messages[process];
    int64_t started = get_start(&ahead, rounds);
    if (started < whole->started) whole->started = started;
  }
  pdv_error *error = NULL;
  int64_t allowance = INT64_MAX;
  for (int process = 0; !error && process < count; process++) {
    int64_t shift = get_start(&messages[process], rounds) - whole->started;
    error = get_lanes(&messages[process], whole, process, shift, &allowance);
  }
  whole->memory_limit = own->memory_limit; /* each part's, which the summary gives */
  return error;
}

pdv_error *pdv_cluster_gather_trace(pdv_cluster *cluster, const pdv_trace *trace,
                                    pdv_trace **out_whole) {
  if (out_whole) *out_whole = NULL;
  if (!cluster) return pdvi_null_argument(__func__, "cluster");
  pdv_error *error = pdvi_trace_check_stopped(__func__, trace, out_whole, "out_whole");
  if (!error && trace->process_count)
    error = pdv_error_new(PDV_INVALID_ARGUMENT, "the trace is a whole job's already");
  if (error || !out_whole) return pdvi_cluster_agree(cluster, what, error);
  pdvi_clock_rounds rounds;
  if ((error = pdvi_clock_measure(cluster, what, &rounds))) return error;

  pdvi_writer message;
  pdvi_writer_open(&message);
  put_trace(&message, trace, &rounds);
  pdvi_reader *messages = NULL;
  error = pdvi_cluster_funnel(cluster, what, &message, NULL, &messages);
  pdvi_writer_close(&message);
  if (error) return error;
  pdv_trace *whole = NULL;
  if (messages) error = merge(messages, pdv_cluster_size(cluster), trace, &rounds, &whole);
  pdvi_free(messages);
  if ((error = pdvi_cluster_agree(cluster, what, error)))
    pdv_trace_free(whole);
  else
    *out_whole = whole;
  return error;
}
