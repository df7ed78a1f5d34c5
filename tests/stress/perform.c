#include "stress/perform.h"

#include "base/error.h"
#include "base/memory.h"

static pdv_tensor *number(pdv_scope *s, double x) { return pdv_scalar(s, PDV_FLOAT32, x); }

static pdv_tensor *own_number(pdv_scope *s) { return pdv_cast(s, pdv_replica_id(s), PDV_FLOAT32); }

static pdv_tensor *clamp(pdv_scope *s, pdv_tensor *x) {
  return pdv_minimum(s, pdv_maximum(s, x, number(s, -CLAMP)), number(s, CLAMP));
}

/* Each takes two parameters, and may replace them with its results. */
typedef void helper_fn(pdv_scope *r, pdv_tensor *x[2]);

static void subtract_sums(pdv_scope *r, pdv_tensor *x[2]) {
  pdv_tensor *first = pdv_allreduce(r, x[0], PDV_SUM);
  x[0] = pdv_sub(r, first, pdv_allreduce(r, x[1], PDV_SUM));
}

static void negate(pdv_scope *r, pdv_tensor *x[2]) { x[0] = pdv_neg(r, x[0]); }

static void add(pdv_scope *r, pdv_tensor *x[2]) { x[0] = pdv_add(r, x[0], x[1]); }

static void has_turns(pdv_scope *r, pdv_tensor *x[2]) { x[0] = pdv_greater(r, x[1], number(r, 0)); }

static void halve(pdv_scope *r, pdv_tensor *x[2]) {
  x[0] = pdv_mul(r, x[0], number(r, 0.5));
  x[1] = pdv_sub(r, x[1], number(r, 1));
}

static const struct helper {
  const char *name;
  helper_fn *record;
  int result_count;
} helpers[] = {{"subtract sums", subtract_sums, 1},
               {"negate", negate, 1},
               {"add", add, 1},
               {"has turns", has_turns, 1},
               {"halve", halve, 2}};

pdv_error *add_helpers(pdv_context *context) {
  pdv_error *error = NULL;
  for (int i = 0; !error && i < PDVI_COUNT_OF(helpers); i++) {
    pdv_scope *r = pdv_function_begin(context, helpers[i].name);
    pdv_tensor *x[2];
    for (int p = 0; p < 2; p++) x[p] = pdv_parameter(r, PDV_FLOAT32);
    helpers[i].record(r, x);
    error = pdv_function_end(r, x, helpers[i].result_count);
  }
  return error;
}

pdv_error *remove_helpers(pdv_context *context) {
  pdv_error *error = NULL;
  for (int i = 0; !error && i < PDVI_COUNT_OF(helpers); i++)
    error = pdv_function_remove(context, helpers[i].name);
  return error;
}

static pdv_tensor *vector(pdv_scope *s, const float *elements, int length) {
  return pdv_constant(s, PDV_FLOAT32, 1, (int64_t[]){length}, elements);
}

static pdv_tensor *fresh(pdv_scope *s, const step *at, int length) {
  float elements[LONGEST_VECTOR];
  for (int i = 0; i < length; i++) elements[i] = fresh_element(at, i);
  return pdv_add(s, vector(s, elements, length), own_number(s));
}

static pdv_tensor *gradient(pdv_scope *s, pdv_tensor *a, pdv_tensor *b) {
  pdv_tensor *x = pdv_neg(s, a);
  pdv_watch(s, &x, 1);
  pdv_gradients(s, pdv_allreduce(s, pdv_mul(s, x, b), PDV_SUM), &x, 1, &x);
  return x;
}

/* Neighbours start the two names in opposite orders. */
static pdv_tensor *named_sums(pdv_scope *s, pdv_tensor *const x[2]) {
  pdv_request *requests[2] = {NULL};
  pdv_tensor *sums[2] = {NULL};
  for (int turn = 0; turn < 2; turn++) {
    int i = (pdv_scope_replica(s) + turn) % 2;
    pdv_scope_fail(s, pdv_start(s, i ? "b" : "a", NULL, &x[i], 1, &requests[i]));
  }
  for (int i = 0; i < 2; i++)
    if (requests[i]) pdv_scope_fail(s, pdv_request_finish(requests[i], &sums[i]));
  pdv_tensor *difference = pdv_sub(s, sums[0], sums[1]);
  for (int i = 0; i < 2; i++) pdv_tensor_release(sums[i]);
  return difference;
}

static pdv_tensor *buffer_sum(pdv_scope *s, pdv_tensor *x, int length) {
  float elements[LONGEST_VECTOR];
  pdv_scope_fail(s, pdv_tensor_read(x, elements, length * sizeof(float)));
  pdv_scope_fail(s, pdv_allreduce_buffer(s, elements, elements, length, PDV_FLOAT32, PDV_SUM));
  return vector(s, elements, length);
}

static pdv_tensor *subset_sum(pdv_scope *s, pdv_tensor *x, unsigned members, int group) {
  if (!(members >> pdv_scope_replica(s) & 1)) return pdv_identity(s, x);
  pdv_scope_set_group(s, group);
  pdv_tensor *sum = pdv_allreduce(s, x, PDV_SUM);
  pdv_scope_set_group(s, 0);
  return sum;
}

/* NULL for a step that only writes a variable. */
static pdv_tensor *result_of(pdv_scope *s, const program *plan, const step *at,
                             const operands *on) {
  pdv_tensor *a = on->registers[at->a];
  pdv_tensor *b = on->registers[at->b];
  pdv_tensor *variable = on->variables[at->variable];
  pdv_tensor *x[2] = {a, b};
  pdv_tensor *y[2] = {NULL};
  int replica = pdv_scope_replica(s);
  switch (at->kind) {
  case FRESH: return fresh(s, at, plan->length);
  case ADD: return pdv_add(s, a, b);
  case SUBTRACT: return pdv_sub(s, a, b);
  case SCALE: return pdv_mul(s, a, number(s, at->number));
  case READ: return pdv_read(s, variable);
  case ADD_VARIABLE: return pdv_add(s, a, variable);
  case ASSIGN: pdv_assign(s, variable, clamp(s, a)); return NULL;
  case ASSIGN_ADD: pdv_assign_add(s, variable, clamp(s, a)); return NULL;
  case SUM: return pdv_allreduce(s, a, PDV_SUM);
  case GROUPED_MAX:
    pdv_collect(s, &(pdv_collective){sizeof(pdv_collective), .reduction = PDV_MAX}, x, 2, y);
    return pdv_sub(s, y[0], y[1]);
  case BROADCAST: return pdv_broadcast(s, a, at->replica);
  case SCATTER_AND_GATHER: return pdv_allgather(s, pdv_reducescatter(s, a, PDV_SUM));
  case CALL: pdv_invoke(s, "subtract sums", x, 2, y, 1); return y[0];
  case BRANCH:
    x[1] = a;
    pdv_cond(s, pdv_less(s, own_number(s), number(s, at->replica)), "negate", "add", x, 2, y, 1);
    return y[0];
  case LOOP:
    x[1] = own_number(s);
    pdv_while(s, "has turns", "halve", x, 2, y, 2);
    return y[0];
  case GRADIENT: return gradient(s, a, b);
  case RING:
    pdv_send(s, a, (replica + 1) % plan->replicas, "ring");
    return pdv_recv(s, PDV_FLOAT32, (replica + plan->replicas - 1) % plan->replicas, "ring");
  case NAMED_SUMS: return named_sums(s, x);
  case BUFFER_SUM: return buffer_sum(s, a, plan->length);
  default: return subset_sum(s, a, plan->members, on->group);
  }
}

void perform_step(pdv_scope *s, const program *plan, const step *at, operands *on) {
  pdv_tensor *result = result_of(s, plan, at, on);
  if (!result) return;
  /* An op that is still queued may then take over the old value's memory. */
  if (on->registers[at->to]) pdv_scope_drop(s, on->registers[at->to]);
  on->registers[at->to] = result;
}

pdv_error *read_value(pdv_scope *s, pdv_tensor *x, int length, int first, value *out) {
  pdv_error *error = pdv_tensor_wait(x, NULL);
  if (error) return error;
  pdv_device *device = pdv_tensor_device(x);
  int parts = pdv_device_component_count(device);
  if (!parts) return pdv_tensor_read(x, out->of[first], length * sizeof(float));
  for (int i = 0; !error && i < parts; i++) {
    error = read_value(s, pdv_unpack(s, x, i), length, first, out);
    first += pdv_device_replica_count(pdv_device_component(device, i));
  }
  return error;
}
