/* The kernels that update variables, and assert. */
#include "ops/state.h"

#include <string.h>

#include "base/dtype.h"
#include "cpu/elements.h"
#include "cpu/kernels.h"
#include "cpu/map.h"

static double number_at(const pdv_call *call, int input) {
  const pdv_array *array = pdv_call_input(call, input);
  return pdvi_element_to_double(array->dtype, array->data);
}

/* A stretch of the first inputs, the variables and then their gradient, in the arithmetic dtype. */
typedef struct stretch {
  const pdv_call *call;
  const pdvi_loops *loops;
  int variable_count;
  int64_t first, count;
  void *values[PDVI_ADAM_GRADIENT + 1];
  pdvi_chunk buffers[PDVI_ADAM_GRADIENT + 1];
} stretch;

static void start_stretches(stretch *s, const pdv_call *call, int variable_count) {
  s->call = call;
  s->loops = pdvi_loops_for(pdv_call_input(call, 0)->dtype);
  s->variable_count = variable_count;
  s->first = s->count = 0;
}

/* Stores the stretch and loads the next, which is all the rest if nothing needs converting. */
static bool next_stretch(stretch *s) {
  for (int i = 0; s->count > 0 && i < s->variable_count; i++)
    pdvi_store_strided(s->loops, s->values[i], s->count, pdv_call_input(s->call, i), s->first, 1);
  const pdv_array *variable = pdv_call_input(s->call, 0);
  s->first += s->count;
  s->count = variable->count - s->first;
  if (s->count == 0) return false;
  if (variable->dtype != s->loops->dtype) s->count = pdvi_lesser(s->count, PDVI_CHUNK);
  for (int i = 0; i <= s->variable_count; i++)
    s->values[i] = pdvi_load_strided(s->loops, &s->buffers[i], s->count, pdv_call_input(s->call, i),
                                     s->first, 1);
  return true;
}

pdv_error *pdvi_cpu_assign_add(pdv_call *call) {
  const pdv_array *variable = pdv_call_input(call, 0);
  pdvi_accumulate(variable->count, variable->dtype, variable->data, pdv_call_input(call, 1)->data);
  return NULL;
}

pdv_error *pdvi_cpu_sgd(pdv_call *call) {
  double rate = number_at(call, 2);
  stretch s;
  start_stretches(&s, call, 1);
  while (next_stretch(&s)) s.loops->sgd(s.count, s.values[0], s.values[1], rate);
  return NULL;
}

pdv_error *pdvi_cpu_adam(pdv_call *call) {
  pdvi_adam adam;
  pdv_error *error = pdvi_resolve_adam(call, number_at(call, PDVI_ADAM_LEARNING_RATE),
                                       number_at(call, PDVI_ADAM_STEP), &adam);
  if (error) return error;
  stretch s;
  start_stretches(&s, call, PDVI_ADAM_GRADIENT);
  while (next_stretch(&s))
    s.loops->adam(s.count, s.values[PDVI_ADAM_VARIABLE], s.values[PDVI_ADAM_M],
                  s.values[PDVI_ADAM_V], s.values[PDVI_ADAM_GRADIENT], &adam);
  return NULL;
}

pdv_error *pdvi_cpu_assert(pdv_call *call) {
  const pdv_array *condition = pdv_call_input(call, 0);
  const char *bools = condition->data;
  const char *first_false = condition->count > 0 ? memchr(bools, 0, condition->count) : NULL;
  return first_false ? pdvi_assertion_failure(call, first_false - bools) : NULL;
}
