/* A chain must give the bits of its links' own ops. */
#include "ops/chain.h"

#include "ops/check.h"
#include "ops/families.h"

#define CHAIN_DTYPES (PDV_DTYPE_BIT(PDV_FLOAT32) | PDV_DTYPE_BIT(PDV_FLOAT64))
#define OP_NAME(ID, name, form, dtypes, summary) #name,

static const char *const op_names[] = {PDVI_FORMULAS(OP_NAME)};

/* Their last axes give periods below, at and above a GPU's quad and a CPU's chunk. */
static const shape shapes[] = {{0},           {1, {1}},       {1, {1031}},      {2, {0, 3}},
                               {2, {3, 0}},   {2, {401, 3}},  {2, {3, 512}},    {2, {3, 513}},
                               {2, {5, 300}}, {3, {7, 1, 5}}, {3, {2, 107, 7}}, {4, {3, 5, 19, 8}}};

typedef struct trial {
  pdv_attr attrs[2]; /* formulas and sides */
  int input_count;
  sample *inputs[PDVI_CHAIN_LINKS + 1];
} trial;

static int operand_count(int64_t formula) {
  return pdv_op_find(context, op_names[formula])->min_inputs;
}

static sample *draw_input(pdv_dtype dtype, shape whole) {
  shape part = whole;
  if (draw_between(0, 1)) {
    part.rank = (int)draw_between(0, whole.rank);
    int ones = (int)draw_between(0, 1) * (int)draw_between(0, part.rank);
    for (int axis = 0; axis < part.rank; axis++)
      part.dims[axis] = axis < ones ? 1 : whole.dims[whole.rank - part.rank + axis];
  }
  return draw_between(0, 7) ? tame(dtype, part) : wild(dtype, part);
}

static trial draw_trial(pdv_dtype dtype, shape whole) {
  int length = (int)draw_between(1, PDVI_CHAIN_LINKS);
  trial t = {.attrs = {{"formulas", PDV_ATTR_INTS, .count = length},
                       {"sides", PDV_ATTR_INTS, .count = length}},
             .input_count = 1,
             .inputs = {draw_input(dtype, whole)}};
  for (int i = 0; i < length; i++) {
    int formula = -1;
    while (formula < 0)
      formula = pdvi_chain_formula(op_names[draw_between(0, PDVI_FORMULA_COUNT - 1)], dtype);
    t.attrs[0].ints[i] = formula;
    t.attrs[1].ints[i] = draw_between(0, operand_count(formula) == 2 ? PDVI_CHAIN_RIGHT : 0);
    if (t.attrs[1].ints[i] == PDVI_CHAIN_ALONE) continue;
    sample *earlier = t.inputs[draw_between(0, t.input_count - 1)];
    t.inputs[t.input_count++] = draw_between(0, 3) ? draw_input(dtype, whole) : earlier;
  }
  return t;
}

/* A sample that is given twice becomes one tensor. */
static void make_inputs(const trial *t, pdv_tensor **out_inputs) {
  for (int i = 0; i < t->input_count; i++) {
    int first = 0;
    while (t->inputs[first] != t->inputs[i]) first++;
    out_inputs[i] = first < i ? out_inputs[first] : tensor_of(t->inputs[i]);
  }
}

static sample *link_by_link(const trial *t, pdv_tensor *const *inputs) {
  pdv_tensor *value = *inputs++;
  for (int i = 0; i < t->attrs[0].count; i++) {
    int64_t formula = t->attrs[0].ints[i];
    int64_t side = t->attrs[1].ints[i];
    pdv_tensor *operands[] = {value, value};
    if (side != PDVI_CHAIN_ALONE) operands[side == PDVI_CHAIN_LEFT] = *inputs++;
    value = pdv_apply(scope, op_names[formula], operands, operand_count(formula), NULL, 0);
  }
  return sample_of(value);
}

static void chains_match_their_ops(void **state) {
  (void)state;
  for (int round = 0; round < 8 * COUNT_OF(shapes); round++) {
    EACH_DTYPE(dtype, CHAIN_DTYPES) {
      trial t = draw_trial(dtype, shapes[round % COUNT_OF(shapes)]);
      pdv_tensor *inputs[PDVI_CHAIN_LINKS + 1] = {0};
      make_inputs(&t, inputs);
      sample *wanted = link_by_link(&t, inputs);
      EXPECT_SAME(pdv_apply(scope, "chain", inputs, t.input_count, t.attrs, 2), wanted);
    }
  }
}

/* In a function, a result takes over the memory of an input that has no later use: here, a copy. */
static pdv_tensor *chain_onto_copy(const trial *t, pdv_tensor *const *inputs, pdv_tensor *donor) {
  pdv_scope *recorder = pdv_function_begin(context, "onto_copy");
  pdv_tensor *parameter = pdv_parameter(recorder, pdv_tensor_dtype(donor));
  pdv_tensor *copy = pdv_concat(recorder, &parameter, 1, 0);
  pdv_tensor *operands[PDVI_CHAIN_LINKS + 1] = {0};
  for (int i = 0; i < t->input_count; i++) operands[i] = inputs[i] == donor ? copy : inputs[i];
  pdv_tensor *result = pdv_apply(recorder, "chain", operands, t->input_count, t->attrs, 2);
  assert_null(pdv_function_end(recorder, &result, 1));
  pdv_invoke(scope, "onto_copy", &donor, 1, &result, 1);
  assert_null(pdv_function_remove(context, "onto_copy"));
  return result;
}

static void the_result_may_replace_any_input(void **state) {
  (void)state;
  for (int round = 0; round < 12; round++) {
    EACH_DTYPE(dtype, CHAIN_DTYPES) {
      trial t = draw_trial(dtype, SHAPE(2, 107, 7));
      pdv_tensor *inputs[PDVI_CHAIN_LINKS + 1] = {0};
      make_inputs(&t, inputs);
      sample *wanted = link_by_link(&t, inputs);
      for (int i = 0; i < t.input_count; i++)
        if (t.inputs[i]->shape.rank > 0 && t.inputs[i]->count == wanted->count)
          EXPECT_SAME(chain_onto_copy(&t, inputs, inputs[i]), wanted);
    }
  }
}

static pdv_tensor *one_link(int64_t formula, int64_t side, pdv_tensor *x, pdv_tensor *y) {
  const pdv_attr attrs[] = {{"formulas", PDV_ATTR_INTS, 1, .ints = {formula}},
                            {"sides", PDV_ATTR_INTS, 1, .ints = {side}}};
  return pdv_apply(scope, "chain", (pdv_tensor *[]){x, y}, y ? 2 : 1, attrs, 2);
}

static void bad_chains_are_refused(void **state) {
  (void)state;
  pdv_tensor *x = FLOATS(2, 3);
  const int64_t bad_links[][2] = {{-1, PDVI_CHAIN_LEFT},
                                  {PDVI_FORMULA_COUNT, PDVI_CHAIN_LEFT},
                                  {PDVI_LESS, PDVI_CHAIN_LEFT},
                                  {PDVI_NEG, PDVI_CHAIN_LEFT},
                                  {PDVI_ADD, -1},
                                  {PDVI_ADD, PDVI_CHAIN_RIGHT + 1}};
  for (int i = 0; i < COUNT_OF(bad_links); i++)
    EXPECT_REFUSED(one_link(bad_links[i][0], bad_links[i][1], x, x), "link 0 has no formula");
  EXPECT_REFUSED(one_link(PDVI_ADD, PDVI_CHAIN_LEFT, x, NULL), "take 2 inputs, not 1");
  EXPECT_REFUSED(one_link(PDVI_ADD, PDVI_CHAIN_ALONE, x, x), "take 1 inputs, not 2");
  EXPECT_REFUSED(one_link(PDVI_ADD, PDVI_CHAIN_LEFT, x, ZEROS(PDV_FLOAT64, 3)), "float64");
  EXPECT_REFUSED(one_link(PDVI_NEG, PDVI_CHAIN_ALONE, ZEROS(PDV_FLOAT16, 3), NULL), "float16");
  EXPECT_REFUSED(one_link(PDVI_ADD, PDVI_CHAIN_LEFT, x, FLOATS(2)), "last axes");
  EXPECT_REFUSED(one_link(PDVI_ADD, PDVI_CHAIN_LEFT, x, FLOATS(2, 1)), "last axes");

  pdv_attr attrs[] = {{"formulas", PDV_ATTR_INTS, .count = 0},
                      {"sides", PDV_ATTR_INTS, .count = 0}};
  EXPECT_REFUSED(pdv_apply(scope, "chain", &x, 1, attrs, 1), "sides");
  EXPECT_REFUSED(pdv_apply(scope, "chain", &x, 1, attrs, 2), "one length, from 1");
  attrs[0].count = 1;
  EXPECT_REFUSED(pdv_apply(scope, "chain", &x, 1, attrs, 2), "one length, from 1");
}

int test_chain(void) {
  const struct CMUnitTest chain_tests[] = {
      OP_TEST(chains_match_their_ops),
      OP_TEST(the_result_may_replace_any_input),
      OP_TEST(bad_chains_are_refused),
  };
  return cmocka_run_group_tests(chain_tests, NULL, NULL);
}
