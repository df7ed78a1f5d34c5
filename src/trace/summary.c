/* A trace's totals, as text. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/string.h"
#include "trace/lane.h"

enum { ROWS_SHOWN = 8 };

/* The totals of one kind and name; for memory, of one device. */
typedef struct row {
  pdvi_slice_kind kind;
  const char *name;
  int64_t count;
  int64_t total_time;
  int64_t longest;
} row;

typedef struct replica_times {
  bool is_present;
  int64_t waited;
  int64_t moved;
  int64_t awaited; /* by all the others together */
} replica_times;

typedef struct totals {
  replica_times replicas[PDV_MAX_REPLICAS];
  size_t row_count;
  row rows[];
} totals;

typedef void topic_visitor(void *arg, const pdvi_lane *lane, const pdvi_topic *topic);

static void visit_topics(const pdv_trace *trace, topic_visitor *visit, void *arg) {
  for (const pdvi_lane *lane = trace->lanes; lane; lane = lane->next)
    for (int i = 0; i < PDVI_TOPIC_BUCKETS; i++)
      for (const pdvi_topic *topic = lane->topics[i]; topic; topic = topic->next)
        visit(arg, lane, topic);
}

static void count_topic(void *count, const pdvi_lane *lane, const pdvi_topic *topic) {
  (void)lane, (void)topic;
  ++*(size_t *)count;
}

static void add_topic(void *arg, const pdvi_lane *lane, const pdvi_topic *topic) {
  totals *all = arg;
  all->rows[all->row_count++] =
      topic->kind == PDVI_SLICE_MEMORY
          ? (row){topic->kind, topic->device, .longest = topic->greatest_value}
          : (row){topic->kind, topic->name, topic->count, topic->total_time, topic->longest_time};
  if (lane->replica < 0) return;
  replica_times *own = &all->replicas[lane->replica];
  own->is_present = true;
  if (topic->kind == PDVI_SLICE_MOVE) own->moved += topic->total_time;
  if (topic->kind != PDVI_SLICE_WAIT) return;
  own->waited += topic->total_time;
  if (topic->awaited < 0) return;
  all->replicas[topic->awaited].is_present = true;
  all->replicas[topic->awaited].awaited += topic->total_time;
}

static int by_name(const void *a, const void *b) {
  const row *left = a;
  const row *right = b;
  return left->kind != right->kind ? (int)left->kind - (int)right->kind
                                   : strcmp(left->name, right->name);
}

static int slowest_first(const void *a, const void *b) {
  int64_t left = ((const row *)a)->total_time;
  int64_t right = ((const row *)b)->total_time;
  return left != right ? (left < right) - (left > right) : by_name(a, b);
}

static void merge_rows(totals *all) {
  qsort(all->rows, all->row_count, sizeof(row), by_name);
  size_t count = 0;
  for (const row *next = all->rows; next < all->rows + all->row_count; next++) {
    if (!count || by_name(&all->rows[count - 1], next) != 0) {
      all->rows[count++] = *next;
      continue;
    }
    row *merged = &all->rows[count - 1];
    merged->count += next->count;
    merged->total_time += next->total_time;
    if (next->longest > merged->longest) merged->longest = next->longest;
  }
  all->row_count = count;
  qsort(all->rows, count, sizeof(row), slowest_first);
}

/* A name stays on its line, and cannot drive a terminal. */
static void escape(pdvi_string *text, char character) {
  pdvi_string_add(text, character < ' ' || character == '\x7F' ? "\\x%02x" : "%c", character);
}

static void end_with_name(pdvi_string *text, const char *name) {
  pdvi_string_add(text, "  ");
  pdvi_string_add_escaped(text, name, escape);
  pdvi_string_add(text, "\n");
}

static double milliseconds(int64_t nanoseconds) { return (double)nanoseconds / 1e6; }

static void add_slowest(pdvi_string *text, const totals *all, pdvi_slice_kind kind,
                        const char *title) {
  int shown = 0;
  for (const row *at = all->rows; at < all->rows + all->row_count && shown < ROWS_SHOWN; at++) {
    if (at->kind != kind) continue;
    if (!shown++)
      pdvi_string_add(text, "\n%12s%10s%12s%12s  %s\n", "total ms", "count", "mean ms",
                      "longest ms", title);
    pdvi_string_add(text, "%12.3f%10" PRId64 "%12.3f%12.3f", milliseconds(at->total_time),
                    at->count, milliseconds(at->total_time / at->count), milliseconds(at->longest));
    end_with_name(text, at->name);
  }
}

static void add_memory(pdvi_string *text, const totals *all) {
  int shown = 0;
  for (const row *at = all->rows; at < all->rows + all->row_count; at++) {
    if (at->kind != PDVI_SLICE_MEMORY) continue;
    if (!shown++) pdvi_string_add(text, "\n%12s  Memory held\n", "most bytes");
    pdvi_string_add(text, "%12" PRId64, at->longest);
    end_with_name(text, at->name);
  }
}

static void add_replicas(pdvi_string *text, const replica_times *replicas) {
  int straggler = -1;
  int64_t waited = 0;
  for (int i = 0; i < PDV_MAX_REPLICAS; i++) {
    const replica_times *times = &replicas[i];
    if (!times->is_present) continue;
    if (straggler < 0)
      pdvi_string_add(text, "\n%12s%12s%12s%20s\n", "replica", "moving ms", "waiting ms",
                      "others waiting ms");
    pdvi_string_add(text, "%12d%12.3f%12.3f%20.3f\n", i, milliseconds(times->moved),
                    milliseconds(times->waited), milliseconds(times->awaited));
    if (straggler < 0 || times->awaited > replicas[straggler].awaited) straggler = i;
    waited += times->waited;
  }
  if (straggler < 0) return;
  int64_t awaited = replicas[straggler].awaited;
  if (awaited)
    pdvi_string_add(text, "\nThe others wait most for replica %d: %.0f%% of all waiting.\n",
                    straggler, 100.0 * (double)awaited / (double)waited);
  else
    pdvi_string_add(text, "\nNo replica waited for another to arrive.\n");
}

static void add_heading(pdvi_string *text, const pdv_trace *trace) {
  pdvi_string_add(text, "Traced %.3f ms. Events: %" PRId64 ". Programs: %d.\n",
                  milliseconds(trace->duration), trace->event_count, trace->programs.view.count);
  if (trace->dropped_events || trace->dropped_programs)
    pdvi_string_add(
        text, "Dropped to stay within %zu bytes: %" PRId64 " events and %" PRId64 " programs.\n",
        trace->memory_limit, trace->dropped_events, trace->dropped_programs);
}

pdv_error *pdv_trace_summary(const pdv_trace *trace, char **out_text) {
  if (out_text) *out_text = NULL;
  pdv_error *error = pdvi_trace_check_stopped(__func__, trace, out_text, "out_text");
  if (error) return error;
  size_t topic_count = 0;
  visit_topics(trace, count_topic, &topic_count);
  totals *all = pdvi_allocate_zeroed(sizeof *all + topic_count * sizeof(row));
  if (!all) return pdvi_out_of_memory();
  visit_topics(trace, add_topic, all);
  merge_rows(all);

  pdvi_string text = {0};
  add_heading(&text, trace);
  add_slowest(&text, all, PDVI_SLICE_PROGRAM, "Slowest programs");
  add_slowest(&text, all, PDVI_SLICE_OP, "Slowest ops");
  add_slowest(&text, all, PDVI_SLICE_COLLECTIVE, "Collectives");
  add_slowest(&text, all, PDVI_SLICE_COPY, "Copies");
  add_memory(&text, all);
  add_replicas(&text, all->replicas);
  pdvi_free(all);
  return pdvi_string_finish(&text, out_text);
}
