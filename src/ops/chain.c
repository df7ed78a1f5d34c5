#include "ops/chain.h"

#include <string.h>

#include "ops/define.h"
#include "ops/shapes.h"

/* The others are converted on load and store, which a chain would skip between its links. */
#define CHAIN_DTYPES (PDV_DTYPE_BIT(PDV_FLOAT32) | PDV_DTYPE_BIT(PDV_FLOAT64))

#define OPERANDS_UNARY 1
#define OPERANDS_BINARY 2
#define OPERANDS_GRADIENT 2
#define OPERANDS_COMPARISON 0 /* its result has another dtype */
#define LINK(ID, name, form, dtypes, summary) {#name, OPERANDS_##form},

static const struct {
  const char *name;
  int operand_count;
} links[] = {PDVI_FORMULAS(LINK)};

int pdvi_chain_formula(const char *op, pdv_dtype dtype) {
  for (int i = 0; PDV_DTYPE_BIT(dtype) & CHAIN_DTYPES && i < PDVI_FORMULA_COUNT; i++)
    if (links[i].operand_count && strcmp(links[i].name, op) == 0) return i;
  return -1;
}

static bool find_shape(const pdv_array *const *inputs, int count, pdvi_shape *out_shape) {
  *out_shape = (pdvi_shape){0};
  for (int i = 0; i < count; i++)
    if (!pdvi_broadcast_with(out_shape, inputs[i]->rank, inputs[i]->dims)) return false;
  for (int i = 0; i < count; i++) {
    const pdv_array *input = inputs[i];
    int axis = 0;
    while (axis < input->rank && input->dims[axis] == 1) axis++;
    for (; axis < input->rank; axis++)
      if (input->dims[axis] != out_shape->dims[out_shape->rank - input->rank + axis]) return false;
  }
  return true;
}

bool pdvi_chain_fits(const pdv_array *const *inputs, int count) {
  return find_shape(inputs, count, &(pdvi_shape){0});
}

pdvi_chain pdvi_chain_of(const pdv_call *call) {
  const pdv_attr *formulas = pdv_call_attr(call, "formulas");
  const pdv_attr *sides = pdv_call_attr(call, "sides");
  pdvi_chain chain = {.length = formulas->count};
  for (int i = 0, input = 0; i < chain.length; i++) {
    input += sides->ints[i] != PDVI_CHAIN_ALONE;
    chain.links[i] =
        (pdvi_chain_link){(pdvi_formula)formulas->ints[i], (pdvi_chain_side)sides->ints[i], input};
  }
  return chain;
}

static pdv_error *chain_dtype(pdv_call *call) {
  const pdv_attr *formulas = pdv_call_attr(call, "formulas");
  const pdv_attr *sides = pdv_call_attr(call, "sides");
  if (!formulas->count || formulas->count != sides->count)
    return PDVI_INVALID("formulas and sides must have one length, from 1");
  int input_count = 1;
  for (int i = 0; i < formulas->count; i++) {
    int operands = (uint64_t)formulas->ints[i] < PDVI_FORMULA_COUNT
                       ? links[formulas->ints[i]].operand_count
                       : 0;
    if (!operands ||
        (uint64_t)sides->ints[i] > (operands > 1 ? PDVI_CHAIN_RIGHT : PDVI_CHAIN_ALONE))
      return PDVI_INVALID("link %d has no formula, or a side that its formula lacks", i);
    input_count += sides->ints[i] != PDVI_CHAIN_ALONE;
  }
  if (input_count != pdv_call_input_count(call))
    return PDVI_INVALID("its links take %d inputs, not %d", input_count,
                        pdv_call_input_count(call));
  pdv_error *error = NULL;
  for (int i = 1; !error && i < input_count; i++) error = pdvi_expect_same_dtype(call, i, 0);
  return error;
}

static pdv_error *chain_shape(pdv_call *call) {
  const pdv_array *inputs[PDVI_CHAIN_LINKS + 1];
  int count = pdv_call_input_count(call);
  for (int i = 0; i < count; i++) inputs[i] = pdv_call_input(call, i);
  pdvi_shape shape;
  if (!find_shape(inputs, count, &shape))
    return PDVI_INVALID("each input must have the result's shape, or that of its last axes");
  return pdv_call_set_shape(call, 0, shape.rank, shape.dims);
}

static const pdv_attr_def attrs[] = {{"formulas", PDV_ATTR_INTS, true},
                                     {"sides", PDV_ATTR_INTS, true}};

static const pdv_op_def ops[] = {
    {.name = "chain",
     .summary = "Several elementwise ops in one pass; the planner makes it",
     .inputs = {"x", "operands"},
     .min_inputs = 1,
     .max_inputs = PDVI_CHAIN_LINKS + 1,
     .output_count = 1,
     PDVI_ATTRS(attrs),
     .flags = PDV_OP_ELEMENTWISE,
     .dtypes = CHAIN_DTYPES,
     .dtype_rule = chain_dtype,
     .shape_rule = chain_shape}};

const pdvi_op_family pdvi_chain_ops = {ops, PDVI_COUNT_OF(ops)};
