/* Running ops on samples, and comparing what comes back. */
#ifndef TESTS_OPS_CHECK_H
#define TESTS_OPS_CHECK_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "ops/sample.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Each test has a context of its own, with three CPU or GPU devices, and a scope on the first. */
extern bool is_on_gpus;
extern pdv_context *context;
extern pdv_scope *scope;

int open_scope(void **state);
int close_scope(void **state);
#define OP_TEST(test) cmocka_unit_test_setup_teardown(test, open_scope, close_scope)

/* Moves the scope to a parallel device over the three, and returns that. */
pdv_device *go_parallel(void);

/* Whether any test so far has given an op of that name to a device. */
bool has_run(const char *op);

/* Borrowed from a buffer that is aligned to an element and no more, and ends with the last one. */
pdv_tensor *tensor_of(const sample *values);

/* For tests of shapes and dtypes alone. */
#define ZEROS(dtype, ...) tensor_of(zeros(dtype, SHAPE(__VA_ARGS__)))
#define FLOATS(...) ZEROS(PDV_FLOAT32, __VA_ARGS__)

sample *sample_of(pdv_tensor *tensor);

/* Floats may be off by `slack` epsilons of the greater of the wanted value and `scale`; with no
 * slack the sign of a zero counts too. The wanted values are rounded to their dtype first. */
void expect_near_at(const char *file, int line, pdv_tensor *got, const sample *wanted, number slack,
                    number scale);
#define EXPECT_NEAR(got, wanted, slack, scale) \
  expect_near_at(__FILE__, __LINE__, got, wanted, slack, scale)
#define EXPECT_SAME(got, wanted) EXPECT_NEAR(got, wanted, 0, 0)

/* What to add to the slack of a result that takes exp, pow or the like. CUDA's may be off by this
 * many epsilons, which a 16-bit result does not show. */
static inline int maths_slack(pdv_dtype dtype) {
  return is_on_gpus && is_float(dtype) && pdv_dtype_size(dtype) > 2 ? 5 : 0;
}

/* The expression must fail a nested scope with INVALID_ARGUMENT and a message that has `text`.
 * On a GPU the error may come from the next read instead. */
#define EXPECT_REFUSED(expression, text) \
  (begin_refusal(), (void)(expression), end_refusal_at(__FILE__, __LINE__, text))

/* A GPU's message has room for one number: it may give a bad element without its position. */
#define EXPECT_ELEMENT_REFUSED(expression, position, text) \
  EXPECT_REFUSED(expression, is_on_gpus ? "an element " text : "element " #position " " text)

void begin_refusal(void);
void end_refusal_at(const char *file, int line, const char *text);

#endif
