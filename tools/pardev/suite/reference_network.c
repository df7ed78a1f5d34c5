/* Ops of networks and their training. */
#include <math.h>

#include "reference.h"

static array *result_like(reference *r, int input) {
  return add_result(r, r->inputs[input].dtype, r->inputs[input].shape);
}

static lanes last_axis_of(const array *x) { return lanes_of(x->shape, x->shape.rank - 1); }

/* log(sum(exp(x))) over one lane; NaN if its maximum is not finite. */
static double log_sum_exp(const array *x, lanes along, int64_t number) {
  double top = -INFINITY;
  for (int64_t i = 0; i < along.length; i++)
    top = maximum_of(top, x->values[lane_index(along, number, i)]);
  double sum = 0;
  for (int64_t i = 0; i < along.length; i++)
    sum += exp(x->values[lane_index(along, number, i)] - top);
  return top + log(sum);
}

void reference_softmax(reference *r) {
  const array *x = &r->inputs[0];
  array *out = result_like(r, 0);
  lanes along = lanes_of(x->shape, attr_axis(r, -1));
  for (int64_t number = 0; number < along.outer * along.inner; number++) {
    double total = log_sum_exp(x, along, number);
    for (int64_t step = 0; step < along.length; step++) {
      int64_t i = lane_index(along, number, step);
      out->values[i] = is_op(r, "softmax") ? exp(x->values[i] - total) : x->values[i] - total;
    }
  }
}

void reference_layer_norm(reference *r) {
  array *out = result_like(r, 0);
  lanes rows = last_axis_of(out);
  for (int64_t row = 0; row < rows.outer; row++) {
    const double *x = r->inputs[0].values + row * rows.length;
    double mean = 0;
    double variance = 0;
    for (int64_t i = 0; i < rows.length; i++) mean += x[i] / (double)rows.length;
    for (int64_t i = 0; i < rows.length; i++) variance += pow(x[i] - mean, 2) / (double)rows.length;
    double deviation = sqrt(variance + attr_float(r, "epsilon", 1e-5));
    for (int64_t i = 0; i < rows.length; i++)
      out->values[row * rows.length + i] =
          (x[i] - mean) / deviation * r->inputs[1].values[i] + r->inputs[2].values[i];
  }
}

/* A row's label; or 0, after refusing one that is no class. */
static int64_t label_of(reference *r, int64_t row) {
  int64_t label = (int64_t)r->inputs[1].values[row];
  r->is_refused |= label < 0 || label >= last_axis_of(r->inputs).length;
  return r->is_refused ? 0 : label;
}

void reference_cross_entropy(reference *r) {
  const array *logits = &r->inputs[0];
  lanes rows = last_axis_of(logits);
  array *out = add_result(r, logits->dtype, r->inputs[1].shape);
  for (int64_t row = 0; row < rows.outer; row++)
    out->values[row] =
        log_sum_exp(logits, rows, row) - logits->values[lane_index(rows, row, label_of(r, row))];
}

void reference_cross_entropy_grad(reference *r) {
  const array *logits = &r->inputs[0];
  const array *upstream = &r->inputs[2];
  lanes rows = last_axis_of(logits);
  array *out = result_like(r, 0);
  for (int64_t row = 0; row < rows.outer; row++) {
    double total = log_sum_exp(logits, rows, row);
    for (int64_t step = 0; step < rows.length; step++) {
      int64_t i = lane_index(rows, row, step);
      out->values[i] = (exp(logits->values[i] - total) - (step == label_of(r, row))) *
                       upstream->values[row % upstream->count];
    }
  }
}

static void add_scaled(reference *r, double scale) {
  array *out = result_like(r, 0);
  for (int64_t i = 0; i < out->count; i++)
    out->values[i] = r->inputs[0].values[i] + scale * r->inputs[1].values[i];
}

void reference_assign_add(reference *r) { add_scaled(r, 1); }
void reference_sgd(reference *r) { add_scaled(r, -r->inputs[2].values[0]); }

void reference_adam(reference *r) {
  enum { VARIABLE, M, V, GRADIENT, RATE, STEP };
  const array *in = r->inputs;
  double beta1 = attr_float(r, "beta1", 0.9);
  double beta2 = attr_float(r, "beta2", 0.999);
  double step = in[STEP].values[0];
  array *variable = result_like(r, VARIABLE);
  double *m = result_like(r, M)->values;
  double *v = result_like(r, V)->values;
  for (int64_t i = 0; i < variable->count; i++) {
    double gradient = in[GRADIENT].values[i];
    m[i] = beta1 * in[M].values[i] + (1 - beta1) * gradient;
    v[i] = beta2 * in[V].values[i] + (1 - beta2) * gradient * gradient;
    double spread = sqrt(v[i] / (1 - pow(beta2, step))) + attr_float(r, "epsilon", 1e-8);
    variable->values[i] =
        in[VARIABLE].values[i] - in[RATE].values[0] * m[i] / (1 - pow(beta1, step)) / spread;
  }
}

void reference_assert(reference *r) {
  for (int64_t i = 0; i < r->inputs[0].count; i++) r->is_refused |= r->inputs[0].values[i] == 0;
}
