/* A plan: the steps that give some of a graph's values from others, and the slot of each tensor on
 * the way. It holds no shape and no device but those of its nodes, so it serves any batch,
 * anywhere. Any number of threads may run it at once. */
#ifndef PDVI_GRAPH_PLAN_H
#define PDVI_GRAPH_PLAN_H

#include "graph/graph.h"

enum pdvi_plan_flags {
  /* Only prunes: for a scope that records, and so must see each op. */
  PDVI_PLAN_VERBATIM = 1,
  /* Every replica runs this same plan, so allreduces may be merged. */
  PDVI_PLAN_LOCKSTEP = 2,
  /* Each device's steps get a thread of their own. */
  PDVI_PLAN_PARTITIONED = 4,
  PDVI_PLAN_VARIANTS = 8,
  /* Never a function's. Its steps may run in any order that their inputs and controls allow: each
   * value has a slot of its own, which no step releases. It goes with PDVI_PLAN_VERBATIM. */
  PDVI_PLAN_PIECEMEAL = 1 << 8
};

/* All of `value`'s uses take `replacement` in its place. */
typedef struct pdvi_rewire {
  int value;
  int replacement;
} pdvi_rewire;

typedef struct pdvi_plan_request {
  pdvi_graph *graph;
  const char *kind; /* "function" or "session", a static string, and its name, for messages */
  const char *name;
  unsigned flags;
  const int *feeds; /* values, each at most once, which cut off their producers */
  int feed_count;
  const int *fetches; /* values */
  int fetch_count;
  const int *targets; /* nodes that must run */
  int target_count;
  const pdvi_rewire *rewires;
  int rewire_count;
} pdvi_plan_request;

typedef enum pdvi_step_kind {
  PDVI_STEP_OP,
  /* Stands for the `covered` steps after it, if its inputs suit its kernel; else it is skipped. */
  PDVI_STEP_CHAIN,
  /* The two ends of an edge between partitions. One with no tensor only orders them. */
  PDVI_STEP_SEND,
  PDVI_STEP_RECV
} pdvi_step_kind;

/* While the plan is made, `inputs` and `outputs` are a draft's values; then they are slots. */
typedef struct pdvi_step {
  pdvi_step_kind kind;
  const pdvi_op *op;     /* NULL for the ends of an edge */
  const pdvi_node *node; /* NULL for a step that the planner made */
  pdv_device *device;    /* NULL for the run's */
  const pdv_attr *attrs;
  int *inputs;
  int *outputs;                /* PDVI_NONE for one that nothing uses */
  int *released;               /* the slots whose last use this is */
  struct pdvi_step **controls; /* steps that must run first */
  int attr_count;
  int control_count;
  int input_count;
  int output_count;
  int release_count;
  int partition;
  int position; /* among the plan's steps; PDVI_NONE for one that was merged into another */
  union {
    int covered;
    int edge;
  };
  uint8_t donated;  /* as in pdvi_request */
  bool is_control;  /* of another step */
  bool is_constant; /* it gives the same every time, and so need run only once for each replica */
} pdvi_step;

typedef struct pdvi_partition {
  pdv_device *device; /* NULL for the run's */
  pdvi_step **steps;
  int step_count;
} pdvi_partition;

/* Slots come in this order: feeds, bound tensors, folded constants, and then all the others. */
typedef struct pdvi_plan {
  pdvi_graph *graph; /* a reference */
  pdvi_arena arena;
  const char *kind;
  const char *name;
  unsigned flags;

  pdvi_step **steps; /* in an order in which one thread could run them all */
  int step_count;
  pdvi_partition *partitions; /* at least one; the first runs on the caller's thread */
  int partition_count;
  int edge_count;
  bool has_devices; /* some step is placed */

  int feed_count;
  const pdvi_node **bound; /* sources that have captured a tensor, and are not fed */
  int bound_count;
  int folded_count;
  int slot_count;
  int *fetches; /* slots */
  int fetch_count;
  int widest; /* the most inputs and outputs of a step */

  struct pdvi_folded *folded;   /* see folded.h */
  struct pdvi_program *program; /* what the registry shows of it */
} pdvi_plan;

/* Nothing may append to the graph meanwhile. INVALID_ARGUMENT for a placeholder that is needed and
 * not fed, and for rewires that make a cycle. */
pdv_error *pdvi_plan_create(pdv_context *context, const pdvi_plan_request *request,
                            pdvi_plan **out_plan);

void pdvi_plan_destroy(pdvi_plan *plan);

static inline int pdvi_first_folded_slot(const pdvi_plan *plan) {
  return plan->feed_count + plan->bound_count;
}

/* Its op's name, or "send" or "recv". */
const char *pdvi_step_op_name(const pdvi_step *step);

#endif
