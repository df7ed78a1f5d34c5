/* One line of a case file: an op, its inputs, and what it must give. */
#ifndef TOOL_CASE_H
#define TOOL_CASE_H

#include "element.h"

typedef struct case_tensor {
  pdv_dtype dtype;
  int rank;
  int64_t dims[PDV_MAX_RANK];
  size_t count;
  void *data;
} case_tensor;

/* An input or output: one tensor for all replicas, or one for each. */
typedef struct case_value {
  int part_count;
  case_tensor *parts;
} case_value;

typedef struct case_values {
  int count;
  case_value *values;
} case_values;

/* Its strings are lent by the JSON that it was read from. */
typedef struct test_case {
  const char *name;
  const char *op;
  const pdv_op_def *def; /* NULL if the context lacks the op */
  int replicas;
  int attr_count;
  pdv_attr attrs[PDV_MAX_ATTRS];
  case_values inputs;
  case_values outputs;
  pdv_code error; /* PDV_OK if the op must succeed */
  tolerance allowed;
} test_case;

static inline const case_tensor *case_part(const case_value *value, int replica) {
  return &value->parts[value->part_count == 1 ? 0 : replica];
}

enum { UPDATED_INPUT_BITS = 32 };

static inline bool is_updated(const test_case *test, int input) {
  return test->def && input < UPDATED_INPUT_BITS && (test->def->updated_inputs >> input & 1U);
}

/* `out_case` needs case_free after an error too. */
pdv_error *case_read(pdv_context *context, json_t *json, int default_replicas, test_case *out_case);
void case_free(test_case *test);

/* The part of case_read that fills `attrs`, once `def` is set. */
pdv_error *case_read_attrs(test_case *test, json_t *attrs);

/* NULL if the case passes on `parallel`, which has its replicas; otherwise why it does not. Every
 * process of the job runs it, and gets the same answer. */
pdv_error *case_run(const test_case *test, pdv_device *parallel);

#endif
