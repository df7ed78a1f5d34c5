#include "trace/lane.h"

#include <string.h>

#include "base/hash.h"
#include "base/memory.h"

static void *allocate(pdv_trace *trace, size_t bytes, size_t limit) {
  return pdvi_trace_charge(trace, bytes, limit) ? pdvi_allocate(bytes) : NULL;
}

pdvi_lane *pdvi_lane_create(pdv_trace *trace) {
  pdvi_lane *lane = allocate(trace, sizeof *lane, trace->memory_limit);
  if (!lane) return NULL;
  *lane = (pdvi_lane){.trace = trace,
                      .next = trace->lanes,
                      .number = trace->lanes ? trace->lanes->number + 1 : 1,
                      .replica = -1};
  return trace->lanes = lane;
}

void pdvi_lane_destroy(pdvi_lane *lane) {
  for (pdvi_event_chunk *chunk = lane->first, *next; chunk; chunk = next) {
    next = chunk->next;
    pdvi_free(chunk);
  }
  for (int i = 0; i < PDVI_TOPIC_BUCKETS; i++) {
    for (pdvi_topic *topic = lane->topics[i], *next; topic; topic = next) {
      next = topic->next;
      pdvi_free(topic);
    }
  }
  pdvi_free(lane);
}

pdvi_topic *pdvi_lane_topic(pdvi_lane *lane, const pdvi_trace_slice *slice) {
  const char *device = slice->device ? slice->device : "";
  const char *call_name = slice->call_name ? slice->call_name : "";
  uint64_t hash = pdvi_hash_text(*call_name ? call_name : slice->name) + (uint64_t)slice->awaited;
  pdvi_topic **bucket = &lane->topics[hash % PDVI_TOPIC_BUCKETS];
  for (pdvi_topic *topic = *bucket; topic; topic = topic->next)
    if (topic->kind == slice->kind && topic->awaited == slice->awaited &&
        strcmp(topic->name, slice->name) == 0 && strcmp(topic->device, device) == 0 &&
        strcmp(topic->call_name, call_name) == 0)
      return topic;

  size_t bytes = sizeof(pdvi_topic) + strlen(slice->name) + strlen(device) + strlen(call_name) + 3;
  pdvi_topic *topic = allocate(lane->trace, bytes, lane->trace->memory_limit);
  if (!topic) return NULL;
  *topic = (pdvi_topic){.next = *bucket, .kind = slice->kind, .awaited = slice->awaited};
  char *text = stpcpy(topic->name, slice->name) + 1;
  topic->device = text;
  text = stpcpy(text, device) + 1;
  topic->call_name = text;
  stpcpy(text, call_name);
  return *bucket = topic;
}

/* Events leave an eighth of the memory to topics and programs, so that a full trace still has its
 * totals. */
static bool make_room(pdvi_lane *lane) {
  if (lane->last && lane->last->count < PDVI_CHUNK_EVENTS) return true;
  size_t limit = lane->trace->memory_limit;
  pdvi_event_chunk *chunk = allocate(lane->trace, sizeof *chunk, limit - limit / 8);
  if (!chunk) return false;
  chunk->next = NULL;
  chunk->count = 0;
  *(lane->last ? &lane->last->next : &lane->first) = chunk;
  lane->last = chunk;
  return true;
}

bool pdvi_lane_keep(pdvi_lane *lane, const pdvi_trace_event *event) {
  if (!make_room(lane)) return false;
  lane->last->events[lane->last->count++] = *event;
  lane->event_count++;
  return true;
}

static void add_to_totals(pdvi_topic *topic, const pdvi_trace_event *event) {
  int64_t time = event->ended - event->began;
  topic->count++;
  topic->total_time += time;
  topic->last_value = event->value;
  if (time > topic->longest_time) topic->longest_time = time;
  if (event->value > topic->greatest_value) topic->greatest_value = event->value;
}

/* A slice that began under an older trace is cut at this one's start. */
static int64_t since_start(const pdv_trace *trace, int64_t time) {
  return time > trace->started ? time - trace->started : 0;
}

void pdvi_lane_add(pdvi_lane *lane, const pdvi_trace_slice *slice, int64_t began, int64_t ended) {
  pdvi_topic *topic = pdvi_lane_topic(lane, slice);
  if (slice->kind == PDVI_SLICE_MEMORY &&
      (!topic || (topic->count && topic->last_value == slice->value)))
    return;
  pdvi_trace_event event = {topic, since_start(lane->trace, began), since_start(lane->trace, ended),
                            slice->value};
  if (topic) add_to_totals(topic, &event);
  if (topic && slice->is_replica && lane->replica < 0) {
    lane->replica = slice->replica;
    lane->device = topic->device;
  }
  if (topic && !lane->dropped_events && pdvi_lane_keep(lane, &event)) return;
  if (!lane->dropped_events++) lane->dropped_from = event.ended;
}
