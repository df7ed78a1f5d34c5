#include "graph/session_report.h"

#include "graph/graphviz.h"
#include "graph/live.h"
#include "runtime/frame.h"

/* Each is written by its partition's thread alone. */
typedef struct sighting {
  bool has_run;
  pdv_device *device; /* a reference, or NULL if that cannot be told */
  int64_t started, ended;
  size_t bytes;
} sighting;

struct pdvi_reporter {
  const pdvi_plan *plan;
  pdv_device *home;
  int64_t step;
  int64_t started;
  sighting sightings[]; /* by step */
};

typedef struct owned_report {
  pdv_run_report report;
  pdvi_arena arena;
} owned_report;

/* An op may have been drawn away from where it was placed, as a variable does. */
static pdv_device *device_of(const pdvi_reporter *reporter, const pdvi_step *step,
                             pdv_tensor *const *tensors) {
  if (step->output_count) return tensors[step->input_count]->device;
  for (int i = 0; i < step->input_count; i++)
    if (tensors[i]->is_variable) return tensors[i]->device;
  return step->device ? step->device : reporter->home;
}

static void observe(void *arg, const pdvi_step *step, int64_t started, pdv_tensor *const *tensors) {
  pdvi_reporter *reporter = arg;
  sighting *seen = &reporter->sightings[step->position];
  *seen = (sighting){true, pdv_device_retain(device_of(reporter, step, tensors)), started,
                     pdvi_now(), 0};
  for (int i = 0; i < step->output_count; i++)
    seen->bytes += pdvi_whole_tensor_bytes(tensors[step->input_count + i]);
}

pdvi_reporter *pdvi_reporter_watch(const pdv_scope *scope, pdvi_run *run) {
  pdvi_reporter *reporter =
      pdvi_allocate_zeroed(sizeof *reporter + (size_t)run->plan->step_count * sizeof(sighting));
  if (!reporter) return NULL;
  *reporter = (pdvi_reporter){run->plan, scope->device, scope->frame->id, pdvi_now()};
  run->observer = observe;
  run->observer_arg = reporter;
  return reporter;
}

void pdvi_reporter_free(pdvi_reporter *reporter) {
  for (int i = 0; reporter && i < reporter->plan->step_count; i++)
    pdv_device_release(reporter->sightings[i].device);
  pdvi_free(reporter);
}

/* It holds copies, so that it may outlive the session and the context. NULL without memory. */
static const pdv_node_cost *new_cost(const pdvi_reporter *reporter, const pdvi_step *step,
                                     pdvi_arena *arena) {
  const sighting *seen = &reporter->sightings[step->position];
  pdv_node_cost cost = {
      .node = pdvi_arena_copy_text(arena, step->node ? step->node->name : ""),
      .op = pdvi_arena_copy_text(arena, pdvi_step_op_name(step)),
      .device = pdvi_arena_copy_text(arena, seen->device ? seen->device->full_name.text : ""),
      .partition = step->partition,
      .started = (double)(seen->started - reporter->started) / PDVI_SECOND,
      .seconds = (double)(seen->ended - seen->started) / PDVI_SECOND,
      .bytes = seen->bytes};
  return cost.node && cost.op && cost.device ? pdvi_arena_copy(arena, &cost, 1, sizeof cost) : NULL;
}

pdv_error *pdvi_reporter_write(const pdvi_reporter *reporter, const pdvi_subgraph *subgraph,
                               pdv_run_report **out_report) {
  const pdvi_plan *plan = reporter->plan;
  owned_report *owned = pdvi_allocate_zeroed(sizeof *owned);
  if (!owned) return pdvi_out_of_memory();
  const pdv_node_cost **nodes = pdvi_arena_take(&owned->arena, plan->step_count, sizeof *nodes);
  pdv_run_report *report = &owned->report;
  *report = (pdv_run_report){.step = reporter->step,
                             .nodes = nodes,
                             .partition_count = plan->partition_count,
                             .partitions = pdvi_plan_graphviz(plan, subgraph->ports)};
  bool is_whole = nodes && report->partitions;
  for (int at = 0; is_whole && at < plan->step_count; at++) {
    if (!reporter->sightings[at].has_run) continue;
    nodes[report->node_count] = new_cost(reporter, plan->steps[at], &owned->arena);
    is_whole = nodes[report->node_count++] != NULL;
  }
  if (!is_whole) pdv_run_report_free(report);
  *out_report = is_whole ? report : NULL;
  return is_whole ? NULL : pdvi_out_of_memory();
}

void pdv_run_report_free(pdv_run_report *report) {
  if (!report) return;
  pdvi_free(report->partitions);
  pdvi_arena_free(&((owned_report *)report)->arena);
  pdvi_free(report);
}
