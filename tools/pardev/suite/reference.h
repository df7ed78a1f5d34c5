/* What each op should give, worked out in plain double precision from docs/ops.md. It shares no
 * code with any back end, so it judges the CPU too. */
#ifndef SUITE_REFERENCE_H
#define SUITE_REFERENCE_H

#include "case.h"

enum { MOST_OPERANDS = 6, MOST_RESULTS = 3 };

typedef struct shape {
  int rank;
  int64_t dims[PDV_MAX_RANK];
} shape;

/* Integers too are doubles here, so the rows keep them below 2^53. */
typedef struct array {
  pdv_dtype dtype;
  shape shape;
  int64_t count;
  double *values;
} array;

typedef struct reference {
  const test_case *test; /* for its op and attributes */
  int replica;
  int replica_count;
  int input_count;
  const array *inputs;
  /* The outputs, or for an op that has none the variables that it updates. */
  int result_count;
  array results[MOST_RESULTS];
  bool is_refused; /* the data is bad, so the op must fail with INVALID_ARGUMENT */
} reference;

typedef void reference_fn(reference *r);

/* Zeros. The caller frees the values. */
array array_new(pdv_dtype dtype, shape of);

/* Adds a result of zeros. */
array *add_result(reference *r, pdv_dtype dtype, shape of);

const pdv_attr *attr_named(const reference *r, const char *name);
int64_t attr_int(const reference *r, const char *name, int64_t fallback);
double attr_float(const reference *r, const char *name, double fallback);

/* The attribute `axis` of the first input, counted from the front. */
int attr_axis(const reference *r, int fallback);

/* The attribute `shape`, or else that of input `like`. */
shape attr_shape(const reference *r, int like);

int64_t product_of(shape of, int first_axis, int end_axis);
shape broadcast_shapes(shape a, shape b);

/* The coordinates of element `index`. */
shape position_of(shape of, int64_t index);

/* The element at `position`, which is one in a shape that `of` broadcasts to. */
int64_t index_at(shape of, shape position);

/* Element `index` of `x`, once that is broadcast to `whole`. */
double broadcast_value(const array *x, shape whole, int64_t index);

/* An array seen as [outer, length, inner] around one axis. */
typedef struct lanes {
  int64_t outer;
  int64_t length;
  int64_t inner;
} lanes;

lanes lanes_of(shape of, int axis);

/* Where element `step` of lane `number` is. There are outer * inner lanes. */
int64_t lane_index(lanes along, int64_t number, int64_t step);

/* The greater and the lesser, or NaN if either is. */
double maximum_of(double a, double b);
double minimum_of(double a, double b);

/* Elementwise ops. reference_formula serves each one that is a formula of one or two numbers. */
reference_fn reference_formula, reference_where, reference_cast, reference_chain;

/* Ops that make a tensor. */
reference_fn reference_full, reference_arange, reference_random, reference_size,
    reference_replica_id, reference_replica_count;

/* Ops that move elements. */
reference_fn reference_identity, reference_reshape, reference_broadcast_to, reference_transpose,
    reference_slice, reference_concat, reference_gather, reference_scatter_add;

/* Ops that combine elements. */
reference_fn reference_reduce, reference_argmax, reference_sum_to, reference_matmul;

/* Ops of networks and their training. */
reference_fn reference_softmax, reference_layer_norm, reference_cross_entropy,
    reference_cross_entropy_grad, reference_assign_add, reference_sgd, reference_adam,
    reference_assert;

bool is_op(const reference *r, const char *name);

#endif
