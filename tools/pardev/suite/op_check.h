/* Ops against their references. One case is one op and one dtype, over all of that op's rows. */
#ifndef SUITE_OP_CHECK_H
#define SUITE_OP_CHECK_H

#include "contract.h"
#include "reference.h"

typedef struct op_row {
  const char *inputs; /* see operands.h */
  /* JSON members, in single quotes. An op that makes a tensor also gets the case's `dtype`. */
  const char *attrs;
  uint32_t dtypes; /* that the row is for; default: all */
} op_row;

enum op_check_flags {
  IN_CORE = 1,             /* for float32 it is mandatory */
  SIGNED_ZEROS = 2,        /* the sign of a zero result is defined */
  MAKES_DTYPE = 4,         /* it takes the case's dtype as an attribute */
  FIRST_INPUT_DIFFERS = 8, /* its definition's dtypes are those of its counter */
  INT64_ALONE = 16         /* it has neither an input nor a dtype to choose */
};

typedef struct op_check {
  const char *name;
  reference_fn *reference;
  const op_row *rows; /* they end with one that has no `inputs` */
  /* A float may be off by this many epsilons of float32, or for float64 of that, times 1 + its
   * magnitude. A 16-bit float may then round the other way. With 0 the result is exact. */
  double slack;
  unsigned flags;
} op_check;

extern const op_check op_checks[];
extern const int op_check_count;

typedef struct op_verdict {
  pdv_error *error; /* NULL if every row passed */
  bool is_lacking;  /* the error says that the device has no such kernel */
  short_text suspect;
} op_verdict;

bool is_core(const op_check *op, pdv_dtype dtype);
uint32_t dtypes_to_check(pdv_context *context, const op_check *op);
op_verdict check_op(const trial *t, const op_check *op, pdv_dtype dtype);

#endif
